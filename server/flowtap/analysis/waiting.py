"""Waiting for a flow that matches. However many callers wait, together they use a small share of one core.

They share one poll of the store, and each runs its own filter only after a change. The more of them there are, the
longer each one pauses.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

from flowtap.analysis.cursors import Cursor
from flowtap.analysis.listing import Page
from flowtap_store import jobs

_POLL_SECONDS = 0.05
_MOST_WAKEUPS_PER_SECOND = 200
_MOST_SHARE_OF_A_CORE = 0.15
_LONGEST_PAUSE_SECONDS = 10


class Waiters:
    """The callers that wait on one store. `poll` brings the store up to date, and returns its last change."""

    def __init__(self, poll: Callable[[], int]) -> None:
        self._poll = poll
        self._polling = threading.Lock()
        self._next_poll = 0.0
        self._last_change = 0
        self._waiting_threads: set[int] = set()
        self._is_closed = False

    def close(self) -> None:
        """End every wait after its current pause."""
        self._is_closed = True

    def wait_for_match(self, page: Page, read_changes: Callable[[str], Page], deadline: float) -> Page:
        """Return `page` if it has matches, or else the first matches before the deadline (in monotonic time).

        `read_changes` takes a cursor, and lists the matches that have changed since.
        """
        self._waiting_threads.add(threading.get_ident())
        try:
            cpu_seconds = 0.0
            while not (page.total or page.more) and time.monotonic() < deadline:
                seconds_left = max(0, deadline - time.monotonic())
                jobs.sleep(min(self._pause_seconds(cpu_seconds), seconds_left))
                if self._is_closed:
                    break
                cpu_seconds = 0.0
                # The shared poll may be a moment old, so the query at the deadline does not rely on it.
                if time.monotonic() >= deadline or self._has_changed_since(page.changes):
                    began = time.thread_time()
                    page = replace(read_changes(page.changes), changes_only=page.changes_only)
                    cpu_seconds = time.thread_time() - began
            return page
        finally:
            self._waiting_threads.discard(threading.get_ident())

    def _pause_seconds(self, cpu_seconds: float) -> float:
        """Return how long a caller pauses, given the cost of its last query. One that waits alone pauses least."""
        pause_per_other_caller = max(1 / _MOST_WAKEUPS_PER_SECOND, cpu_seconds / _MOST_SHARE_OF_A_CORE)
        others = len(self._waiting_threads) - 1
        return min(_POLL_SECONDS + others * pause_per_other_caller, _LONGEST_PAUSE_SECONDS)

    def _has_changed_since(self, cursor: str) -> bool:
        """Whether the store changed after a cursor. One caller polls for all, when a poll is due."""
        if time.monotonic() >= self._next_poll and self._polling.acquire(blocking=False):
            try:
                self._last_change = self._poll()
                self._next_poll = time.monotonic() + _POLL_SECONDS
            finally:
                self._polling.release()
        return self._last_change > (Cursor.parse(cursor, "").after or 0)
