"""What the answers of an investigation share: a small size, and sections that take turns to fill it."""

from collections.abc import Sequence
from itertools import islice

from flowtap.analysis.evidence.groups import MessageCount

BRIEF = 1900
_OUTCOMES_SHOWN = 4


def size_of(lines: Sequence[str]) -> int:
    return sum(len(line) + 1 for line in lines)


def taking_turns(sections: Sequence[Sequence[str]], room: int, shares: Sequence[int] = ()) -> list[list[str]]:
    """The first lines of each section that fit together. A section's share is how many lines it takes a turn."""
    turns = [
        (position // (shares[number] if shares else 1), number, line)
        for number, section in enumerate(sections)
        for position, line in enumerate(section)
    ]
    kept: list[list[str]] = [[] for _ in sections]
    full = set()
    for _, number, line in sorted(turns, key=lambda turn: turn[:2]):
        if number in full or len(line) >= room:
            full.add(number)
        else:
            kept[number].append(line)
            room -= len(line) + 1
    return kept


def outcome_counts(outcomes: dict[str, int]) -> str:
    shown = [f"{outcome}×{count}" for outcome, count in islice(outcomes.items(), _OUTCOMES_SHOWN)]
    return " ".join(with_ellipsis(shown, len(outcomes)))


def unread_message_lines(messages: MessageCount) -> list[str]:
    if messages.read == messages.total:
        return []
    return [f"Read only {messages.read} of {messages.total} messages, from the start of each flow."]


def with_ellipsis(shown: list[str], total: int) -> list[str]:
    return [*shown, "…"] if len(shown) < total else shown
