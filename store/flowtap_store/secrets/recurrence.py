"""Where a big body may show a secret that is also in some short texts, such as its flow's URL or one of its fields.

Finding all of a body's secrets takes many times as long as searching it for the pieces of those texts. This search only
rules places out: in any doubt they are judged. It must know every form that `KnownValues` searches for.
"""

import html
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import accumulate, islice
from typing import Any

from flowtap_store.codecs.big_json import ByteRange
from flowtap_store.model.text import to_text, utf8
from flowtap_store.secrets.finding import telling_names
from flowtap_store.secrets.hints import ESCAPES, NAMES, current_hints
from flowtap_store.secrets.judging import SCHEME
from flowtap_store.secrets.known_values import MIN_LENGTH, decode_any_base64
from flowtap_store.secrets.recurrence_patterns import (
    BASE64_PIECE,
    OPEN_ENDS,
    SHORTEST_SHAPE,
    STRIDE,
    compiled,
    is_alphanumeric,
    pattern_of_evidence,
    pattern_of_places,
    pieces_of,
)
from flowtap_store.secrets.spans import escape_layers, may_have_escapes, unescape
from flowtap_store.secrets.wrapped_lines import Unwrapped

_LONGEST_TEXT = 1500
_LONGEST_PATTERN = 200_000
SHAPE_REACH = 4000
"""No shape but `_IN_YAML` depends on what is more bytes away."""
_IN_YAML = b"kind: Secret"
_MOST_PLACES = 1000
_BYTES_PER_PLACE = 200
"""In JSON with more places than that, looking at each takes longer than judging all of it."""
_COMMON_NAME = 50
_MOST_COMMON_NAMES = 8
_MOST_ROUNDS = 8
_NO_SHAPE = frozenset({NAMES, ESCAPES})
_NEAR = 150
_AROUND = 1000

# Each starts with one plain character, which Python finds far sooner than one of three.
_ESCAPES: tuple[tuple[re.Pattern[str], Callable[[re.Match[str]], str]], ...] = (
    (re.compile(r'\\(?:["\\/nrtbf]|u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})*+)'), lambda found: unescape(found[0])),
    (re.compile(r"&(?:#\w++;?|\w++;|amp|quot|lt|gt)"), lambda found: html.unescape(found[0])),
    (re.compile(r"%[0-9a-fA-F]{2}(?:%[0-9a-fA-F]{2})*+"), lambda found: unescape(found[0])),
)
_BEFORE_A_FIELD = re.compile(r"""(?:^|"\s*+:|[,\[>]|\s[\w:.-]++\s*+=)\s*+["']?\s*+(?:\w++ ++)?\Z""")
_UP_TO_A_QUOTE = re.compile(rb'[^"\\]*+(?:\\.[^"\\]*+)*+(?P<ends_a_name>"\s*+:)?', re.DOTALL)
_BETWEEN_STRINGS = re.compile(r"[\s:,\[\]{}](?:[-+.\deE\s:,\[\]{}]++|true|false|null)*+")


class TooManyPlacesError(Exception):
    """Judging the whole body is the quicker way."""


