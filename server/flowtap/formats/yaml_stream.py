"""YAML files of any size, read one entry at a time.

Values are built from the parser's events, so no tag in a file ever makes a Python object or runs code.
"""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from flowtap.formats.entries import RecordingError, check_expansion, entry_limit, not_a_recording, too_deep, too_large
from flowtap.formats.fields import as_fields, from_base64
from flowtap.formats.json_stream import TextReader
from flowtap_store.model.text import to_bytes
from flowtap_store.settings import settings

_BYTES_PER_NODE = 100  # Roughly what a value takes in memory.
_READ_AHEAD = 2**16
_TAG_PREFIX = "tag:yaml.org,2002:"
_JSON_LITERAL = re.compile(r"null|true|false|-?(?:0|[1-9][0-9]{0,30})(?:\.[0-9]{1,30})?")
_PYTHON_OBJECT = object()
"""Takes the place of a value that only Python code could rebuild."""


def sequence_items(file: io.BufferedReader, name: str) -> Iterator[tuple[int, Any]]:
    """Yield the items of the sequence under a top-level key, numbered from 1.

    Raises:
        RecordingError: There is no such sequence, or the file cannot be read any further.
    """
    position = 0
    try:
        for position, item in enumerate(_YamlReader(file).items(name), 1):
            yield position, item
    except yaml.YAMLError:  # Its message quotes the file.
        raise RecordingError(f"it is cut short or not valid YAML after entry {position}") from None


class _YamlReader:
    def __init__(self, file: io.BufferedReader) -> None:
        self._text = TextReader(file)
        self._bytes_read = 0
        self._size = 0
        """Of all values so far. An alias counts as a copy of its anchor's value."""
        self._entry_start = (0, 0)
        """The two counts at the start of the current entry."""
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._max_depth = settings().max_nesting
        self._entry_limit = entry_limit() + _READ_AHEAD
        self._events = yaml.parse(self, yaml.CSafeLoader)

    def read(self, size: int = _READ_AHEAD, /) -> bytes:
        """Give the parser more of the file. It holds a text whole, so this is where a huge one is stopped."""
        data = to_bytes(self._text.read(size))
        self._bytes_read += len(data)
        if self._bytes_read - self._entry_start[0] > self._entry_limit:
            raise too_large()
        return data

    def items(self, name: str) -> Iterator[Any]:
        next(event for event in self._events if isinstance(event, yaml.NodeEvent | yaml.StreamEndEvent))
        for key in self._children():
            if not isinstance(key, yaml.ScalarEvent):
                break
            value = next(self._events)
            if key.value != name:
                self._value(value, depth=1)
            elif isinstance(value, yaml.SequenceStartEvent):
                for item in self._children():
                    self._entry_start = (self._bytes_read, self._size)
                    yield self._value(item, depth=1)
                return
        raise not_a_recording()

    def _children(self) -> Iterator[Any]:
        """Yield the first event of each value in the collection that was just entered."""
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):
                return
            yield event

    def _value(self, event: Any, depth: int) -> Any:
        if depth > self._max_depth:
            raise too_deep()
        if not isinstance(event, yaml.NodeEvent):
            raise not_a_recording()
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        size_before = self._size
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._count(len(event.value))
            value = _scalar(event)
        else:
            self._count(0)
            value = [self._value(child, depth + 1) for child in self._children()]
            if isinstance(event, yaml.MappingStartEvent):
                value = {key: item for key, item in zip(value[::2], value[1::2], strict=True) if isinstance(key, str)}
        value = _with_tag(value, (getattr(event, "tag", None) or "").removeprefix(_TAG_PREFIX))
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - size_before)
        return value

    def _alias(self, event: yaml.AliasEvent) -> Any:
        if event.anchor not in self._anchors:
            raise yaml.YAMLError
        value, size = self._anchors[event.anchor]
        self._count(size)
        check_expansion(self._size, self._bytes_read)
        return value

    def _count(self, size: int) -> None:
        self._size += size + _BYTES_PER_NODE
        if self._size - self._entry_start[1] > self._entry_limit:
            raise too_large()


def _scalar(event: yaml.ScalarEvent) -> Any:
    is_plain = event.implicit[0]
    if is_plain and event.value in ("", "~"):
        return None
    if is_plain and _JSON_LITERAL.fullmatch(event.value):
        return json.loads(event.value)
    return event.value


def _with_tag(value: Any, tag: str) -> Any:
    """Return the plain data of a tagged value. PyYAML has tags for Python's texts, tuples, files and iterators."""
    if tag in ("binary", "python/bytes"):
        return from_base64(value, "a binary value")
    if not tag.startswith("python/") or tag in ("python/str", "python/unicode", "python/tuple", "python/long"):
        return value
    if tag.endswith((":_io.BytesIO", ":builtins.iter", ":builtins.bytearray", ".istr")):
        fields = as_fields(value)
        arguments = fields.get("args") or fields.get("state") or value
        if arguments and isinstance(arguments, list):
            return arguments[0]
    return _PYTHON_OBJECT
