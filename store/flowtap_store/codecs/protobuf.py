"""Protobuf: by field names where the store has a schema for the body, and otherwise by field numbers.

The modules that use a schema are imported on first use, because Google's library is slow to load.
"""

import re
from typing import Any

from flowtap_store.codecs.protobuf_wire import ValueCount, decode_by_number, stands_for_bytes
from flowtap_store.model.codec import Codec
from flowtap_store.model.content import Content
from flowtap_store.model.edit import Edit
from flowtap_store.model.json_values import leaves
from flowtap_store.model.message_type import MessageType

PROTOBUF_MEDIA_TYPE = re.compile(r"(?!.*json).*(protobuf|[/+]proto$)")


class ProtobufCodec(Codec):
    """Decodes and edits one message."""

    name = "protobuf"

    def accepts(self, content: Content) -> bool:
        if PROTOBUF_MEDIA_TYPE.match(content.media_type):
            return content.readable
        message_type = type_of(content)
        if not message_type or not content.readable:
            return False
        from flowtap_store.codecs.protobuf_schema import has_known_field

        # A schema's filter may also match an error page, or the text frames of a WebSocket.
        return has_known_field(content.data, message_type)

    def decode(self, content: Content) -> Any:
        return decode_message(content.data, type_of(content), ValueCount())

    def edit(self, content: Content, edit: Edit) -> bytes:
        return edit_message(content.data, type_of(content), edit)

    def masked_data(self, content: Content, fields: Any) -> bytes | None:
        message_type = type_of(content)
        if not message_type or stars_are_enough(content.value, fields):
            return None
        return masked_message(content.value, fields, message_type)

    def warnings(self, content: Content) -> list[str]:
        return schema_warnings([content.data], type_of(content))


def type_of(content: Content) -> MessageType | None:
    """Return the type of a body's messages, if a schema names one."""
    if content.context is None:
        return None
    flow, side = content.context
    if not flow.message_types:
        return None
    return flow.message_types.get(side)


def decode_message(data: bytes, message_type: MessageType | None, count: ValueCount) -> Any:
    """Return the fields of a message. One that does not fit its type is read as if it had none.

    Raises:
        ValueError: It is not protobuf.
    """
    if message_type:
        from flowtap_store.codecs.protobuf_schema import decode_by_name, parse

        message = parse(data, message_type)
        if message is not None and (message.ListFields() or not data):
            return decode_by_name(message, count)
    return decode_by_number(data, count)


def edit_message(data: bytes, message_type: MessageType | None, edit: Edit) -> bytes:
    """Return a message with one field changed.

    Raises:
        UsageError: It has no schema, or the edit does not fit the schema.
    """
    if not message_type:
        next_step = f"Add it with `flowtap schema add`, or set {edit.path[0]}.body as a whole."
        raise edit.rejected(f"this body is protobuf, which is not edited by field without its schema. {next_step}")
    from flowtap_store.codecs.protobuf_editing import edit_by_name

    return edit_by_name(data, message_type, edit)


def stars_are_enough(original: Any, masked: Any) -> bool:
    """Whether only text was masked. A secret that is a number or bytes has no characters to put stars over."""
    pairs = zip(leaves(original), leaves(masked), strict=False)
    changed = [before for (_, before), (_, after) in pairs if before != after]
    return all(isinstance(value, str) and not stands_for_bytes(value) for value in changed)


def masked_message(original: Any, masked: Any, message_type: MessageType) -> bytes:
    """Write a message anew from its masked fields."""
    from flowtap_store.codecs.protobuf_editing import write_masked

    return write_masked(original, masked, message_type)


def schema_warnings(messages: list[bytes], message_type: MessageType | None) -> list[str]:
    """Say so if messages do not fit their type. The wrong type often parses, and gives mostly default values."""
    if not message_type:
        return []
    from flowtap_store.codecs.protobuf_schema import has_known_field

    if all(has_known_field(data, message_type) for data in messages if data):
        return []
    return [f"shown by number, since it does not fit {message_type.name}: see `flowtap schema list`"]
