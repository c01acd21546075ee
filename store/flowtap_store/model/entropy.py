"""Telling ciphertext from text, images and compressed data."""

import base64
import math
import re
from collections import Counter
from functools import lru_cache

from flowtap_store.model.compression import decompress
from flowtap_store.model.content import Content
from flowtap_store.model.json_values import leaves

MIN_CIPHERTEXT = 64
_SAMPLE_BYTES = 16384
_HEX = re.compile(r"(?:0x)?((?:[0-9a-f]{2})++|(?:[0-9A-F]{2})++)")
_BASE64 = re.compile(r"([A-Za-z0-9+/]++|[A-Za-z0-9_-]++)={0,2}")
# gzip, zstd, zip, bzip2, xz, lz4, 7z, PNG, JPEG, GIF, RIFF, PDF, WOFF, Ogg, MP3, WebM, MP4, DER
_KNOWN_FORMAT = re.compile(
    rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd|PK\x03\x04|BZh|\xfd7zXZ|\x04\x22\x4d\x18|7z\xbc\xaf|\x89PNG|\xff\xd8\xff"
    rb"|GIF8|RIFF|%PDF|wOF[F2]|OggS|ID3|\x1a\x45\xdf\xa3|....(?:ftyp|styp|moof)|\x30\x82..\x30",
    re.DOTALL,
)


def shannon_entropy(data: bytes) -> float:
    """Return the entropy in bits per byte, from 0 to 8."""
    if not data:
        return 0.0
    counts = Counter(data).values()
    return sum(count * math.log2(len(data) / count) for count in counts) / len(data)


@lru_cache(maxsize=512)
def _random_entropy(length: int) -> float:
    """Return the entropy that this many random bytes are expected to have. A short sample cannot show all 8 bits."""
    mean = length / 256
    entropy_of_one_value = 0.0
    for count in range(1, int(mean * 3) + 20):
        # How often one byte value occurs follows a Poisson distribution.
        chance = math.exp(count * math.log(mean) - mean - math.lgamma(count + 1))
        entropy_of_one_value += chance * count / length * math.log2(length / count)
    return 256 * entropy_of_one_value


def _is_compressed(data: bytes) -> bool:
    """Whether the data decodes as deflate or brotli. They have no signature, but random bytes hardly ever decode."""
    for encoding in ("deflate", "br"):
        decompressed = decompress(data, encoding, limit=2 * len(data))
        if decompressed.readable and len(decompressed.data) > len(data):
            return True
    return False


def is_ciphertext(data: bytes) -> bool:
    """Whether the bytes look random, and are neither compressed nor of a known format."""
    if len(data) < MIN_CIPHERTEXT or _KNOWN_FORMAT.match(data):
        return False
    sample = data[:_SAMPLE_BYTES]
    tolerance = 0.03 + 3 / math.sqrt(len(sample))  # About four standard deviations.
    if shannon_entropy(sample) <= _random_entropy(len(sample)) - tolerance:
        return False
    high_byte_share = sum(byte > 127 for byte in sample) / len(sample)
    return 0.2 < high_byte_share < 0.8 and not _is_compressed(sample)


def is_encoded_ciphertext(text: str) -> bool:
    """Whether `text` is hex or base64 of at least 64 bytes of ciphertext."""
    if len(text) < MIN_CIPHERTEXT * 4 / 3:
        return False
    compact = text[: _SAMPLE_BYTES * 2].replace("\n", "").replace("\r", "")
    digits = _HEX.fullmatch(compact)
    if digits:
        return is_ciphertext(bytes.fromhex(digits[1]))
    letters = _BASE64.fullmatch(compact)
    if letters and len(letters[1]) % 4 != 1:
        return is_ciphertext(base64.urlsafe_b64decode(letters[1] + "=="))
    return False


def holds_ciphertext(content: Content) -> bool:
    """Whether a body, or one of its fields, looks encrypted."""
    if not content.readable or content.media_type.startswith(("image/", "audio/", "video/", "font/")):
        return False
    if (content.is_opaque or content.problem) and is_ciphertext(content.data):
        return True
    if content.is_text and is_encoded_ciphertext(content.text):  # Base64 is often sent under a form's type.
        return True
    return any(isinstance(value, str) and is_encoded_ciphertext(value) for _, value in leaves(content.value))
