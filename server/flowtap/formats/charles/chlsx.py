"""Charles's XML session, `.chlsx`. The DTD that it names is never fetched, and entity declarations are refused."""

import io
from collections.abc import Iterator
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat
from xml.sax.saxutils import unescape

from flowtap.formats.charles.chlsj import flow_unless_control
from flowtap.formats.entries import (
    EntryError,
    EntryResult,
    RecordingError,
    convert,
    entry_limit,
    not_a_recording,
    too_deep,
    too_large,
)
from flowtap.formats.fields import JsonObject, as_count
from flowtap.formats.json_stream import TextReader
from flowtap.formats.long_text import CutText, TextCollector
from flowtap_store.model.text import to_bytes
from flowtap_store.settings import settings

_CHUNK_SIZE = 2**18
_BYTES_PER_ELEMENT = 200  # Roughly what an element takes in memory.
_TEXT_ELEMENTS = ("notes", "errorMessage", "exception")
_DURATION_ATTRIBUTES = {
    "total": "duration",
    "latency": "latency",
    "dns": "dnsDuration",
    "connect": "connectDuration",
    "ssl": "sslDuration",
    "request": "requestDuration",
    "response": "responseDuration",
}


def read_chlsx(file: io.BufferedReader) -> Iterator[EntryResult]:
    text = TextReader(file)
    parser = _SessionParser()
    position = 0
    chunk = text.read(_CHUNK_SIZE).lstrip()
    while True:
        problem = parser.feed(chunk)
        for entry in parser.take_entries():
            position += 1
            yield convert(position, entry, flow_unless_control)
        if problem:
            raise RecordingError(f"{problem} after entry {position}, on line {parser.line}")
        if not chunk:
            return
        chunk = text.read(_CHUNK_SIZE)


class _SessionParser:
    """Builds one transaction at a time. The session is at depth 1, and its transactions are at depth 2.

    Text is taken from expat's default handler, because the other handlers turn a body's CRLF into LF.
    """

    def __init__(self) -> None:
        self._entries: list[JsonObject | EntryError] = []
        self._builder = TreeBuilder()
        self._bodies: dict[Element, TextCollector] = {}
        self._open_body: TextCollector | None = None
        self._depth = 0
        self._entry_size = 0
        self._entry_limit = entry_limit()
        self._is_session = False
        self._in_cdata = False
        self._expat = expat.ParserCreate("utf-8")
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
        try:
            self._expat.Parse(to_bytes(chunk), is_end)
        except expat.ExpatError:
            if not self._is_session:
                raise not_a_recording() from None
            if is_end:
                return "it is cut short"
            return "it is not valid XML"
        except EntryError as error:
            return str(error)
        return None

    def take_entries(self) -> list[JsonObject | EntryError]:
        """Return the entries that were completed since the last call."""
        entries = self._entries
        self._entries = []
        return entries

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > settings().max_nesting:
            raise too_deep()
        if self._depth == 1:
            if tag != "charles-session":
                raise not_a_recording()
            self._is_session = True
            return
        if self._depth == 2:
            self._builder = TreeBuilder()
            self._bodies = {}
            self._entry_size = 0
        self._entry_size += _BYTES_PER_ELEMENT
        if self._entry_size <= self._entry_limit:
            element = self._builder.start(tag, attributes)
            if tag == "body":
                self._open_body = TextCollector()
                self._bodies[element] = self._open_body

    def _end_element(self, tag: str) -> None:
        self._depth -= 1
        self._open_body = None
        ends_transaction = self._depth == 1 and tag == "transaction"
        if self._entry_size > self._entry_limit:
            if ends_transaction:
                self._entries.append(too_large())
        elif self._depth > 0:
            element = self._builder.end(tag)
            if ends_transaction:
                self._entries.append(_entry(element, self._bodies))

    def _add_text(self, text: str) -> None:
        if self._depth < 2:
            return
        if not self._in_cdata:
            if text.startswith("<"):  # A comment or a processing instruction.
                return
            if text.startswith("&"):
                text = _resolve_reference(text)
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
        raise RecordingError("it declares XML entities, which Charles never does and which can expand without limit")


def _resolve_reference(reference: str) -> str:
    if reference.startswith("&#x"):
        return chr(int(reference[3:-1], 16))
    if reference.startswith("&#"):
        return chr(int(reference[2:-1]))
    return unescape(reference, {"&quot;": '"', "&apos;": "'"})


def _entry(transaction: Element, bodies: dict[Element, TextCollector]) -> JsonObject:
    """Turn a transaction into an entry of the JSON session."""
    attributes = transaction.attrib
    texts = {child.tag: child.text for child in transaction if child.tag in _TEXT_ELEMENTS}
    return {
        **texts,
        **attributes,
        "scheme": attributes.get("protocol"),
        "times": {"start": attributes.get("startTimeMillis") or attributes.get("startTime")},
        "durations": {name: attributes.get(attribute) for name, attribute in _DURATION_ATTRIBUTES.items()},
        "webSocket": attributes.get("webSocket") == "true",
        "request": _side(transaction.find("request"), bodies),
        "response": _side(transaction.find("response"), bodies),
    }


def _side(side: Element | None, bodies: dict[Element, TextCollector]) -> JsonObject:
    if side is None:
        return {}
    headers = [(header.findtext("name"), header.findtext("value")) for header in side.iterfind("headers/header")]
    fields: JsonObject = {
        "status": side.get("status"),
        "sizes": {"body": side.get("body")},
        "mimeType": side.get("mime-type"),
        "charset": side.get("charset"),
        "header": {"firstLine": side.findtext("headers/first-line"), "headers": headers},
    }
    body = side.find("body")
    if body is not None:
        fields["body"] = _body(body, bodies[body].value(), as_count(side.get("body")))
    return fields


def _body(body: Element, text: str | CutText, sent_size: int | None) -> JsonObject:
    fields: JsonObject = {}
    if body.get("decoded") == "true":
        fields["decoded"] = True
    if body.get("encoding") == "base64":
        fields["encoded"] = text
    elif "decoded" in fields or isinstance(text, CutText):
        fields["text"] = text
    else:
        fields["text"] = _with_sent_line_ends(text, sent_size)
    return fields


def _with_sent_line_ends(text: str, sent_size: int | None) -> str:
    """Restore a body's line ends, which editors and Git change with the file's. Its size shows what they were."""
    if _has_size(text, sent_size):
        return text
    with_lf = text.replace("\r\n", "\n")
    for candidate in (with_lf, with_lf.replace("\n", "\r\n")):
        if _has_size(candidate, sent_size):
            return candidate
    return text


def _has_size(text: str, size: int | None) -> bool:
    """Whether the text has this many bytes in Latin-1 or in UTF-8."""
    return size in (len(text), len(to_bytes(text)))
