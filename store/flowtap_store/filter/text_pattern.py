"""The pattern of a text search: a term's values as one regex, and the backslash escapes that may hide a match."""

import re
from functools import cache, cached_property

import re2

from flowtap_store.errors import UsageError
from flowtap_store.filter.filter import TermValue
from flowtap_store.model.text import to_text, utf8
from flowtap_store.units import KB

_UNICODE_ESCAPES = re.compile(r"(?<!\\)(?:\\++u[0-9a-fA-F]{4})++")
_HAS_SHORT_ESCAPE = re.compile(r'["\\/\x00-\x1f]')
_LONG_TEXT_BYTES = 2 * KB
_MOST_ESCAPED_CHARACTERS = 200


def unescape_unicode(text: str) -> str:
    """Undo `\\uXXXX`, at any depth of nesting."""
    if "\\" not in text:
        return text
    return _UNICODE_ESCAPES.sub(_decode_escapes, text)


def _decode_escapes(escapes: re.Match[str]) -> str:
    digits = re.sub(r"\\+u", "", escapes[0])
    return bytes.fromhex(digits).decode("utf-16-be", "replace")


def _regex_source(value: TermValue, *, folds_unicode: bool) -> str:
    if value.is_regex:
        return f"(?:{value.text})"
    if to_text(utf8(value.text)) != value.text:
        raise UsageError("A text in the filter has bytes that are not UTF-8. Search for the text beside them.")
    source = str(re2.escape(value.text))
    if folds_unicode and value.text.isascii():  # By itself it would match neither the Kelvin sign nor the long s.
        return re.sub("[KkSs]", lambda letter: f"(?-i:[{letter[0]}{letter[0].swapcase()}])", source)
    return source


def _may_be_hidden_by_any_escape(values: tuple[TermValue, ...]) -> bool:
    """Whether escapes other than `\\uXXXX` may hide a match too."""
    return any(value.is_regex or _HAS_SHORT_ESCAPE.search(value.text) for value in values)


def _hiding_escapes(values: tuple[TermValue, ...]) -> re.Pattern[bytes]:
    """Return a regex for the backslash escapes that may stand for a character of a match."""
    if _may_be_hidden_by_any_escape(values):
        return re.compile(rb"\\")
    characters = "".join(value.text for value in values)
    if not characters.isascii():
        return re.compile(rb"\\u")
    codes = sorted({b"%02x" % code for code in (characters.lower() + characters.upper()).encode()})
    return re.compile(rb"\\u00(?i:%b)" % b"|".join(codes))


def _with_any_escapes(value: TermValue) -> TermValue:
    """Return a regex for a text in which any character may be written as `\\uXXXX`, in any letter case."""
    pieces = []
    for character in value.text:
        cases = {character, character.lower(), character.upper(), *_cases().get(character.casefold(), ())}
        units = [case.encode("utf-16-be", "replace").hex(" ", 2).split() for case in sorted(cases)]
        escapes = ["".join(rf"\\+u{unit}" for unit in of_case) for of_case in units]
        pieces.append(f"(?:{re2.escape(character)}|{'|'.join(escapes)})")
    return TermValue("".join(pieces), is_regex=True)


@cache
def _cases() -> dict[str, list[str]]:
    """Return the letters that differ only in case, by their folded form. Some have three, as sigma does."""
    cases: dict[str, list[str]] = {}
    for letter in map(chr, range(0x10000)):
        if letter.lower() != letter.upper():
            cases.setdefault(letter.casefold(), []).append(letter)
    return cases


class TextPattern:
    """Matches any of a term's values, in any letter case and in linear time.

    Raises:
        UsageError: One of them is not a valid regex, or not valid text.
    """

    def __init__(self, values: tuple[TermValue, ...]) -> None:
        self.values = values
        is_plain = all(value.text.isascii() and not value.is_regex for value in values)
        options = re2.Options()
        if is_plain:  # Only ASCII letters then count as the same in another case.
            options.encoding = re2.Options.Encoding.LATIN1
        options.case_sensitive = False
        options.log_errors = False
        options.never_capture = True  # Finding where a group is takes a far slower engine.
        source = "|".join(_regex_source(value, folds_unicode=not is_plain) for value in values)
        try:
            self._regex = re2.compile(utf8(f"(?m){source}"), options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace").partition(":")[0]
            raise UsageError(
                f"A regex in the filter is invalid: {reason}. It is RE2, without lookaround or backreferences."
            ) from None
        self._plain_texts: list[bytes] = []
        """The values in lower case, if they are all ASCII text."""
        if is_plain:
            self._plain_texts = [value.text.lower().encode() for value in values]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TextPattern) and self.values == other.values

    def __hash__(self) -> int:
        return hash(self.values)

    def __repr__(self) -> str:
        return f"<TextPattern of {len(self.values)}>"  # A value may be a secret.

    def occurs_in(self, data: bytes) -> bool:
        """Whether any of the values occurs in UTF-8 text."""
        # Calling RE2 takes long, but it is the quickest to find one value in a long text.
        if len(self._plain_texts) > 1 or (self._plain_texts and len(data) < _LONG_TEXT_BYTES):
            return any(map(data.lower().__contains__, self._plain_texts))
        return self._regex.search(data) is not None

    def may_be_escaped_in(self, data: bytes) -> bool:
        """Whether a text has a backslash escape that may hide a match."""
        if b"\\" not in data:
            return False
        if self.escaped:
            return self.escaped.occurs_in(data)
        return self._escapes.search(data) is not None

    @cached_property
    def escaped(self) -> "TextPattern | None":
        """For short texts beyond ASCII, the pattern with escapes. A body in their script may be all escapes."""
        if _may_be_hidden_by_any_escape(self.values):
            return None
        characters = "".join(value.text for value in self.values)
        if characters.isascii() or len(characters) > _MOST_ESCAPED_CHARACTERS:
            return None
        return TextPattern(tuple(map(_with_any_escapes, self.values)))

    @cached_property
    def _escapes(self) -> re.Pattern[bytes]:
        return _hiding_escapes(self.values)

    def find(self, data: bytes, position: int = 0) -> tuple[int, int] | None:
        """Return where the first match from a position on starts and ends, in bytes."""
        match = self._regex.search(data, position)
        if match is None:
            return None
        start, end = match.span()
        return start, end

    def locate(self, text: str) -> tuple[int, int] | None:
        """Return where the first match starts and ends, in characters."""
        data = utf8(text)
        span = self.find(data)
        if span is None:
            return None
        start, end = (len(data[:position].decode(errors="ignore")) for position in span)
        return start, end
