"""Reading a few fields of a big JSON body. The rest is checked, but no values are made of it.

That is many times faster than decoding it. What is not big, or not strict JSON, is decoded as usual.
JSON Lines are read as a list, if each line is an object.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from flowtap_store.codecs.json import JsonCodec
from flowtap_store.codecs.wrapped_json import XssiCodec
from flowtap_store.model.codec import MAX_VALUES
from flowtap_store.model.content import Content
from flowtap_store.model.field_path import value_at
from flowtap_store.model.json_values import JSON_DECODER, JSON_STRING, Path
from flowtap_store.model.text import to_bytes, to_text
from flowtap_store.units import KB

BIG_BYTES = 32 * KB
_MAX_SPLITS = 8
"""Each level is read again for the next, so what is deeper is decoded at once."""
_MEMBERS_PER_TEST = 64
_BYTE_ORDER_MARK = "\ufeff".encode()
_SPACE = re.compile(rb"[ \t\r\n]*+")
_SEPARATOR = re.compile(rb"[\s,]*+")
_BEFORE_A_VALUE = re.compile(rb"[\s,]*+(?:%b\s*+:\s*+)?" % JSON_STRING.encode(), re.DOTALL)
_SCALAR_START = re.compile(rb"[^\[{]")


class ByteRange(NamedTuple):
    """A stretch of a body's bytes."""

    start: int
    end: int


class _Members(NamedTuple):
    """The members of an object or the items of a list: the name or index of each, and where its value is."""

    steps: Sequence[str | int]
    starts: list[int]
    ends: list[int]
    first: int
    """Where the first member starts, with its name."""

    def value(self, index: int) -> ByteRange:
        return ByteRange(self.starts[index], self.ends[index])


class BigJson:
    """Finds the parts of a JSON document. Each object or list is read only when it is entered, and only once."""

    def __init__(self, data: bytes, prefix_length: int) -> None:
        self.data = data
        self.whole = ByteRange(_skip(_SPACE, data, prefix_length), len(data))
        self._members = {self.whole: _split(data, self.whole) or _split_lines(data, self.whole)}

    def members(self, value: ByteRange, depth: int) -> _Members | None:
        """Return the members of a value. None if it has none, is not valid, has a name twice or is big and deep."""
        if depth >= _MAX_SPLITS and _is_big(value):
            return None
        if value not in self._members:
            self._members[value] = _split(self.data, value)
        return self._members[value]

    def decoded(self, value: ByteRange) -> Any:
        text = to_text(self.data[value.start : value.end])
        try:
            return JSON_DECODER.decode(text)
        except (ValueError, RecursionError):  # Python limits nesting, and the digits of an integer.
            return text

    def member_at(self, path: Path) -> ByteRange | None:
        """Return where the value at a path is, with its name. None if that cannot be told."""
        member = None
        value = self.whole
        for depth, step in enumerate(path):
            members = self.members(value, depth)
            if members is None or step not in members.steps:
                return None
            index = members.steps.index(step)
            member = ByteRange(self._start_of_member(members, index), members.ends[index])
            value = members.value(index)
        return member

    def path_around(self, inner: ByteRange) -> Path:
        """Return the path of the smallest member that holds a stretch, in its name or its value."""
        path: Path = ()
        value = self.whole
        while value.start <= inner.start:
            members = self.members(value, len(path))
            if members is None:
                break
            index = bisect_left(members.ends, inner.end)
            if index == len(members.ends) or inner.start < self._start_of_member(members, index):
                break
            path += (members.steps[index],)
            value = members.value(index)
        return path

    def _start_of_member(self, members: _Members, index: int) -> int:
        if index == 0:
            return members.first
        return _skip(_SEPARATOR, self.data, members.ends[index - 1])

    def cut_down(self, wanted: Sequence[ByteRange]) -> list[ByteRange]:
        """Return the stretches that are left without the objects and lists that are not wanted.

        What is left keeps its path, and all the single values beside it and on the way to it. A comma may be left over.
        """
        return [ByteRange(0, self.whole.start), *self._cut_down(self.whole, wanted, 0)]

    def _cut_down(self, value: ByteRange, wanted: Sequence[ByteRange], depth: int) -> Iterator[ByteRange]:
        members = self.members(value, depth) if _is_big(value) else None
        if members is None:
            yield value
            return
        count = len(members.starts)
        first_bytes = bytes(map(self.data.__getitem__, members.starts))
        kept: dict[int, list[ByteRange]] = {scalar.start(): [] for scalar in _SCALAR_START.finditer(first_bytes)}
        for stretch in wanted:
            last = min(bisect_left(members.ends, stretch.end), count - 1)
            for index in range(bisect_right(members.ends, stretch.start), last + 1):
                kept.setdefault(index, []).append(stretch)
        yield ByteRange(value.start, members.first)
        for index in sorted(kept):
            yield ByteRange(self._start_of_member(members, index), members.starts[index])
            yield from self._cut_down(members.value(index), kept[index], depth + 1)
            if index + 1 < count:
                yield ByteRange(members.ends[index], self._start_of_member(members, index + 1))
        yield ByteRange(members.ends[-1], value.end)

    def wanted_part(self, value: ByteRange, is_wanted: Callable[[bytes], bool], depth: int) -> Any:
        """Return a value as `value_around` does."""
        members = self.members(value, depth) if _is_big(value) else None
        if members is None:
            return self.decoded(value)
        wanted: dict[str | int, Any] = {}
        count = len(members.steps)
        for first in range(0, count, _MEMBERS_PER_TEST):
            indexes = range(first, min(first + _MEMBERS_PER_TEST, count))
            start = self._start_of_member(members, first)
            if count > _MEMBERS_PER_TEST and not is_wanted(self.data[start : members.ends[indexes[-1]]]):
                continue
            for index in indexes:
                step = members.steps[index]
                member = members.value(index)
                # Testing a big one would cost as much as splitting it.
                if _is_big(member) or is_wanted(self.data[member.start : member.end]):
                    wanted[step] = self.wanted_part(member, is_wanted, depth + 1)
                elif isinstance(step, str) and is_wanted(step.encode()):
                    wanted[step] = {}
        return wanted


