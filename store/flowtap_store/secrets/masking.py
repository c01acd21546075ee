"""The one masking step. A flow goes in, and a flow with labels in place of its secrets comes out.

Answers and exports are all made from masked flows, so none of them can disagree about what is secret.
"""

import re
from collections import deque
from collections.abc import Container, Iterable
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import msgpack

from flowtap_store.codecs.json import JsonCodec
from flowtap_store.codecs.msgpack import MsgpackCodec
from flowtap_store.model.body import Body
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.headers import Headers
from flowtap_store.model.json_values import JSON_DECODER, JSON_STRING, to_json
from flowtap_store.model.message import Message
from flowtap_store.model.sides import Side
from flowtap_store.model.streams import keep_message_times
from flowtap_store.model.text import to_text
from flowtap_store.secrets.discovery import flow_secrets, has_packed_fields, placed_in, scannable_text
from flowtap_store.secrets.named import by_name
from flowtap_store.secrets.names import is_secret_name
from flowtap_store.secrets.places import in_header, in_url
from flowtap_store.secrets.shapes import by_shape
from flowtap_store.secrets.spans import Span, find_spans
from flowtap_store.secrets.values import KnownValues
from flowtap_store.secrets.vault import Vault

_SCALAR = re.compile(rf"(?P<string>{JSON_STRING})(?P<is_key>\s*+:)?|-?[0-9][0-9.eE+-]*+", re.DOTALL)


