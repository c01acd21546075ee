"""JSON files of any size, read and written one entry at a time.

The standard decoder runs over a sliding window of the text. Unlike an event parser, it accepts the lone surrogates
that browsers and mitmproxy write, and it can go on after a damaged entry. An entry that is larger than the window is
decoded part by part, so that only the start of a long body is held.
"""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from flowtap.formats.entries import EntryError, RecordingError, entry_limit, not_a_recording, too_deep, too_large
from flowtap.formats.long_text import CutText, TextCollector

_READ_SIZE = 2**20
_LARGE_VALUE_SIZE = 2 * _READ_SIZE
_MAX_BODY_DEPTH = 5  # No format keeps a body deeper than this inside an entry.
_MAX_TOKEN_LENGTH = 16
_DECODER = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"\s*+")
_REST_OF_STRING = re.compile(r'(?:[^"\\]++|\\.)*+', re.DOTALL)
_STRING_WITH_WHOLE_ESCAPES = re.compile(r'(?:[^"\\]++|\\[^u]|\\u(?=....))*+', re.DOTALL)
_UP_TO_QUOTE_OR_BRACKET = re.compile(r'[^"\[\]{}]*+')
_OPENING_BRACKETS = re.compile(r"[\[{]++")
_CLOSING_BRACKET = {"[": "]", "{": "}"}


class TextReader:
    """Decodes a file in UTF-8, UTF-16 or UTF-32.

    Unlike a TextIOWrapper, it leaves the file open, and does not fail on a file that ends inside a character.
    """

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        encoding = json.detect_encoding(file.peek())
        self._decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")

    def read(self, size: int) -> str:
        """Return the text of about `size` more bytes. It is empty only at the end."""
        while True:
            data = self._file.read(size)
            text = self._decoder.decode(data)
            if text or not data:
                return text


def array_items(file: io.BufferedReader, *path: str) -> Iterator[tuple[int, Any]]:
    """Yield the items of the array at `path`, numbered from 1. An EntryError takes the place of a damaged item.

    Raises:
        RecordingError: There is no such array, or the file cannot be read any further.
    """
    window = _JsonWindow(TextReader(file))
    try:
        found = all(window.enter_member(name) for name in path) and window.take("[")
    except EOFError:
        raise RecordingError("it ends before its first entry: it is cut short, or no recording") from None
    if not found:
        raise not_a_recording()
    position = 0
    try:
        while not window.take("]"):
            yield position + 1, window.read_value()
            position += 1
            if not window.take(",") and window.peek() != "]":
                raise RecordingError(f"it is not valid JSON after entry {position}, at character {window.offset}")
        for _ in path:
            window.skip(depth=1)
    except EOFError:
        raise RecordingError(f"it is cut short after entry {position}, at character {window.offset}") from None
    if not window.is_at_end():
        raise RecordingError(f"something else follows the recording's end, at character {window.offset}")


def find_value(file: io.BufferedReader, *path: str) -> Any:
    """Return the value at `path`, and read no further. Return None if there is none, or the file breaks before it."""
    window = _JsonWindow(TextReader(file))
    with suppress(EOFError, RecordingError):
        if all(window.enter_member(name) for name in path):
            return window.read_value()
    return None


def write_items(items: Iterable[Any], out: BinaryIO) -> None:
    """Write an array with one item on each line. It is all ASCII, so it is safe to print on a terminal."""
    out.write(b"[")
    separator = b"\n"
    for item in items:
        out.write(separator + json.dumps(item, separators=(",", ":")).encode("ascii"))
        separator = b",\n"
    out.write(b"\n]")


