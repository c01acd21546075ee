"""The one masking step. A flow goes in, and a flow with labels in place of its secrets comes out.

Answers and exports are all made from masked flows, so none of them can disagree about what is secret.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, override

import msgpack

from flowtap_store.codecs.big_json import big_json
from flowtap_store.codecs.json import JsonCodec
from flowtap_store.codecs.msgpack import MsgpackCodec
from flowtap_store.codecs.xml import XmlCodec
from flowtap_store.model.body import Body
from flowtap_store.model.content import Content
from flowtap_store.model.copying import quick_replace
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.headers import Headers, split_content_type
from flowtap_store.model.json_values import JSON_DECODER, Path, to_json
from flowtap_store.model.message import Message
from flowtap_store.model.sides import Request, Response, Side
from flowtap_store.model.streams import keep_message_times
from flowtap_store.model.text import to_bytes, to_text, utf8
from flowtap_store.secrets.discovery import Findings, has_packed_fields, scannable_text, url_spans
from flowtap_store.secrets.excerpts import text_around
from flowtap_store.secrets.finding import find_secrets
from flowtap_store.secrets.hints import current_hints
from flowtap_store.secrets.known_values import MIN_LENGTH, KnownValues
from flowtap_store.secrets.label_writing import put_labels, put_labels_in_json, put_labels_in_text, put_labels_in_xml
from flowtap_store.secrets.pieces import spans_in_pieces
from flowtap_store.secrets.recurrence import SHAPE_REACH
from flowtap_store.secrets.spans import Span, find_spans
from flowtap_store.secrets.values import DEFAULT_PASSWORDS
from flowtap_store.secrets.vault import Vault

_BYTES_IN_HEX = re.compile(r"0x(?:[0-9a-f]{2}){8,}")
_USUAL_MEDIA_TYPE = re.compile(r"(?:application|text|image|font|audio|video|multipart)/(?:x-)?[a-z+-]{1,15}[2-4]?|")
_LONGEST_ORDINARY_HEADER_NAME = 32
_MOST_SHARED_SECRETS = 50
_LONGEST_MEMBER = 4000
_TEXT_FIELDS: dict[type, tuple[str, ...]] = {
    Flow: ("error", "rpc", "tool", "client", "client_behind_charles", "server_address"),
    Request: ("method", "version"),
    Response: ("reason", "version"),
    Message: ("event", "event_id"),
}
"""The fields that are masked as any text is. A recording or an MCP client may put anything into each of them."""
_NEVER_MASKED = frozenset(
    "id capture source started duration_ms timings page request_size response_size status".split()  # noqa: SIM905
)


class MaskedMember(NamedTuple):
    """A member of a JSON object, or an item of a list."""

    json: str
    """As the masked body has it, with its name."""
    value: Any


class Mask:
    """Masks the secrets of the store and, if one is given, of one flow: in it, and in any other text."""

    def __init__(self, vault: Vault, flow: Flow | None = None) -> None:
        self._vault = vault
        self._flow = flow
        self._side_bodies: dict[Content, Body] = {}
        self._takes_shortcuts = flow is not None and not flow.originals
        self._store_values = [vault.widespread]
        if flow is None or flow.source == Source.MCP or flow.parent_key:
            self._store_values.append(vault.from_mcp)

    @cached_property
    def _findings(self) -> Findings:
        assert self._flow, "this mask was made for no flow"
        return Findings(self._flow)

    @cached_property
    def _secrets(self) -> set[str]:
        if not self._flow:
            return set()
        if self._flow.original:  # An edit may have removed what shows a value to be a secret.
            return self._findings.secrets | Findings(self._flow.original).secrets
        return self._findings.secrets

    @cached_property
    def _flow_values(self) -> KnownValues:
        return _in_every_form(self._secrets)

    def _flow_values_for(self, *texts: str) -> KnownValues:
        """Return the flow's secrets that some texts may hold. A row's few texts seldom need those of a big body."""
        self._takes_shortcuts = self._takes_shortcuts and self._findings.is_slow
        if self._takes_shortcuts:
            return _in_every_form(self._findings.secrets_for(texts))
        return self._flow_values

    @cached_property
    def _in_pieces(self) -> dict[Content, list[Span] | None]:
        assert self._flow, "this mask was made for no flow"
        return spans_in_pieces(self._flow, lambda text: self._spans(text, self._find(text)))

    @cached_property
    def _recased(self) -> list[tuple[str, str]]:
        """A method or a media type that has a secret, in the letter case that groups of flows give it, and masked."""
        if self._flow is None:
            return []
        recased = []
        method = self._flow.method
        masked_method = self._masked(method, self._find(method))
        if masked_method != method:
            recased.append((method.upper(), masked_method))
        response = self._flow.response
        if response and self.media_type(response) != response.media_type:
            recased.append((response.media_type, self.media_type(response)))
        return recased

    def text(self, text: str) -> str:
        """Mask any text."""
        for recased, masked in self._recased:
            text = text.replace(recased, masked)
        return self._masked(text, self._find(text))

    def url(self, url: str) -> str:
        """Mask a URL, its query and its user info included."""
        if self._flow and url == self._flow.url:
            return self._masked(url, self._findings.in_url)
        return self._masked(url, url_spans(url))

    def optional(self, text: str | None) -> str | None:
        """Mask a text that may be None."""
        return text and self.text(text)

    def media_type(self, side: Side) -> str:
        """Mask a side's media type. A usual one is only words, which a big body is not searched for."""
        if _USUAL_MEDIA_TYPE.fullmatch(side.media_type):
            return side.media_type
        return split_content_type(self._masked(side.content_type, self._find(side.content_type)))[0]

    def value(self, value: Any) -> Any:
        """Mask anything that JSON can hold. A value without secrets is returned as the same object."""
        text = to_json(value)
        return self._masked_value(value, text, self._find(text))

    def flow(self) -> Flow:
        """Return a masked copy of the flow that this mask was made for."""
        return self._masked_flow

    def member_of_big_json(self, path: Path) -> MaskedMember | None:
        """Return a short field of a big JSON body as `flow()` has it, but judge only what it depends on.

        None means that there is no such shortcut.
        """
        flow = self._flow
        if not (flow and self._takes_shortcuts and path[0] in flow.sides and path[1:2] == ("body",)):
            return None
        content = flow.sides[str(path[0])].content
        document = big_json(content)
        member = document and document.member_at(path[2:])
        if not document or not member or member.end - member.start > _LONGEST_MEMBER:
            return None
        if flow.joined or flow.protocol.reply(flow) is not None:
            return None
        names = [step for step in path if isinstance(step, str)]
        values = self._flow_values_for(text_around(document, member), *names)
        excerpt = self._findings.around(content, document, member)
        if not excerpt or values.longest_with_a_quote > SHAPE_REACH or any(self.text(name) != name for name in names):
            return None
        start, end = (excerpt.position_of(document, place) for place in member)
        spans = [
            Span(span.start - start, span.end - start, span.secret)
            for span in self._spans_with(values, excerpt.text, excerpt.spans)
            if span.start < end and span.end > start
        ]
        json = put_labels_in_json(self._vault, excerpt.text[start:end], spans)
        if isinstance(path[-1], int):
            return MaskedMember(json, JSON_DECODER.decode(json))
        [(name, value)] = JSON_DECODER.decode(f"{{{json}}}").items()
        return MaskedMember(json, value) if name == path[-1] else None

    def leaves_unchanged(self, path: Sequence[str | int]) -> bool:
        """Whether `flow()` is sure to have the raw value at a field path. This masks only the part that holds it."""
        flow = self._flow
        assert flow, "this mask was made for no flow"
        match path:
            case ["client" | "server_address", *_]:
                return self._are_plain([flow.client, flow.server_address])
            case [name, *_] if name in _NEVER_MASKED:
                return True
            case ["request" | "response" as name, str(part), *rest]:
                return name not in flow.sides or self._leaves_part_unchanged(flow, flow.sides[name], part, rest[:1])
        return False

    def _leaves_part_unchanged(self, flow: Flow, side: Side, part: str, names: list[str | int]) -> bool:
        if part in ("url", "host", "path", "query"):
            return self.url(flow.url) == flow.url
        if part in ("method", "version"):
            return self._are_plain([flow.method, side.version])
        if part == "body":
            return self._masked_side_body(side.content) is side.body and flow.protocol.reply(flow) is None
        if part == "headers":
            headers = side.headers
            if names:
                headers = Headers(header for header in headers if header[0].lower() == str(names[0]).lower())
            return self._masked_headers(headers, is_request=side is flow.request) == headers
        return part in _NEVER_MASKED

    @cached_property
    def _masked_flow(self) -> Flow:
        flow = self._flow
        assert flow, "this mask was made for no flow"
        self._takes_shortcuts = False
        changes: dict[str, Any] = {}
        if flow.frames:  # As messages, they know their flow, which a codec may need.
            changes["frames"] = tuple(self._masked_frame(frame) for frame in flow.messages)
        has_plain_remarks = self._are_plain(_remarks(flow))
        if not has_plain_remarks:
            changes |= self._masked_fields(flow)
            changes |= {name: tuple(map(self.text, getattr(flow, name))) for name in ("notes", "user_notes")}
        for name, side in flow.sides.items():
            changes[name] = self._masked_side(side, has_plain_remarks=has_plain_remarks)
        masked = quick_replace(
            flow,
            page=flow.page and flow.page._replace(title=self.url(flow.page.title)),
            initiator=flow.initiator and self.url(flow.initiator),
            **changes,
        )
        if flow.original:
            return masked.with_original(self._for_other_version(flow.original).flow())
        return masked

    def _are_plain(self, texts: Iterable[str | None]) -> bool:
        """Whether it is sure that masking changes none of some texts. One search does for all of them."""
        joined = "\n".join(filter(None, texts))
        return not current_hints().in_text(joined) and not self._spans(joined, ())

    def _masked_fields(self, part: Flow | Side | Message) -> dict[str, Any]:
        """Return the `_TEXT_FIELDS` of a part of the flow, masked."""
        return {name: self.optional(getattr(part, name)) for name in _TEXT_FIELDS[type(part)]}

    def _for_other_version(self, flow: Flow) -> "Mask":
        """Return a mask for another version of this mask's flow, which knows the same secrets."""
        mask = copy(self)
        vars(mask).update(_flow=flow, _secrets=self._secrets, _findings=Findings(flow))
        vars(mask).pop("_in_pieces", None)
        return mask

    def _find(self, text: str) -> list[Span]:
        return find_secrets(text)

    def _spans(self, text: str, found: Iterable[Span]) -> list[Span]:
        """Return what to mask in a text: what was `found` in it, and the secrets that are known from elsewhere."""
        if len(text) < MIN_LENGTH:  # No known secret is that short, so the rest of the flow need not be searched.
            return find_spans(text, placed=found)
        return self._spans_with(self._flow_values_for(text), text, found)

    def _spans_with(self, flow_values: KnownValues, text: str, found: Iterable[Span]) -> list[Span]:
        ascii_only = flow_values.are_ascii and all(values.are_ascii for values in self._store_values)
        self._vault.look_up_secrets_in(text, ascii_only=ascii_only)
        finders = [values.find for values in (flow_values, *self._store_values) if values]
        return find_spans(text, *finders, placed=found, ascii_only=ascii_only)

    def _masked(self, text: str, found: Iterable[Span]) -> str:
        spans = self._spans(text, found)
        if not spans:
            return text
        return put_labels(self._vault, text, spans)

    def _masked_value(self, value: Any, text: str, found: Iterable[Span]) -> Any:
        spans = self._spans(text, found)
        if not spans:
            return value
        return JSON_DECODER.decode(put_labels_in_json(self._vault, text, spans))

    def _masked_headers(self, headers: Headers, *, is_request: bool) -> Headers:
        """Mask headers. Most show no secret by themselves, and one search then rules out the known ones."""
        in_headers = self._findings.in_headers
        found: dict[tuple[str, str], Sequence[Span]] = {}
        other_texts: list[str] = []
        for name, value in headers:
            secrets = in_headers.get((is_request, name, value))
            if (secrets and secrets.spans) or len(name) > _LONGEST_ORDINARY_HEADER_NAME:
                found[name, value] = secrets.spans if secrets else ()
                other_texts.append(name)
            else:
                other_texts += (name, value)
        has_known_secrets = bool(self._spans("\n".join(other_texts), ()))
        if not found and not has_known_secrets:
            return headers
        masked = []
        for header in headers:
            name, value = header
            if has_known_secrets or header in found:
                value = self._masked(value, found.get(header, ()))
            if len(name) > _LONGEST_ORDINARY_HEADER_NAME:
                name = self.text(name)
            elif has_known_secrets:
                name = self._masked(name, ())
            masked.append((name, value))
        return Headers(masked)

    def _masked_side[S: Side](self, side: S, *, has_plain_remarks: bool) -> S:
        is_request = isinstance(side, Request)
        changes: dict[str, Any] = {
            "body": self._masked_side_body(side.content),
            "headers": self._masked_headers(side.headers, is_request=is_request),
        }
        if side.trailers:
            changes["trailers"] = self._masked_headers(side.trailers, is_request=is_request)
        if isinstance(side, Request):
            changes["url"] = self.url(side.url)
        if not has_plain_remarks:
            changes |= self._masked_fields(side)
        if all(getattr(side, name) is value for name, value in changes.items()):
            return side
        return keep_message_times(side, quick_replace(side, **changes))

    def _masked_side_body(self, content: Content) -> Body:
        if content not in self._side_bodies:
            self._side_bodies[content] = self._masked_body(content)
        return self._side_bodies[content]

    def _masked_frame(self, frame: Message) -> Message:
        body = self._masked_body(frame.content)
        return quick_replace(frame, body=body, original=None, **self._masked_fields(frame))

    def _masked_body(self, content: Content) -> Body:
        """Mask a body. One without secrets keeps its exact bytes, and any other comes out decompressed."""
        body = self._with_masked_data(content)
        content_type = self.optional(body.content_type)
        if content_type == body.content_type:
            return body
        return replace(body, content_type=content_type)

    def _with_masked_data(self, content: Content) -> Body:
        body = content.body
        if not body.data:
            return body
        if not content.readable and not content.is_text:
            # Another tool might decompress what we could not search.
            problem = content.problem if self._are_plain([content.encoding]) else "unknown encoding"
            return replace(Body.unrecorded(body.size), fields=f"[{problem}, withheld while masking]")
        in_pieces = self._in_pieces.get(content, [])
        if in_pieces is None:
            return replace(Body.unrecorded(body.size), fields="[streams a secret in pieces, withheld while masking]")
        data = self._masked_data(content, in_pieces)
        fields = self._masked_packed_fields(content)
        if fields is not None and self._must_repack(content):
            data = msgpack.packb(fields)
        elif fields is not None:
            rewritten = content.codec.masked_data(content, fields)
            if rewritten is not None:
                data = rewritten
        has_no_secrets = data == content.data and fields is None
        all_bytes_were_searched = content.complete or content.data is body.data
        if has_no_secrets and all_bytes_were_searched:
            return body
        problem = None if content.complete else content.problem
        body = replace(body, unmasked_size=content.size)
        return replace(
            body, data=data, wire_size=body.size, decompressed=True, arrivals=(), fields=fields, problem=problem
        )

    def _masked_packed_fields(self, content: Content) -> Any:
        """Return the masked fields of a binary body, or None if it has no secret fields."""
        if not has_packed_fields(content):
            return None
        text = to_json(content.value)
        found = self._find(text) if content.is_text else self._findings.in_content(content)
        masked = self._masked_value(content.value, text, found)
        if masked is content.value:
            return None
        return masked

    def _must_repack(self, content: Content) -> bool:
        """Whether a secret may be a MessagePack number, which has no digits to put stars over."""
        return isinstance(content.codec, MsgpackCodec) and any(secret.isdigit() for secret in self._secrets)

    def _masked_data(self, content: Content, in_pieces: list[Span]) -> bytes:
        if content.codec.is_length_prefixed:
            return content.codec.map_payloads(content, self._put_stars)
        text = scannable_text(content)
        spans = self._spans(text, [*in_pieces, *self._findings.in_content(content)])
        if not spans:
            return content.data
        if isinstance(content.codec, JsonCodec) and (big_json(content) or content.value is not content.text):
            masked = put_labels_in_json(self._vault, text, spans)
        elif content.media_type.endswith("xml") or (isinstance(content.codec, XmlCodec) and content.has_fields):
            masked = put_labels_in_xml(self._vault, text, spans)
        else:
            masked = put_labels_in_text(self._vault, text, spans)
        if content.charset == "utf-8" or not content.is_text:
            return to_bytes(masked)
        if content.charset.endswith(("-le", "-be")):  # Its byte order mark may be all that names the charset.
            masked = "\ufeff" + masked
        return masked.encode(content.charset, "replace")

    def _put_stars(self, data: bytes) -> bytes:
        """Replace each byte of each secret with a star. A binary format breaks if a length changes."""
        spans = list(self._spans_in_bytes(data))
        for secret in self._secrets:
            if len(secret) < MIN_LENGTH or secret in DEFAULT_PASSWORDS:
                data = _put_stars_after_length(data, utf8(secret))
            elif _BYTES_IN_HEX.fullmatch(secret):
                raw = bytes.fromhex(secret[2:])
                data = data.replace(raw, b"*" * len(raw))
        masked = bytearray(data)
        for start, end, _ in spans:
            masked[start:end] = b"*" * (end - start)
        return bytes(masked)

    def _spans_in_bytes(self, data: bytes) -> Iterator[Span]:
        """Yield what to mask in binary data, with positions that count bytes."""
        text = to_text(data)
        text_position = 0
        byte_position = 0
        for start, end, secret in self._spans(text, self._find(text)):
            byte_position += len(to_bytes(text[text_position:start]))
            length = len(to_bytes(text[start:end]))
            yield Span(byte_position, byte_position + length, secret)
            text_position = end
            byte_position += length


