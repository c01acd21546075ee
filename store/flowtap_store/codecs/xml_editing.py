"""Editing XML as text, so that prefixes, whitespace, comments and the order of attributes stay as they were sent."""

import re
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from flowtap_store.codecs.xml_tree import START_TAG, XmlDocument, XmlElement, is_namespace_declaration, local_name
from flowtap_store.model.edit import Edit, Untyped
from flowtap_store.model.json_values import JSON_DECODER, Path, as_text
from flowtap_store.model.text import to_text

_ATTRIBUTE = re.compile(rb"""\s++(?P<name>[^\s=]++)\s*+=\s*+(?P<value>"[^"]*+"|'[^']*+')""")
_NAME = re.compile(r"[^\W\d][\w.:-]*")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

type _Splice = tuple[int, int, str]
"""The start and the end of some bytes, and what replaces them."""


def edit_xml(document: XmlDocument, edit: Edit) -> bytes:
    """Apply an edit. Missing elements on the way to a new field are created."""
    if edit.steps[0] != document.root.name:
        raise edit.rejected(f"the document's root is {document.root.name[:80]}. Start the path with that.")
    if edit.removes and len(edit.steps) == 1:
        raise edit.rejected(f"a document needs its root. Remove {edit.path[0]}.body as a whole.")
    splices = _Editor(document.source, edit).splices(document.root, edit.steps[1:])
    edited = document.source
    for start, end, text in sorted(splices, reverse=True):  # From the end, so that the other positions stay valid.
        edited = edited[:start] + text.encode() + edited[end:]
    return edited


