"""Live captures: ranges of the store's flows, each with its cursors. They last as long as the server."""

import threading
import time
import uuid
from dataclasses import dataclass, field

from flowtap.api import Traffic
from flowtap.charles.errors import AbsentError, CharlesError, InterfaceDisabledError, RecordingStoppedError
from flowtap.tools.compat.charles_mcp.saved_files import save_recording
from flowtap.tools.compat.id_ranges import (
    LIVE_FLOWS,
    NO_FLOWS,
    IdRange,
    ReadPosition,
    count_between,
    id_before_first,
    ids_above,
    ids_up_to,
    next_range,
    waiting_for_taps,
)
from flowtap_store.errors import FlowtapError, NotFoundError, RefusedError
from flowtap_store.filter.attributes import in_captures
from flowtap_store.filter.filter import EVERYTHING, Filter
from flowtap_store.filter.terms import term
from flowtap_store.model.flow import Source
from flowtap_store.units import format_time

_RETRY_SECONDS = 0.25
_NOT_STARTED_WARNING = (
    "recording_not_started: Starting Charles's recording empties its session. "
    "If the user agrees, stop this capture and start one with reset_session=true."
)


@dataclass(kw_only=True)
class LiveCapture:
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    started: float
    deadline: float
    include_existing: bool
    filter: Filter = LIVE_FLOWS
    uses_charles: bool = False
    """Charles answered at the start, so the capture is not whole without a last sync."""
    session: int | None = None
    """The store's capture that held Charles's session at the last sync."""
    was_reset: bool = False
    """That session was cleared since the last read."""
    managed: bool = False
    """It started Charles's recording, and so it stops it."""
    stopped: bool = False
    saved_as: str | None = None
    cursor: int = 0
    positions: dict[int, ReadPosition] = field(default_factory=lambda: {0: ReadPosition()})
    """What each cursor that was handed out stands for."""
    start_warnings: list[str] = field(default_factory=list)
    end_warnings: list[str] = field(default_factory=list)

    @property
    def status(self) -> str:
        if self.stopped:
            return "stopped"
        if self.was_reset:
            return "reset_detected"
        return "active"


