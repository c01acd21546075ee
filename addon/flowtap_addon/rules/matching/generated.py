"""Recognising the values that a client generates in each run: clocks, UUIDs, nonces and signatures.

- The recorded value and the sent one must both look generated, and in the same way.
- A field's name alone is never enough. It only lets a shorter value count, or excludes a random-looking one.
- A doubtful value counts as not generated. A test that fails for it names the field, and the user can ignore that.
"""

import base64
import re
import uuid
from enum import Enum, auto
from typing import NamedTuple

from flowtap_addon.rules.matching.clocks import TIME, are_clock_readings, is_near_request
from flowtap_addon.rules.matching.slots import Slot
from flowtap_store.model.json_values import Path
from flowtap_store.model.text import LABEL

_UUID = re.compile(r"(?<![0-9a-f])[0-9a-f]{8}(-?)(?:[0-9a-f]{4}\1){3}[0-9a-f]{12}(?![0-9a-f])", re.IGNORECASE)
_TOKEN = re.compile(r"[A-Za-z0-9+/%_-]{6,}+={0,2}")
_RANDOM_FRACTION = re.compile(r"0\.[0-9]{10,}")
_HEX = re.compile(r"(?:[0-9a-f]{2})++|(?:[0-9A-F]{2})++")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]+={0,2}")
_LOWERCASE_WORD = re.compile(r"[a-z]{4,}")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NAMED_IN_TEXT = re.compile(
    r"(?P<name>nonce|signature(?:_?value)?|boundary|(?<![a-z])(?:sign?|hmac|salt))"
    r"""(?:\\?["']?\s?[:=]\s?\\?["']?|(?:\s[^<>]{0,300})?>)"""  # As in a query, in JSON or in XML.
    rf"(?P<value>{_TOKEN.pattern})",
    re.IGNORECASE,
)


def _name_pattern(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{alternatives})s?\b")


_NONCE_NAME = _name_pattern("c?nonce|noncestr|salt|iv|boundary|idempotency|jti|rand|random")
_SIGNATURE_NAME = _name_pattern(
    "signature|signaturevalue|sig|sign|hmac|challenge|verifier|(?:request|trace|span|correlation) id"
)
_PARTY_NAME = _name_pattern(
    "to|from|recipient|receiver|payee|payer|beneficiary|destination|account|wallet|customer|merchant|owner|tenant"
    "|user|product"
)
"""These refer to something that exists already, even when they hold a UUID."""
_DATA_NAME = _name_pattern(
    "id|uid|number|address|code|key|ref|reference|sku|serial|name|email|amount|version|revision|etag|commit|parent"
    "|sha|md|hash|checksum|digest|fingerprint|content|data|payload|file|document|image|text|value"
    "|card|order|invoice|item|project|source|target"
)
"""These look as random as a nonce does, but mean something."""

_SHORTEST_SIGNATURE = 16
_RANDOM_SIZES = (16, 20, 24, 32, 64)
"""How many bytes the usual nonces and digests have."""
_UUID_TICKS_BEFORE_1970 = 0x01B21DD213814000


class GeneratedKind(Enum):
    CLOCK = auto()
    UNIQUE = auto()
    """A UUID or a nonce. Where it occurs twice, that is one value used again."""
    SIGNATURE = auto()


class TimedValue(NamedTuple):
    """A value, and when the request that holds it began."""

    text: str
    request_time: float


def field_name(path: Path) -> str:
    """Return the words of a field's name, in lower case. A bare `id` gets the name of its object in front."""
    names = [step for step in path[2:] if isinstance(step, str) and step != "#text"]
    own = _words(" ".join(names[-1:]))
    if own in ("id", "uuid", "value"):
        return _words(" ".join(names[-2:]))
    return own


def generated_kind(recorded: TimedValue, sent: TimedValue, name: str) -> GeneratedKind | None:
    """Return the kind of generated value that both are, or None if they are not clearly generated."""
    if are_clock_readings(*recorded, *sent):
        return GeneratedKind.CLOCK
    is_nonce = _NONCE_NAME.search(name)
    is_signature = _SIGNATURE_NAME.search(name)
    if is_nonce and _are_nonces(recorded.text, sent.text):
        return GeneratedKind.UNIQUE
    if _PARTY_NAME.search(name) and not is_signature:
        return None
    if _are_fresh_uuids(recorded, sent):
        return GeneratedKind.UNIQUE
    if is_signature and _are_signatures(recorded.text, sent.text):
        return GeneratedKind.SIGNATURE
    return None