class Mask:
    """Masks the secrets of the store and, if one is given, of one flow: in it, and in any other text."""

    def __init__(self, vault: Vault, flow: Flow | None = None) -> None:
        self._vault = vault
        self._flow = flow

    @cached_property
    def _secrets(self) -> set[str]:
        return flow_secrets(self._flow) if self._flow else set()

    @cached_property
    def _own(self) -> KnownValues:
        values = KnownValues()
        for secret in self._secrets:
            values.add(secret, thoroughly=True)
        return values

    def text(self, text: str, placed: Iterable[Span] = ()) -> str:
        return self._splice(text, self._spans(text, placed))

    def url(self, url: str) -> str:
        return self.text(url, in_url(url))

    def optional(self, text: str | None) -> str | None:
        return text and self.text(text)

    def value(self, value: Any) -> Any:
        """Mask anything that JSON can hold."""
        text = to_json(value)
        masked = self._json(text, self._spans(text))
        return value if masked == text else JSON_DECODER.decode(masked)

    def flow(self) -> Flow:
        flow = self._flow
        assert flow, "this mask was made for no flow"
        request = replace(self._side(flow.request), url=self.url(flow.url))
        response = flow.response and replace(self._side(flow.response), reason=self.text(flow.response.reason))
        return replace(
            flow,
            request=request,
            response=response,
            frames=tuple(map(self._frame, flow.messages if flow.frames else ())),
            error=self.optional(flow.error),
            notes=tuple(self.text(note) for note in flow.notes),
            rpc=self.optional(flow.rpc),
            tool=self.optional(flow.tool),
        )

    def _spans(self, text: str, placed: Iterable[Span] = ()) -> list[Span]:
        known = [self._own, self._vault.widespread]
        if self._flow is None or self._flow.source == Source.MCP or self._flow.parent_key:
            known.append(self._vault.of_mcp)
        finders, ascii_only = [values.find for values in known], all(values.are_ascii for values in known)
        return find_spans(text, by_name, by_shape, *finders, placed=placed, ascii_only=ascii_only)

    def _splice(self, text: str, spans: Iterable[Span], quoted: Container[int] = ()) -> str:
        pieces, position = [], 0
        for start, end, secret in spans:
            label = self._vault.label(secret)
            pieces += [text[position:start], f'"{label}"' if start in quoted else label]
            position = end
        return "".join([*pieces, text[position:]])

    def _json(self, text: str, found: list[Span]) -> str:
        """Valid JSON stays valid: only strings change, and a number that holds a secret becomes one."""
        spans, clipped, numbers = deque(found), [], set()
        for scalar in _SCALAR.finditer(text):
            start, end = (scalar.start() + 1, scalar.end("string") - 1) if scalar["string"] else scalar.span()
            while spans and spans[0].end <= start:
                spans.popleft()
            if not spans:
                break
            inside = _starting_before(end, spans)
            if inside and not scalar["string"]:
                clipped.append(Span(start, end, inside[0].secret))
                numbers.add(start)
            elif inside and not (scalar["is_key"] and _is_only_a_name(text[start:end], inside[0], start)):
                clipped += (Span(max(span.start, start), min(span.end, end), span.secret) for span in inside)
        return self._splice(text, clipped, numbers)

    def _headers(self, headers: Headers) -> Headers:
        return Headers((self.text(name), self.text(value, in_header(name, value))) for name, value in headers)

    def _side[S: Side](self, side: S) -> S:
        body = self._body(side.content)
        masked = replace(side, headers=self._headers(side.headers), trailers=self._headers(side.trailers), body=body)
        return keep_message_times(side, masked)

    def _frame(self, frame: Message) -> Message:
        return replace(frame, body=self._body(frame.content), event_id=self.optional(frame.event_id))

    def _body(self, content: Content) -> Body:
        """A body without secrets keeps its exact bytes. Any other comes out decompressed."""
        body = content.body
        if not body.data:
            return body
        if not content.readable and not content.is_text:
            # Another tool might decompress what we could not search.
            return replace(Body.unrecorded(body.size), fields=f"[{content.problem}, withheld while masking]")
        data, fields = self._masked_data(content), None
        if has_packed_fields(content) and (masked := self.value(content.value)) is not content.value:
            fields = masked
            if isinstance(content.codec, MsgpackCodec) and any(secret.isdigit() for secret in self._secrets):
                data = msgpack.packb(fields)  # A packed number has no digits to put stars over.
        is_clean = data == content.data and fields is None
        if is_clean and (content.complete or content.data is body.data):
            return body
        problem = None if content.complete else content.problem
        return replace(
            body, data=data, wire_size=body.size, decompressed=True, arrivals=(), fields=fields, problem=problem
        )

    def _masked_data(self, content: Content) -> bytes:
        if content.codec.is_length_prefixed:
            return content.codec.map_payloads(content, self._starred)
        text = scannable_text(content)
        if not (spans := self._spans(text, placed_in(content))):
            return content.data
        is_valid_json = isinstance(content.codec, JsonCodec) and content.value is not content.text
        masked = self._json(text, spans) if is_valid_json else self._splice(text, spans)
        if content.charset == "utf-8" or not content.is_text:
            return masked.encode("utf-8", "surrogateescape")
        return masked.encode(content.charset, "replace")

    def _starred(self, data: bytes) -> bytes:
        """Binary formats count their bytes, so there a secret gives way to as many stars."""
        text = to_text(data)
        spans = self._spans(text)
        for secret in self._secrets:
            if len(secret) < 8:  # Too short to find by value, but packed formats put the length in front.
                packed = re.escape(secret.encode("utf-8", "replace"))
                prefix = re.escape(bytes([len(secret)])), re.escape(bytes([0xA0 + len(secret)]))
                data = re.sub(b"(?<=[%s%s])%s" % (*prefix, packed), lambda match: b"*" * len(match[0]), data)
        starred, position, offset = bytearray(data), 0, 0
        for start, end, _ in spans:
            offset += len(text[position:start].encode("utf-8", "surrogateescape"))
            length = len(text[start:end].encode("utf-8", "surrogateescape"))
            starred[offset : offset + length] = b"*" * length
            position, offset = end, offset + length
        return bytes(starred)


def _starting_before(end: int, spans: Iterable[Span]) -> list[Span]:
    return list(takewhile(lambda span: span.start < end, spans))


def _is_only_a_name(key: str, span: Span, start: int) -> bool:
    """A key keeps its name when the secret is the JSON around it, or when the password is "password"."""
    return span.start < start or (key == span.secret and key.isalpha() and is_secret_name(key))


class NoMask(Mask):
    """Shows everything raw."""

    def _spans(self, text: str, placed: Iterable[Span] = ()) -> list[Span]:
        return []

    def flow(self) -> Flow:
        assert self._flow, "this mask was made for no flow"
        return self._flow
