"""One decoder file, and the codec through which a body reaches it."""

import ast
import hashlib
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from flowtap_store.decoders.failures import note_failure
from flowtap_store.decoders.process import DecoderReply, DecoderWorker
from flowtap_store.errors import FlowtapError, UsageError
from flowtap_store.filter.filter import NOTHING, Filter
from flowtap_store.filter.parser import parse_filter
from flowtap_store.model.body import Body
from flowtap_store.model.codec import BodyCodec
from flowtap_store.model.content import BodyContext, Content, SideName
from flowtap_store.model.edit import Edit, Untyped
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import JSON_DECODER, as_text
from flowtap_store.model.text import to_bytes, to_text, utf8

_RESULTS = ("bytes", "text", "json")


class Decoder:
    """A decoder file. Its FILTER is read without running it, so that other traffic never starts a worker."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        self.worker = DecoderWorker(path)
        self.filter_text = ""
        self.problem: str | None = None
        """Why it cannot be used."""
        self.filter: Filter = NOTHING
        self.version = ""
        """A hash of the file."""
        try:
            source = _read_source(path)
            self.version = hashlib.sha256(source).hexdigest()
            self.filter_text = _read_filter(source)
            self.filter = parse_filter(self.filter_text)
        except FlowtapError as error:
            self.problem = str(error)

    def matches(self, flow: Flow) -> bool:
        return self.filter.matches(flow)

    def with_own_worker(self) -> Self:
        """Return the same decoder with another process, which hangs and is paused by itself."""
        decoder = copy(self)
        decoder.worker = DecoderWorker(self.path)
        return decoder

    def attached_to(self, body: Body, flow: Flow, side: SideName) -> Body:
        if not body.data:
            return body
        return replace(body, codec=_DecoderCodec(self, flow, side))

    def functions(self) -> list[str]:
        """Run the file, and return which of `decode` and `encode` it has.

        Raises:
            UsageError: It cannot be used.
        """
        if self.problem:
            raise UsageError(self.problem)
        reply = self.worker.call("load", "nothing", b"", None, "")
        if reply.kind == "failure":
            raise UsageError(f"It {to_text(reply.data)} while loading. It runs in flowtap's own Python environment.")
        names: list[str] = JSON_DECODER.decode(to_text(reply.data))
        if "decode" not in names:
            raise UsageError("It has no function decode(body, flow, side). Add one.")
        return names


def _read_source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"It cannot be read: {error.strerror}. Check the path.") from None


def _read_filter(source: bytes) -> str:
    try:
        module = ast.parse(source)
    except SyntaxError as error:
        raise UsageError(f"Line {error.lineno or 1} is not valid Python. Mend it.") from None
    for statement in reversed(module.body):
        match statement:
            case ast.Assign([ast.Name("FILTER")], ast.Constant(str(text))):
                return text
            case ast.AnnAssign(ast.Name("FILTER"), _, ast.Constant(str(text))):
                return text
    raise UsageError('It does not say which flows it reads. Add a line with a plain string: FILTER = "path:/secure"')


class _DecoderCodec(BodyCodec):
    """Decodes one body. If the decoder fails or returns None, the body is left to the other codecs."""

    def __init__(self, decoder: Decoder, flow: Flow, side: SideName) -> None:
        self.name = f"decoded by {decoder.name}"
        self._decoder = decoder
        self._flow = flow
        self._side = side
        self._reply = DecoderReply("nothing", b"")
        self._media_type: str | None = None
        """That of the body, once it was given to the decoder."""

    def accepts(self, content: Content) -> bool:
        if self._media_type is None and content.data:
            self._reply = self._decoder.worker.call("decode", "bytes", content.data, self._flow, self._side)
            self._media_type = content.media_type
            if self._reply.kind == "missing":
                self._reply = DecoderReply("failure", b"has no function decode")
            if self._reply.kind == "failure":
                note_failure(self._decoder.name, self._flow.id, to_text(self._reply.data))
        return self._reply.kind in _RESULTS

    @cached_property
    def plain(self) -> Content:
        """What the decoder returned. The Content-Type may describe it, or only the envelope that it came in."""
        body = Body(self._reply.data)
        if self._reply.kind == "json":
            return Content(body, "application/json")
        typed = Content(body, self._media_type or "", context=BodyContext(self._flow, self._side))
        if typed.has_fields:
            return typed
        return Content(body)

    def decode(self, content: Content) -> Any:
        return self.plain.value

    def problem(self, content: Content) -> str | None:
        if self.accepts(content):
            return self.plain.problem
        if self._reply.kind == "failure":
            return f"the decoder {self._decoder.name} {to_text(self._reply.data)}"
        return None

    def edit(self, content: Content, edit: Edit) -> bytes:
        encoded = self._encode(self.plain.codec.edit(self.plain, edit), edit)
        if encoded is None:
            raise edit.rejected(f"the decoder {self._decoder.name} has no encode(value, flow, side). Add one to it.")
        return encoded

    def replace_whole(self, content: Content, edit: Edit) -> bytes | None:
        if not self.accepts(content) or (self._reply.kind == "json" and not Untyped(edit.text).is_json):
            return None
        return self._encode(to_bytes(edit.text), edit)

    def _encode(self, plain: bytes, edit: Edit) -> bytes | None:
        """Give `encode` the same kind of value that `decode` returned. None means that the file has no `encode`."""
        reply = self._decoder.worker.call("encode", self._reply.kind, plain, self._flow, self._side)
        if reply.kind == "missing":
            return None
        if reply.kind in ("bytes", "text"):
            return reply.data
        failure = "returned no bytes"
        if reply.kind == "failure":
            failure = to_text(reply.data)
        raise edit.rejected(f"while encoding, the decoder {self._decoder.name} {failure}. Mend it.")

    def masked_data(self, content: Content, fields: Any) -> bytes | None:
        """Return the masked fields as text. The bytes that were sent hold the secret, in a form that stars miss."""
        return utf8(as_text(fields))

    def for_edited_body(self) -> BodyCodec:
        return _DecoderCodec(self._decoder, self._flow, self._side)
