"""Editing protobuf with a schema. The edit is made on the parsed message, which keeps the fields the schema lacks."""

import base64
from dataclasses import replace
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto

from flowtap_store.codecs.placeholder import Placeholder
from flowtap_store.codecs.protobuf_schema import TYPES_WITH_JSON_FORM, is_wrapper, map_value_field, parse, unpack_any
from flowtap_store.codecs.protobuf_wire import stands_for_bytes
from flowtap_store.errors import unknown
from flowtap_store.model.edit import Edit, Untyped
from flowtap_store.model.json_values import JSON_DECODER, as_text, is_number
from flowtap_store.model.message_type import MessageType
from flowtap_store.model.text import to_bytes

_VALUE_ERRORS = (json_format.Error, AttributeError, TypeError, ValueError, OverflowError)
_NO_SUCH_PLACE = "the message has no such place. Look at its fields with get_flow."


def edit_by_name(data: bytes, message_type: MessageType, edit: Edit) -> bytes:
    """Return a message with one field changed.

    Raises:
        UsageError: The message, the path or the value does not fit the type.
    """
    if not edit.steps:
        data = b""  # It is replaced, so it need not be valid.
    message = parse(data, message_type)
    if message is None:
        raise edit.rejected(f"the message is no valid {message_type.name}. Check `flowtap schema list`.")
    _edit_message(message, edit)
    return message.SerializePartialToString(deterministic=True)


def write_masked(original: Any, masked: Any, message_type: MessageType) -> bytes:
    """Write masked fields as a message, without those that the schema lacks. If they do not fit, it is empty."""
    message: Any = parse(b"", message_type)
    descriptor = message.DESCRIPTOR
    try:
        value = _message_json(descriptor, _with_zeros(original, masked))
        json_format.ParseDict(value, message, ignore_unknown_fields=True, descriptor_pool=descriptor.file.pool)
    except _VALUE_ERRORS:
        return b""
    return bytes(message.SerializePartialToString(deterministic=True))


def _with_zeros(original: Any, masked: Any) -> Any:
    """Put 0 where a label has replaced a number, and nothing where a placeholder stands for bytes."""
    if isinstance(original, dict):
        pairs = zip(original.values(), masked.items(), strict=True)
        return {name: _with_zeros(before, after) for before, (name, after) in pairs}
    if isinstance(original, list):
        return list(map(_with_zeros, original, masked))
    if isinstance(original, Placeholder):
        return ""
    if is_number(original) and masked != original:
        return 0
    return masked


def _edit_message(message: Any, edit: Edit) -> None:
    descriptor = message.DESCRIPTOR
    packed = unpack_any(message)
    if not edit.steps:
        message.Clear()
        _merge(message, _message_json(descriptor, edit.value), edit, descriptor.full_name)
    elif descriptor.full_name in TYPES_WITH_JSON_FORM:
        try:
            fields = edit.applied_to(json_format.MessageToDict(message))
        except (json_format.Error, ValueError):
            raise edit.rejected(f"this {descriptor.name} is not valid. Set it as a whole.") from None
        _edit_message(message, replace(edit, value=fields, start=len(edit.path)))
    elif packed is not None:
        _edit_message(packed, edit)
        message.value = packed.SerializePartialToString(deterministic=True)
    else:
        name = str(edit.steps[0])
        if name not in descriptor.fields_by_name:
            raise edit.rejected(unknown(f"field of {descriptor.full_name}", name, descriptor.fields_by_name))
        _edit_field(message, descriptor.fields_by_name[name], _one_step_in(edit))


def _edit_field(message: Any, field: FieldDescriptor, edit: Edit) -> None:
    if not edit.steps:
        message.ClearField(field.name)
        if not edit.removes:
            _merge_field(message, field, edit.value, edit)
    elif map_value_field(field):
        _edit_map(message, field, edit)
    elif field.is_repeated:
        _edit_list(message, field, edit)
    elif field.message_type:
        _edit_message(getattr(message, field.name), edit)
    else:
        raise edit.rejected(_NO_SUCH_PLACE)


