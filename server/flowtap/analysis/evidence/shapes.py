"""What a value looks like: a number, a time, a digest, a JWT. No field's name is ever consulted."""

import base64
import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from itertools import pairwise
from typing import Any, NamedTuple

from flowtap_store.model.json_values import JsonNumber, is_number
from flowtap_store.protocols.endpoints import ID_PLACEHOLDER, path_template

UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
ISO_TIME = re.compile(r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}[T ][0-9]{2}:?[0-9]{2}[0-9:.,Z+-]{0,22}")

_JSON_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    JsonNumber: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_NUMBER = re.compile(r"-?[0-9]{1,19}(\.[0-9]{1,18})?")
_LONG_NUMBER = re.compile(r"-?(?:0\.)?([0-9]{6,40})")
_TRACE_CONTEXT = re.compile(r"[0-9a-f]{32}-[0-9a-f]{16}\b")  # As W3C and B3 tracing join their two ids.
_HTTP_DATE = re.compile(r"[A-Z][a-z]{2}, [0-9]{2} [A-Z][a-z]{2} [0-9]{4} [0-9:]{8} GMT")
_EPOCH_UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
_PLAUSIBLE_EPOCHS = (1_300_000_000, 2_500_000_000)  # From 2011 to 2049.
_JWT = re.compile(r"(?<![\w-])eyJ[\w-]++\.([\w-]++)\.[\w-]*+", re.ASCII)
_LATEST_EXPIRY = 32_503_680_000  # The year 3000, past which Windows cannot write a date.
_HEX_RUN = re.compile(r"(?<![A-Za-z0-9+/])(?:0x)?([0-9a-f]{16,}+|[0-9A-F]{16,}+)(?![A-Za-z0-9+/=])")
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/_-]{20,}+")
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9]{6,}")
_SAME_CLASS = re.compile(r"[0-9]+|[A-Z]?[a-z]+|[A-Z]+")


class Time(NamedTuple):
    epoch: float
    form: str


class Blob(NamedTuple):
    """Random-looking bytes, written as text."""

    alphabet: str
    size: int
    text: str


def json_type(value: Any) -> str:
    return _JSON_TYPES.get(type(value), "null")


def is_id(key: str) -> bool:
    """An object keyed by ids is a map. Small numbers are protobuf's field names."""
    return not (key.isdecimal() and len(key) < 3) and path_template(key) == ID_PLACEHOLDER


def number_in(value: Any) -> float | None:
    """Queries, forms and headers can only spell their numbers as text."""
    if isinstance(value, str):
        return (float(value) if found[1] else int(value)) if (found := _NUMBER.fullmatch(value)) else None
    return value if is_number(value) and -1e30 < value < 1e30 else None


def time_in(value: Any) -> Time | None:
    if (number := number_in(value)) is not None:
        earliest, latest = _PLAUSIBLE_EPOCHS
        units = (unit for unit, factor in _EPOCH_UNITS.items() if earliest < number / factor < latest)
        return Time(number / _EPOCH_UNITS[unit], f"epoch {unit}") if (unit := next(units, None)) else None
    try:
        if isinstance(value, str) and ISO_TIME.fullmatch(value):
            moment = datetime.fromisoformat(value)
            return Time(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), "ISO 8601")
        if isinstance(value, str) and _HTTP_DATE.fullmatch(value):
            return Time(parsedate_to_datetime(value).timestamp(), "HTTP date")
    except (ValueError, OverflowError):
        pass
    return None


def jwt_claims(value: Any) -> dict[str, Any] | None:
    """Of the JWT in a text such as `Bearer eyJ…`. Claims are as secret as the token: report none but the expiry."""
    if not isinstance(value, str) or "eyJ" not in value or not (token := _JWT.search(value)):
        return None
    try:
        claims = json.loads(base64.urlsafe_b64decode(token[1] + "=="))
    except (ValueError, RecursionError):
        return None
    return claims if isinstance(claims, dict) else None


def jwt_expiry(value: Any) -> float | None:
    expiry = number_in((jwt_claims(value) or {}).get("exp"))
    return expiry if expiry is not None and 0 <= expiry < _LATEST_EXPIRY else None


def looks_random(value: Any) -> bool:
    """Whether a machine made it up. Words and numbers seldom switch between digits, capitals and small letters."""
    if not isinstance(value, str) or value.count(" ") > 3:
        return False
    start = value[:200]
    if UUID.search(start) or _HEX_RUN.search(start):
        return True
    runs = _ALPHANUMERIC_RUN.findall(start)
    return any(len(_SAME_CLASS.findall(run)) >= max(3, len(run) / 4) for run in runs)


def are_random_digits(values: Sequence[Any]) -> bool:
    """Long, and spread as no price, phone number or coordinate is."""
    digits = [found[1] for value in values if (found := _LONG_NUMBER.fullmatch(str(value)))]
    is_spread = len({text[0] for text in digits}) >= min(5, len(digits) // 2)
    return len(digits) >= max(5, 0.8 * len(values)) and is_spread


def blob_in(value: Any) -> Blob | None:
    """The longest hex or base64 in a value, which may have more around it: `t=17,v1=5257a8…`."""
    if not looks_random(value) or UUID.fullmatch(value) or _JWT.search(value) or _TRACE_CONTEXT.search(value[:60]):
        return None
    if digits := max(_HEX_RUN.findall(value), key=len, default=""):
        return Blob("hex", len(digits) // 2, digits)
    letters = max(_BASE64_RUN.findall(value), key=len, default="")
    is_base64 = len(letters) % 4 != 1 and letters.lower() != letters != letters.upper()
    return Blob("base64", len(letters) * 3 // 4, letters) if is_base64 else None


def rises(numbers: Sequence[float]) -> bool:
    """Whether a series in time order climbs, allowing for retries and for requests that overtake each other."""
    steps = [after - before for before, after in pairwise(numbers) if after != before]
    return len(steps) >= 2 and sum(step > 0 for step in steps) >= 0.9 * len(steps)
