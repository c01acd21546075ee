"""Looking for needles in flows that the index does not cover, in their stored bytes and without building a `Flow`.

Only a plain flow is judged: one whose searched texts are no more than its URL, its headers and its bodies as sent.
"""

import re
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import zstandard
from sqlalchemy import Connection, bindparam, null, select

from flowtap_store import codecs
from flowtap_store.db.buckets import DERIVED_VERSION
from flowtap_store.db.loading import REQUEST_BODY, RESPONSE_BODY
from flowtap_store.db.message_types import read_schemas
from flowtap_store.db.packing import unpack_fields, unpack_flow
from flowtap_store.db.tables import BUCKET, DETAIL, FLOW
from flowtap_store.db.text_index.needles import Needles, Truth, Verdict, join_truths
from flowtap_store.db.text_index.texts import HEAD_PARTS
from flowtap_store.decoders import configured_decoders
from flowtap_store.filter.text_search import header_lines, remark_lines, url_lines
from flowtap_store.model.body import Body
from flowtap_store.model.compression import decompress
from flowtap_store.model.content import Content
from flowtap_store.model.text import utf8
from flowtap_store.settings import settings

_TELLS_THE_CODEC = re.compile(rb"[ \t\r\n]*[\[{]|(?![<0-9]|bpli)[!-~]")
"""A start that settles the codec, with the content type. Others may begin XML, a property list or Socket.IO."""
_TOLD_BY_THE_START = frozenset(
    """NoDataCodec GrpcCodec MultipartCodec MqttCodec MsgpackCodec CborCodec PlistCodec ProtobufCodec SocketIoCodec
    MostlyTextCodec BinaryCodec SseCodec XssiCodec JsonpCodec JsonCodec XmlCodec FormCodec GraphqlCodec TextCodec
    """.split()  # noqa: SIM905
)
"""The codecs for which that holds. Any other may look at the whole flow, so it is asked about each, which is slower."""
_START_BYTES = 4
"""They tell the charset of JSON."""
_SIDES = ("request", "response")
_MOST_REMEMBERED = 10_000
_HEADS = (
    select(FLOW.c.id, DETAIL.c.head, DETAIL.c.request_body, DETAIL.c.response_body)
    .join_from(FLOW, DETAIL, DETAIL.c.flow_id == FLOW.c.id)
    .join(BUCKET, BUCKET.c.id == FLOW.c.bucket_id)
    .where(FLOW.c.id.in_(bindparam("ids", expanding=True)), FLOW.c.frames == 0, FLOW.c.user_notes.is_(None))
    .where(BUCKET.c.derived_version == DERIVED_VERSION, ~BUCKET.c.llm, ~BUCKET.c.pending, ~BUCKET.c.truncated)
)
_WITHOUT_BODIES = _HEADS.add_columns(null(), null())
_WITH_BODIES = (
    _HEADS.add_columns(REQUEST_BODY.c.data, RESPONSE_BODY.c.data)
    .outerjoin(REQUEST_BODY, REQUEST_BODY.c.address == DETAIL.c.request_body)
    .outerjoin(RESPONSE_BODY, RESPONSE_BODY.c.address == DETAIL.c.response_body)
)

type _Found = tuple[Truth, ...]
"""What one text says of each needle."""


class _NotPlainError(Exception):
    """Only the loaded flow can be judged."""


