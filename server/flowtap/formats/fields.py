"""Reading and writing the fields of an entry.

The `as_` functions accept values as tools really write them: absent, null, -1, or a number in quotes.
"""

import binascii
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from flowtap.formats.entries import EntryError
from flowtap.formats.long_text import CutText
from flowtap_store.model.flow import Phase
from flowtap_store.model.headers import Headers
from flowtap_store.model.http_version import normal_version
from flowtap_store.model.sides import Request
from flowtap_store.model.text import to_bytes
from flowtap_store.model.url import join_url

type JsonObject = dict[str, Any]

PHASES: dict[Phase, str] = {phase: phase for phase in ("blocked", "dns", "connect", "ssl", "send", "wait", "receive")}
"""Each timing phase, and its name in HAR and in our own fields."""

_MAX_NUMBER = 2**48
_YEAR_IN_MS = 365 * 86400 * 1000
_YEAR_3000 = 32_503_680_000
# The other lone surrogates stand for bytes that were not UTF-8. These stand for nothing, and cannot be encoded.
_INVALID_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")


def as_fields(value: object) -> JsonObject:
    if isinstance(value, dict):
        return value
    return {}


def as_side(entry: JsonObject, name: str) -> JsonObject:
    """Return an entry's request or response. It may be absent, but it may not be something other than an object."""
    side = entry.get(name)
    if side and not isinstance(side, dict):
        raise EntryError(f"its {name} is not an object")
    return as_fields(side)


def as_objects(value: object) -> list[JsonObject]:
    """Read a list of objects."""
    if isinstance(value, list):
        return [as_fields(item) for item in value]
    return []


def as_string(value: object) -> str:
    if isinstance(value, str):
        if value.isascii():
            return value
        return _INVALID_SURROGATE.sub("\ufffd", value)
    if isinstance(value, CutText):
        raise EntryError("a text in it that is no body is longer than the limit (FLOWTAP_MAX_BODY)")
    if type(value) in (int, float):
        return str(value)
    return ""


def as_body_text(value: object) -> str:
    """Read the text of a body. Unlike other texts, it may have been cut."""
    if isinstance(value, CutText):
        return as_string(value.start)
    return as_string(value)


def as_lines(value: object) -> list[str]:
    """Return the lines of a text that are not empty."""
    return [line for line in as_string(value).splitlines() if line]


def as_number(value: Any) -> float | None:
    """Read a number, or return None if it is unknown. Tools write an unknown number as a negative one."""
    if value is None or isinstance(value, bool):
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    if 0 <= number < _MAX_NUMBER:
        return number
    return None


def as_count(value: object) -> int | None:
    number = as_number(value)
    if number is None:
        return None
    return int(number)


def as_status(value: object) -> int | None:
    status = as_count(value)
    if status and status < 1000:
        return status
    return None


def as_milliseconds(value: object) -> float | None:
    """Read a duration. One of a year or more is unknown: Fiddler measures a phase that never began from the year 1."""
    number = as_number(value)
    if number is None or number >= _YEAR_IN_MS:
        return None
    return number


def as_epoch(value: object) -> float | None:
    """Return epoch seconds, from a number of seconds or milliseconds."""
    number = as_number(value)
    if not number:
        return None
    if number > _YEAR_3000:
        number /= 1000
    if number < _YEAR_3000:
        return number
    return None


def as_start(value: object) -> float:
    """Return a start time in epoch seconds, or 0 if the entry has none. A time without an offset is UTC."""
    text = as_string(value).strip().upper()
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        if text and as_number(text) is None:
            raise EntryError("its start time is not in ISO 8601") from None
        return as_epoch(text) or 0
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return as_epoch(moment.timestamp()) or 0


def as_http_date(value: object) -> float | None:
    """Return epoch seconds, from a time as the `Date` header has it."""
    try:
        moment = parsedate_to_datetime(as_string(value))
    except (ValueError, OverflowError):
        return None
    return as_epoch(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def from_base64(encoded: object, what: str) -> bytes:
    """Decode base64 in either alphabet, with or without padding. `what` names the value in the error."""
    text = "".join(as_body_text(encoded).split()).replace("-", "+").replace("_", "/")
    if isinstance(encoded, CutText):
        text = text[: len(text) // 4 * 4]
    padding = "=" * (-len(text) % 4)
    try:
        return binascii.a2b_base64(text + padding, strict_mode=True)
    except ValueError:
        raise EntryError(f"{what} is not valid base64") from None


def as_version(value: object) -> str | None:
    """Read an HTTP version, such as `h2` or `http/1.1`, into the form that `Side.version` has."""
    return normal_version(as_string(value)[:40].strip())


def as_tunnel_url(url: str) -> str:
    """Return one form for what tools write as `host:443`, `http://host:443` or `https://host:443/`."""
    authority = url.rpartition("://")[2]
    tunnel = Request(method="CONNECT", url=f"https://{authority}")
    return join_url("https", tunnel.host, tunnel.port)


def as_headers(value: object) -> Headers:
    """Read headers from a list of objects with a name and a value, from a list of pairs, or from one object."""
    if not value:
        return Headers()
    if isinstance(value, dict):
        value = list(value.items())
    if not isinstance(value, list):
        raise EntryError("its headers are not a list")
    pairs = []
    for header in value:
        if isinstance(header, dict):
            pairs.append((as_string(header.get("name")), as_string(header.get("value"))))
        elif isinstance(header, list | tuple) and len(header) == 2:
            pairs.append((as_string(header[0]), as_string(header[1])))
        else:
            raise EntryError("one of its headers is not a name with a value")
    return Headers(pairs)


def as_phases(value: object, names: Mapping[Phase, str] = PHASES) -> dict[Phase, float]:
    """Read the milliseconds of each known phase. `names` says what the format calls the phases."""
    fields = as_fields(value)
    phases = {}
    for phase, name in names.items():
        milliseconds = as_milliseconds(fields.get(name))
        if milliseconds is not None:
            phases[phase] = milliseconds
    return phases


def as_timings(value: object, names: Mapping[Phase, str], total: float | None) -> dict[Phase, float]:
    """Read phases, and take `ssl` out of `connect`.

    Most tools count it in, as HAR asks. Firefox and mitmproxy do not: their phases add up to the total.
    """
    timings = as_phases(value, names)
    ssl = timings.get("ssl", 0)
    adds_up = total is not None and abs(sum(timings.values()) - total) <= 0.01
    if 0 < ssl <= timings.get("connect", 0) and not adds_up:
        timings["connect"] = round(timings["connect"] - ssl, 6)
    return timings


def with_ssl_in_connect(timings: Mapping[Phase, float]) -> Mapping[Phase, float]:
    """Count `ssl` into `connect`, as HAR and Charles do."""
    if "connect" not in timings:
        return timings
    return {**timings, "connect": round(timings["connect"] + timings.get("ssl", 0), 6)}


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")


def named_values(pairs: Iterable[tuple[str, str]]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in pairs]


def non_empty(**fields: object) -> JsonObject:
    """Return the fields that are not None, false, zero or empty."""
    return {name: value for name, value in fields.items() if value}


def valid_unicode(text: str) -> str:
    """Replace the bytes that were not UTF-8, for a program that cannot read them."""
    return to_bytes(text).decode("utf-8", "replace")
