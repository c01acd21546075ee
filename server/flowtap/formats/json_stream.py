"""JSON files of any size, read and written one entry at a time.

The standard decoder runs over a sliding window. Unlike a parser of events, it accepts the lone surrogates that
browsers and mitmproxy write, and can start again after a damaged entry.
"""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from flowtap.formats.entries import NO_RECORDING, EntryError, RecordingError, entry_limit, too_deep, too_large

_WINDOW = 2**20
_LONGEST_TOKEN = 16
_DECODER = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"\s*+")
_REST_OF_STRING = re.compile(r'(?:[^"\\]++|\\.)*+', re.DOTALL)
_UP_TO_STRUCTURE = re.compile(r'[^"\[\]{}]*+')
_OPENINGS = re.compile(r"[\[{]++")


class TextReader:
    """Unlike a TextIOWrapper, it leaves the file open and gives what there is of a file that is cut short."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self._decoder = codecs.getincrementaldecoder(json.detect_encoding(file.peek()))("surrogateescape")

    def read(self, size: int) -> str:
        return self._decoder.decode(self._file.read(size))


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

    @property
    def offset(self) -> int:
        return self._dropped + self._at

    def peek(self) -> str:
        return self._pass(_SPACE)

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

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
        self.peek()
        try:
            return self._decode()
        except EntryError as error:
            if self.peek() not in '"[{':
                raise RecordingError(f"it is not valid JSON at character {self.offset}") from None
            self.skip()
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
                while self._pass(_REST_OF_STRING) != '"':  # The window ends inside an escape.
                    self._slide()
                self._at += 1
            if depth <= 0:
                return

    def _decode(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if error.pos < len(self._text) - _LONGEST_TOKEN and not error.msg.startswith("Unterminated string"):
                    raise EntryError(f"it is not valid JSON at character {self._dropped + error.pos}") from None
            except RecursionError:
                raise too_deep() from None
            except ValueError:
                raise EntryError("it holds a number with thousands of digits") from None
            else:
                if end < len(self._text) - _LONGEST_TOKEN:  # A number at the window's edge may go on.
                    self._at = end
                    if end > 2 * _WINDOW:  # Do not hold a large entry twice while it is converted.
                        self._keep_rest()
                    return value
            if (held := len(self._text) - self._at) >= entry_limit():
                raise too_large()
            try:
                self._slide(min(held // 2, entry_limit() - held))
            except EOFError:
                return self._last_value()

    def _last_value(self) -> Any:
        try:
            value, self._at = _DECODER.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            raise EntryError(f"it is not valid JSON at character {self._dropped + error.pos}") from None
        return value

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
        self._keep_rest()
        self._text += more

    def _keep_rest(self) -> None:
        self._text, self._dropped, self._at = self._text[self._at :], self.offset, 0