class Recurrence:
    """Searches bodies for the pieces of some texts.

    Raises:
        TooManyPlacesError: From the constructor or a search.
    """

    def __init__(self, texts: Collection[str], *, in_json: bool) -> None:
        if sum(map(len, texts)) > _LONGEST_TEXT:
            raise TooManyPlacesError
        layers = {layer for text in texts for only in (True, False) for layer in escape_layers(text, ascii_only=only)}
        layers |= {Unwrapped(layer).text for layer in layers}
        if any(to_text(utf8(layer)) != layer for layer in layers):
            raise TooManyPlacesError
        decoded = {run for layer in layers for run in decode_any_base64(layer).decode(errors="replace").split("\ufffd")}
        decoded = {run.strip("\0") for run in decoded}
        self._spellings = set(map(_folded, layers))
        self._encoded = set(map(_folded, pieces_of(decoded, BASE64_PIECE)))
        self._with_quotes = {_folded(piece) for piece in pieces_of(layers, MIN_LENGTH) if '"' in piece}
        self._all = "\n".join([*self._spellings, *map(_folded, decoded)])
        pattern = pattern_of_places(layers, decoded, in_json)
        if len(pattern) > _LONGEST_PATTERN:
            raise TooManyPlacesError
        self._pattern = compiled(pattern, "LATIN1")
        self._layers = layers
        self._decoded = decoded

    def is_possible_in_text(self, data: bytes, *, is_script: bool) -> bool:
        """Whether the texts may hold one of the secrets that a body shows."""
        places = [ByteRange(*place.span()) for place in islice(self._pattern.finditer(data), _MOST_PLACES)]
        if not places:
            return False
        if len(places) == _MOST_PLACES or not all(map(str.isascii, self._spellings)):
            return True
        if not any(self._standing_alone(_windows(data, places, _NEAR))):
            return False
        if not is_script or _IN_YAML in data:
            return True
        far = _windows(data, places, _AROUND + _NEAR)
        return not all(_is_plain_code(layer, start) for layer, start in self._standing_alone(far))

    def _standing_alone(self, text: str) -> Iterator[tuple[str, int]]:
        """Yield each layer and place at which a piece of the texts starts and ends as a secret can."""
        for layer in _layers(text):
            data = utf8(layer)
            letters = data.decode("latin-1")  # So that positions count bytes.
            for place in self._pattern.finditer(data):
                first, last = place.span()
                if last - first < BASE64_PIECE:  # It is an odd escape, which a later layer undoes.
                    continue
                near = _folded(to_text(data[first : last + _NEAR]))
                if any(map(near.__contains__, self._encoded)):
                    yield letters[first:last], 0  # With nothing before it, it is never plain code.
                for start in range(max(0, first - STRIDE + 1), last + 1):
                    if self._stands_alone(letters, start):
                        yield letters, start

    def _stands_alone(self, text: str, start: int) -> bool:
        if _folded(text[start : start + MIN_LENGTH]) not in self._all:
            return False
        before = text[max(0, start - 2) : start]
        shortest = MIN_LENGTH
        if before != "-p" and (is_alphanumeric(before[-1:]) or before.endswith(".")):
            shortest = SHORTEST_SHAPE
        for end in range(start + shortest, len(text) + 1):
            if _folded(text[start:end]) not in self._all:
                return False
            if not is_alphanumeric(text[end : end + 1]) or text[end - 1] in OPEN_ENDS:
                return True
        return False

    def places_in_json(self, data: bytes) -> list[ByteRange]:
        """Return the stretches of valid JSON that may show a secret that the texts hold."""
        if _IN_YAML in data:
            raise TooManyPlacesError
        if b"\\" not in data or b"\\\\/" in data:
            return self._places(data)
        # PHP escapes every slash, which would put each URL in doubt. So search the same JSON with plain slashes.
        parts = data.split(b"\\/")
        after_slashes = list(accumulate(len(part) + 1 for part in parts[:-1]))
        return [
            ByteRange(start + bisect_right(after_slashes, start), end + bisect_right(after_slashes, end))
            for start, end in self._places(b"/".join(parts))
        ]

    def _places(self, data: bytes) -> list[ByteRange]:
        found: list[ByteRange] = []
        position = self._collect(found, data, 0, self._pattern, most=_MOST_PLACES)
        if position is not None:  # The texts have words that most records have too.
            pattern = compiled(pattern_of_evidence(self._layers, self._decoded), "UTF8")
            if self._collect(found, data, position, pattern, most=len(data) // _BYTES_PER_PLACE) is not None:
                raise TooManyPlacesError
        return found

    def _collect(self, found: list[ByteRange], data: bytes, position: int, pattern: Any, most: int) -> int | None:
        """Look at the stretch between quotes around each match. After `most` of them, return the position."""
        harmless_names: Counter[bytes] = Counter()
        blanked = 0
        for _ in range(most):
            place = pattern.search(data, position)
            if not place:
                return None
            start = _after_last_quote(data, place.start() + 1)
            stretch = _UP_TO_A_QUOTE.match(data, start)
            assert stretch, "the pattern matches the empty text"
            is_name = bool(stretch["ends_a_name"])
            position = stretch.start("ends_a_name") if is_name else stretch.end()
            reach = None
            if pattern is self._pattern or self._pattern.search(data[start:position]):
                reach = self._reach_of_doubt(to_text(data[start:position]), is_name=is_name)
            if reach is not None:
                found.append(ByteRange(start - reach, position + reach))
            elif is_name and blanked < _MOST_COMMON_NAMES:
                name = b'"' + stretch[0]
                harmless_names[name] += 1
                if harmless_names[name] == _COMMON_NAME:  # Each record has it, so take it out of all of them at once.
                    data = data.replace(name, b'"%b":' % bytes(len(name) - 3))
                    blanked += 1
        return position

    def _reach_of_doubt(self, stretch: str, *, is_name: bool) -> int | None:
        """Say how many bytes around the text between two quotes must be judged with it. None if it is harmless.

        A secret is a whole string or number, or a part of a string that has its name or its shape.
        """
        reach = None
        if _BETWEEN_STRINGS.fullmatch(stretch):
            reach = 0
        for layer in _layers(stretch):
            hinted = current_hints().in_text(layer)
            if not _NO_SHAPE.issuperset(hinted) or " -p" in layer or " -a" in layer:  # Its command may be elsewhere.
                return SHAPE_REACH
            if not is_name and (self._has_whole(layer) or (NAMES in hinted and telling_names(layer))):
                reach = 0
            elif '"' in layer and any(map(_folded(layer).__contains__, self._with_quotes)):
                reach = 0  # A secret that is JSON itself may overlap the texts at one end only.
        return reach

    def _has_whole(self, value: str) -> bool:
        scheme = SCHEME.match(value)
        if scheme:
            value = value[scheme.end() :]
        return len(value) >= BASE64_PIECE and _folded(value[1:-1]) in self._all


def _folded(text: str) -> str:
    return text.casefold().replace("+", " ")


def _layers(text: str) -> Iterator[str]:
    """Yield a text, and again whenever one kind of its escapes has been undone."""
    yield text
    for _ in range(_MOST_ROUNDS):
        if not may_have_escapes(text):
            return
        before = text
        for escapes, undo in _ESCAPES:
            plain = escapes.sub(undo, text)
            if plain != text:
                text = plain
                yield text
        if text is before:
            return


def _windows(data: bytes, places: list[ByteRange], margin: int) -> str:
    """Return the text around the places, with a line break for each gap."""
    pieces = []
    position = 0
    for start, end in places:
        if start - margin > position:
            pieces.append(b"\n")
            position = start - margin
        pieces.append(data[position : end + margin])
        position = end + margin
    return to_text(b"".join(pieces))


def _after_last_quote(data: bytes, end: int) -> int:
    """Return the position after the last quote before `end` that is not escaped, or 0."""
    while True:
        quote = data.rfind(b'"', 0, end)
        end = quote
        while end > 0 and data[end - 1] == ord("\\"):
            end -= 1
        if (quote - end) % 2 == 0:
            return quote + 1


def _is_plain_code(text: str, start: int) -> bool:
    """Whether nothing tells of a secret at a place in a script. The name of a field or a block may be far away."""
    before = text[max(0, start - _AROUND) : start]
    if _BEFORE_A_FIELD.search(before[-100:]):
        return False
    around = to_text((before + text[start : start + _AROUND]).encode("latin-1"))
    return _NO_SHAPE.issuperset(current_hints().in_text(around)) and not telling_names(around)
