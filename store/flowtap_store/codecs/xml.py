"""XML as fields, by local names: `Order.Country`, `Order."@id"`, and `Order."#text"` beside other fields.

A repeated element becomes a list. No entity that a document declares is ever expanded, and nothing is fetched.
"""

import html
import re
from typing import Any

from flowtap_store.codecs.plain import TextCodec
from flowtap_store.codecs.xml_tree import XmlDocument, XmlElement, parse_xml
from flowtap_store.model.codec import check_value_count
from flowtap_store.model.content import Content
from flowtap_store.model.edit import Edit
from flowtap_store.model.repeats import gather_repeatable
from flowtap_store.model.text import LABEL, to_bytes, to_text

_XML_TYPE = re.compile(r"(?!.*(svg|html)).*[/+]xml$")
_VAGUE_TYPES = ("", "text/plain", "application/octet-stream", "application/x-www-form-urlencoded")
_HTML_START = r"(?i:!doctype\s++html|html|head|body|div|span|p|h[1-6]|ul|table|script)[\s>]"
_XML_START = re.compile(rf"\s*+<(?!{_HTML_START}|secret:)[?!\w]")
_CDATA_OR_LABEL = re.compile(rf"<!\[CDATA\[.*?(?:]]>|\Z)|(?P<label>{LABEL.pattern})", re.DOTALL)


class XmlCodec(TextCodec):
    """Decodes a document to `{ROOT: fields}`."""

    name = "xml"

    def accepts(self, content: Content) -> bool:
        if self.is_declared(content):
            return True
        return content.media_type in _VAGUE_TYPES and _XML_START.match(content.sample) is not None

    def is_declared(self, content: Content) -> bool:
        return _XML_TYPE.match(content.media_type) is not None

    def decode(self, content: Content) -> Any:
        check_value_count(content.data.count(b"<") + content.data.count(b"="))
        root = parse_body(content).root
        return {root.name: _element_value(root)}

    def edit(self, content: Content, edit: Edit) -> bytes:
        from flowtap_store.codecs.xml_editing import edit_xml  # Its escaping imports all of urllib, which is slow.

        if not content.has_fields:
            raise edit.rejected(f"the body has no fields (not valid xml). Set {edit.path[0]}.body as a whole.")
        edited = edit_xml(parse_body(content), edit)
        if content.charset == "utf-8":
            return edited
        return to_text(edited).encode(content.charset, "xmlcharrefreplace")

    def escapes_text(self, content: Content) -> bool:
        return b"&" in content.data or not content.data.isascii()


def parse_body(content: Content) -> XmlDocument:
    """Parse an XML body, which may be a masked one."""
    text = content.data.decode(content.charset, content.decoding_errors)  # With its BOM, which an edit must keep.
    if "<secret:" in text:  # Its labels would read as elements.
        text = _CDATA_OR_LABEL.sub(lambda found: html.escape(found[0]) if found["label"] else found[0], text)
    return parse_xml(to_bytes(text))


def _element_value(element: XmlElement) -> Any:
    text = "".join(element.texts).strip()
    fields: list[tuple[str, Any]] = [(f"@{name}", value) for name, value in element.attributes]
    fields += [(child.name, _element_value(child)) for child in element.children]
    if not fields:
        return text
    if text:
        fields.append(("#text", text))
    return gather_repeatable(fields)
