"""An XML document as elements that know where they stand in its bytes, so that one can be edited alone."""

import re
from dataclasses import dataclass, field
from xml.parsers import expat

from flowtap_store.settings import settings

START_TAG = re.compile(rb"""<(?P<name>[^\s/>]++)(?P<attributes>(?:[^>"'/]|"[^"]*+"|'[^']*+')*+)(?P<is_empty>/)?>""")


@dataclass(slots=True)
class XmlElement:
    """An element. Its name and the names of its attributes have no namespace prefix."""

    name: str
    attributes: list[tuple[str, str]]
    start: int
    """Where its start tag begins."""
    closing: int = 0
    """Where its end tag begins, if it has one."""
    texts: list[str] = field(default_factory=list)
    children: list["XmlElement"] = field(default_factory=list)
    texts_before: int = 0
    """How many of its parent's `texts` come before it."""
    written_name: str = ""
    written_attributes: dict[str, str] = field(default_factory=dict)
    """With their prefixes, and with the declarations of namespaces."""


@dataclass(frozen=True)
class XmlDocument:
    """The bytes of a document, and its root element."""

    source: bytes
    root: XmlElement


def local_name(name: str) -> str:
    """Return a name without its namespace prefix."""
    return name.rpartition(":")[2]


def is_namespace_declaration(name: str) -> bool:
    return name.partition(":")[0] == "xmlns"


def parse_xml(source: bytes) -> XmlDocument:
    """Parse a document that is in UTF-8, whatever encoding it declares.

    Raises:
        ValueError: It is not well-formed, or declares an entity.
        RecursionError: It is nested deeper than the limit.
    """
    skipped = len(source) - len(source.lstrip())  # Templates often put a blank line before the declaration.
    parser = expat.ParserCreate("utf-8")
    outermost = XmlElement("", [], 0)
    open_elements = [outermost]
    max_nesting = settings().max_nesting

    def start_element(name: str, attributes: dict[str, str]) -> None:
        if len(open_elements) > max_nesting:
            raise RecursionError
        fields = [(local_name(key), value) for key, value in attributes.items() if not is_namespace_declaration(key)]
        element = XmlElement(local_name(name), fields, skipped + parser.CurrentByteIndex)
        element.texts_before = len(open_elements[-1].texts)
        element.written_name = name
        element.written_attributes = attributes
        open_elements[-1].children.append(element)
        open_elements.append(element)

    def end_element(_: str) -> None:
        open_elements.pop().closing = skipped + parser.CurrentByteIndex

    def refuse_entity(*_: object) -> None:
        raise ValueError("it declares an entity")

    parser.buffer_text = True
    parser.specified_attributes = True
    parser.StartElementHandler = start_element
    parser.EndElementHandler = end_element
    parser.CharacterDataHandler = lambda text: open_elements[-1].texts.append(text)
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(source[skipped:], True)
    except expat.ExpatError as error:
        raise ValueError("not well-formed") from error
    finally:
        # These handlers refer to the parser, which makes a reference cycle.
        parser.StartElementHandler = None
        parser.EndElementHandler = None
    return XmlDocument(source, outermost.children[0])
