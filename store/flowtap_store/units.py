"""Sizes, durations and times, as people write and read them. A KB is 1,024 bytes."""

import re
from datetime import UTC, datetime

from flowtap_store.errors import UsageError

KB, MB, GB = 2**10, 2**20, 2**30

_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: factor for prefix, factor in (("k", KB), ("m", MB), ("g", GB)) for suffix in ("", "b", "ib")
}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_QUANTITY = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?|\.[0-9]+) ?([a-z]*)")


def parse_size(text: str) -> int:
    """Read `1.5MB` as bytes."""
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or match[2] not in _BYTES:
        raise UsageError(f"{text[:80]!r} is not a size. Write it like 512, 20KB or 1.5MB.")
    return round(float(match[1]) * _BYTES[match[2]])


def parse_duration(text: str, *, default_unit: str = "") -> float:
    """Read `500ms` or `2h` as seconds."""
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or (unit := match[2] or default_unit) not in _SECONDS:
        raise UsageError(f"{text[:80]!r} is not a duration. Write it like 500ms, 30s, 5m, 2h or 7d.")
    return float(match[1]) * _SECONDS[unit]


def format_size(size: int | None) -> str:
    if size is None:
        return "-"
    for name, factor in (("GB", GB), ("MB", MB), ("KB", KB)):
        if size >= factor:
            return f"{size / factor:.1f} {name}"
    return f"{size} B"


def format_duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "-"
    return f"{milliseconds:.0f}ms" if milliseconds < 9999.5 else f"{milliseconds / 1000:.1f}s"


def format_time(timestamp: float) -> str:
    """Write epoch seconds as ISO 8601 in UTC, which `since:` and `until:` read back."""
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def to_micros(seconds: float) -> int:
    return round(seconds * 1_000_000)


def to_seconds(micros: int) -> float:
    return micros / 1_000_000


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