_DOCUMENTS: WeakKeyDictionary[Content, BigJson | None] = WeakKeyDictionary()
"""A filter, the search for its matches and their masking all read the same body."""


def big_json(content: Content) -> BigJson | None:
    """Return a body as a document, if it is a big JSON object or list."""
    if len(content.data) < BIG_BYTES or content.body.fields is not None:
        return None
    if content not in _DOCUMENTS:
        _DOCUMENTS[content] = _read_document(content)
    return _DOCUMENTS[content]


def _read_document(content: Content) -> BigJson | None:
    data = content.data
    if type(content.codec) not in (JsonCodec, XssiCodec) or content.charset != "utf-8":
        return None
    if len(data) > MAX_VALUES and data.count(b",") > MAX_VALUES:
        return None
    assert isinstance(content.codec, JsonCodec)
    start, _ = content.codec.json_span(content.sample)
    prefix_length = len(to_bytes(content.sample[:start]))
    if data.startswith(_BYTE_ORDER_MARK):  # The sample lacks it.
        prefix_length += len(_BYTE_ORDER_MARK)
    document = BigJson(data, prefix_length)
    if _is_big(document.whole) and document.members(document.whole, 0):
        return document
    return None


def value_inside(content: Content, path: Path) -> Any:
    """Return the value at a path within a body.

    Raises:
        NotFoundError: The path leads nowhere.
    """
    document = big_json(content)
    if document is None:
        return value_at(content.value, path)
    value = document.whole
    depth = 0
    while depth < len(path) and _is_big(value):
        members = document.members(value, depth)
        if members is None or path[depth] not in members.steps:
            break
        value = members.value(members.steps.index(path[depth]))
        depth += 1
    return value_at(document.decoded(value) if depth else content.value, path[depth:])


def value_around(content: Content, is_wanted: Callable[[bytes], bool]) -> Any:
    """Return a body's value, perhaps without the members whose JSON, name included, is not wanted.

    A list that lacks items becomes a dictionary by index. JSON that holds a wanted piece must be wanted too.
    """
    document = big_json(content)
    if document is None:
        return content.value
    return document.wanted_part(document.whole, is_wanted, 0)


def _is_big(value: ByteRange) -> bool:
    return value.end - value.start >= BIG_BYTES


def _skip(pattern: re.Pattern[bytes], data: bytes, position: int) -> int:
    match = pattern.match(data, position)
    assert match, "the pattern matches the empty text"
    return match.end()


def _split(data: bytes, value: ByteRange) -> _Members | None:
    try:
        pieces = _splitter().decode(memoryview(data)[value.start : value.end])
    except (ValueError, RecursionError):
        return None
    if not pieces:
        return None
    if isinstance(pieces, dict):
        return _locate(data, value, list(pieces), list(pieces.values()))
    first = _skip(_SPACE, data, value.start + 1)
    return _locate_evenly(data, first, pieces) or _locate(data, value, range(len(pieces)), pieces)


def _split_lines(data: bytes, value: ByteRange) -> _Members | None:
    """Find the objects of JSON Lines. None unless each has a line of its own."""
    try:
        pieces = _splitter(whole_values=True).decode_lines(memoryview(data)[value.start : value.end])
    except (ValueError, RecursionError):
        return None
    lines = _locate_evenly(data, value.start, pieces) if len(pieces) > 1 else None
    if lines is None or data[lines.ends[0] : lines.starts[1]] not in (b"\n", b"\r\n"):
        return None
    are_objects = set(map(data.__getitem__, lines.starts)) == {ord("{")}
    if are_objects and data.count(b"\n", value.start, lines.ends[-1]) == len(pieces) - 1:
        return lines
    return None


def _locate(data: bytes, value: ByteRange, steps: Sequence[str | int], pieces: list[Any]) -> _Members | None:
    """Find the JSON of each member. They do not add up to the whole if a name is there twice."""
    position = _skip(_SPACE, data, value.start + 1)
    members = _Members(steps, [], [], position)
    for piece in pieces:
        position = _skip(_BEFORE_A_VALUE, data, position)
        if not data.startswith(piece, position):
            return None
        members.starts.append(position)
        position += len(piece)
        members.ends.append(position)
    if data[_skip(_SEPARATOR, data, position)] not in b"]}":
        return None
    return members


def _locate_evenly(data: bytes, start: int, items: list[Any]) -> _Members | None:
    """Find the items of a list with no loop in Python, if the same separator is between all of them."""
    first_end = start + len(items[0])
    separator = data[first_end : _skip(_SEPARATOR, data, first_end)]
    if not data.startswith(separator.join(items), start):
        return None
    lengths = list(map(len, items))
    starts = list(accumulate(map(len(separator).__add__, lengths[:-1]), initial=start))
    return _Members(range(len(items)), starts, list(map(int.__add__, starts, lengths)), start)


@cache
def _splitter(*, whole_values: bool = False) -> Any:
    """Return a decoder that gives the JSON of each member or, with `whole_values`, of each value."""
    from msgspec import Raw, json

    if whole_values:
        return json.Decoder(Raw)
    return json.Decoder(dict[str, Raw] | list[Raw])
