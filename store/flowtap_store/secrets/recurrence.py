"""Where a big body may show a secret that is also in some short texts, such as its flow's URL or one of its fields.

Finding all of a body's secrets takes many times as long as searching it for the pieces of those texts. This search only
rules places out: in any doubt they are judged. It must know every form that `KnownValues` searches for.
"""

import html
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import re2

from flowtap_store.codecs.big_json import ByteRange
from flowtap_store.model.text import to_text, utf8
from flowtap_store.secrets.finding import telling_names
from flowtap_store.secrets.hints import ESCAPES, NAMES, current_hints
from flowtap_store.secrets.judging import SCHEME, SCHEMES
from flowtap_store.secrets.known_values import MIN_LENGTH, from_base64
from flowtap_store.secrets.spans import escape_layers, may_have_escapes, unescape
from flowtap_store.secrets.wrapped_lines import Unwrapped
from flowtap_store.units import MB

_LONGEST_TEXT = 1500
_LONGEST_PATTERN = 200_000
SHAPE_REACH = 4000
"""No shape but `_IN_YAML` depends on what is more bytes away."""
_IN_YAML = b"kind: Secret"
_SHORTEST_SHAPE = 14
"""A shorter secret is known by a name or a sign before it, and so never starts within a word or after a dot."""
_STRIDE = 3
_BASE64_PIECE = MIN_LENGTH - 2
"""The first and the last byte of a secret share their characters with what is beside it."""
_OPEN_ENDS = "=-0123456789"
"""Only a secret that ends in one of these may have a letter or a digit after it."""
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
_SHORT_ESCAPES = {"\n": b"n", "\r": b"r", "\t": b"t", "\b": b"b", "\f": b"f", '"': b'"', "/": b"/", "\\": rb"\\"}
_ODD_ESCAPE = (
    rb"(?:%[3-7][0-9a-f]%|\\u00|&#x0*)(?:3[0-9]|[46][1-9a-f]|[57][0-9a]|5c)|&#0*(?:4[89]|[5-9][0-9]|1[0-2][0-9])\D"
    rb"|%5c|%25[0-9a-f%]|\\u0025|&percnt;|&bsol;|&#(?:0*37|x0*25)"
    rb"|(?:%26|\\u0026|&amp;|&#0*38;|&#x0*26;)(?:#|%23|\w+(?:;|%3b)|amp|quot|lt|gt)"
)
"""An escaped letter or digit, or an escape inside another. `_spelled` leaves those out, so each is a place.

A single `%41` is too common in scripts for that. See `_with_one_escaped`.
"""
_ASCII_ESCAPE = rb"\\[^u]|\\u00[0-7]|%[0-9a-f]{2}|&[#a-z]\w*;|&(?:amp|quot|lt|gt)"
"""It may hide a shape."""
_NUMBER = re.compile(r"[-+.\deE]+")
_SIGN = rb"^|[^a-z0-9.]|-p|\\[nrtbf]|\\u[0-9a-f]{4}|%[0-9a-f]{2}|&(?:amp|quot|lt|gt)"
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
        decoded = {run for layer in layers for run in from_base64(layer).decode(errors="replace").split("\ufffd")}
        decoded = {run.strip("\0") for run in decoded}
        self._spellings = set(map(_folded, layers))
        self._encoded = set(map(_folded, _pieces(decoded, _BASE64_PIECE)))
        self._with_quotes = {_folded(piece) for piece in _pieces(layers, MIN_LENGTH) if '"' in piece}
        self._all = "\n".join([*self._spellings, *map(_folded, decoded)])
        pattern = _pattern_of_places(layers, decoded, in_json)
        if len(pattern) > _LONGEST_PATTERN:
            raise TooManyPlacesError
        self._pattern = re2.compile(pattern, _options("LATIN1"))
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
                if last - first < _BASE64_PIECE:  # It is an odd escape, which a later layer undoes.
                    continue
                near = _folded(to_text(data[first : last + _NEAR]))
                if any(map(near.__contains__, self._encoded)):
                    yield letters[first:last], 0  # With nothing before it, it is never plain code.
                for start in range(max(0, first - _STRIDE + 1), last + 1):
                    if self._stands_alone(letters, start):
                        yield letters, start

    def _stands_alone(self, text: str, start: int) -> bool:
        if _folded(text[start : start + MIN_LENGTH]) not in self._all:
            return False
        before = text[max(0, start - 2) : start]
        shortest = MIN_LENGTH
        if before != "-p" and (_is_alphanumeric(before[-1:]) or before.endswith(".")):
            shortest = _SHORTEST_SHAPE
        for end in range(start + shortest, len(text) + 1):
            if _folded(text[start:end]) not in self._all:
                return False
            if not _is_alphanumeric(text[end : end + 1]) or text[end - 1] in _OPEN_ENDS:
                return True
        return False

    def places_in_json(self, data: bytes) -> list[ByteRange]:
        """Return the stretches of valid JSON that may show a secret that the texts hold."""
        if _IN_YAML in data:
            raise TooManyPlacesError
        found: list[ByteRange] = []
        position = self._collect(found, data, 0, self._pattern, most=_MOST_PLACES)
        if position is not None:  # The texts have words that most records have too.
            pattern = re2.compile(_pattern_of_evidence(self._layers, self._decoded), _options("UTF8"))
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
        return len(value) >= _BASE64_PIECE and _folded(value[1:-1]) in self._all


