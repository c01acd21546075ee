"""Which request fields were copied from an earlier response, and from which."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from flowtap.analysis.evidence.columns import Column
from flowtap.analysis.evidence.fields import Field, Parts, read_fields, request_parts, response_parts
from flowtap.analysis.evidence.groups import Call, Endpoint, calls_until, load
from flowtap.analysis.evidence.shapes import looks_random
from flowtap.analysis.lens import Coverage, Lens
from flowtap_store.parts import Message, Side
from flowtap_store.secrets.discovery import scannable_text

MOST_EARLIER_FLOWS = 20_000
_MAY_HAND_OUT_VALUES = "class:api,document,other"
_ITEMS_READ = 2000
_SCHEME = re.compile(r"[A-Za-z-]{3,20} (?=\S+\Z)")
_RUN = re.compile(r"\\u....|\\.|%..|([A-Za-z0-9]+)")  # Letters and digits, which no encoder escapes.
_WORD = re.compile(r"[\w.~+/%-]{8,}+(?:=++(?!\w))?", re.ASCII)


class Source(NamedTuple):
    endpoint: Endpoint
    field: Field
    flow: int
    """The first of the flows that handed a value out."""
    copies: int
    """How many of the field's values, counting repeats, came from there."""
    scheme: str
    """What the client puts in front, such as `Bearer `."""


class _Sighting(NamedTuple):
    endpoint: Endpoint
    field: Field
    flow: int


def find_sources(lens: Lens, columns: list[Column], last: Call) -> tuple[dict[Field, Source], Coverage | None]:
    """A value is a copy only if a response had it before any request did. Otherwise the server merely echoed it."""
    unseen = _Unseen({text for column in columns for cell in column.scalars if (text := _telltale(cell.value))})
    earlier = calls_until(lens, _MAY_HAND_OUT_VALUES, last, MOST_EARLIER_FLOWS)
    first: dict[str, _Sighting] = {}
    read = 0
    for flow in load(lens, reversed(earlier.calls)):
        if not unseen.texts:
            read = len(earlier.calls)
            break
        read += 1
        if unseen.may_be_in(flow.url, flow.request):
            unseen.take(request_parts(flow))
        if flow.response and unseen.may_be_in("", flow.response, *flow.frames):
            taken = unseen.take(response_parts(flow))
            first |= {text: _Sighting(Endpoint.of(flow), field, flow.id) for text, field in taken.items()}
    sources = {column.field: source for column in columns if (source := _source(column, first))}
    candidates = earlier.coverage.candidates if earlier.coverage else len(earlier.calls)
    return sources, Coverage(read, candidates) if read < candidates else None


class _Unseen:
    """The values that no flow has had so far. Most flows have none of them, and need not be parsed."""

    def __init__(self, texts: set[str]) -> None:
        self.texts = texts
        self._anchors = Counter(map(_anchor, texts))

    def may_be_in(self, url: str, side: Side, *frames: Message) -> bool:
        contents = [side.content, *(frame.content for frame in frames)]
        texts = [url, *(value for _, value in side.headers), *map(scannable_text, contents)]
        return "" in self._anchors or not self._anchors.keys().isdisjoint(_RUN.findall("\n".join(texts)))

    def take(self, parts: Parts) -> dict[str, Field]:
        found: dict[str, Field] = {}
        for text, field in _texts(parts, self.texts):
            found.setdefault(text, field)
        self.texts -= found.keys()
        for anchor in map(_anchor, found):
            self._anchors[anchor] -= 1
            if not self._anchors[anchor]:
                del self._anchors[anchor]
        return found


def _anchor(text: str) -> str:
    return max(_RUN.findall(text), key=len, default="")


def _telltale(value: Any) -> str | None:
    """The part of a value that is too particular to turn up in a response by chance."""
    if type(value) is int:
        return str(value) if 1000 <= value < 10**30 else None
    if not isinstance(value, str):
        return None
    text = value.removeprefix(_scheme(value))
    is_particular = looks_random(text) or (len(text) >= 4 and any(map(str.isdigit, text))) or len(text) >= 12
    return text if is_particular else None


def _scheme(value: Any) -> str:
    found = _SCHEME.match(value) if isinstance(value, str) else None
    return found[0] if found and len(value) - found.end() >= 8 else ""


def _texts(parts: Parts, wanted: set[str]) -> Iterator[tuple[str, Field]]:
    """Values also hide in longer ones: a cursor in a link, a token in a page or a redirect."""
    for field, found in read_fields(parts, _ITEMS_READ)[0].items():
        if field[1:] == ("headers", "content-type"):
            continue
        for _, value in found:
            if type(value) in (str, int):
                yield from ((text, field) for text in _pieces(str(value)) if text in wanted)


def _pieces(text: str) -> Iterable[str]:
    if len(text) <= 8 or text.isalnum():
        return (text,)
    words = _WORD.findall(text)
    return (text, *words, *map(unquote, words), *text.split("/")[-2:], text.rpartition(" ")[2])


def _source(column: Column, first: dict[str, _Sighting]) -> Source | None:
    found = [(sighting, cell) for _, cell in column.series if (sighting := first.get(_telltale(cell.value) or ""))]
    if not found:
        return None
    [((endpoint, field), copies)] = Counter(sighting[:2] for sighting, _ in found).most_common(1)
    # Numbers and dates meet by chance, but then all over the place.
    if copies < len(column.series) * (0.1 if column.is_random else 0.5):
        return None
    sighting, cell = next(pair for pair in found if pair[0][:2] == (endpoint, field))
    return Source(endpoint, field, sighting.flow, copies, _scheme(cell.value))
