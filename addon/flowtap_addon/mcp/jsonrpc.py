"""Reading JSON-RPC frames. Any bytes at all give at least one `Frame`, and nothing here raises."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.json_values import as_text
from flowtap_store.model.text import to_bytes, to_text

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_MEMBERS = re.compile(r"[\s,]*")
_ENVELOPE_KEY = re.compile(r'"(?:jsonrpc|id|method|name|isError)"\s*:')
_ERROR_OBJECT = re.compile(r'\s*+\{\s*+"error"\s*+:\s*+(?:"[^"]|\{\s*+")')
"""How many tools answer when they fail. An `error` that is empty, a number or a later field is only data."""
_HEAD = 2**20
_ERROR_LENGTH = 1000


@dataclass(frozen=True)
class Frame:
    """One JSON-RPC message or, without `fields`, something else that was sent."""

    body: Body
    fields: dict[str, Any]
    batch_size: int = 0

    def get(self, *path: str) -> Any:
        value: Any = self.fields
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def text(self, *path: str) -> str | None:
        return value if isinstance(value := self.get(*path), str) else None

    @property
    def method(self) -> str | None:
        return self.text("method")

    @property
    def is_reply(self) -> bool:
        return bool(self.fields) and not self.method

    @property
    def failure(self) -> str | None:
        """What a reply says went wrong."""
        if (error := self.get("error")) is not None:
            code, message = self.get("error", "code"), self.text("error", "message")
            said = f" {code}: {message}" if message and code is not None else f": {as_text(error)}"
            return shortened(f"JSON-RPC error{said}")
        blocks = content if isinstance(content := self.get("result", "content"), list) else []
        text = next((block["text"] for block in blocks if isinstance(block, dict) and "text" in block), None)
        if self.get("result", "isError") is True:
            return shortened(f"isError: {as_text(text or 'the tool gave no reason')}")
        if isinstance(text, str) and _ERROR_OBJECT.match(text):
            return shortened(f"The result is an error, without isError: {text}")
        return None


def shortened(text: str) -> str:
    """Cut between words, since masking would not recognise half a secret."""
    return text if len(text) <= _ERROR_LENGTH else f"{text[:_ERROR_LENGTH].rpartition(' ')[0]} …"


def read_frames(head: bytes, limit: int, size: int | None = None, tail: bytes = b"") -> list[Frame]:
    """The messages in a line, a body or an event: one, or a batch. Each keeps up to `limit` of its bytes.

    If `size` says that `head` is only the start, they are made out from that and from the `tail`.
    """
    size = size or len(head)
    whole = Body(head) if size <= min(limit, len(head)) else Body(head[:limit], BodyState.CUT, wire_size=size)
    with suppress(ValueError, RecursionError):
        if size > len(head):
            first, *others = _from_ends(head, tail)
            return [_frame(whole, first), *(_frame(Body.unrecorded(), fields) for fields in others)]
        text = to_text(head).removeprefix("\ufeff")
        value = _DECODER.decode(text)
        if not isinstance(value, list):
            return [_frame(whole, value)]
        if any(map(_is_message, value)):
            members = zip(_member_texts(text, len(value)), value, strict=True)
            return [_frame(Body.capped(to_bytes(member), limit), fields, len(value)) for member, fields in members]
    return [Frame(whole, {})]


def _is_message(value: Any) -> bool:
    """Structured logs have a `method` or an `error` too, so the version is required."""
    if not isinstance(value, dict) or "jsonrpc" not in value:
        return False
    return bool(isinstance(value.get("method"), str) and value["method"]) or "result" in value or "error" in value


def _frame(body: Body, value: Any, batch_size: int = 0) -> Frame:
    return Frame(body, value if _is_message(value) else {}, batch_size)


def _member_texts(batch: str, count: int) -> Iterator[str]:
    end = batch.index("[") + 1
    for _ in range(count):
        gap = _BETWEEN_MEMBERS.match(batch, end)
        assert gap, "the pattern also matches nothing"
        _, end = _DECODER.raw_decode(batch, gap.end())
        yield batch[gap.end() : end]


def _from_ends(head: bytes, tail: bytes) -> list[Any]:
    """A huge message has one huge member. What pairing needs stands before it or, as in Node's SDK, after it."""
    start = from_json(head[:_HEAD].decode("utf-8-sig", "replace"), allow_partial="trailing-strings")
    is_batch = isinstance(start, list)
    *before, huge = start if is_batch else [start]
    if not isinstance(huge, dict) or not huge:
        return [*before, huge]
    member = next(reversed(huge))
    if not tail and member in ("params", "result", "error"):
        huge.setdefault("jsonrpc", None)  # It may stand in the part that is missing.
    ending, *after = _read_tail(to_text(tail) + ("" if is_batch else "]"))
    if isinstance(huge[member], dict):
        huge[member] |= ending.get("", {})
    return [*before, huge | ending, *after]


def _read_tail(tail: str) -> list[Any]:
    """Read from the first key at which the closing brackets add up. What ends the huge member goes under ''."""
    for key in _ENVELOPE_KEY.finditer(tail):
        for opening in ("[{", '[{"":{'):
            with suppress(ValueError):
                return list(_DECODER.decode(opening + tail[key.start() :]))
    return [{}]
