"""Whether a field's values could be digests: all of one size, and random in every position, as few ids are."""

import base64
import re
from typing import NamedTuple

from flowtap.analysis.evidence.columns import Column, commonest
from flowtap.analysis.evidence.shapes import Blob, blob_in

_ALGORITHMS = {16: "MD5", 20: "SHA-1", 28: "SHA-224", 32: "SHA-256", 48: "SHA-384", 64: "SHA-512"}
_VALUES_READ = 200
_FEWEST_VALUES = 3
_ENOUGH_VALUES = 5
"""With fewer, some position has the same digit throughout by luck."""
_ENOUGH_LETTERS = 400
"""So much base64 lacks both of its signs three times in a million."""
_SHORT_HEX = re.compile(r"(?:0x)?([0-9a-f]{8,63}|[0-9A-F]{8,63})")
_SHORT_BASE64 = re.compile(r"([A-Za-z0-9+/_-]{8,42})=*")
_BARE_UUID = re.compile(r"[0-9a-f]{12}[47][0-9a-f]{3}[89ab][0-9a-f]{15}", re.IGNORECASE)


class Digest(NamedTuple):
    alphabet: str
    size: int

    @property
    def is_truncated(self) -> bool:
        return self.size not in _ALGORITHMS

    def __str__(self) -> str:
        size = f"{self.size} bytes in {self.alphabet}"
        return f"{size} (short for a digest)" if self.is_truncated else f"{size} ({_ALGORITHMS[self.size]} size)"


def digest_in(column: Column) -> Digest | None:
    """A whole digest may have text around it. A truncated one may not, or every `ord_9cab089f` would be one."""
    values = [cell.value for cell in column.scalars[:_VALUES_READ]]
    whole = _shared_digest([blob_in(value) for value in values])
    if whole and not whole.is_truncated:
        return whole
    if column.is_random and len(values) >= _FEWEST_VALUES:
        return _shared_digest([_short_blob(str(value)) for value in values])
    return None


def _short_blob(text: str) -> Blob | None:
    if found := _SHORT_HEX.fullmatch(text):
        return Blob("hex", len(found[1]) // 2, found[1])
    if found := _SHORT_BASE64.fullmatch(text):
        return Blob("base64", len(found[1]) * 3 // 4, found[1])
    return None


def _shared_digest(blobs: list[Blob | None]) -> Digest | None:
    digest, count = commonest([blob and Digest(blob.alphabet, blob.size) for blob in blobs])
    if digest is None or count < 0.9 * len(blobs):
        return None
    texts = [blob.text for blob in blobs if blob and Digest(blob.alphabet, blob.size) == digest]
    if not _uses_whole_alphabet("".join(texts), digest.alphabet):
        return None
    if digest.alphabet == "base64":
        texts = [base64.urlsafe_b64decode(text[: len(text) // 4 * 4]).hex() for text in texts]
    return None if _has_fixed_part(texts) else digest


def _uses_whole_alphabet(letters: str, alphabet: str) -> bool:
    """A nonce is often drawn from digits alone, or from letters and digits."""
    if alphabet == "hex":
        return not letters.isdecimal()
    is_mixed = letters.lower() != letters != letters.upper()
    return is_mixed and (len(letters) < _ENOUGH_LETTERS or not letters.isalnum())


def _has_fixed_part(hex_texts: list[str]) -> bool:
    """Such as a UUID's version, a counter's padding, or the time at the start of an id."""
    if len(hex_texts) < _FEWEST_VALUES:
        return False
    if len(hex_texts) < _ENOUGH_VALUES:
        return len({text[:3] for text in hex_texts}) == 1 or all(map(_BARE_UUID.fullmatch, hex_texts))
    return any(commonest(list(digits))[1] >= 0.9 * len(digits) for digits in zip(*hex_texts, strict=False))
