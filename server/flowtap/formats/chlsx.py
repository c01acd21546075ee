"""Charles's XML session, `.chlsx`. The DTD that it names is never fetched, and it may declare no entities."""

import io
from collections.abc import Iterator
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat
from xml.sax.saxutils import unescape

from flowtap.formats.chlsj import flow_unless_control
from flowtap.formats.entries import (
    NO_RECORDING,
    EntryError,
    Outcome,
    RecordingError,
    convert,
    entry_limit,
    too_deep,
    too_large,
)
from flowtap.formats.fields import Fields, as_count
from flowtap.formats.json_stream import TextReader
from flowtap.formats.long_text import CutText, LongText
from flowtap_store.model.text import to_bytes
from flowtap_store.settings import settings

_CHUNK = 2**18
_WEIGHT_OF_ELEMENT = 200
_DURATIONS = {"total": "duration", "latency": "latency"} | {
    name: f"{name}Duration" for name in ("dns", "connect", "ssl", "request", "response")
}


def read_chlsx(file: io.BufferedReader) -> Iterator[Outcome]:
    text, parser, position = TextReader(file), _SessionParser(), 0
    chunk = text.read(_CHUNK).lstrip()
    while True:
        problem = parser.feed(chunk)
        for entry in parser.take_entries():
            position += 1
            yield convert(position, entry, flow_unless_control)
        if problem:
            raise RecordingError(f"{problem} after entry {position}, on line {parser.line}")
        if not chunk:
            return
        chunk = text.read(_CHUNK)


class _SessionParser:
    """Builds one transaction at a time.

    Text is taken from expat's default handler, because every other one turns a body's CRLF into LF.
    """

    def __init__(self) -> None:
        self._entries: list[Fields | EntryError] = []
        self._builder = TreeBuilder()
        self._bodies: dict[Element, LongText] = {}
        self._open_body: LongText | None = None
        self._depth = self._weight = 0
        self._limit = entry_limit()
        self._is_session = self._in_cdata = False
        self._expat = expat.ParserCreate("utf-8")
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.DefaultHandler = self._text
        self._expat.StartCdataSectionHandler = self._expat.EndCdataSectionHandler = self._toggle_cdata
        self._expat.EntityDeclHandler = self._refuse_entity

    @property
    def line(self) -> int:
        return self._expat.CurrentLineNumber

    def feed(self, chunk: str) -> str | None:
        """An empty chunk ends the file. Return what is wrong, if no more can be read."""
        try:
            self._expat.Parse(to_bytes(chunk), not chunk)
        except expat.ExpatError:
            if not self._is_session:
                raise RecordingError(NO_RECORDING) from None
            return "it is not valid XML" if chunk else "it is cut short"
        except EntryError as error:
            return str(error)
        return None

    def take_entries(self) -> list[Fields | EntryError]:
        entries, self._entries = self._entries, []
        return entries

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > settings().max_nesting:
            raise too_deep()
        if self._depth == 1:
            if tag != "charles-session":
                raise RecordingError(NO_RECORDING)
            self._is_session = True
            return
        if self._depth == 2:
            self._builder, self._bodies, self._weight = TreeBuilder(), {}, 0
        self._weight += _WEIGHT_OF_ELEMENT
        if self._weight <= self._limit:
            element = self._builder.start(tag, attributes)
            if tag == "body":
                self._open_body = self._bodies[element] = LongText()

    def _end(self, tag: str) -> None:
        self._depth -= 1
        self._open_body = None
        element = self._builder.end(tag) if self._depth and self._weight <= self._limit else None
        if self._depth == 1 and tag == "transaction":
            self._entries.append(too_large() if element is None else _entry(element, self._bodies))

    def _text(self, written: str) -> None:
        if self._depth < 2 or (written.startswith("<") and not self._in_cdata):
            return
        text = _resolved(written) if written.startswith("&") and not self._in_cdata else written
        if body := self._open_body:
            kept = body.kept
            body.add(text)
            self._weight += body.kept - kept
            return
        self._weight += len(text)
        if self._weight <= self._limit:
            self._builder.data(text)

    def _toggle_cdata(self) -> None:
        self._in_cdata = not self._in_cdata

    def _refuse_entity(self, *_: object) -> None:
        raise RecordingError("it declares XML entities, which Charles never does and which can expand without limit")


def _resolved(reference: str) -> str:
    if reference.startswith("&#"):
        return chr(int(reference[3:-1], 16) if reference[2] == "x" else int(reference[2:-1]))
    return unescape(reference, {"&quot;": '"', "&apos;": "'"})


def _entry(transaction: Element, bodies: dict[Element, LongText]) -> Fields:
    """The same transaction as the JSON session has it."""
    attributes = transaction.attrib
    return {
        **{child.tag: child.text for child in transaction if child.tag in ("notes", "errorMessage", "exception")},
        **attributes,
        "scheme": attributes.get("protocol"),
        "times": {"start": attributes.get("startTimeMillis") or attributes.get("startTime")},
        "durations": {name: attributes.get(attribute) for name, attribute in _DURATIONS.items()},
        "webSocket": attributes.get("webSocket") == "true",
        "request": _side(transaction.find("request"), bodies),
        "response": _side(transaction.find("response"), bodies),
    }


def _side(side: Element | None, bodies: dict[Element, LongText]) -> Fields:
    if side is None:
        return {}
    headers = [(header.findtext("name"), header.findtext("value")) for header in side.iterfind("headers/header")]
    fields: Fields = {
        "status": side.get("status"),
        "sizes": {"body": side.get("body")},
        "mimeType": side.get("mime-type"),
        "charset": side.get("charset"),
        "header": {"firstLine": side.findtext("headers/first-line"), "headers": headers},
    }
    if (body := side.find("body")) is not None:
        text = bodies[body].value()
        name = "encoded" if body.get("encoding") == "base64" else "text"
        if body.get("decoded") == "true":
            fields["body"] = {name: text, "decoded": True}
        elif name == "text":
            fields["body"] = {name: _with_sent_line_ends(text, as_count(side.get("body")))}
        else:
            fields["body"] = {name: text}
    return fields


def _with_sent_line_ends(text: str | CutText, sent_size: int | None) -> str | CutText:
    """Editors and Git change a file's line ends, those in its bodies too. A body's size tells what they were."""
    if isinstance(text, CutText) or sent_size in _sizes(text):
        return text
    with_lf = text.replace("\r\n", "\n")
    return next((one for one in (with_lf, with_lf.replace("\n", "\r\n")) if sent_size in _sizes(one)), text)


def _sizes(text: str) -> tuple[int, int]:
    """In Latin-1 and in UTF-8."""
    return len(text), len(to_bytes(text))