class SearchMask(Mask):
    """Puts labels in place of the stars in a body that cannot be decoded, so that a search can tell its secrets apart.

    That changes the body's length, so the flow is not for showing or exporting.
    """

    @override
    def _with_masked_data(self, content: Content) -> Body:
        body = super()._with_masked_data(content)
        if body is content.body or not content.is_opaque or len(body.data) != len(content.data):
            return body
        pieces = []
        position = 0
        for start, end, secret in self._spans_in_bytes(content.data):
            pieces += [body.data[position:start], utf8(self._vault.label(secret))]
            position = end
        return replace(body, data=b"".join([*pieces, body.data[position:]]))


def _remarks(flow: Flow) -> list[str | None]:
    """Return the flow's notes, and the `_TEXT_FIELDS` of the flow and its sides."""
    parts = (flow, *flow.sides.values())
    return [
        *flow.notes,
        *flow.user_notes,
        *[getattr(part, name) for part in parts for name in _TEXT_FIELDS[type(part)]],
    ]


def _in_every_form(secrets: set[str]) -> KnownValues:
    if len(secrets) > _MOST_SHARED_SECRETS:
        return _shared_values.__wrapped__(frozenset(secrets))
    return _shared_values(frozenset(secrets))


@lru_cache(maxsize=64)  # Each flow of a session has the same few.
def _shared_values(secrets: frozenset[str]) -> KnownValues:
    values = KnownValues()
    for secret in secrets - DEFAULT_PASSWORDS:
        values.add(secret, thoroughly=True)
    return values


def _put_stars_after_length(data: bytes, secret: bytes) -> bytes:
    """Mask a secret that cannot be searched for by itself, wherever its length comes before it."""
    # As protobuf and MQTT, a property list, CBOR and MessagePack write a length.
    lengths = bytes(marker + len(secret) for marker in (0, 0x50, 0x60, 0xA0))
    return re.sub(b"(?<=[%s])%s" % (re.escape(lengths), re.escape(secret)), b"*" * len(secret), data)


class NoMask(Mask):
    """A mask that hides nothing."""

    def _find(self, text: str) -> list[Span]:
        return []

    def _spans(self, text: str, found: Iterable[Span]) -> list[Span]:
        return []

    def url(self, url: str) -> str:
        return url

    def member_of_big_json(self, path: Path) -> MaskedMember | None:
        return None

    def leaves_unchanged(self, path: Sequence[str | int]) -> bool:
        return True

    def flow(self) -> Flow:
        assert self._flow, "this mask was made for no flow"
        return self._flow