def _edit_map(message: Any, field: FieldDescriptor, edit: Edit) -> None:
    entries = getattr(message, field.name)
    name = str(edit.steps[0])
    key = next((key for key in entries if as_text(key) == name), None)
    if len(edit.steps) > 1:
        if key is None or not hasattr(entries[key], "DESCRIPTOR"):
            raise edit.rejected(_NO_SUCH_PLACE)
        _edit_message(entries[key], _one_step_in(edit))
        return
    if key is not None:
        del entries[key]
    if not edit.removes:
        entries.MergeFrom(_new_value(message, field, {name: edit.value}, edit))


def _edit_list(message: Any, field: FieldDescriptor, edit: Edit) -> None:
    items = getattr(message, field.name)
    index = edit.steps[0]
    if edit.steps == (len(items),):
        items.extend(_new_value(message, field, [edit.value], edit))
    elif not isinstance(index, int) or not -len(items) <= index < len(items):
        raise edit.rejected(f"{field.name} is a list of {len(items)}. Use an index below that.")
    elif len(edit.steps) == 1 and edit.removes:
        del items[index]
    elif field.message_type:
        _edit_message(items[index], _one_step_in(edit))
    elif len(edit.steps) == 1:
        [items[index]] = _new_value(message, field, [edit.value], edit)
    else:
        raise edit.rejected(_NO_SUCH_PLACE)


def _one_step_in(edit: Edit) -> Edit:
    return replace(edit, start=edit.start + 1)


def _new_value(message: Any, field: FieldDescriptor, value: Any, edit: Edit) -> Any:
    """Turn a value into what the library has for this field."""
    empty = type(message)()
    _merge_field(empty, field, value, edit)
    return getattr(empty, field.name)


def _merge_field(message: Any, field: FieldDescriptor, value: Any, edit: Edit) -> None:
    _merge(message, {field.name: _field_json(field, value)}, edit, _describe_type(field))


def _merge(message: Any, value: Any, edit: Edit, expected: str) -> None:
    try:
        json_format.ParseDict(value, message, descriptor_pool=message.DESCRIPTOR.file.pool)
    except _VALUE_ERRORS:
        # The library's message is left out, since it repeats the value, which may be a secret.
        raise edit.rejected(f"the value does not fit its type, {expected}.") from None


def _describe_type(field: FieldDescriptor) -> str:
    value_field = map_value_field(field)
    if value_field:
        return f"map of {_describe_type(value_field)}"
    name = FieldDescriptorProto.Type.Name(FieldDescriptorProto.Type.ValueType(field.type)).removeprefix("TYPE_").lower()
    if field.message_type:
        name = field.message_type.full_name
    if field.enum_type:
        name = f"{field.enum_type.name} ({', '.join(list(field.enum_type.values_by_name)[:30])})"
    if field.is_repeated:
        return f"list of {name}"
    return name


def _field_json(field: FieldDescriptor, value: Any) -> Any:
    """Turn a value, written as flowtap shows it, into protobuf's JSON form."""
    if not field.is_repeated:
        return _item_json(field, value)
    value = _typed(value)
    value_field = map_value_field(field)
    if value_field and isinstance(value, dict):
        return {key: _item_json(value_field, item) for key, item in value.items()}
    if not value_field and isinstance(value, list):
        return [_item_json(field, item) for item in value]
    return value


def _item_json(field: FieldDescriptor, value: Any) -> Any:
    if field.message_type:
        return _message_json(field.message_type, value)
    if field.type == FieldDescriptor.TYPE_STRING:
        return value
    if field.type == FieldDescriptor.TYPE_BYTES and isinstance(value, str):
        data = to_bytes(value)
        if value.startswith("0x") and stands_for_bytes(value):
            data = bytes.fromhex(value[2:])
        return base64.b64encode(data).decode()
    value = _typed(value)
    if isinstance(value, bool) and field.type != FieldDescriptor.TYPE_BOOL:
        return as_text(value)  # It is then refused. The library would take it for a number.
    return value


def _message_json(descriptor: Descriptor, value: Any) -> Any:
    if is_wrapper(descriptor):
        return _item_json(descriptor.fields[0], value)
    value = _typed(value)
    if not isinstance(value, dict) or descriptor.full_name in TYPES_WITH_JSON_FORM:
        return value
    converted = dict(value)
    for field in descriptor.fields:
        if field.name in value:
            converted[field.name] = _field_json(field, value[field.name])
    return converted


def _typed(value: Any) -> Any:
    """Read text from a command line as JSON, if it is that."""
    if isinstance(value, Untyped) and value.is_json:
        return JSON_DECODER.decode(value)
    return value
