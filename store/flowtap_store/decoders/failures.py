"""Counting the flows on which a decoder failed, so that the answer that met them can say so."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from flowtap_store.units import counted

_IDS_NAMED = 3


class _Failures(threading.local):
    """A question runs in one thread, and its caveats are asked for in the same one."""

    def __init__(self) -> None:
        self.reasons: dict[str, dict[int, str]] = {}
        """By the decoder's name, and then by the flow's id."""


_failures = _Failures()


def note_failure(decoder: str, flow_id: int, reason: str) -> None:
    _failures.reasons.setdefault(decoder, {}).setdefault(flow_id, reason)


@contextmanager
def failures_set_aside() -> Iterator[dict[str, dict[int, str]]]:
    """Collect the failures of a block apart, so that no answer counts them."""
    of_the_question = _failures.reasons
    _failures.reasons = {}
    try:
        yield _failures.reasons
    finally:
        _failures.reasons = of_the_question


def take_failure_lines() -> list[str]:
    """Return a line for each decoder that failed in this thread since the last call."""
    lines = []
    for decoder, reasons in _failures.reasons.items():
        ids = sorted(reasons)
        named = ", ".join(f"#{flow_id}" for flow_id in ids[:_IDS_NAMED])
        if len(ids) > _IDS_NAMED:
            named += ", …"
        lines.append(
            f"The decoder {decoder} failed on {counted(len(ids), 'flow')} ({named}), so what it would decode there is "
            f"missing. On #{ids[0]} it {reasons[ids[0]]}."
        )
    _failures.reasons = {}
    return lines
