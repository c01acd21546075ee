"""Reading protobuf with a schema.

Google's library parses. Its JSON form is not used: that turns 64-bit integers into strings, drops the fields that the
schema lacks, and fails as a whole for one `Any` of an unknown type.
"""

import math
from contextlib import suppress
from functools import lru_cache
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from flowtap_store.codecs import protobuf_wire as wire
from flowtap_store.codecs.protobuf_wire import ValueCount
from flowtap_store.model.codec import TooManyValuesError
from flowtap_store.model.json_values import as_text, gather, leaves
from flowtap_store.model.message_type import MessageType
from flowtap_store.units import KB

TYPES_WITH_JSON_FORM = {
    f"google.protobuf.{name}" for name in ("Timestamp", "Duration", "FieldMask", "Struct", "Value", "ListValue")
}
_COUNTED_BEFORE_PARSING_BYTES = 256 * KB
_MIN_TEXT_LENGTH = 6


class Definitions:
    """The message types and the methods of one schema. Each schema has a pool of its own, so none can clash.

    Raises:
        TypeError: The files contradict each other, or one is missing.
    """

    def __init__(self, descriptors: bytes) -> None:
        self.pool = DescriptorPool()
        self.methods: dict[str, tuple[str, str]] = {}
        """The names of the request and response types, by `package.Service/Method`."""
        self.type_names: set[str] = set()
        for file in FileDescriptorSet.FromString(descriptors).file:
            added = self.pool.AddSerializedFile(file.SerializeToString())
            for service in added.services_by_name.values():
                for method in service.methods:
                    types = (method.input_type.full_name, method.output_type.full_name)
                    self.methods[f"{service.full_name}/{method.name}"] = types
            message_types = list(added.message_types_by_name.values())
            while message_types:
                message_type = message_types.pop()
                self.type_names.add(message_type.full_name)
                message_types += message_type.nested_types


definitions_of = lru_cache(maxsize=256)(Definitions)


def parse(data: bytes, message_type: MessageType) -> Message | None:
    """Return the message, or None if the bytes are not valid for this type.

    Raises:
        TooManyValuesError: It is too large to decode.
    """
    return _parse(data, definitions_of(message_type.descriptors).pool.FindMessageTypeByName(message_type.name))


def _parse(data: bytes, descriptor: Descriptor) -> Message | None:
    if len(data) > _COUNTED_BEFORE_PARSING_BYTES:
        _count_fields(data, descriptor, ValueCount(), depth=0)
    try:
        return GetMessageClass(descriptor).FromString(data)
    except (DecodeError, UnicodeDecodeError):
        return None


def _count_fields(data: bytes, descriptor: Descriptor, count: ValueCount, depth: int) -> None:
    """Count before parsing. An empty message is two bytes, yet the parser takes memory for each of its fields."""
    count.add(len(descriptor.fields))
    try:
        for number, value in wire.read_fields(data):
            count.add(1)
            field = descriptor.fields_by_number.get(number)
            if field and field.message_type and isinstance(value, bytes) and depth < wire.MAX_DEPTH:
                _count_fields(value, field.message_type, count, depth + 1)
    except TooManyValuesError:
        raise
    except ValueError:
        pass  # The parser decides what is valid.


def has_known_field(data: bytes, message_type: MessageType) -> bool:
    """Whether the bytes are valid for this type, and set at least one of its fields."""
    try:
        message = parse(data, message_type)
    except TooManyValuesError:
        return True
    return message is not None and bool(message.ListFields())


def unpack_any(message: Any) -> Message | None:
    """Return the message that an `Any` holds, if this is one and the schema has that type."""
    descriptor = message.DESCRIPTOR
    if descriptor.full_name != "google.protobuf.Any":
        return None
    try:
        inner_type = descriptor.file.pool.FindMessageTypeByName(message.TypeName())
    except KeyError:
        return None
    return _parse(message.value, inner_type)


