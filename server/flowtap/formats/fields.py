"""The fields of an entry, read as tools really write them: absent, null, -1, or a number in quotes."""

import binascii
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from flowtap.formats.entries import EntryError
from flowtap.formats.long_text import CutText
from flowtap_store.model.error_kind import ErrorKind, read_error_kind
from flowtap_store.model.flow import Phase
from flowtap_store.model.headers import Headers
from flowtap_store.model.text import to_bytes

type Fields = dict[str, Any]

PHASES: dict[Phase, str] = {phase: phase for phase in ("blocked", "dns", "connect", "ssl", "send", "wait", "receive")}

_LARGEST = 2**48
_YEAR_IN_MS = 365 * 86400 * 1000
_YEAR_3000 = 32_503_680_000
# Other lone surrogates stand for bytes that were not UTF-8. These stand for nothing, and cannot be encoded.
_HALF_CHARACTER = re.compile("[\ud800-\udc7f\udd00-\udfff]")
_VERSION = re.compile(r"(?:http/?|h)?(?:(?P<minor>0\.9|1\.[01])|(?P<major>[23])(?:\.0|c|[-+].*)?)")


def as_fields(value: object) -> Fields:
    return value if isinstance(value, dict) else {}


def as_side(entry: Fields, name: str) -> Fields:
    """An entry's request or response. It may be absent, but something else in its place is damage."""
    if entry.get(name) and not isinstance(entry[name], dict):
        raise EntryError(f"its {name} is not an object")
    return as_fields(entry.get(name))


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value if value.isascii() else _HALF_CHARACTER.sub("\ufffd", value)
    if isinstance(value, CutText):
        raise EntryError("a text in it that is no body is longer than the limit (FLOWTAP_MAX_BODY)")
    return str(value) if type(value) in (int, float) else ""


def as_body_text(value: object) -> str:
    """Unlike other texts, a body may be cut."""
    return as_text(value.start if isinstance(value, CutText) else value)


def as_number(value: Any) -> float | None:
    """None for what is unknown, which tools write as a negative number."""
    if value is None or isinstance(value, bool):
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 <= number < _LARGEST else None


def as_count(value: object) -> int | None:
    return None if (number := as_number(value)) is None else int(number)


def as_status(value: object) -> int | None:
    return status if (status := as_count(value)) and status < 1000 else None


def as_milliseconds(value: object) -> float | None:
    """Fiddler measures a phase that never began from the year 1."""
    number = as_number(value)
    return number if number is not None and number < _YEAR_IN_MS else None


def as_epoch(value: object) -> float | None:
    """Epoch seconds, from a number of seconds or milliseconds."""
    number = as_number(value)
    if number is not None and number > _YEAR_3000:
        number /= 1000
    return number if number and number < _YEAR_3000 else None


def as_start(value: object) -> float:
    """Epoch seconds, or 0 if the entry does not say. A time without an offset is UTC."""
    written = as_text(value).strip().upper()
    try:
        moment = datetime.fromisoformat(written)
    except ValueError:
        if written and as_number(written) is None:
            raise EntryError("its start time is not in ISO 8601") from None
        return as_epoch(written) or 0
    return as_epoch(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) or 0


def as_bytes(encoded: object, what: str) -> bytes:
    text = "".join(as_body_text(encoded).split()).replace("-", "+").replace("_", "/")
    if isinstance(encoded, CutText):
        text = text[: len(text) // 4 * 4]
    try:
        return binascii.a2b_base64(text + "=" * (-len(text) % 4), strict_mode=True)
    except ValueError:
        raise EntryError(f"{what} is not valid base64") from None


def as_version(value: object) -> str | None:
    return _version(as_text(value)[:40].strip())


@lru_cache(maxsize=64)
def _version(written: str) -> str | None:
    if match := _VERSION.fullmatch(written.lower()):
        return f"HTTP/{match['minor'] or match['major']}"
    return None if written.lower() in ("", "unknown", "http/", "http/0.0") else written


def as_headers(value: object) -> Headers:
    """From objects with a name and a value, from pairs, or from one object."""
    if value and not isinstance(value, dict | list):
        raise EntryError("its headers are not a list")
    pairs = []
    for header in value.items() if isinstance(value, dict) else as_list(value):
        if isinstance(header, dict):
            pairs.append((as_text(header.get("name")), as_text(header.get("value"))))
        elif isinstance(header, list | tuple) and len(header) == 2:
            pairs.append((as_text(header[0]), as_text(header[1])))
        else:
            raise EntryError("one of its headers is not a name with a value")
    return Headers(pairs)


def as_error_kind(own: Fields, error: str | None) -> ErrorKind | None:
    """Return the kind that flowtap's own fields state. A file without that field has only the error's text."""
    if "error_kind" not in own:
        return read_error_kind(error)
    return next((kind for kind in ErrorKind if kind == own["error_kind"]), None)


def as_phases(value: object, names: Mapping[Phase, str] = PHASES) -> dict[Phase, float]:
    written = as_fields(value)
    return {phase: ms for phase, name in names.items() if (ms := as_milliseconds(written.get(name))) is not None}


def as_timings(written: Fields, names: Mapping[Phase, str], total: float | None) -> dict[Phase, float]:
    """Most tools count `ssl` into `connect`, as HAR asks. Firefox and mitmproxy do not, which the total shows."""
    timings = as_phases(written, names)
    ssl = timings.get("ssl", 0)
    if 0 < ssl <= timings.get("connect", 0) and (total is None or abs(sum(timings.values()) - total) > 0.01):
        timings["connect"] = round(timings["connect"] - ssl, 6)
    return timings


def with_ssl_in_connect(timings: Mapping[Phase, float]) -> Mapping[Phase, float]:
    if "connect" not in timings:
        return timings
    return {**timings, "connect": round(timings["connect"] + timings.get("ssl", 0), 6)}


def named_values(pairs: Headers | list[tuple[str, str]]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in pairs]


def valid_unicode(text: str) -> str:
    """For a reader that cannot take bytes which were not UTF-8."""
    return to_bytes(text).decode("utf-8", "replace")
