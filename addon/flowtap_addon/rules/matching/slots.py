"""Matching a text against a recorded one, in which some places may hold another value."""

import re
from typing import NamedTuple

from flowtap_store.model.text import LABEL


class Slot(NamedTuple):
    """A place in a recorded text."""

    start: int
    end: int
    pattern: re.Pattern[str] | None = None
    """What may stand there. Without a pattern, anything may."""
    name: str = ""
    """What the text itself calls the value, as in `nonce=…`."""


def label_slots(recorded: str) -> list[Slot]:
    return [Slot(*label.span()) for label in LABEL.finditer(recorded)]


def fill_slots(recorded: str, slots: list[Slot], sent: str) -> list[str] | None:
    """Return what `sent` has in each slot, or None if it differs from `recorded` anywhere else.

    The slots are in order. This is not done with one regex, which could take exponential time.
    """
    starts = [slot.start for slot in slots] + [len(recorded)]
    position = starts[0]
    if sent[:position] != recorded[:position]:
        return None
    values = []
    for slot, next_start in zip(slots, starts[1:], strict=True):
        following = recorded[slot.end : next_start]
        if slot.pattern:
            value = slot.pattern.match(sent, position)
            if not value:
                return None
            end = value.end()
        elif slot is slots[-1]:
            end = len(sent) - len(following)
        else:
            end = sent.find(following, position)
        if end < position or not sent.startswith(following, end):
            return None
        values.append(sent[position:end])
        position = end + len(following)
    if position != len(sent):
        return None
    return values
