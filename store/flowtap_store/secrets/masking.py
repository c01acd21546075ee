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
from flowtap_store.model.text import to_bytes, to_text, utf8
from flowtap_store.secrets.after_names import by_name
from flowtap_store.secrets.discovery import flow_secrets, has_packed_fields, in_body, scannable_text
from flowtap_store.secrets.known_values import MIN_LENGTH, KnownValues
from flowtap_store.secrets.names import is_secret_name
from flowtap_store.secrets.places import in_header, in_url
from flowtap_store.secrets.shapes import by_shape
from flowtap_store.secrets.spans import Span, find_spans
from flowtap_store.secrets.vault import Vault

_SCALAR = re.compile(rf"(?P<string>{JSON_STRING})(?P<is_key>\s*+:)?|-?[0-9][0-9.eE+-]*+", re.DOTALL)
_MEDIA_TYPES = (
    "image/",
    "font/",
    "audio/",
    "video/",
    "application/font",
    "application/x-font",
    "application/vnd.ms-font",
)
_MEDIA_START = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF|wOF[F2]|OTTO|\0\x01\0\0\0|OggS|fLaC|ID3|\x1aE\xdf\xa3|....(?:ftyp|styp|moof)",
    re.DOTALL,
)


def is_opaque(content: Content) -> bool:
    """Whether a body cannot be decoded, and is no image, font or media. It may hold secrets that nothing finds."""
    if not content.body.data or content.is_text:
        return False
    if content.media_type.startswith(_MEDIA_TYPES) or _MEDIA_START.match(content.data):
        return False
    return content.is_opaque


