"""Making captured text safe to show, and making it fit."""

import re
from collections.abc import Iterable

from flowtap.analysis.read_context import Coverage
from flowtap_store.units import counted

MAX_ANSWER = 8000
ROOM = MAX_ANSWER - 700
"""For an answer itself. The rest is kept for caveats."""

# Control characters, line and paragraph separators, bidirectional overrides, and bytes that were not UTF-8.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE_IN_BLOCK = re.compile(f"[{_UNSAFE}]")
_UNSAFE_IN_LINE = re.compile(f"[\t\n{_UNSAFE}]")
_SHORT_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_BROKEN_LABEL = re.compile(r"<secret:[0-9a-f]*$")


def _escape(match: re.Match[str]) -> str:
    return _SHORT_ESCAPES.get(match[0]) or f"\\u{ord(match[0]):04x}"  # As JSON has it, so JSON stays valid.


def printable(text: str) -> str:
    """Escape what could drive a terminal. Lines and tabs stay."""
    return _UNSAFE_IN_BLOCK.sub(_escape, text)


def one_line(text: str, room: int | None = None) -> str:
    """Escape line breaks too, so that captured text cannot pose as a row, and cut to `room` characters."""
    line = _UNSAFE_IN_LINE.sub(_escape, text if room is None else text[: room + 1])
    return line if room is None or len(line) <= room else _BROKEN_LABEL.sub("", line[: room - 1]) + "…"


def head_of(text: str, room: int) -> tuple[str, int]:
    """The longest start of `text` that fits `room` once printable, and how many characters that took."""
    taken = min(len(text), max(room, 1))
    while len(shown := printable(text[:taken])) > room and taken > 1:
        taken = max(1, taken * room // len(shown))
    return shown, taken


def fitting(lines: Iterable[str], room: int) -> list[str]:
    """The first lines that fit into `room` characters."""
    kept = []
    for line in lines:
        if (room := room - len(line) - 1) < 0:
            break
        kept.append(line)
    return kept


def listed(items: list[str], most: int = 5) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(one_line(item, 80) for item in items[:most]) + rest


def coverage_line(coverage: Coverage) -> str:
    return f"Incomplete: time ran out after searching {coverage.searched} of {coverage.candidates} flows."


def mocked_and_replayed_lines(mocked: int, replayed: int, subject: str = "This") -> list[str]:
    """Say how many of the flows were not the app's own exchanges with the real server. No line if there are none."""
    counts = {kind: count for kind, count in (("mocked", mocked), ("replayed", replayed)) if count}
    if not counts:
        return []
    flows = " and ".join(counted(count, f"{kind} flow") for kind, count in counts.items())
    return [f"{subject} includes {flows} (is:{','.join(counts)})."]


def unsearched_lines(ids: list[int]) -> list[str]:
    flows = listed([f"#{flow_id}" for flow_id in ids[:3]]) + (f" and {len(ids) - 3} more" if ids[3:] else "")
    return [f"Not fully searched, as a body is cut, unrecorded or undecodable: {flows}."] if ids else []
