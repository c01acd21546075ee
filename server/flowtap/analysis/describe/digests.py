"""Whether a field's values could be digests: all of one size, and random in every position. Few ids are."""

import base64
import re
from typing import NamedTuple

from flowtap.analysis.evidence.columns import Column, commonest
from flowtap.analysis.evidence.shapes import EncodedBytes, encoded_bytes_in, has_both_cases

_ALGORITHM_BY_SIZE = {16: "MD5", 20: "SHA-1", 28: "SHA-224", 32: "SHA-256", 48: "SHA-384", 64: "SHA-512"}
_VALUES_READ = 200
_FEWEST_VALUES = 3
_ENOUGH_VALUES = 5
"""With fewer values, some position has the same digit in all of them by luck."""
_ENOUGH_BASE64 = 400
"""This many random characters of base64 are all letters or digits only three times in a million."""
_SHORT_HEX = re.compile(r"(?:0x)?([0-9a-f]{8,63}|[0-9A-F]{8,63})")
_SHORT_BASE64 = re.compile(r"([A-Za-z0-9+/_-]{8,42})=*")
_UUID_WITHOUT_DASHES = re.compile(r"[0-9a-f]{12}[47][0-9a-f]{3}[89ab][0-9a-f]{15}", re.IGNORECASE)


class DigestFormat(NamedTuple):
    alphabet: str
    size: int
    """In bytes."""

    @property
    def is_truncated(self) -> bool:
        return self.size not in _ALGORITHM_BY_SIZE

    def __str__(self) -> str:
        if self.is_truncated:
            return f"{self.size} bytes in {self.alphabet} (short for a digest)"
        return f"{self.size} bytes in {self.alphabet} ({_ALGORITHM_BY_SIZE[self.size]} size)"


def digest_format(column: Column) -> DigestFormat | None:
    """Return the format of the field's values, if they could be digests.

    A whole digest may have text around it. A truncated one may not, or every `ord_9cab089f` would be one.
    """
    values = [cell.value for cell in column.scalars[:_VALUES_READ]]
    whole = _shared_format([encoded_bytes_in(value) for value in values])
    if whole and not whole.is_truncated:
        return whole
    if column.is_random and len(values) >= _FEWEST_VALUES:
        return _shared_format([_as_short_bytes(str(value)) for value in values])
    return None


def _as_short_bytes(text: str) -> EncodedBytes | None:
    match = _SHORT_HEX.fullmatch(text)
    if match:
        return EncodedBytes.from_hex(match[1])
    match = _SHORT_BASE64.fullmatch(text)
    if match:
        return EncodedBytes.from_base64(match[1])
    return None


def _shared_format(values: list[EncodedBytes | None]) -> DigestFormat | None:
    """Return the format that nearly all the values have, if they are as random as digests."""
    texts_by_format: dict[DigestFormat, list[str]] = {}
    for value in values:
        if value:
            texts_by_format.setdefault(DigestFormat(value.alphabet, value.size), []).append(value.text)
    for digest, texts in texts_by_format.items():
        if len(texts) >= 0.9 * len(values) and _are_fully_random(texts, digest.alphabet):
            return digest
    return None


def _are_fully_random(texts: list[str], alphabet: str) -> bool:
    """Whether the texts use their whole alphabet in every position. A nonce often has only digits, or no signs."""
    joined = "".join(texts)
    if alphabet == "hex":
        return not joined.isdecimal() and not _has_fixed_part(texts)
    lacks_signs = len(joined) >= _ENOUGH_BASE64 and joined.isalnum()
    if lacks_signs or not has_both_cases(joined):
        return False
    return not _has_fixed_part([_base64_to_hex(text) for text in texts])


def _base64_to_hex(text: str) -> str:
    whole_groups = text[: len(text) // 4 * 4]
    return base64.urlsafe_b64decode(whole_groups).hex()


def _has_fixed_part(hex_texts: list[str]) -> bool:
    """Whether some digits stay the same, such as a UUID's version, a counter's padding or the time in an id."""
    if len(hex_texts) < _FEWEST_VALUES:
        return False
    if len(hex_texts) < _ENOUGH_VALUES:
        start_alike = len({text[:3] for text in hex_texts}) == 1
        return start_alike or all(_UUID_WITHOUT_DASHES.fullmatch(text) for text in hex_texts)
    for digits_at_one_position in zip(*hex_texts, strict=False):
        _digit, count = commonest(digits_at_one_position)
        if count >= 0.9 * len(hex_texts):
            return True
    return False