def are_unnamed_random_bytes(recorded: str, sent: str, name: str) -> bool:
    """Whether two whole fields hold a nonce or a signature, although their name does not say so."""
    if not name or _PARTY_NAME.search(name) or _DATA_NAME.search(name) or len(recorded) != len(sent):
        return False
    if recorded[:3] == sent[:3] and not _HEX.fullmatch(recorded):  # An id that starts with its type, as `pi_…` does.
        return False
    return _is_random_bytes(recorded) and _is_random_bytes(sent) and _look_random(recorded, sent)


def generated_slots(text: str, name: str) -> list[Slot]:
    """Return the places in a longer text, such as XML or `order-<uuid>`, that could hold a generated value."""
    slots = [Slot(*found.span("value"), _TOKEN, _words(found["name"])) for found in _NAMED_IN_TEXT.finditer(text)]
    patterns = [_UUID, TIME]
    if _NONCE_NAME.search(name) or _SIGNATURE_NAME.search(name):
        patterns.append(_TOKEN)
    for pattern in patterns:
        slots += [Slot(*found.span(), pattern) for found in pattern.finditer(text)]
    slots += [Slot(*label.span(), LABEL) for label in LABEL.finditer(text)]  # So that its digits are no time.
    return slots


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name[-100:])).lower()


def _are_fresh_uuids(recorded: TimedValue, sent: TimedValue) -> bool:
    recorded_uuid = _fresh_uuid(recorded)
    sent_uuid = _fresh_uuid(sent)
    if recorded_uuid is None or sent_uuid is None:
        return False
    return recorded_uuid.version == sent_uuid.version and len(recorded.text) == len(sent.text)


def _fresh_uuid(value: TimedValue) -> uuid.UUID | None:
    """Parse a UUID that is random or holds the time of its request. Other versions are made from a name."""
    if not _UUID.fullmatch(value.text):
        return None
    parsed = uuid.UUID(value.text)
    match parsed.version:
        case 4:
            is_fresh = len(set(parsed.hex)) > 6  # One that a person typed is mostly zeros.
        case 1:
            is_fresh = is_near_request((parsed.time - _UUID_TICKS_BEFORE_1970) / 10**7 - value.request_time)
        case 7:
            is_fresh = is_near_request(int(parsed.hex[:12], 16) / 1000 - value.request_time)
        case _:
            is_fresh = False
    if is_fresh:
        return parsed
    return None


def _are_nonces(recorded: str, sent: str) -> bool:
    values = (recorded, sent)
    if all(_RANDOM_FRACTION.fullmatch(value) for value in values):
        return True
    if not all(_TOKEN.fullmatch(value) and len(set(value)) > 1 for value in values):
        return False
    if any(value.isalpha() and (value.islower() or value.istitle()) for value in values):
        return len(recorded) == len(sent) >= 8  # Random letters, and not a word such as "undefined".
    return True


def _are_signatures(recorded: str, sent: str) -> bool:
    if not all(_TOKEN.fullmatch(value) and len(value) >= _SHORTEST_SIGNATURE for value in (recorded, sent)):
        return False
    # The length of an ECDSA signature varies a little, and so does that of an escaped one.
    is_same_algorithm = abs(len(recorded) - len(sent)) <= len(recorded) / 10 or "%" in recorded + sent
    return is_same_algorithm and _look_random(recorded, sent)


def _is_random_bytes(text: str) -> bool:
    data = _decoded_bytes(text)
    is_encoded_text = data.isascii() and data.decode().isprintable()
    return len(data) in _RANDOM_SIZES and not is_encoded_text


def _decoded_bytes(text: str) -> bytes:
    """Decode hex or base64. Return no bytes if an encoder would not have written this text."""
    if _HEX.fullmatch(text):
        return bytes.fromhex(text)
    letters = text.rstrip("=").replace("+", "-").replace("/", "_")
    has_both_cases = text.lower() != text != text.upper()
    if not _BASE64.fullmatch(text) or not has_both_cases or len(letters) % 4 == 1:
        return b""
    data = base64.urlsafe_b64decode(letters + "==")
    if base64.urlsafe_b64encode(data).decode().rstrip("=") != letters:  # An id in base 62 seldom passes this.
        return b""
    return data


def _look_random(recorded: str, sent: str) -> bool:
    """Whether two values have little in common, and are neither numbers nor made of words."""
    same_characters = sum(left == right for left, right in zip(recorded, sent, strict=False))
    if same_characters > len(recorded) / 2 or (recorded.isdecimal() and sent.isdecimal()):
        return False
    both = f"{recorded} {sent}"
    letters_in_words = sum(len(word) for word in _LOWERCASE_WORD.findall(both))
    return letters_in_words <= len(both) * 0.6
