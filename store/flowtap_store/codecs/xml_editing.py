"""Editing XML as text, so that prefixes, whitespace, comments and the order of attributes survive."""

import re
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from flowtap_store.codecs.xml_tree import START_TAG, Document, Element, is_namespace_declaration, local_name
from flowtap_store.model.edit import Edit
from flowtap_store.model.json_values import Path, as_text
from flowtap_store.model.text import to_text

_ATTRIBUTE = re.compile(rb"""\s++(?P<name>[^\s=]++)\s*+=\s*+(?P<value>"[^"]*+"|'[^']*+')""")
_NAME = re.compile(r"[^\W\d][\w.:-]*")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

type _Splice = tuple[int, int, str]
"""The start and the end of some bytes, and what replaces them."""


def edit_xml(document: Document, edit: Edit) -> bytes:
    """Apply an edit. Missing elements on the way to a new field are created."""
    if edit.steps[0] != document.root.name:
        raise edit.rejected(f"the document's root is {document.root.name[:80]}. Start the path with that.")
    if edit.removes and len(edit.steps) == 1:
        raise edit.rejected(f"a document needs its root. Remove {edit.path[0]}.body as a whole.")
    edited = document.source
    for start, end, text in sorted(_Editor(document.source, edit).splices(document.root, edit.steps[1:]), reverse=True):
        edited = (
            edited[:start] + text.encode("utf-8" if document.is_utf8 else "ascii", "xmlcharrefreplace") + edited[end:]
        )
    return edited


class _Editor:
    def __init__(self, source: bytes, edit: Edit) -> None:
        self._source = source
        self._edit = edit

    def splices(self, element: Element, steps: Path) -> list[_Splice]:
        """Work out the changes to the source for the steps that remain below `element`."""
        if not steps:
            return self._replace_elements([element], self._edit.value)
        name, rest = steps[0], steps[1:]
        if isinstance(name, int):
            raise self._edit.rejected("that element is not repeated. Leave the index out.")
        if name.startswith(("@", "#")) and rest:
            raise self._edit.rejected(f"{name[:80]} is text, without fields of its own.")
        if name.startswith("@"):
            return [self._set_attribute(element, name[1:])]
        if name == "#text":
            return [self._set_text(element, "" if self._edit.removes else self._text(self._edit.value))]
        return self._child_splices(element, name, rest)

    def _child_splices(self, parent: Element, name: str, rest: Path) -> list[_Splice]:
        siblings = named = [child for child in parent.children if child.name == name]
        if rest and isinstance(rest[0], int):
            index, rest = rest[0], rest[1:]
            if not -len(siblings) <= index <= len(siblings):
                raise self._edit.rejected(f"{name[:80]} occurs {len(siblings)} times. Use an index below that.")
            named = siblings[index:][:1]
        elif rest and len(named) > 1:
            raise self._edit.rejected(f"{name[:80]} occurs {len(named)} times. Choose one, as in {name[:80]}[0].")
        if not named:
            return [self._add_child(parent, siblings, name, rest)]
        if rest:
            return self.splices(named[0], rest)
        return self._replace_elements(named, self._edit.value)

    def _replace_elements(self, elements: list[Element], value: Any) -> list[_Splice]:
        removals = [(element.start, self._end_of(element), "") for element in elements]
        if self._edit.removes:
            return removals
        first = elements[0]
        if len(elements) == 1 and not isinstance(value, dict | list):
            return [self._set_content(first, self._text(value))]
        declarations = "".join(
            to_text(attribute[0])
            for attribute in self._attributes(first)
            if is_namespace_declaration(to_text(attribute["name"]))
        )
        written = self._write(to_text(self._start_tag(first)["name"]), value, declarations)
        return [(first.start, self._end_of(first), written), *removals[1:]]

    def _add_child(self, parent: Element, siblings: list[Element], name: str, rest: Path) -> _Splice:
        value = self._edit.value
        for step in reversed(rest):
            if isinstance(step, str):
                value = {step: value}
            elif step != 0:
                raise self._edit.rejected("there is no list there yet. Start one with [0].")
        if siblings:
            end = self._end_of(siblings[-1])
            return end, end, self._write(to_text(self._start_tag(siblings[-1])["name"]), value)
        if parent.children:  # A new element is most likely in the namespace of those beside it.
            last = parent.children[-1]
            prefix = to_text(self._start_tag(last)["name"]).removesuffix(last.name)
            declares_prefix = f"xmlns:{prefix[:-1]}".encode() in self._start_tag(last)["attributes"]
            name = name if declares_prefix or ":" in name else prefix + name
        if self._start_tag(parent)["is_empty"]:
            return self._set_content(parent, self._write(name, value))
        return parent.closing, parent.closing, self._write(name, value)

    def _set_attribute(self, element: Element, name: str) -> _Splice:
        value = "" if self._edit.removes else quoteattr(self._checked_text(self._edit.value))
        for attribute in self._attributes(element):
            written = to_text(attribute["name"])
            if local_name(written) == name and not is_namespace_declaration(written):
                return *attribute.span(0 if self._edit.removes else "value"), value
        end = self._start_tag(element).end("attributes")
        return end, end, f" {self._checked_name(name)}={value}"

    def _set_text(self, element: Element, text: str) -> _Splice:
        if element.children:
            raise self._edit.rejected("the element mixes text and elements. Set it as a whole.")
        return self._set_content(element, text)

    def _set_content(self, element: Element, markup: str) -> _Splice:
        tag = self._start_tag(element)
        if tag["is_empty"]:
            return tag.start("is_empty"), tag.end(), f">{markup}</{to_text(tag['name'])}>"
        return tag.end(), element.closing, markup

    def _write(self, name: str, value: Any, attributes: str = "") -> str:
        """Write a value as the elements that would decode to it."""
        if isinstance(value, list):
            return "".join(self._write(name, item, attributes) for item in value)
        content = ""
        for key, child in (value if isinstance(value, dict) else {"#text": value}).items():
            if key == "#text":
                content += self._text(child)
            elif key.startswith("@"):
                attributes += f" {self._checked_name(key[1:])}={quoteattr(self._checked_text(child))}"
            else:
                content += self._write(key, child)
        return f"<{self._checked_name(name)}{attributes}>{content}</{name}>"

    def _text(self, value: Any) -> str:
        return escape(self._checked_text(value), {"\r": "&#13;"})

    def _checked_text(self, value: Any) -> str:
        text = "" if value is None else as_text(value)
        if _NOT_IN_XML.search(text):
            raise self._edit.rejected("XML cannot hold control characters. Choose another value.")
        return text

    def _checked_name(self, name: str) -> str:
        if not _NAME.fullmatch(name):
            raise self._edit.rejected(f"{name[:80]!r} is not a name that XML allows.")
        return name

    def _start_tag(self, element: Element) -> re.Match[bytes]:
        tag = START_TAG.match(self._source, element.start)
        assert tag, "the parser found a tag here"
        return tag

    def _attributes(self, element: Element) -> list[re.Match[bytes]]:
        return list(_ATTRIBUTE.finditer(self._source, *self._start_tag(element).span("attributes")))

    def _end_of(self, element: Element) -> int:
        tag = self._start_tag(element)
        if tag["is_empty"]:
            return tag.end()
        return self._source.index(b">", element.closing) + 1
