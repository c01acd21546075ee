"""gRPC, gRPC-Web and Connect's streams: a body is a list of messages."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from flowtap_store.codecs.grpc_framing import Frame, decode_trailers, read_frames, with_status_only, write_frames
from flowtap_store.codecs.json import JsonCodec
from flowtap_store.codecs.protobuf import (
    ProtobufCodec,
    decode_message,
    edit_message,
    masked_message,
    schema_warnings,
    stars_are_enough,
    type_of,
)
from flowtap_store.codecs.protobuf_wire import ValueCount
from flowtap_store.model.body import Body
from flowtap_store.model.codec import Codec, TooManyValuesError
from flowtap_store.model.content import Content
from flowtap_store.model.edit import Edit, Untyped
from flowtap_store.model.json_values import JSON_DECODER
from flowtap_store.model.message import Message, MessageKind, Sender
from flowtap_store.model.text import to_bytes
from flowtap_store.units import format_size


class GrpcCodec(Codec):
    """Decodes a body to the list of its messages. Trailers that it holds are not in that list, but in `messages`."""

    name = "grpc"
    stream_types = ("application/grpc", "application/connect+")

    def accepts(self, content: Content) -> bool:
        return is_framed(content.media_type) and content.readable

    def decode(self, content: Content) -> Any:
        count = ValueCount()
        return [_decode_frame(frame, content, count) for frame in read_frames(content) if not frame.is_trailers]

    def edit(self, content: Content, edit: Edit) -> bytes:
        """Change, add or remove one message. All of them are sent uncompressed, which each protocol allows."""
        if not edit.steps:
            return _write_list(content, edit)
        frames = list(read_frames(content))
        if any(frame.problem for frame in frames):
            raise edit.rejected(f"a message of this body cannot be read. Set {edit.path[0]}.body as a whole.")
        messages = [frame for frame in frames if not frame.is_trailers]
        index = edit.steps[0]
        if edit.steps == (len(messages),):
            messages.append(Frame(0, b""))
        if not isinstance(index, int) or not -len(messages) <= index < len(messages):
            example = f"{edit.path[0]}.body[0].NAME"
            raise edit.rejected(f"this body is a list of messages, and has {len(messages)}. Write {example}.")
        message_edit = replace(edit, start=edit.start + 1)
        if edit.removes and not message_edit.steps:
            del messages[index]
        else:
            messages[index] = Frame(0, _edit_payload(messages[index].payload, content, message_edit))
        return write_frames(messages + [frame for frame in frames if frame.is_trailers], content)

    def warnings(self, content: Content) -> list[str]:
        if _holds_json(content) or not content.has_fields:
            return []
        payloads = [frame.payload for frame in read_frames(content) if not frame.is_trailers and not frame.problem]
        return schema_warnings(payloads, type_of(content))

    def messages(self, content: Content, sender: Sender) -> Iterator[tuple[Message, int]]:
        if not content.has_fields:
            return
        decoded = iter(content.value)
        for frame in read_frames(content):
            if frame.is_trailers:
                body = Body(frame.payload, fields=decode_trailers(frame))
                yield Message(sender=sender, kind=MessageKind.GRPC, body=body, event="trailers"), frame.end
            else:
                content_type = "application/json" if _holds_json(content) else "application/protobuf"
                body = Body(frame.payload, content_type=content_type, fields=next(decoded, None))
                yield Message(sender=sender, kind=MessageKind.GRPC, body=body), frame.end

    def map_payloads(self, content: Content, change: Callable[[bytes], bytes]) -> bytes:
        """Return the body as it is if no payload changes, and otherwise with all of them uncompressed."""
        frames = list(read_frames(content))
        changed = [frame._replace(payload=change(frame.payload)) for frame in frames]
        if changed == frames:
            return content.data
        return write_frames(changed, content)

    def masked_data(self, content: Content, fields: Any) -> bytes | None:
        message_type = type_of(content)
        if not message_type or _holds_json(content) or stars_are_enough(content.value, fields):
            return None
        pairs = zip(content.value, fields, strict=True)
        frames = [Frame(0, masked_message(original, masked, message_type)) for original, masked in pairs]
        frames += [with_status_only(frame) for frame in read_frames(content) if frame.is_trailers]
        return write_frames(frames, content)


def is_framed(media_type: str) -> bool:
    """Whether a body of this media type is made of gRPC's frames."""
    return "grpc" in media_type or media_type.startswith("application/connect+")


def codec_by_schema(content: Content, edit: Edit) -> Codec | None:
    """Return the codec for an edit that only a schema makes possible: of an empty body, or of a whole body's fields."""
    if not type_of(content) or edit.removes:
        return None
    codec = content.codec
    if content.is_empty:
        codec = GrpcCodec() if is_framed(content.media_type) else ProtobufCodec()
    if not isinstance(codec, GrpcCodec | ProtobufCodec) or not codec.accepts(content):
        return None
    if edit.steps:
        return codec if content.is_empty else None
    return codec if edit.text.startswith(("{", "[")) else None


def _write_list(stream: Content, edit: Edit) -> bytes:
    """Write a whole body from the list of its messages. It ends as the recorded one did."""
    values = edit.value
    if isinstance(values, Untyped) and values.is_json:
        values = JSON_DECODER.decode(values)
    if not isinstance(values, list):
        raise edit.rejected("this body is a list of messages. Put the message in [ and ].")
    frames = [Frame(0, _edit_payload(b"", stream, replace(edit, value=value))) for value in values]
    return write_frames(frames + [frame for frame in read_frames(stream) if frame.is_trailers], stream)


def _holds_json(stream: Content) -> bool:
    return "json" in stream.media_type


def _decode_frame(frame: Frame, stream: Content, count: ValueCount) -> Any:
    count.add(1)
    problem = frame.problem
    if not problem and _holds_json(stream):
        count.add(frame.payload.count(b","))
        message = Content(Body(frame.payload))
        problem = message.problem
        if not problem:
            return {} if message.value is None else message.value
    elif not problem:
        try:
            return decode_message(frame.payload, type_of(stream), count)
        except TooManyValuesError:
            raise
        except ValueError:
            problem = "corrupt: not valid protobuf"
    return f"[gRPC message {format_size(len(frame.payload))}, {problem}]"


def _edit_payload(payload: bytes, stream: Content, edit: Edit) -> bytes:
    if not _holds_json(stream):
        return edit_message(payload, type_of(stream), edit)
    if not edit.steps:
        return to_bytes(edit.text)
    message = Content(Body(payload or b"{}"), "application/json")
    if not isinstance(message.codec, JsonCodec) or not message.has_fields:
        raise edit.rejected("that message is not JSON. Set it as a whole.")
    return message.codec.edit(message, edit)
