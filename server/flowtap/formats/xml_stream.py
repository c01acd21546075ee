"""XML files of any size, read one entry at a time. No DTD is fetched, and entity declarations are refused."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat
from xml.sax.saxutils import unescape

from flowtap.formats.entries import EntryError, RecordingError, entry_limit, not_a_recording, too_deep, too_large
from flowtap.formats.json_stream import TextReader
from flowtap.formats.long_text import CutText, TextCollector
from flowtap_store.model.text import to_bytes, to_text
from flowtap_store.settings import settings

_CHUNK_SIZE = 2**18
_MIN_TAG_LIMIT = 8 * _CHUNK_SIZE
_BYTES_PER_ELEMENT = 200  # Roughly what an element takes in memory.

# Burp writes a body's bytes as they are, even those that XML forbids. Each passes expat as a private-use character.
_FIRST_STAND_IN = 0x10FE00
_STAND_INS = re.compile("[\U0010fe00-\U0010feff]+")
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\udc80-\udcff\ufffe\uffff\U0010fe00-\U0010feff]+")


class XmlLayout(NamedTuple):
    """The tags of a format."""

    root: str
    entries: tuple[str, ...]
    """The children of the root that are read."""
    bodies: tuple[str, ...] = ()
    """The elements whose text may be too long to hold."""
    head_size: int = 0
    """How many bytes may come before the body in such an element."""


class XmlEntry(NamedTuple):
    element: Element
    bodies: dict[Element, str | CutText]
    """The text of each body element in it."""


def xml_entries(file: io.BufferedReader, layout: XmlLayout) -> Iterator[tuple[int, XmlEntry | EntryError]]:
    """Yield the entries, numbered from 1. An EntryError takes the place of one that is too large.

    Raises:
        RecordingError: It has another root, or cannot be read any further.
    """
    text = TextReader(file)
    parser = _EntryParser(layout)
    position = 0
    chunk = text.read(_CHUNK_SIZE).lstrip()
    while True:
        problem = parser.feed(chunk)
        for entry in parser.take_entries():
            position += 1
            yield position, entry
        if problem:
            raise RecordingError(f"{problem} after entry {position}, on line {parser.line}")
        if not chunk:
            return
        chunk = text.read(_CHUNK_SIZE)


class _EntryParser:
    """Builds one entry at a time. The root is at depth 1, and the entries are at depth 2.

    Text is taken from expat's default handler, because the other handlers turn a body's CRLF into LF.
    """

    def __init__(self, layout: XmlLayout) -> None:
        self._layout = layout
        self._bytes_fed = 0
        self._entries: list[XmlEntry | EntryError] = []
        self._builder = TreeBuilder()
        self._bodies: dict[Element, TextCollector] = {}
        self._open_body: TextCollector | None = None
        self._depth = 0
        self._entry_size = 0
        self._entry_limit = entry_limit()
        self._has_root = False
        self._in_cdata = False
        self._expat = expat.ParserCreate("utf-8")
        self._expat.specified_attributes = True  # A DTD could give each element a huge default.
        self._expat.StartElementHandler = self._start_element
        self._expat.EndElementHandler = self._end_element
        self._expat.DefaultHandler = self._add_text
        self._expat.StartCdataSectionHandler = self._toggle_cdata
        self._expat.EndCdataSectionHandler = self._toggle_cdata
        self._expat.EntityDeclHandler = self._refuse_entity

    @property
    def line(self) -> int:
        return self._expat.CurrentLineNumber

    def feed(self, chunk: str) -> str | None:
        """Parse a chunk, or end the file with an empty one. Return the reason if no more can be read."""
        is_end = not chunk
        data = to_bytes(_FORBIDDEN.sub(_to_stand_ins, chunk))
        self._bytes_fed += len(data)
        try:
            self._expat.Parse(data, is_end)
            if self._bytes_fed - self._expat.CurrentByteIndex > max(self._entry_limit, _MIN_TAG_LIMIT):
                raise too_large()  # expat holds a tag or a comment whole.
        except expat.ExpatError:
            if not self._has_root:
                raise not_a_recording() from None
            if is_end:
                return "it is cut short"
            return "it is not valid XML"
        except EntryError as error:
            return str(error)
        return None

    def take_entries(self) -> list[XmlEntry | EntryError]:
        """Return the entries that were completed since the last call."""
        entries = self._entries
        self._entries = []
        return entries

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > settings().max_nesting:
            raise too_deep()
        if self._depth == 1:
            if tag != self._layout.root:
                raise not_a_recording()
            self._has_root = True
            return
        if self._depth == 2:
            self._builder = TreeBuilder()
            self._bodies = {}
            self._entry_size = 0
        self._entry_size += _BYTES_PER_ELEMENT + sum(map(len, attributes.values()))
        if self._entry_size <= self._entry_limit:
            element = self._builder.start(tag, attributes)
            if tag in self._layout.bodies:
                self._open_body = TextCollector(self._layout.head_size)
                self._bodies[element] = self._open_body

    def _end_element(self, tag: str) -> None:
        self._depth -= 1
        self._open_body = None
        ends_entry = self._depth == 1 and tag in self._layout.entries
        if self._entry_size > self._entry_limit:
            if ends_entry:
                self._entries.append(too_large())
        elif self._depth > 0:
            element = self._builder.end(tag)
            if ends_entry:
                bodies = {body: text.value() for body, text in self._bodies.items()}
                self._entries.append(XmlEntry(element, bodies))

    def _add_text(self, text: str) -> None:
        if self._depth < 2:
            return
        if not self._in_cdata:
            if text.startswith("<"):  # A comment or a processing instruction.
                return
            if text.startswith("&"):
                text = _resolve_reference(text)
        if not text.isascii():
            text = _STAND_INS.sub(_from_stand_ins, text)
        body = self._open_body
        if body:
            kept_before = body.kept_length
            body.add(text)
            self._entry_size += body.kept_length - kept_before
            return
        self._entry_size += len(text)
        if self._entry_size <= self._entry_limit:
            self._builder.data(text)

    def _toggle_cdata(self) -> None:
        self._in_cdata = not self._in_cdata

    def _refuse_entity(self, *_: object) -> None:
        raise RecordingError("it declares XML entities, which no recording needs and which can expand without limit")


def _resolve_reference(reference: str) -> str:
    if reference.startswith("&#x"):
        return chr(int(reference[3:-1], 16))
    if reference.startswith("&#"):
        return chr(int(reference[2:-1]))
    return unescape(reference, {"&quot;": '"', "&apos;": "'"})


def _to_stand_ins(forbidden: re.Match[str]) -> str:
    return "".join(chr(_FIRST_STAND_IN + byte) for byte in to_bytes(forbidden[0]))


def _from_stand_ins(stand_ins: re.Match[str]) -> str:
    return to_text(bytes(ord(character) - _FIRST_STAND_IN for character in stand_ins[0]))
