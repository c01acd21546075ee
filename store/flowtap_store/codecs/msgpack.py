"""MessagePack."""

from typing import Any

import msgpack

from flowtap_store.codecs.placeholder import Placeholder
from flowtap_store.model.body import Body
from flowtap_store.model.codec import Codec
from flowtap_store.model.content import Content
from flowtap_store.model.json_values import map_scalars
from flowtap_store.units import format_size


class MsgpackCodec(Codec):
    """Decodes MessagePack.

    It has no `encode`. The fields have lost the types that JSON lacks, so an edit would change other values.
    """

    name = "msgpack"

    def accepts(self, content: Content) -> bool:
        return content.readable and ("msgpack" in content.media_type or "messagepack" in content.media_type)

    def decode(self, content: Content) -> Any:
        try:
            value = msgpack.unpackb(content.data, strict_map_key=False, timestamp=1, object_pairs_hook=_with_text_names)
        except msgpack.StackError:
            raise RecursionError from None
        except (TypeError, msgpack.UnpackException) as error:
            raise ValueError("not MessagePack") from error
        return map_scalars(value, _as_json_scalar)


def _with_text_names(members: list[tuple[Any, Any]]) -> dict[str, Any]:
    return {_as_name(name): value for name, value in members}


def _as_name(key: Any) -> str:
    name = _as_json_scalar(key)
    if isinstance(name, str):  # `str` would turn a placeholder into plain text.
        return name
    return str(name)


def _as_json_scalar(value: Any) -> Any:
    """Turn what MessagePack has and JSON lacks into text."""
    if isinstance(value, msgpack.ExtType):
        return Placeholder(f"[extension {value.code} {format_size(len(value.data))}]")
    if isinstance(value, bytes):
        content = Content(Body(value))
        if content.is_text or content.is_empty:
            return content.text
        return Placeholder(content.placeholder)
    return value