class StoredBytes:
    """Judges flows for one search. A body that many flows have is searched once."""

    def __init__(self, needles: Needles, searched_parts: set[str]) -> None:
        self._needles = needles
        self._parts = searched_parts.union(*(needle.parts for needle in needles.all))
        self._sides_with_body = [side for side in _SIDES if self._parts & {f"{side}.body", "message"}]
        self._reads_heads = not self._parts.isdisjoint(("url", *HEAD_PARTS))
        self._in_nothing: _Found = tuple(False if needle.parts else None for needle in needles.all)
        self._in_bodies: dict[tuple[str, bytes, str, str], _Found] = {}
        self._other_codecs = [codec for codec in codecs.CODECS if type(codec).__name__ not in _TOLD_BY_THE_START]
        self._decompress = zstandard.ZstdDecompressor().decompress

    @property
    def is_of_use(self) -> bool:
        """Whether a flow whose bytes have none of the needles need not be loaded."""
        return any(needle.parts for needle in self._needles.all) and self._needles.are_of_use

    def read(self, connection: Connection, ids: Sequence[int]) -> Sequence[Any]:
        """Return a row for `verdict` for each of the flows that may be plain. It starts with the flow's id."""
        if configured_decoders() or read_schemas(connection):  # They may read any body in another way.
            return []
        query = _WITH_BODIES if self._sides_with_body else _WITHOUT_BODIES
        return connection.execute(query, {"ids": ids}).all()

    def verdict(self, row: Any) -> Verdict:
        _, packed, request_address, response_address, request_data, response_data = row
        if self._other_codecs and self._has_other_codec(packed, request_data, response_data):
            return Verdict.MAY_MATCH
        head = unpack_fields(packed)
        found = self._in_nothing
        try:
            if "request" in self._sides_with_body:
                found = self._in_body("request.body", head["request"], request_address, request_data)
            if "response" in self._sides_with_body and "response" in head:
                in_response = self._in_body("response.body", head["response"], response_address, response_data)
                found = self._either(found, in_response)
        except _NotPlainError:
            return Verdict.MAY_MATCH
        if self._reads_heads:
            found = reduce(self._either, self._in_head(head), found)
        return self._needles.verdict(found)

    def _has_other_codec(self, packed: bytes, *stored_bodies: bytes | None) -> bool:
        flow = unpack_flow(packed, *(self._decompress(stored) if stored else b"" for stored in stored_bodies))
        contents = [side.content for side in flow.sides.values() if side.body.data]
        return any(content.codec in self._other_codecs for content in contents)

    def _either(self, first: _Found, second: _Found) -> _Found:
        if first == second:
            return first
        return tuple(join_truths(pair, decisive=True) for pair in zip(first, second, strict=True))

    def _in_head(self, head: dict[str, Any]) -> list[_Found]:
        texts = {}
        if "url" in self._parts:
            texts["url"] = url_lines(head["request"]["url"])
        for side in _SIDES:
            if f"{side}.header" in self._parts and side in head:
                texts[f"{side}.header"] = header_lines(head[side].get("headers", ()) + head[side].get("trailers", ()))
        if "remarks" in self._parts:
            remarks = [head.get(name) for name in ("error", "rpc", "tool")]
            texts["remarks"] = remark_lines(head["request"]["method"], *remarks, *head.get("notes", ()))
        return [self._in_text(utf8(text), part) for part, text in texts.items()]

    def _in_text(self, text: bytes, part: str, *, may_have_escapes: bool = False) -> _Found:
        found = list(self._in_nothing)
        for index, needle in enumerate(self._needles.all):
            if part in needle.parts:
                if needle.pattern.occurs_in(text):
                    found[index] = needle.holds_for(text, part, ())
                elif may_have_escapes and needle.pattern.may_be_escaped_in(text):
                    found[index] = None
        return tuple(found)

    def _in_body(self, part: str, side: dict[str, Any], address: bytes, stored: bytes | None) -> _Found:
        body = side.get("body", {})
        if "state" in body or "problem" in body or "offset" in body:
            raise _NotPlainError
        if not stored:
            return self._in_nothing
        content_type, encoding = _type_and_encoding(side.get("headers", ()))
        content_type = content_type or body.get("content_type") or ""
        if "decompressed" in body:
            encoding = ""
        key = (part, address, content_type, encoding)
        found = self._in_bodies.get(key)
        if found is None:
            if len(self._in_bodies) >= _MOST_REMEMBERED:
                self._in_bodies.clear()
            text = _plain_text(self._decompress(stored), content_type, encoding)
            found = self._in_bodies[key] = self._in_text(text, part, may_have_escapes=True)
        return found


def _type_and_encoding(headers: Sequence[tuple[str, str]]) -> tuple[str | None, str]:
    """Return the Content-Type and the Content-Encoding, as `Content` reads them."""
    content_type = None
    encodings = []
    for name, value in headers:
        lowered = name.lower()
        if lowered == "content-type" and content_type is None:
            content_type = value
        elif lowered == "content-encoding":
            encodings.append(value)
    return content_type, ",".join(encodings)


def _plain_text(data: bytes, content_type: str, encoding: str) -> bytes:
    """Return a body's bytes, if they are all there and its fields can differ from them only by backslash escapes."""
    if encoding:
        data, problem, _ = decompress(data, encoding, settings().max_decompressed)
        if problem:
            raise _NotPlainError
    if not _is_plain_format(content_type, data[:_START_BYTES]):
        raise _NotPlainError
    return data


@lru_cache(maxsize=1024)
def _is_plain_format(content_type: str, start: bytes) -> bool:
    content = Content(Body(start), content_type)
    if not _TELLS_THE_CODEC.match(start) or content.media_type.endswith(("html", "xml")):  # They name a charset inside.
        return False
    codec = content.codec
    return codec.is_text and content.charset == "utf-8" and not codec.is_stream and not codec.escapes_text(content)