def _options(encoding: str) -> Any:
    options = re2.Options()
    options.encoding = getattr(re2.Options.Encoding, encoding)
    options.case_sensitive = False
    options.log_errors = False
    options.max_mem = 64 * MB
    return options


def _pattern_of_places(texts: set[str], decoded: set[str], in_json: bool) -> bytes:
    """Return a regex that matches within each secret that the texts can hold, however the body escapes it."""
    spelled = partial(_spelled_piece, in_json=in_json)
    anywhere = _pieces(texts, _SHORTEST_SHAPE - _STRIDE + 1, _STRIDE) | _pieces(decoded, _BASE64_PIECE)
    after_a_sign = set()
    for text in texts:
        for start in range(len(text) - MIN_LENGTH + 1):
            piece = text[start : start + MIN_LENGTH]
            following = text[start + MIN_LENGTH : start + MIN_LENGTH + 1]
            if '"' in piece:
                anywhere.add(piece)
            elif piece[-1] in _OPEN_ENDS:
                after_a_sign.add(spelled(piece))
            else:
                letter = following.encode() if _is_alphanumeric(following) else b"$"
                after_a_sign.add(spelled(piece) + b"(?:[^a-z]|$|%b)" % letter)
    pairs = _pieces(texts, 2) | _pieces({text for text in decoded if len(text) >= _BASE64_PIECE}, 2)
    choices = [_ODD_ESCAPE, *_with_one_escaped(pairs, in_json), *map(spelled, sorted(anywhere))]
    if after_a_sign:
        choices.append(b"(?:%b)(?:%b)" % (_SIGN, b"|".join(sorted(after_a_sign))))
    return b"|".join(choices)


def _with_one_escaped(pairs: set[str], in_json: bool) -> Iterator[bytes]:
    """Yield regexes for pairs of characters, in which a letter or a digit is percent-encoded."""

    def encoded(letter: str) -> bytes:
        return b"%%(?:%02x|%02x)" % (ord(letter.lower()), ord(letter.upper()))

    for pair in sorted(pairs):
        if _is_alphanumeric(pair[0]):
            yield encoded(pair[0]) + _spelled(pair[1], in_json)
        if _is_alphanumeric(pair[1]):
            yield _spelled(pair[0], in_json) + encoded(pair[1])


def _pattern_of_evidence(texts: set[str], decoded: set[str]) -> bytes:
    """Return a regex that matches in each stretch of JSON that has a place and for which `_reach_of_doubt` may hold."""
    pieces = _pieces(texts, MIN_LENGTH)
    anywhere = _pieces(decoded, _BASE64_PIECE) | set(filter(_NUMBER.fullmatch, pieces))
    choices = [_spelled_piece(piece, True) for piece in sorted(anywhere)]
    choices += [_ODD_ESCAPE, _ASCII_ESCAPE, b" -[pa]", b"(?-i:%b)" % current_hints().within_strings.encode()]
    if pieces:  # A whole string that the texts hold starts with a piece, and ends with the same or another.
        piece = b"(?:%b)" % b"|".join(_spelled_piece(piece, True) for piece in sorted(pieces))
        choices.append(rb'"(?:(?:%b) +)?%b(?:[^"]*%b|(?:[^"\\]|\\u....){0,14})"' % (SCHEMES.encode(), piece, piece))
    return b"|".join(choices)


def _spelled_piece(piece: str, in_json: bool) -> bytes:
    return b"".join([_spelled(character, in_json) for character in piece])


@lru_cache(maxsize=1024)
def _spelled(character: str, in_json: bool) -> bytes:
    """Return a regex for a character as it is, and as JSON, a URL or HTML escapes it."""
    if _is_alphanumeric(character):
        return character.encode()
    alike = " +" if character in " +" else {character, character.upper()[0]}
    ways = [rb"&[#\w]+;?"]
    for other in sorted(alike):
        data = other.encode()
        units = other.encode("utf-16-be").hex(" ", 2).split()
        ways.append(b"".join(rb"\\+u" + unit.encode() for unit in units))
        ways.append(b"".join(b"%%%02x" % byte for byte in data))
        if other in _SHORT_ESCAPES:
            ways.append(rb"\\+" + _SHORT_ESCAPES[other])
        if not (in_json and other == '"'):
            ways.append(rb"\x%02x" % data[0] if other.isascii() else data)
    return b"(?:%b)" % b"|".join(ways)


def _is_alphanumeric(character: str) -> bool:
    return character.isalnum() and character.isascii()


def _folded(text: str) -> str:
    return text.casefold().replace("+", " ")


def _pieces(texts: Iterable[str], length: int, stride: int = 1) -> set[str]:
    return {text[start : start + length] for text in texts for start in range(0, len(text) - length + 1, stride)}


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