class LiveCaptures:
    def __init__(self, traffic: Traffic) -> None:
        self.lock = threading.RLock()
        """Held while a capture is changed, because calls run in threads."""
        self._traffic = traffic
        self._captures: dict[str, LiveCapture] = {}
        self._active: LiveCapture | None = None
        self._timer: threading.Timer | None = None

    def active(self) -> LiveCapture | None:
        with self.lock:
            if self._active and time.time() >= self._active.deadline:  # A timer stands still while a laptop sleeps.
                self._expire(self._active)
            return self._active

    def get(self, capture_id: str) -> LiveCapture:
        active = self.active()
        if capture_id in self._captures:
            return self._captures[capture_id]
        problem = "capture_id is required."
        if capture_id:
            problem = f"Live capture {capture_id[:80]!r} was not found."
        if active:
            raise NotFoundError(f"{problem} The active capture is {active.id}.")
        raise NotFoundError(
            f"{problem} None is active, and none outlives the server. "
            "start_live_capture with include_existing=true takes in the traffic so far."
        )

    def start(self, *, clear: bool, include_existing: bool, resume: bool) -> LiveCapture:
        """Start a capture.

        Only `clear` starts a stopped recording, because that empties Charles. `resume` alone gets a warning.
        """
        active = self.active()
        if active:
            raise RefusedError(f"Capture {active.id} is already active. Use it, or call stop_live_capture first.")
        traffic = self._traffic
        now = time.time()
        seconds = min(traffic.charles.settings.max_stoptime, threading.TIMEOUT_MAX)
        capture = LiveCapture(started=now, deadline=now + seconds, include_existing=include_existing)
        with waiting_for_taps(traffic):
            try:
                self._prepare_charles(capture, clear=clear)
            except (CharlesError, RefusedError) as error:
                if clear and not isinstance(error, AbsentError | InterfaceDisabledError):
                    raise
                capture.start_warnings.append(
                    f"{_not_synced_warning(error)} The tap's traffic is captured all the same."
                )
                if resume and isinstance(error, RecordingStoppedError):
                    capture.start_warnings.append(_NOT_STARTED_WARNING)
                if not include_existing:  # What Charles holds already may yet be synced, with new ids.
                    capture.filter &= term("since", format_time(now))
        existing = NO_FLOWS
        if include_existing and not clear:
            existing = self._existing_flows(capture.session)
        capture.filter &= ids_above(id_before_first(traffic, existing))
        self._captures[capture.id] = capture
        self._active = capture
        self._timer = threading.Timer(seconds, self._expire, [capture])
        self._timer.daemon = True
        self._timer.start()
        return capture

    def refresh(self, capture: LiveCapture) -> list[str]:
        """Sync Charles and wait for the taps, so that the latest requests are stored. Return warnings."""
        if capture.stopped:
            return capture.end_warnings
        charles = self._traffic.charles
        warnings = []
        with waiting_for_taps(self._traffic):
            if capture.uses_charles and not charles.caveats():
                try:
                    self._sync(capture)
                except CharlesError as error:
                    warnings.append(_not_synced_warning(error))
            else:
                charles.sync_if_due()  # This tries less often while Charles has trouble.
        if capture.was_reset:
            warnings.insert(0, "session_reset_detected")
        return warnings

    def read_from(
        self, capture: LiveCapture, cursor: int, limit: int | None, filter: Filter = EVERYTHING
    ) -> tuple[IdRange, int]:
        """Return the flows after `cursor`, and the next cursor. As in charles-mcp, a cursor counts the items passed."""
        traffic = self._traffic
        start = capture.positions.get(cursor)
        if start is None:
            start = next_range(traffic, capture.filter, ReadPosition(), cursor).end
        flows = next_range(traffic, capture.filter & filter, start, limit)
        if not flows.count:
            return flows, cursor
        next_cursor = cursor + flows.repeated + count_between(traffic, capture.filter, start, flows.end)
        # If a request has ended in the meantime, this number may already stand for another position.
        while not self._are_equivalent(capture, capture.positions.setdefault(next_cursor, flows.end), flows.end):
            next_cursor += 1
        return flows, next_cursor

    def stop(self, capture: LiveCapture) -> list[str]:
        """End a capture after a last sync, and return warnings.

        Raises:
            CharlesError, RefusedError: Charles failed twice. The capture goes on.
        """
        if capture.stopped:
            return capture.end_warnings
        try:
            warnings = self._release_charles(capture)
        except (CharlesError, RefusedError):
            time.sleep(_RETRY_SECONDS)
            try:
                warnings = [*self._release_charles(capture), "stop_recording_retry_succeeded"]
            except AbsentError:
                # Its session is gone, so the next stop need not wait for it.
                capture.uses_charles = False
                capture.managed = False
                raise
        self._end(capture)
        return warnings

    def save(self, capture: LiveCapture) -> None:
        if not capture.saved_as:
            capture.saved_as = save_recording(self._traffic, capture.filter)

    def _expire(self, capture: LiveCapture) -> None:
        """End and save a capture at its deadline, whatever state Charles is in: no caller is there to try again."""
        with self.lock:
            if capture.stopped:
                return
            capture.filter &= term("until", format_time(capture.deadline))
            try:
                warnings = self._release_charles(capture)
            except FlowtapError as error:
                warnings = [_not_synced_warning(error)]
            self._end(capture)
            try:
                self.save(capture)
                outcome = f"It was saved as {capture.saved_as}."
            except FlowtapError as error:
                outcome = f"{error} stop_live_capture tries again."
            expired = f"max_stoptime_reached: CHARLES_MAX_STOPTIME ended the capture. {outcome}"
            capture.end_warnings = [expired, *warnings]

    def _end(self, capture: LiveCapture) -> None:
        capture.filter &= ids_up_to(self._traffic.bookkeeping.last_flow_id())
        capture.stopped = True
        self._active = None
        if self._timer:
            self._timer.cancel()

    def _prepare_charles(self, capture: LiveCapture, *, clear: bool) -> None:
        charles = self._traffic.charles
        is_recording = charles.state().recording
        capture.uses_charles = True
        if is_recording and clear:
            charles.clear_session(confirm=True)
        elif clear:
            capture.managed = charles.start_recording(confirm=True).changed
        self._sync(capture)

    def _release_charles(self, capture: LiveCapture) -> list[str]:
        """Sync Charles, and stop a recording that the capture started. Return warnings."""
        with waiting_for_taps(self._traffic):
            try:
                self._sync(capture)
            except CharlesError as error:
                if capture.uses_charles and not isinstance(error, RecordingStoppedError):
                    raise
                if isinstance(error, AbsentError):
                    return []
                return [_not_synced_warning(error)]
        if capture.managed:
            self._traffic.charles.stop_recording()
        return []

    def _sync(self, capture: LiveCapture) -> None:
        session = self._traffic.charles.sync().capture
        if capture.session not in (None, session):
            capture.was_reset = True
        capture.session = session

    def _are_equivalent(self, capture: LiveCapture, one: ReadPosition, other: ReadPosition) -> bool:
        """Whether reading on from either position gives the same flows."""
        return one.in_flight == other.in_flight and not count_between(self._traffic, capture.filter, one, other)

    def _existing_flows(self, session: int | None) -> Filter:
        """Match Charles's session and the running taps or, if there are none, the last tap that ran."""
        capture_ids = self._traffic.bookkeeping.running_tap_ids()
        if session:
            capture_ids.append(session)
        if capture_ids:
            return in_captures(*capture_ids)
        taps = [capture.id for capture in self._traffic.captures() if capture.source == Source.TAP]
        return in_captures(*taps[:1])


def _not_synced_warning(error: FlowtapError) -> str:
    return f"charles_not_synced: {error}"
