"""The regexes with which `Recurrence` searches a body for the pieces of some texts, however the body escapes them."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import Any

import re2

from flowtap_store.secrets.hints import current_hints
from flowtap_store.secrets.judging import SCHEMES
from flowtap_store.secrets.known_values import MIN_LENGTH
from flowtap_store.units import MB

SHORTEST_SHAPE = 14
"""A shorter secret is known by a name or a sign before it, and so never starts within a word or after a dot."""
STRIDE = 3
BASE64_PIECE = MIN_LENGTH - 2
"""The first and the last byte of a secret share their characters with what is beside it."""
OPEN_ENDS = "=-0123456789"
"""Only a secret that ends in one of these may have a letter or a digit after it."""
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


def compiled(pattern: bytes, encoding: str) -> Any:
    """Compile a regex that ignores letter case."""
    options = re2.Options()
    options.encoding = getattr(re2.Options.Encoding, encoding)
    options.case_sensitive = False
    options.log_errors = False
    options.max_mem = 64 * MB
    return re2.compile(pattern, options)


def pattern_of_places(texts: set[str], decoded: set[str], in_json: bool) -> bytes:
    """Return a regex that matches within each secret that the texts can hold, however the body escapes it."""
    spelled = partial(_spelled_piece, in_json=in_json)
    anywhere = pieces_of(texts, SHORTEST_SHAPE - STRIDE + 1, STRIDE) | pieces_of(decoded, BASE64_PIECE)
    after_a_sign = set()
    for text in texts:
        for start in range(len(text) - MIN_LENGTH + 1):
            piece = text[start : start + MIN_LENGTH]
            following = text[start + MIN_LENGTH : start + MIN_LENGTH + 1]
            if '"' in piece:
                anywhere.add(piece)
            elif piece[-1] in OPEN_ENDS:
                after_a_sign.add(spelled(piece))
            else:
                letter = following.encode() if is_alphanumeric(following) else b"$"
                after_a_sign.add(spelled(piece) + b"(?:[^a-z]|$|%b)" % letter)
    pairs = pieces_of(texts, 2) | pieces_of({text for text in decoded if len(text) >= BASE64_PIECE}, 2)
    choices = [_ODD_ESCAPE, *_with_one_escaped(pairs, in_json), *map(spelled, sorted(anywhere))]
    if after_a_sign:
        choices.append(b"(?:%b)(?:%b)" % (_SIGN, b"|".join(sorted(after_a_sign))))
    return b"|".join(choices)


def _with_one_escaped(pairs: set[str], in_json: bool) -> Iterator[bytes]:
    """Yield regexes for pairs of characters, in which a letter or a digit is percent-encoded."""

    def encoded(letter: str) -> bytes:
        return b"%%(?:%02x|%02x)" % (ord(letter.lower()), ord(letter.upper()))

    for pair in sorted(pairs):
        if is_alphanumeric(pair[0]):
            yield encoded(pair[0]) + _spelled(pair[1], in_json)
        if is_alphanumeric(pair[1]):
            yield _spelled(pair[0], in_json) + encoded(pair[1])


def pattern_of_evidence(texts: set[str], decoded: set[str]) -> bytes:
    """Return a regex that matches in each stretch of JSON that has a place and that `Recurrence` may doubt."""
    pieces = pieces_of(texts, MIN_LENGTH)
    anywhere = pieces_of(decoded, BASE64_PIECE) | set(filter(_NUMBER.fullmatch, pieces))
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
    if is_alphanumeric(character):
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


def is_alphanumeric(character: str) -> bool:
    return character.isalnum() and character.isascii()


def pieces_of(texts: Iterable[str], length: int, stride: int = 1) -> set[str]:
    return {text[start : start + length] for text in texts for start in range(0, len(text) - length + 1, stride)}
