"""Recognising the values that a client generates in each run: clocks, UUIDs, nonces and signatures.

- The recorded value and the sent one must both look generated, and in the same way.
- Looking random is not enough, since a constant id does too. The value must hold the time of its request, or be
  known to come from the client's random source, or have a name that says it was made for this request.
- A doubtful value counts as not generated. A test that fails for it names the field, and the user can ignore that.
"""

import base64
import re
import uuid
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from flowtap_addon.rules.matching.clocks import TIME, are_clock_readings, is_near_request
from flowtap_addon.rules.matching.slots import Slot
from flowtap_store.model.json_values import Path
from flowtap_store.model.text import LABEL

type IsRandom = Callable[[bytes], bool]
"""Whether some bytes are known to start with a random value that the client made in this run."""

_UUID = re.compile(r"(?<![0-9a-f])[0-9a-f]{8}(-?)(?:[0-9a-f]{4}\1){3}[0-9a-f]{12}(?![0-9a-f])", re.IGNORECASE)
_TOKEN = re.compile(r"[A-Za-z0-9+/%_-]{6,}+={0,2}")
_RANDOM_FRACTION = re.compile(r"0\.[0-9]{10,}")
_HEX_WORD = re.compile(r"(?<![0-9a-z])[0-9a-f]{8,}+(?![0-9a-z])", re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{8,}+={0,2}")
_LOWERCASE_WORD = re.compile(r"[a-z]{4,}")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_AFTER_NAME = r"""(?:\\?["']?\s?[:=]\s?\\?["']?|(?:\s[^<>]{0,300})?>)"""  # As in a query, in JSON or in XML.
_NAMED_IN_TEXT = re.compile(
    r"(?P<name>nonce|signature(?:_?value)?|boundary|(?<![a-z])(?:sign?|hmac|salt))"
    rf"{_AFTER_NAME}(?P<value>{_TOKEN.pattern})",
    re.IGNORECASE,
)
_NAME_AT_END = re.compile(rf"(?<![\w-])(?P<name>[\w-]++){_AFTER_NAME}\Z")
_NAME_SEARCH_LENGTH = 80


def _name_pattern(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{alternatives})s?\b")


_NONCE_NAME = _name_pattern("c?nonce|noncestr|salt|iv|boundary|idempotency|jti|rand|random")
_SIGNATURE_NAME = _name_pattern("signature|signaturevalue|sig|sign|hmac|mac|challenge|verifier")
_REQUEST_ID_NAME = re.compile(
    r"(?:x )?(?:request|req|trace|span|correlation|idempotency|dedupe?|deduplication|nonce|random|client \w+)"
    r" (?:id|uuid|guid|key|token)"
)
"""The whole name counts: `payment_request_id` refers to something that exists already, and so does `client_id`."""
_REFERENCE_NAME = re.compile(r"\b(?:id|uuid|guid|ref)s?(?: item)?$")
_OWN_ID_NAMES = ("id", "uuid", "guid", "key", "ref")
"""At the top of a body, these are the id of the thing that the request creates."""

_SHORTEST_SIGNATURE = 16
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
    name = _words(" ".join(names[-1:]))
    if name in (*_OWN_ID_NAMES, "value"):
        name = _words(" ".join(names[-2:]))
    if isinstance(path[-1], int):
        return f"{name} item"
    return name


def generated_kind(recorded: TimedValue, sent: TimedValue, name: str, is_random: IsRandom) -> GeneratedKind | None:
    """Return the kind of generated value that both are, or None if they are not clearly generated."""
    if are_clock_readings(*recorded, *sent):
        return GeneratedKind.CLOCK
    if _is_known_random(recorded.text, sent.text, is_random):
        return GeneratedKind.UNIQUE
    if _is_nonce_name(name) and _are_nonces(recorded.text, sent.text):
        return GeneratedKind.UNIQUE
    version = _fresh_uuid_version(sent)
    if version and version == _fresh_uuid_version(recorded) and len(recorded.text) == len(sent.text):
        holds_its_time = version != 4
        if holds_its_time or name in _OWN_ID_NAMES or _is_signature_name(name):
            return GeneratedKind.UNIQUE
    if _is_signature_name(name) and _are_signatures(recorded.text, sent.text):
        return GeneratedKind.SIGNATURE
    return None


def generated_slots(text: str, name: str) -> list[Slot]:
    """Return the places in a longer text, such as XML or `order-<uuid>`, that could hold a generated value."""
    slots = [Slot(*found.span("value"), _TOKEN, _words(found["name"])) for found in _NAMED_IN_TEXT.finditer(text)]
    slots += [Slot(*found.span(), _UUID, _name_before(found)) for found in _UUID.finditer(text)]
    patterns = [_HEX_WORD, TIME]
    if _is_nonce_name(name) or _is_signature_name(name):
        patterns.append(_TOKEN)
    for pattern in patterns:
        slots += [Slot(*found.span(), pattern) for found in pattern.finditer(text)]
    slots += [Slot(*label.span(), LABEL) for label in LABEL.finditer(text)]  # So that its digits are no time.
    return slots


def _name_before(value: re.Match[str]) -> str:
    """Return what a text calls a value in it, as in `pay(to: "…")`. Return no name if it has none."""
    found = _NAME_AT_END.search(value.string, max(0, value.start() - _NAME_SEARCH_LENGTH), value.start())
    if not found or found[0] == "uuid:":  # That is a part of `urn:uuid:…`.
        return ""
    name = _words(found["name"])
    if name in _OWN_ID_NAMES:
        return f"inner {name}"  # It may belong to any object in the text.
    return name


def _is_nonce_name(name: str) -> bool:
    if _REFERENCE_NAME.search(name) and not _REQUEST_ID_NAME.fullmatch(name):
        return False
    return _NONCE_NAME.search(name) is not None


def _is_signature_name(name: str) -> bool:
    """Whether a name is that of a signature or of a request's own id."""
    if _REQUEST_ID_NAME.fullmatch(name):
        return True
    return _SIGNATURE_NAME.search(name) is not None and not _REFERENCE_NAME.search(name)


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name[-100:])).lower()


def _is_known_random(recorded: str, sent: str, is_random: IsRandom) -> bool:
    """Whether the client made the sent value from random bytes, and the recorded one has the same form."""
    if len(recorded) != len(sent):
        return False
    for form in (_UUID, _HEX_WORD):
        if form.fullmatch(sent):
            return form.fullmatch(recorded) is not None and is_random(bytes.fromhex(sent[:8]))
    if _BASE64.fullmatch(sent) and _BASE64.fullmatch(recorded):
        return is_random(base64.urlsafe_b64decode(sent[:8]))
    return False


def _fresh_uuid_version(value: TimedValue) -> int | None:
    """Return the version of a UUID that is random or holds the time of its request. Others are made from a name."""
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
        return parsed.version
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


def _look_random(recorded: str, sent: str) -> bool:
    """Whether two values have little in common, and are neither numbers nor made of words."""
    same_characters = sum(left == right for left, right in zip(recorded, sent, strict=False))
    if same_characters > len(recorded) / 2 or (recorded.isdecimal() and sent.isdecimal()):
        return False
    both = f"{recorded} {sent}"
    letters_in_words = sum(len(word) for word in _LOWERCASE_WORD.findall(both))
    return letters_in_words <= len(both) * 0.6
