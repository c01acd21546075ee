"""Ways to tell a file's format by its content. None of them moves the position in the file."""

import io
import json
import re
from collections.abc import Callable
from zipfile import BadZipFile, ZipFile

type Recogniser = Callable[[io.BufferedReader], bool]


def bytes_start_with(pattern: bytes) -> Recogniser:
    """Recognise a binary file by a regular expression for its first bytes."""

    def recognises(file: io.BufferedReader) -> bool:
        return re.match(pattern, file.peek()) is not None

    return recognises


def text_starts_with(pattern: str) -> Recogniser:
    """Recognise a text file by a regular expression for its start, after any byte-order mark and white space."""

    def recognises(file: io.BufferedReader) -> bool:
        start = file.peek()
        text = start.decode(json.detect_encoding(start), "replace")
        return re.match(pattern, text.lstrip()) is not None

    return recognises


def zip_has_member(pattern: str) -> Recogniser:
    """Recognise a zip file by a regular expression for the name of one of its members."""

    def recognises(file: io.BufferedReader) -> bool:
        start = file.peek()
        if not file.seekable() or not start.startswith(b"PK"):
            return False
        try:
            with ZipFile(file) as archive:
                return any(re.fullmatch(pattern, name) for name in archive.namelist())
        except (BadZipFile, NotImplementedError, ValueError):
            return re.fullmatch(pattern, _first_member_name(start)) is not None  # A cut zip lacks its list of members.
        finally:
            file.seek(0)

    return recognises


def _first_member_name(start: bytes) -> str:
    length = int.from_bytes(start[26:28], "little")
    return start[30 : 30 + length].decode("cp437")
