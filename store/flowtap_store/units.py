"""Sizes, durations and times, as people write and read them. A KB is 1,024 bytes."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from flowtap_store.errors import UsageError

KB = 2**10
MB = 2**20
GB = 2**30

_BYTES = {"": 1, "b": 1, "k": KB, "kb": KB, "kib": KB, "m": MB, "mb": MB, "mib": MB, "g": GB, "gb": GB, "gib": GB}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_QUANTITY = re.compile(r"(?P<number>[0-9]{1,15}(?:\.[0-9]+)?|\.[0-9]+) ?(?P<unit>[a-z]*)")


def parse_size(text: str) -> int:
    """Read `1.5MB` as bytes."""
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or match["unit"] not in _BYTES:
        raise UsageError(f"{text[:80]!r} is not a size. Write it like 512, 20KB or 1.5MB.")
    return round(float(match["number"]) * _BYTES[match["unit"]])


def parse_duration(text: str, *, default_unit: str = "") -> float:
    """Read `500ms` or `2h` as seconds."""
    match = _QUANTITY.fullmatch(text.strip().lower())
    if match:
        unit = match["unit"] or default_unit
        if unit in _SECONDS:
            return float(match["number"]) * _SECONDS[unit]
    raise UsageError(f"{text[:80]!r} is not a duration. Write it like 500ms, 30s, 5m, 2h or 7d.")


def format_size(size: int | None) -> str:
    """Write a number of bytes like `45.2 KB`."""
    if size is None:
        return "-"
    for name, factor in (("GB", GB), ("MB", MB), ("KB", KB)):
        if size >= factor:
            return f"{size / factor:.1f} {name}"
    return f"{size} B"


def format_duration(milliseconds: float | None) -> str:
    """Write a duration like `120ms` or, from ten seconds on, like `12.5s`."""
    if milliseconds is None:
        return "-"
    if milliseconds < 9999.5:
        return f"{milliseconds:.0f}ms"
    return f"{milliseconds / 1000:.1f}s"


def format_time(timestamp: float) -> str:
    """Write epoch seconds as ISO 8601 in UTC, which `since:` and `until:` read back."""
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def format_time_of_day(timestamp: float) -> str:
    """Write what `format_time` has after the date: `12:30:05.120Z`."""
    return format_time(timestamp).partition("T")[2]


def to_micros(seconds: float) -> int:
    """Turn seconds into whole microseconds, as the store keeps times."""
    return round(seconds * 1_000_000)


def to_seconds(micros: int) -> float:
    """Turn the store's microseconds into seconds."""
    return micros / 1_000_000


def counted(count: int, noun: str) -> str:
    """Write a count with its noun: `1 flow`, `2 flows`."""
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}s"


def first_few[Item](items: Sequence[Item], most: int, write: Callable[[Item], str] = str, *, noun: str = "") -> str:
    """Write the first items, and count the rest: `a, b and 2 more` or, with a noun, `a, b and 2 more hosts`."""
    shown = ", ".join(map(write, items[:most]))
    rest = len(items) - most
    if rest <= 0:
        return shown
    if noun:
        return f"{shown} and {counted(rest, f'more {noun}')}"
    return f"{shown} and {rest} more"