class _Editor:
    def __init__(self, source: bytes, edit: Edit) -> None:
        self._source = source
        self._edit = edit

    def splices(self, element: XmlElement, steps: Path) -> list[_Splice]:
        """Return the changes to the source, for the steps that remain below `element`."""
        if not steps:
            return self._replace_elements([element], self._edit.value)
        name = steps[0]
        rest = steps[1:]
        if isinstance(name, int):
            raise self._edit.rejected("that element is not repeated. Leave the index out.")
        if name.startswith(("@", "#")) and rest:
            raise self._edit.rejected(f"{name[:80]} is text, without fields of its own.")
        if name.startswith("@"):
            return [self._set_attribute(element, name[1:])]
        if name == "#text":
            return [self._set_text(element)]
        return self._child_splices(element, name, rest)

    def _child_splices(self, parent: XmlElement, name: str, rest: Path) -> list[_Splice]:
        siblings = [child for child in parent.children if child.name == name]
        selected = siblings
        if rest and isinstance(rest[0], int):
            index = rest[0]
            rest = rest[1:]
            if not -len(siblings) <= index <= len(siblings):
                raise self._edit.rejected(f"{name[:80]} occurs {len(siblings)} times. Use an index below that.")
            selected = siblings[index:][:1]  # It is empty if the index adds one more.
        elif rest and len(siblings) > 1:
            raise self._edit.rejected(f"{name[:80]} occurs {len(siblings)} times. Choose one, as in {name[:80]}[0].")
        if not selected:
            return [self._add_child(parent, siblings, name, rest)]
        if rest:
            return self.splices(selected[0], rest)
        return self._replace_elements(selected, self._edit.value)

    def _replace_elements(self, elements: list[XmlElement], value: Any) -> list[_Splice]:
        removals = [(element.start, self._end_of(element), "") for element in elements]
        if self._edit.removes:
            return removals
        first = elements[0]
        has_fields = len(elements) > 1 or first.children or first.attributes
        if has_fields and isinstance(value, Untyped) and value.is_json and value.startswith(("{", "[")):
            value = JSON_DECODER.decode(value)
        if len(elements) == 1 and not isinstance(value, dict | list):
            return [self._set_content(first, self._escaped_text(value))]
        declarations = ""
        for attribute in self._attributes(first):
            if is_namespace_declaration(to_text(attribute["name"])):
                declarations += to_text(attribute[0])
        written = self._write_element(self._name_with_prefix(first), value, declarations)
        return [(first.start, self._end_of(first), written), *removals[1:]]

    def _add_child(self, parent: XmlElement, siblings: list[XmlElement], name: str, rest: Path) -> _Splice:
        value = self._edit.value
        for step in reversed(rest):
            if isinstance(step, str):
                value = {step: value}
            elif step != 0:
                raise self._edit.rejected("there is no list there yet. Start one with [0].")
        if siblings:
            end = self._end_of(siblings[-1])
            return end, end, self._write_element(self._name_with_prefix(siblings[-1]), value)
        if parent.children:  # A new element is most likely in the namespace of those beside it.
            last = parent.children[-1]
            prefix = self._name_with_prefix(last).removesuffix(last.name)
            declares_prefix = f"xmlns:{prefix[:-1]}".encode() in self._start_tag(last)["attributes"]
            if not declares_prefix and ":" not in name:
                name = prefix + name
        if self._start_tag(parent)["is_empty"]:
            return self._set_content(parent, self._write_element(name, value))
        return parent.closing, parent.closing, self._write_element(name, value)

    def _set_attribute(self, element: XmlElement, name: str) -> _Splice:
        value = ""
        if not self._edit.removes:
            value = quoteattr(self._checked_text(self._edit.value))
        for attribute in self._attributes(element):
            written_name = to_text(attribute["name"])
            if local_name(written_name) == name and not is_namespace_declaration(written_name):
                if self._edit.removes:
                    return attribute.start(), attribute.end(), ""
                return attribute.start("value"), attribute.end("value"), value
        end = self._start_tag(element).end("attributes")
        return end, end, f" {self._checked_name(name)}={value}"

    def _set_text(self, element: XmlElement) -> _Splice:
        if element.children:
            raise self._edit.rejected("the element mixes text and elements. Set it as a whole.")
        if self._edit.removes:
            return self._set_content(element, "")
        return self._set_content(element, self._escaped_text(self._edit.value))

    def _set_content(self, element: XmlElement, markup: str) -> _Splice:
        tag = self._start_tag(element)
        if tag["is_empty"]:
            return tag.start("is_empty"), tag.end(), f">{markup}</{to_text(tag['name'])}>"
        return tag.end(), element.closing, markup

    def _write_element(self, name: str, value: Any, attributes: str = "") -> str:
        """Write a value as the elements that would decode to it."""
        if isinstance(value, list):
            return "".join(self._write_element(name, item, attributes) for item in value)
        if not isinstance(value, dict):
            value = {"#text": value}
        content = ""
        for key, child in value.items():
            if key == "#text":
                content += self._escaped_text(child)
            elif key.startswith("@"):
                attributes += f" {self._checked_name(key[1:])}={quoteattr(self._checked_text(child))}"
            else:
                content += self._write_element(key, child)
        return f"<{self._checked_name(name)}{attributes}>{content}</{name}>"

    def _escaped_text(self, value: Any) -> str:
        return escape(self._checked_text(value), {"\r": "&#13;"})

    def _checked_text(self, value: Any) -> str:
        if value is None:
            return ""
        text = as_text(value)
        if _NOT_IN_XML.search(text):
            raise self._edit.rejected("XML cannot hold control characters. Choose another value.")
        return text

    def _checked_name(self, name: str) -> str:
        if not _NAME.fullmatch(name):
            raise self._edit.rejected(f"{name[:80]!r} is not a name that XML allows.")
        return name

    def _start_tag(self, element: XmlElement) -> re.Match[bytes]:
        tag = START_TAG.match(self._source, element.start)
        assert tag, "the parser found a tag here"
        return tag

    def _name_with_prefix(self, element: XmlElement) -> str:
        return to_text(self._start_tag(element)["name"])

    def _attributes(self, element: XmlElement) -> list[re.Match[bytes]]:
        return list(_ATTRIBUTE.finditer(self._source, *self._start_tag(element).span("attributes")))

    def _end_of(self, element: XmlElement) -> int:
        tag = self._start_tag(element)
        if tag["is_empty"]:
            return tag.end()
        return self._source.index(b">", element.closing) + 1
