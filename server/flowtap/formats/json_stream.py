"""JSON files of any size, read and written one entry at a time.

The standard decoder runs over a sliding window. Unlike a parser of events, it accepts the lone surrogates that
browsers and mitmproxy write, and can start again after a damaged entry. An entry that outgrows the window is taken
apart, so that of a long body only the start is held.
"""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from flowtap.formats.entries import NO_RECORDING, EntryError, RecordingError, entry_limit, too_deep, too_large
from flowtap.formats.long_text import CutText, LongText

_WINDOW = 2**20
_LARGE = 2 * _WINDOW
_DEEPEST_BODY = 5
_LONGEST_TOKEN = 16
_DECODER = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"\s*+")
_REST_OF_STRING = re.compile(r'(?:[^"\\]++|\\.)*+', re.DOTALL)
_WHOLE_ESCAPES = re.compile(r'(?:[^"\\]++|\\[^u]|\\u(?=....))*+', re.DOTALL)
_UP_TO_STRUCTURE = re.compile(r'[^"\[\]{}]*+')
_OPENINGS = re.compile(r"[\[{]++")


class TextReader:
    """Unlike a TextIOWrapper, it leaves the file open and gives what there is of a file that is cut short."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self._decoder = codecs.getincrementaldecoder(json.detect_encoding(file.peek()))("surrogateescape")

    def read(self, size: int) -> str:
        """Empty only at the end."""
        while data := self._file.read(size):
            if text := self._decoder.decode(data):
                return text
        return ""


def array_items(file: io.BufferedReader, *path: str) -> Iterator[tuple[int, Any]]:
    """Number the items of the array at `path` from 1. An EntryError stands for one that cannot be decoded.

    Raises:
        RecordingError: There is no such array, or the file breaks off.
    """
    window = _Window(TextReader(file))
    try:
        found = all(window.enter(name) for name in path) and window.take("[")
    except EOFError:
        raise RecordingError("it ends before its first entry: it is cut short, or no recording") from None
    if not found:
        raise RecordingError(NO_RECORDING)
    position = 0
    try:
        while not window.take("]"):
            yield position + 1, window.value()
            position += 1
            if not window.take(",") and window.peek() != "]":
                raise RecordingError(f"it is not valid JSON after entry {position}, at character {window.offset}")
        for _ in path:
            window.skip(depth=1)
    except EOFError:
        raise RecordingError(f"it is cut short after entry {position}, at character {window.offset}") from None
    if not window.is_exhausted():
        raise RecordingError(f"something else follows the recording's end, at character {window.offset}")


def write_items(items: Iterable[Any], out: BinaryIO) -> None:
    """Write an array with an item on each line, in ASCII, which no terminal acts on."""
    out.write(b"[")
    for position, item in enumerate(items):
        out.write((b",\n" if position else b"\n") + json.dumps(item, separators=(",", ":")).encode("ascii"))
    out.write(b"\n]")


class _Window:
    """Its methods raise EOFError where the text ends too soon."""

    def __init__(self, source: TextReader) -> None:
        self._source = source
        self._text = ""
        self._at = 0
        self._dropped = 0
        self._depth = 0
        """How many containers of the current value have been entered."""
        self._unheld = 0
        """How much of the text so far is not held in the current value."""

    @property
    def offset(self) -> int:
        return self._dropped + self._at

    def peek(self) -> str:
        return self._pass(_SPACE)

    def take(self, character: str) -> bool:
        if self.peek() != character:
            return False
        self._at += 1
        return True

    def is_exhausted(self) -> bool:
        try:
            self.peek()
        except EOFError:
            return True
        return False

    def enter(self, name: str) -> bool:
        """Move to the value of a member of the object that starts here, if it has one."""
        more = self.take("{")
        while more and self.peek() == '"':
            member = self.value()
            if not self.take(":"):
                break
            if member == name:
                return True
            self.value()
            more = self.take(",")
        return False

    def value(self) -> Any:
        """Decode the next value, or step over it and return an EntryError."""
        first, start = self.peek(), self.offset
        self._depth, self._unheld = 0, start
        try:
            return self._decode()
        except EntryError as error:
            if first not in '"[{':
                raise RecordingError(f"it is not valid JSON at character {start}") from None
            if self._depth or self.offset == start:  # A long string has stepped over itself.
                self.skip(self._depth)
            return error

    def skip(self, depth: int = 0) -> None:
        """Step over a string or a container, or out of `depth` containers, in flat memory."""
        while True:
            character = self._pass(_UP_TO_STRUCTURE)
            if openings := _OPENINGS.match(self._text, self._at):
                depth, self._at = depth + len(openings[0]), openings.end()
                continue
            self._at += 1
            if character != '"':
                depth -= 1
            else:
                self._leave_string()
            if depth <= 0:
                return

    def _leave_string(self) -> None:
        while self._pass(_REST_OF_STRING) != '"':  # The window ends inside an escape.
            self._slide()
        self._at += 1

    def _decode(self) -> Any:
        first = self.peek()
        while True:
            with suppress(EOFError):
                return self._decode_in_window(_LONGEST_TOKEN)
            held = len(self._text) - self._at
            if held >= _LARGE and first == '"':
                return self._long_string()
            if held >= _LARGE and first in "[{" and self._depth < _DEEPEST_BODY:
                return self._large_container(first)
            if held >= max(_LARGE, entry_limit()):
                raise too_large()
            try:
                self._slide(min(held // 2, entry_limit() - held))
            except EOFError:
                return self._decode_in_window(margin=None)

    def _decode_in_window(self, margin: int | None) -> Any:
        """Within `margin` of the window's edge, a number may go on and a fault may be none. None is the file's end."""
        try:
            value, end = _DECODER.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            if margin and (error.pos >= len(self._text) - margin or error.msg.startswith("Unterminated string")):
                raise EOFError from None
            raise _invalid_at(self._dropped + error.pos) from None
        except RecursionError:
            raise too_deep() from None
        except ValueError:
            raise EntryError("it holds a number with thousands of digits") from None
        if margin and end >= len(self._text) - margin:
            raise EOFError
        self._at = end
        return value

    def _large_container(self, opening: str) -> list[Any] | dict[str, Any]:
        closing = "]" if opening == "[" else "}"
        self._at += 1
        self._depth += 1
        items: list[Any] = []
        while not self.take(closing):
            if items and not self.take(","):
                raise _invalid_at(self.offset)
            items.append(self._decode() if opening == "[" else self._member())
            if self.offset - self._unheld > entry_limit():
                raise too_large()
        self._depth -= 1
        return items if opening == "[" else dict(items)

    def _member(self) -> tuple[str, Any]:
        name = self._decode()
        if not isinstance(name, str) or not self.take(":"):
            raise _invalid_at(self.offset)
        return name, self._decode()

    def _long_string(self) -> str | CutText:
        text, start = LongText(), self.offset
        self._at += 1
        while True:
            text.add(self._piece_of_string())
            if self._text.startswith('"', self._at):
                break
            self._slide()
        self._at += 1
        self._unheld += self.offset - start - text.kept
        return text.value()

    def _piece_of_string(self) -> str:
        written = _WHOLE_ESCAPES.match(self._text, self._at)
        assert written, "a run may be empty"
        try:
            piece: str = _DECODER.decode(f'"{written[0]}"')
        except json.JSONDecodeError as error:
            invalid = _invalid_at(self.offset + error.pos - 1)
            self._leave_string()
            raise invalid from None
        self._at = written.end()
        if "\ud800" <= piece[-1:] <= "\udbff" and not self._text.startswith('"', self._at):
            self._at -= len(r"\ud800")  # Its other half is not in the window yet.
            return piece[:-1]
        return piece

    def _pass(self, run: re.Pattern[str]) -> str:
        """Move past a run of characters, and return the one after it."""
        while True:
            match = run.match(self._text, self._at)
            assert match, "a run may be empty"
            self._at = match.end()
            if self._at < len(self._text):
                return self._text[self._at]
            self._slide()

    def _slide(self, wanted: int = 0) -> None:
        if not (more := self._source.read(max(wanted, _WINDOW))):
            raise EOFError
        self._text, self._dropped, self._at = self._text[self._at :] + more, self.offset, 0


def _invalid_at(offset: int) -> EntryError:
    return EntryError(f"it is not valid JSON at character {offset}")
