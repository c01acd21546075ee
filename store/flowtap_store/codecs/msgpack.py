"""MessagePack."""

from collections.abc import Hashable
from typing import Any

import msgpack

from flowtap_store.codecs.packed import PackedCodec
from flowtap_store.codecs.placeholder import Placeholder
from flowtap_store.model.codec import check_value_count
from flowtap_store.model.content import Content
from flowtap_store.units import format_size

_CONTAINER_STARTS = bytes([*range(0x81, 0x90), *range(0x91, 0xA0), *range(0xDC, 0xE0)])


class MsgpackCodec(PackedCodec):
    """Decodes MessagePack. A frame has no media type, so it is recognised by its bytes."""

    name = "msgpack"

    def accepts(self, content: Content) -> bool:
        if "msgpack" in content.media_type or "messagepack" in content.media_type:
            return content.readable
        return content.data[0] in _CONTAINER_STARTS and self.is_recognised(content)

    def load(self, content: Content) -> Any:
        count = 0

        def counted(items: list[Any]) -> list[Any]:
            nonlocal count
            count += len(items)
            check_value_count(count)
            return items

        def as_dict(members: list[tuple[Any, Any]]) -> dict[Any, Any]:
            return {key if isinstance(key, Hashable) else str(key): value for key, value in counted(members)}

        try:
            return msgpack.unpackb(content.data, strict_map_key=False, list_hook=counted, object_pairs_hook=as_dict)
        except msgpack.StackError:
            raise RecursionError from None
        except (TypeError, msgpack.UnpackException) as error:
            raise ValueError("not MessagePack") from error

    def dump(self, value: Any, content: Content) -> bytes:
        return bytes(msgpack.packb(value))

    def simplify(self, value: Any) -> Any:
        if isinstance(value, msgpack.Timestamp):
            return value.to_unix()
        return Placeholder(f"[extension {value.code} {format_size(len(value.data))}]")

    def masked_data(self, content: Content, fields: Any) -> bytes | None:
        return None
