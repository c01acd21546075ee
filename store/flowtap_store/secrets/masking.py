"""The one masking step. A flow goes in, and a flow with labels in place of its secrets comes out.

Answers and exports are all made from masked flows, so none of them can disagree about what is secret.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

from flowtap_store.bodies.body import Body
from flowtap_store.bodies.content import PACKED_KINDS, TEXT_KINDS, Content, Kind
from flowtap_store.bodies.protobuf import join_grpc_frames
from flowtap_store.flow import Flow
from flowtap_store.parts import Headers, Message, Side, to_text
from flowtap_store.secrets.discovery import flow_secrets, placed_in, scannable_text
from flowtap_store.secrets.places import by_name, by_shape, in_header, in_url
from flowtap_store.secrets.spans import JSON_STRING, Span, find_spans
from flowtap_store.secrets.values import KnownValues
from flowtap_store.secrets.vault import Vault

_STRING_OR_NUMBER = re.compile(rf"{JSON_STRING}|\"[^\"]*+\Z|(?P<number>-?[0-9][0-9.eE+-]*+)", re.DOTALL)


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
            values.add(secret, in_base64=True)
        return values

    def text(self, text: str, placed: Iterable[Span] = ()) -> str:
        return self._splice(text, self._spans(text, placed))

    def url(self, url: str) -> str:
        return self.text(url, in_url(url))

    def optional(self, text: str | None) -> str | None:
        return text and self.text(text)

    def value(self, value: Any) -> Any:
        """Mask anything that JSON can hold."""
        text = json.dumps(value, ensure_ascii=False)
        masked = self._json(text)
        try:
            return value if masked == text else json.loads(masked)
        except ValueError:  # A secret was itself a piece of JSON.
            return masked

    def flow(self) -> Flow:
        flow = self._flow
        assert flow, "this mask was made for no flow"
        request = replace(self._side(flow.request), url=self.url(flow.url))
        response = flow.response and replace(self._side(flow.response), reason=self.text(flow.response.reason))
        return replace(
            flow,
            request=request,
            response=response,
            frames=tuple(self._frame(frame) for frame in flow.frames),
            error=self.optional(flow.error),
            notes=tuple(self.text(note) for note in flow.notes),
            rpc=self.optional(flow.rpc),
            tool=self.optional(flow.tool),
        )

    def _spans(self, text: str, placed: Iterable[Span] = ()) -> list[Span]:
        return find_spans(text, by_name, by_shape, self._own.find, self._vault.widespread.find, placed=placed)

    def _splice(self, text: str, spans: list[Span], quoted: Iterable[int] = ()) -> str:
        pieces, position, needs_quotes = [], 0, set(quoted)
        for start, end, secret in spans:
            label = self._vault.label(secret)
            pieces += [text[position:start], f'"{label}"' if start in needs_quotes else label]
            position = end
        return "".join([*pieces, text[position:]])

    def _json(self, text: str) -> str:
        """A number that holds a secret becomes a string, so that the JSON stays valid."""
        spans = self._spans(text)
        if not any(re.fullmatch(r"[0-9.eE+-]+", text[start:end]) for start, end, _ in spans):
            return self._splice(text, spans)
        numbers = (token.span() for token in _STRING_OR_NUMBER.finditer(text) if token["number"])
        widened: list[Span] = []
        quoted: list[int] = []
        number = (-1, -1)
        for span in spans:
            while number[1] <= span.start:
                number = next(numbers, (len(text), len(text) + 1))
            if not (number[0] <= span.start and span.end <= number[1]):
                widened.append(span)
            elif number[0] not in quoted[-1:]:
                widened.append(Span(*number, span.secret))
                quoted.append(number[0])
        return self._splice(text, widened, quoted)

    def _headers(self, headers: Headers) -> Headers:
        return Headers((self.text(name), self.text(value, in_header(name, value))) for name, value in headers)

    def _side[S: Side](self, side: S) -> S:
        body = self._body(side.content)
        return replace(side, headers=self._headers(side.headers), trailers=self._headers(side.trailers), body=body)

    def _frame(self, frame: Message) -> Message:
        return replace(frame, body=self._body(frame.content), event_id=self.optional(frame.event_id))

    def _body(self, content: Content) -> Body:
        """A body without secrets keeps its exact bytes. Any other comes out decompressed."""
        body = content.body
        if not body.data:
            return body
        if not content.readable and content.kind not in TEXT_KINDS:
            # Another tool might decompress what we could not search.
            return replace(Body.unrecorded(body.size), fields=f"[{content.problem}, withheld while masking]")
        data, fields = self._masked_data(content), None
        if content.kind in PACKED_KINDS and (masked := self.value(content.value)) is not content.value:
            fields = masked
        is_clean = data == content.data and fields is None
        if is_clean and (content.complete or content.data is body.data):
            return body
        return replace(body, data=data, wire_size=body.size, decompressed=True, fields=fields, arrivals=())

    def _masked_data(self, content: Content) -> bytes:
        if content.kind == Kind.GRPC:
            frames = [frame._replace(payload=self._starred(frame.payload)) for frame in content.grpc_frames]
            return content.data if frames == content.grpc_frames else join_grpc_frames(frames)
        if content.kind in PACKED_KINDS or content.kind == Kind.BINARY:
            return self._starred(content.data)
        text = scannable_text(content)
        masked = self._json(text) if content.kind == Kind.JSON else self.text(text, placed_in(content))
        if masked == text:
            return content.data
        if content.codec == "utf-8" or content.kind == Kind.MULTIPART:
            return masked.encode("utf-8", "surrogateescape")
        return masked.encode(content.codec, "replace")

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


class NoMask(Mask):
    """Shows everything raw."""

    def _spans(self, text: str, placed: Iterable[Span] = ()) -> list[Span]:
        return []

    def flow(self) -> Flow:
        assert self._flow, "this mask was made for no flow"
        return self._flow