class Mask:
    """Masks the secrets of the store and, if one is given, of one flow: in it, and in any other text."""

    def __init__(self, vault: Vault, flow: Flow | None = None) -> None:
        self._vault = vault
        self._flow = flow

    @cached_property
    def _secrets(self) -> set[str]:
        return flow_secrets(self._flow) if self._flow else set()

    @cached_property
    def _flow_values(self) -> KnownValues:
        values = KnownValues()
        for secret in self._secrets:
            values.add(secret, thoroughly=True)
        return values

    def text(self, text: str, placed: Iterable[Span] = ()) -> str:
        """Mask any text. `placed` are the secrets in it that are known from their place."""
        return self._put_labels(text, self._spans(text, placed))

    def url(self, url: str) -> str:
        """Mask a URL, its query and its user info included."""
        return self.text(url, in_url(url))

    def optional(self, text: str | None) -> str | None:
        """Mask a text that may be None."""
        return text and self.text(text)

    def value(self, value: Any) -> Any:
        """Mask anything that JSON can hold. A value without secrets is returned as the same object."""
        text = to_json(value)
        masked = self._put_labels_in_json(text, self._spans(text))
        if masked == text:
            return value
        return JSON_DECODER.decode(masked)

    def flow(self) -> Flow:
        """Return a masked copy of the flow that this mask was made for."""
        flow = self._flow
        assert flow, "this mask was made for no flow"
        request = replace(self._masked_side(flow.request), url=self.url(flow.url))
        response = None
        if flow.response:
            response = replace(self._masked_side(flow.response), reason=self.text(flow.response.reason))
        frames: tuple[Message, ...] = ()
        if flow.frames:  # As messages, they know their flow, which a codec may need.
            frames = tuple(self._masked_frame(frame) for frame in flow.messages)
        return replace(
            flow,
            request=request,
            response=response,
            frames=frames,
            error=self.optional(flow.error),
            notes=tuple(self.text(note) for note in flow.notes),
            rpc=self.optional(flow.rpc),
            tool=self.optional(flow.tool),
        )

    def _spans(self, text: str, placed: Iterable[Span] = ()) -> list[Span]:
        """Find every secret in a text."""
        known = [self._flow_values, self._vault.widespread]
        if self._flow is None or self._flow.source == Source.MCP or self._flow.parent_key:
            known.append(self._vault.from_mcp)
        finders = [values.find for values in known]
        ascii_only = all(values.are_ascii for values in known)
        return find_spans(text, by_name, by_shape, *finders, placed=placed, ascii_only=ascii_only)

    def _put_labels(self, text: str, spans: Iterable[Span], quoted: Container[int] = ()) -> str:
        """Replace each span with its label. A span whose start is among the `quoted` gets quotes around it."""
        pieces = []
        position = 0
        for start, end, secret in spans:
            label = self._vault.label(secret)
            if start in quoted:
                label = f'"{label}"'
            pieces += [text[position:start], label]
            position = end
        pieces.append(text[position:])
        return "".join(pieces)

    def _put_labels_in_json(self, text: str, found: list[Span]) -> str:
        """Put labels into JSON so that it stays valid. Only strings change, and a secret number becomes a string."""
        remaining = deque(found)
        clipped: list[Span] = []
        number_starts = set()
        for scalar in _SCALAR.finditer(text):
            start, end = scalar.span()
            if scalar["string"]:  # Its quotes stay.
                start += 1
                end = scalar.end("string") - 1
            while remaining and remaining[0].end <= start:
                remaining.popleft()
            if not remaining:
                break
            inside = _starting_before(end, remaining)
            if not inside:
                continue
            if not scalar["string"]:
                clipped.append(Span(start, end, inside[0].secret))
                number_starts.add(start)
            elif not (scalar["is_key"] and _keeps_its_name(text[start:end], inside[0], start)):
                clipped += [Span(max(span.start, start), min(span.end, end), span.secret) for span in inside]
        return self._put_labels(text, clipped, quoted=number_starts)

    def _masked_headers(self, headers: Headers) -> Headers:
        return Headers((self.text(name), self.text(value, in_header(name, value))) for name, value in headers)

    def _masked_side[S: Side](self, side: S) -> S:
        masked = replace(
            side,
            body=self._masked_body(side.content),
            headers=self._masked_headers(side.headers),
            trailers=self._masked_headers(side.trailers),
        )
        return keep_message_times(side, masked)

    def _masked_frame(self, frame: Message) -> Message:
        return replace(frame, body=self._masked_body(frame.content), event_id=self.optional(frame.event_id))

    def _masked_body(self, content: Content) -> Body:
        """Mask a body. One without secrets keeps its exact bytes, and any other comes out decompressed."""
        body = content.body
        if not body.data:
            return body
        if not content.readable and not content.is_text:
            # Another tool might decompress what we could not search.
            return replace(Body.unrecorded(body.size), fields=f"[{content.problem}, withheld while masking]")
        data = self._masked_data(content)
        fields = self._masked_packed_fields(content)
        if fields is not None and self._must_repack(content):
            data = msgpack.packb(fields)
        has_no_secrets = data == content.data and fields is None
        all_bytes_were_searched = content.complete or content.data is body.data
        if has_no_secrets and all_bytes_were_searched:
            return body
        problem = None if content.complete else content.problem
        return replace(
            body, data=data, wire_size=body.size, decompressed=True, arrivals=(), fields=fields, problem=problem
        )

    def _masked_packed_fields(self, content: Content) -> Any:
        """Return the masked fields of a binary body, or None if it has no secret fields."""
        if not has_packed_fields(content):
            return None
        masked = self.value(content.value)
        if masked is content.value:
            return None
        return masked

    def _must_repack(self, content: Content) -> bool:
        """Whether a secret may be a MessagePack number, which has no digits to put stars over."""
        return isinstance(content.codec, MsgpackCodec) and any(secret.isdigit() for secret in self._secrets)

    def _masked_data(self, content: Content) -> bytes:
        if content.codec.is_length_prefixed:
            return content.codec.map_payloads(content, self._put_stars)
        text = scannable_text(content)
        spans = self._spans(text, in_body(content))
        if not spans:
            return content.data
        is_valid_json = isinstance(content.codec, JsonCodec) and content.value is not content.text
        put_labels = self._put_labels_in_json if is_valid_json else self._put_labels
        masked = put_labels(text, spans)
        if content.charset == "utf-8" or not content.is_text:
            return to_bytes(masked)
        return masked.encode(content.charset, "replace")

    def _put_stars(self, data: bytes) -> bytes:
        """Replace each byte of each secret with a star. A binary format breaks if a length changes."""
        text = to_text(data)
        spans = self._spans(text)
        for secret in self._secrets:
            if len(secret) < MIN_LENGTH:
                data = _put_stars_over_short_secret(data, secret)
        masked = bytearray(data)
        text_position = 0
        byte_position = 0
        for start, end, _ in spans:
            byte_position += len(to_bytes(text[text_position:start]))
            length = len(to_bytes(text[start:end]))
            masked[byte_position : byte_position + length] = b"*" * length
            text_position = end
            byte_position += length
        return bytes(masked)


def _put_stars_over_short_secret(data: bytes, secret: str) -> bytes:
    """Mask a secret that is too short to search for by itself, wherever its length comes before it."""
    protobuf_length = re.escape(bytes([len(secret)]))
    msgpack_length = re.escape(bytes([0xA0 + len(secret)]))
    encoded = utf8(secret)
    pattern = b"(?<=[%s%s])%s" % (protobuf_length, msgpack_length, re.escape(encoded))
    return re.sub(pattern, b"*" * len(encoded), data)


def _starting_before(end: int, spans: Iterable[Span]) -> list[Span]:
    return list(takewhile(lambda span: span.start < end, spans))


def _keeps_its_name(key: str, span: Span, start: int) -> bool:
    """Whether a JSON key stays readable although a secret overlaps it."""
    if span.start < start:  # The secret is the JSON around the key.
        return True
    return key == span.secret and key.isalpha() and is_secret_name(key)  # The password is "password".


class NoMask(Mask):
    """A mask that hides nothing."""

    def _spans(self, text: str, placed: Iterable[Span] = ()) -> list[Span]:
        return []

    def flow(self) -> Flow:
        assert self._flow, "this mask was made for no flow"
        return self._flow
