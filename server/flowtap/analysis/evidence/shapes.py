"""What a value looks like: a number, a time, a digest, a JWT. A field's name is never used."""

import base64
import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

from flowtap_store.model.json_values import JsonNumber, is_number
from flowtap_store.protocols.endpoints import ID_PLACEHOLDER, path_template

UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)

_ISO_TIME = re.compile(r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}[T ][0-9]{2}:?[0-9]{2}[0-9:.,Z+-]{0,22}")
_JSON_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    JsonNumber: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_NUMBER = re.compile(r"-?[0-9]{1,19}(?:\.[0-9]{1,18})?")
_LARGEST_NUMBER = 1e30
_LONG_NUMBER = re.compile(r"-?(?:0\.)?([0-9]{6,40})")
_TRACE_CONTEXT = re.compile(r"[0-9a-f]{32}-[0-9a-f]{16}\b")  # As W3C and B3 tracing join their two ids.
_HTTP_DATE = re.compile(r"[A-Z][a-z]{2}, [0-9]{2} [A-Z][a-z]{2} [0-9]{4} [0-9:]{8} GMT")
_EPOCH_UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
_EARLIEST_EPOCH = 1_300_000_000  # In 2011.
_LATEST_EPOCH = 2_500_000_000  # In 2049.
_JWT = re.compile(r"(?<![\w-])eyJ[\w-]++\.([\w-]++)\.[\w-]*+", re.ASCII)
_LATEST_EXPIRY = 32_503_680_000  # The year 3000, past which Windows cannot write a date.
_HEX_RUN = re.compile(r"(?<![A-Za-z0-9+/])(?:0x)?([0-9a-f]{16,}+|[0-9A-F]{16,}+)(?![A-Za-z0-9+/=])")
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/_-]{20,}+")
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9]{6,}")
_WORD_OR_NUMBER = re.compile(r"[0-9]+|[A-Z]?[a-z]+|[A-Z]+")


class Timestamp(NamedTuple):
    epoch: float
    format: str
    """How it was written, such as `ISO 8601`."""


class EncodedBytes(NamedTuple):
    """Random-looking bytes, written as text."""

    alphabet: Literal["hex", "base64"]
    size: int
    text: str

    @classmethod
    def from_hex(cls, text: str) -> Self:
        return cls("hex", len(text) // 2, text)

    @classmethod
    def from_base64(cls, text: str) -> Self:
        return cls("base64", len(text) * 3 // 4, text)


def json_type(value: Any) -> str:
    """Return the name that JSON Schema has for a value's type."""
    if type(value) in _JSON_TYPES:
        return _JSON_TYPES[type(value)]
    for python_type in type(value).__mro__:  # Some codecs give subclasses, such as the text of an XML element.
        if python_type in _JSON_TYPES:
            return _JSON_TYPES[python_type]
    return "null"


def is_id(key: str) -> bool:
    """Whether an object's key is an id rather than a name. Small numbers are the names of protobuf's fields."""
    is_field_number = key.isdecimal() and len(key) < 3
    return not is_field_number and path_template(key) == ID_PLACEHOLDER


def number_in(value: Any) -> float | None:
    """Return a value as a number, if it is one. Queries, forms and headers write their numbers as text."""
    if isinstance(value, str):
        if not _NUMBER.fullmatch(value):
            return None
        if "." in value:
            return float(value)
        return int(value)
    if is_number(value) and abs(value) < _LARGEST_NUMBER:
        number: float = value
        return number
    return None


def timestamp_in(value: Any) -> Timestamp | None:
    """Return a value as a moment in time, if it is an epoch number, ISO 8601 or an HTTP date."""
    number = number_in(value)
    if number is not None:
        for unit, per_second in _EPOCH_UNITS.items():
            if _EARLIEST_EPOCH < number / per_second < _LATEST_EPOCH:
                return Timestamp(number / per_second, f"epoch {unit}")
    elif isinstance(value, str):
        try:
            return _parse_date(value)
        except (ValueError, OverflowError):
            return None
    return None


def _parse_date(text: str) -> Timestamp | None:
    if _ISO_TIME.fullmatch(text):
        moment = datetime.fromisoformat(text)
        return Timestamp(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), "ISO 8601")
    if _HTTP_DATE.fullmatch(text):
        return Timestamp(parsedate_to_datetime(text).timestamp(), "HTTP date")
    return None


def jwt_claims(value: Any) -> dict[str, Any] | None:
    """Return the claims of the JWT in a text such as `Bearer eyJ…`.

    Claims are as secret as the token, so report none but the expiry.
    """
    if not isinstance(value, str) or "eyJ" not in value:
        return None
    token = _JWT.search(value)
    if token is None:
        return None
    try:
        claims = json.loads(base64.urlsafe_b64decode(token[1] + "=="))
    except (ValueError, RecursionError):
        return None
    if not isinstance(claims, dict):
        return None
    return claims


def jwt_expiry(value: Any) -> float | None:
    """Return when the JWT in a value expires, in epoch seconds."""
    claims = jwt_claims(value) or {}
    expiry = number_in(claims.get("exp"))
    if expiry is not None and 0 <= expiry < _LATEST_EXPIRY:
        return expiry
    return None


def looks_random(value: Any) -> bool:
    """Whether a program made the value up. Words and numbers seldom switch between digits and letter cases."""
    if not isinstance(value, str) or value.count(" ") > 3:
        return False
    start = value[:200]
    if UUID.search(start) or _HEX_RUN.search(start):
        return True
    runs = _ALPHANUMERIC_RUN.findall(start)
    return any(len(_WORD_OR_NUMBER.findall(run)) >= max(3, len(run) / 4) for run in runs)


def are_random_digits(values: Sequence[Any]) -> bool:
    """Whether the values are long numbers whose first digits vary. Prices, phone numbers and coordinates are not."""
    matches = [_LONG_NUMBER.fullmatch(str(value)) for value in values]
    numbers = [match[1] for match in matches if match]
    if len(numbers) < max(5, 0.8 * len(values)):
        return False
    first_digits = {number[0] for number in numbers}
    return len(first_digits) >= min(5, len(numbers) // 2)


def encoded_bytes_in(value: Any) -> EncodedBytes | None:
    """Return the longest hex or base64 in a value, which may have more around it: `t=17,v1=5257a8…`."""
    if not looks_random(value) or UUID.fullmatch(value) or _JWT.search(value) or _TRACE_CONTEXT.search(value[:60]):
        return None
    longest_hex = max(_HEX_RUN.findall(value), key=len, default="")
    if longest_hex:
        return EncodedBytes.from_hex(longest_hex)
    longest_base64 = max(_BASE64_RUN.findall(value), key=len, default="")
    is_valid_length = len(longest_base64) % 4 != 1
    if is_valid_length and has_both_cases(longest_base64):
        return EncodedBytes.from_base64(longest_base64)
    return None


def has_both_cases(text: str) -> bool:
    return text not in (text.lower(), text.upper())


def steps_between(numbers: Sequence[float]) -> list[float]:
    """Return how much each number differs from the one before. Repeats, such as retries, are skipped."""
    return [after - before for before, after in pairwise(numbers) if after != before]


def rises(numbers: Sequence[float]) -> bool:
    """Whether a series mostly goes up. A few requests may overtake each other."""
    steps = steps_between(numbers)
    return len(steps) >= 2 and sum(step > 0 for step in steps) >= 0.9 * len(steps)