def is_wrapper(descriptor: Descriptor) -> bool:
    """Whether this is a type such as `Int32Value`, which stands for its one field."""
    return bool(descriptor.file.name == "google/protobuf/wrappers.proto")


def map_value_field(field: FieldDescriptor) -> FieldDescriptor | None:
    """Return the field that describes the values of a map, or None if `field` is no map."""
    entry = field.message_type
    if entry and entry.GetOptions().map_entry:
        return entry.fields_by_name["value"]
    return None


def decode_by_name(message: Any, count: ValueCount, depth: int = 0) -> Any:
    """Return the fields by name, and those that the schema lacks by number.

    A field that was not sent has its default value, unless the schema can tell "not set" from that value.
    """
    descriptor = message.DESCRIPTOR
    count.add(len(descriptor.fields))
    if descriptor.full_name in TYPES_WITH_JSON_FORM:
        with suppress(json_format.Error, ValueError):  # Such as a time out of range.
            return json_format.MessageToDict(message)
    if is_wrapper(descriptor):
        return _decode_item(descriptor.fields[0], message.value, count, depth)
    packed = unpack_any(message)
    if packed is not None and depth < wire.MAX_DEPTH:
        inner = decode_by_name(packed, count, depth + 1)
        if not isinstance(inner, dict):
            inner = {"value": inner}
        return {"@type": message.type_url, **inner}

    sent = dict(message.ListFields())
    fields = {}
    for field in descriptor.fields:
        if field in sent:
            fields[field.name] = _decode_field(field, sent.pop(field), count, depth)
        elif not field.has_presence:
            fields[field.name] = _decode_field(field, getattr(message, field.name), count, depth)
    for extension, value in sent.items():
        fields[f"[{extension.full_name}]"] = _decode_field(extension, value, count, depth)
    return fields | _decode_unknown(UnknownFieldSet(message), count, depth)


def _decode_field(field: FieldDescriptor, value: Any, count: ValueCount, depth: int) -> Any:
    if not field.is_repeated:
        return _decode_item(field, value, count, depth)
    count.add(len(value))
    value_field = map_value_field(field)
    if value_field:  # The library keeps a map in no fixed order.
        return {as_text(key): _decode_item(value_field, value[key], count, depth) for key in sorted(value)}
    return [_decode_item(field, item, count, depth) for item in value]


def _decode_item(field: FieldDescriptor, value: Any, count: ValueCount, depth: int) -> Any:
    if field.message_type:
        return decode_by_name(value, count, depth + 1)
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    if isinstance(value, bytes):
        return _decode_bytes(value, count, depth)
    if isinstance(value, float) and not math.isfinite(value):
        return as_text(value)  # JSON has no NaN or infinity.
    if field.type == FieldDescriptor.TYPE_FLOAT:
        return wire.shortest_float32(value)
    return value


def _decode_bytes(data: bytes, count: ValueCount, depth: int) -> Any:
    """Show bytes as a message only if that holds text, which search and masking must see. Random bytes do not."""
    guess = wire.decode_delimited(data, count, depth)
    for _, value in leaves(guess):
        if isinstance(value, str) and len(value) >= _MIN_TEXT_LENGTH and not wire.stands_for_bytes(value):
            return guess
    return wire.decode_bytes(data)


def _decode_unknown(unknown_fields: Any, count: ValueCount, depth: int) -> dict[str, Any]:
    count.add(len(unknown_fields))
    fields = []
    for field in unknown_fields:
        value: Any
        match field.wire_type:
            case wire.VARINT:
                value = wire.signed(field.data)
            case wire.FIXED32:
                value = wire.decode_fixed(field.data.to_bytes(4, "little"))
            case wire.FIXED64:
                value = wire.decode_fixed(field.data.to_bytes(8, "little"))
            case wire.DELIMITED:
                value = wire.decode_delimited(field.data, count, depth)
            case _:  # A group.
                value = _decode_unknown(field.data, count, depth + 1)
        fields.append((str(field.field_number), value))
    return gather(fields)