class _JsonWindow:
    """The part of a JSON text that is in memory. Its methods raise EOFError if the text ends too soon."""

    def __init__(self, source: TextReader) -> None:
        self._source = source
        self._text = ""
        self._index = 0
        self._text_offset = 0
        """Where in the whole text the window starts."""
        self._depth = 0
        """How many containers of the current value have been entered."""
        self._discarded = 0
        """How many of the characters read so far are not held in the current value."""

    @property
    def offset(self) -> int:
        return self._text_offset + self._index

    def peek(self) -> str:
        """Return the next character that is not white space."""
        return self._move_past(_SPACE)

    def take(self, character: str) -> bool:
        """Move past this character if it comes next. Return whether it did."""
        if self.peek() != character:
            return False
        self._index += 1
        return True

    def is_at_end(self) -> bool:
        try:
            self.peek()
        except EOFError:
            return True
        return False

    def enter_member(self, name: str) -> bool:
        """Move to the value of a member of the object that starts here. Return whether it has that member."""
        has_more = self.take("{")
        while has_more and self.peek() == '"':
            member = self.read_value()
            if not self.take(":"):
                break
            if member == name:
                return True
            self._discard_value()
            has_more = self.take(",")
        return False

    def _discard_value(self) -> None:
        """Move past a value. An array may be as long as the file, so its items are read one at a time."""
        if not self.take("["):
            self.read_value()
            return
        while not self.take("]"):
            self.read_value()
            self.take(",")

    def read_value(self) -> Any:
        """Decode the next value. If that fails, skip the value and return an EntryError."""
        first = self.peek()
        start = self.offset
        self._depth = 0
        self._discarded = start
        try:
            return self._decode()
        except EntryError as error:
            if first not in '"[{':
                raise RecordingError(f"it is not valid JSON at character {start}") from None
            if self._depth or self.offset == start:  # Otherwise it was a long string, which is skipped already.
                self.skip(self._depth)
            return error

    def skip(self, depth: int = 0) -> None:
        """Move past a string or a container, or out of `depth` containers, without holding their text."""
        while True:
            character = self._move_past(_UP_TO_QUOTE_OR_BRACKET)
            brackets = _OPENING_BRACKETS.match(self._text, self._index)
            if brackets:
                depth += len(brackets[0])
                self._index = brackets.end()
                continue
            self._index += 1
            if character == '"':
                self._skip_rest_of_string()
            else:
                depth -= 1
            if depth <= 0:
                return

    def _skip_rest_of_string(self) -> None:
        while self._move_past(_REST_OF_STRING) != '"':  # The window ends inside an escape.
            self._read_more()
        self._index += 1

    def _decode(self) -> Any:
        """Decode the next value. The window grows until the value fits, or is found to be large."""
        first = self.peek()
        while True:
            with suppress(EOFError):
                return self._decode_in_window(is_end_of_file=False)
            held = len(self._text) - self._index
            if held >= _LARGE_VALUE_SIZE:
                if first == '"':
                    return self._decode_long_string()
                if first in "[{" and self._depth < _MAX_BODY_DEPTH:
                    return self._decode_large_container(first)
                if held >= entry_limit():
                    raise too_large()
            try:
                self._read_more(min(held // 2, entry_limit() - held))
            except EOFError:
                return self._decode_in_window(is_end_of_file=True)

    def _decode_in_window(self, *, is_end_of_file: bool) -> Any:
        """Decode the next value from the text in the window, or raise EOFError if more text is needed.

        Near the end of the window, a number may continue, and a syntax error may be only a token that is cut in two.
        """
        near_end = len(self._text) - _MAX_TOKEN_LENGTH
        try:
            value, end = _DECODER.raw_decode(self._text, self._index)
        except json.JSONDecodeError as error:
            if not is_end_of_file and (error.pos >= near_end or error.msg.startswith("Unterminated string")):
                raise EOFError from None
            raise _invalid_at(self._text_offset + error.pos) from None
        except RecursionError:
            raise too_deep() from None
        except ValueError:
            raise EntryError("it holds a number with thousands of digits") from None
        if not is_end_of_file and end >= near_end:
            raise EOFError
        self._index = end
        return value

    def _decode_large_container(self, bracket: str) -> list[Any] | dict[str, Any]:
        self._index += 1
        self._depth += 1
        items: list[Any] = []
        while not self.take(_CLOSING_BRACKET[bracket]):
            if items and not self.take(","):
                raise _invalid_at(self.offset)
            if bracket == "[":
                items.append(self._decode())
            else:
                items.append(self._decode_member())
            if self.offset - self._discarded > entry_limit():
                raise too_large()
        self._depth -= 1
        if bracket == "[":
            return items
        return dict(items)

    def _decode_member(self) -> tuple[str, Any]:
        name = self._decode()
        if not isinstance(name, str) or not self.take(":"):
            raise _invalid_at(self.offset)
        return name, self._decode()

    def _decode_long_string(self) -> str | CutText:
        text = TextCollector()
        start = self.offset
        self._index += 1
        while True:
            text.add(self._decode_string_piece())
            if self._text.startswith('"', self._index):
                break
            self._read_more()
        self._index += 1
        self._discarded += self.offset - start - text.kept_length
        return text.value()

    def _decode_string_piece(self) -> str:
        """Decode as much of the current string as the window holds."""
        escaped = _STRING_WITH_WHOLE_ESCAPES.match(self._text, self._index)
        assert escaped, "the pattern matches the empty text too"
        try:
            piece: str = _DECODER.decode(f'"{escaped[0]}"')
        except json.JSONDecodeError as error:
            invalid = _invalid_at(self.offset + error.pos - 1)
            self._skip_rest_of_string()
            raise invalid from None
        self._index = escaped.end()
        ends_with_high_surrogate = "\ud800" <= piece[-1:] <= "\udbff"
        if ends_with_high_surrogate and not self._text.startswith('"', self._index):
            self._index -= len(r"\ud800")  # Decode it again when its second half is in the window.
            return piece[:-1]
        return piece

    def _move_past(self, pattern: re.Pattern[str]) -> str:
        """Move past the characters that match, and return the one after them."""
        while True:
            match = pattern.match(self._text, self._index)
            assert match, "the pattern matches the empty text too"
            self._index = match.end()
            if self._index < len(self._text):
                return self._text[self._index]
            self._read_more()

    def _read_more(self, size: int = 0) -> None:
        """Drop the text that was already read, and add more from the file."""
        more = self._source.read(max(size, _READ_SIZE))
        if not more:
            raise EOFError
        self._text = self._text[self._index :] + more
        self._text_offset += self._index
        self._index = 0


def _invalid_at(offset: int) -> EntryError:
    return EntryError(f"it is not valid JSON at character {offset}")
