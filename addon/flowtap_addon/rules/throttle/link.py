"""The network link that a throttle simulates. All of a rule's connections share it. It does no I/O and has no clock."""

import random

from flowtap_store.model.actions import Throttle
from flowtap_store.units import MB

_BYTES_PER_KBIT = 125
_SLICE_SECONDS = 0.02
"""How long one connection has the link before the next one has its turn."""
_CATCH_UP_SECONDS = 0.1
"""Timers fire late. Up to this much lost time is made up for, so that the rate holds on a busy machine."""
_MAX_WINDOW_BYTES = 16 * MB


class Lane:
    """One direction of a link. The rate is in kbit/s, or None for no limit. Latency and jitter are in milliseconds."""

    def __init__(self, rate: float | None, latency: float = 0, jitter: float = 0) -> None:
        self._latency = latency / 1000
        self._jitter = jitter / 1000
        self._random = random.Random(0)
        self._free_at = 0.0
        self._seconds_per_byte = 0.0
        self.slice_bytes = _MAX_WINDOW_BYTES
        """The most to send in one turn."""
        self.window_bytes = _MAX_WINDOW_BYTES
        """How much a connection must read ahead to keep the lane busy."""
        if rate:
            bytes_per_second = rate * _BYTES_PER_KBIT
            self._seconds_per_byte = 1 / bytes_per_second
            self.slice_bytes = max(1, int(bytes_per_second * _SLICE_SECONDS))
            seconds_ahead = self._latency + self._jitter + _CATCH_UP_SECONDS
            self.window_bytes = min(int(bytes_per_second * seconds_ahead), _MAX_WINDOW_BYTES)

    def next_delay(self) -> float:
        """Return the latency of the next piece of data, in seconds."""
        return max(0, self._latency + self._random.uniform(-self._jitter, self._jitter))

    def reserve(self, size: int, ready_at: float, now: float) -> float:
        """Take the next turn for `size` bytes, which have waited since `ready_at`. Return when they have passed."""
        start = max(self._free_at, ready_at, now - _CATCH_UP_SECONDS)
        self._free_at = start + size * self._seconds_per_byte
        return self._free_at


class NetworkLink:
    """The state of one throttle.

    The way down has the whole round trip's latency. To the client that is the same, and a request's recorded start
    stays true. Chance is seeded, so the same requests meet the same failures each time.
    """

    def __init__(self, throttle: Throttle) -> None:
        self.down = Lane(throttle.down, throttle.latency, throttle.jitter)
        self.up = Lane(throttle.up)
        self.is_offline = throttle.fail == 1
        self._fail = throttle.fail
        self._failures_due = 0.0
        self._random = random.Random(0)

    def breaks_next(self) -> bool:
        """Decide whether the next request breaks. Chance picks which, but the count stays within one of the share."""
        self._failures_due += self._fail
        if self._random.random() >= self._failures_due:
            return False
        self._failures_due -= 1
        return True
