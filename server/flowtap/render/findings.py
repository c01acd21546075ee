"""What the answers of compare, trace and describe have in common."""

from itertools import islice

from flowtap.analysis.evidence.calls import MessageCount

BRIEF_ANSWER = 1900
"""Their default size, in characters."""
TERMINAL_CHARACTERS = 100_000
"""A terminal scrolls, so it gets the lines that a tool leaves out."""

_OUTCOMES_SHOWN = 4


def outcome_counts(outcomes: dict[str, int]) -> str:
    """Return the first few outcomes, each with its count."""
    shown = [f"{outcome}×{count}" for outcome, count in islice(outcomes.items(), _OUTCOMES_SHOWN)]
    return " ".join(with_ellipsis(shown, len(outcomes)))


def unread_message_lines(messages: MessageCount) -> list[str]:
    """Say how many messages were read. No line if all were."""
    if messages.read == messages.total:
        return []
    return [f"Read only {messages.read} of {messages.total} messages, from the start of each flow."]


def with_ellipsis(shown: list[str], total: int) -> list[str]:
    """Add an ellipsis if fewer than `total` items are shown."""
    if len(shown) < total:
        return [*shown, "…"]
    return shown
