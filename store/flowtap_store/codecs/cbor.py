"""CBOR, and CBOR sequences. The library is imported on first use."""

from typing import Any

from flowtap_store.codecs.packed import PackedCodec
from flowtap_store.model.codec import check_value_count
from flowtap_store.model.content import Content

_CONTAINER_STARTS = bytes([*range(0x81, 0x9C), 0x9F, *range(0xA1, 0xBC), 0xBF])
_SELF_DESCRIBED = b"\xd9\xd9\xf7"
_STRING_TYPES = (2, 3)
_BIG_NUMBER_TAGS = ((6, 2), (6, 3))
_MAX_NUMBER_BYTES = 512


class CborCodec(PackedCodec):
    """Decodes CBOR to its value, and a sequence to a list. An unknown tag becomes `{"tag": N, "value": VALUE}`."""

    name = "cbor"

    def accepts(self, content: Content) -> bool:
        if "cbor" in content.media_type:
            return content.readable
        may_be_cbor = content.data[0] in _CONTAINER_STARTS or content.data.startswith(_SELF_DESCRIBED)
        return may_be_cbor and self.is_recognised(content)

    def load(self, content: Content) -> Any:
        data = content.data.removeprefix(_SELF_DESCRIBED)
        _check_sizes(data)
        import cbor2

        try:
            # Inside a list of open length, nothing can follow the first value unnoticed.
            *items, last = cbor2.loads(b"\x9f" + data + b"\x60\xff")
        except (cbor2.CBORError, ArithmeticError, TypeError) as error:
            if "nesting depth" in str(error):  # The library has no class for this error.
                raise RecursionError from None
            raise ValueError("not CBOR") from error
        if last == "" and _is_sequence(content):
            return items
        if last != "" or len(items) != 1:
            raise ValueError("not one value")
        return items[0]

    def dump(self, value: Any, content: Content) -> bytes:
        import cbor2

        if _is_sequence(content):
            return b"".join(map(cbor2.dumps, value))
        return cbor2.dumps(value)

    def simplify(self, value: Any) -> Any:
        import cbor2

        if isinstance(value, cbor2.CBORTag):
            return {"tag": value.tag, "value": value.value}
        if value is cbor2.undefined:
            return None
        return str(getattr(value, "pattern", value))  # A regular expression comes compiled.


def _is_sequence(content: Content) -> bool:
    return content.media_type.endswith("cbor-seq")


def _check_sizes(data: bytes) -> None:
    """Refuse too many values and giant numbers, before the library spends memory and time on them."""
    position = 0
    count = 0
    is_number = False
    while position < len(data):
        major_type, argument = divmod(data[position], 32)
        position += 1
        is_open_ended = argument == 31
        if 24 <= argument <= 27:
            size = 2 ** (argument - 24)
            argument = int.from_bytes(data[position : position + size])
            position += size
        if is_number and (major_type not in _STRING_TYPES or is_open_ended or argument > _MAX_NUMBER_BYTES):
            raise ValueError("the number is too long")
        if major_type in _STRING_TYPES and not is_open_ended:
            position += argument
        is_number = (major_type, argument) in _BIG_NUMBER_TAGS
        count += 1
        check_value_count(count)
    if position > len(data):
        raise ValueError("it ends early")
