"""Live captures: stretches of the store's traffic, each with its cursors. They last as long as the server."""

import threading
import time
import uuid
from dataclasses import dataclass, field

from flowtap.api import Traffic
from flowtap.charles.errors import AbsentError, CharlesError, InterfaceDisabledError, RecordingStoppedError
from flowtap.tools.compat.charles_mcp.saved_files import save_recording
from flowtap.tools.compat.id_ranges import (
    LIVE,
    NOTHING,
    Place,
    Window,
    count_between,
    id_before,
    in_captures,
    letting_taps_catch_up,
    next_window,
    running_taps,
)
from flowtap_store.errors import FlowtapError, NotFoundError, RefusedError
from flowtap_store.model.flow import Source
from flowtap_store.units import format_time

_RETRY_SECONDS = 0.25
_NOT_STARTED = (
    "recording_not_started: Starting Charles's recording empties its session. "
    "If the user agrees, stop this capture and start one with reset_session=true."
)


@dataclass(kw_only=True)
class LiveCapture:
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    started: float
    deadline: float
    include_existing: bool
    filter: str = LIVE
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
    places: dict[int, Place] = field(default_factory=lambda: {0: Place()})
    """What each cursor that was handed out stands for."""
    start_warnings: list[str] = field(default_factory=list)
    end_warnings: list[str] = field(default_factory=list)

    @property
    def status(self) -> str:
        if self.stopped:
            return "stopped"
        return "reset_detected" if self.was_reset else "active"


class LiveCaptures:
    def __init__(self, traffic: Traffic) -> None:
        self.turn = threading.RLock()
        """Calls run in threads. Whoever changes a capture holds this."""
        self._traffic = traffic
        self._captures: dict[str, LiveCapture] = {}
        self._active: LiveCapture | None = None
        self._timer: threading.Timer | None = None

    def active(self) -> LiveCapture | None:
        with self.turn:
            if self._active and time.time() >= self._active.deadline:  # A timer stands still while a laptop sleeps.
                self._expire(self._active)
            return self._active

    def get(self, capture_id: str) -> LiveCapture:
        active = self.active()
        if capture := self._captures.get(capture_id):
            return capture
        problem = f"Live capture {capture_id[:80]!r} was not found." if capture_id else "capture_id is required."
        if active:
            raise NotFoundError(f"{problem} The active capture is {active.id}.")
        raise NotFoundError(
            f"{problem} None is active, and none outlives the server. "
            "start_live_capture with include_existing=true takes in the traffic so far."
        )

    def start(self, *, clear: bool, include_existing: bool, resume: bool) -> LiveCapture:
        """Only `clear` starts a stopped recording, as that empties Charles. `resume` alone gets a warning."""
        if active := self.active():
            raise RefusedError(f"Capture {active.id} is already active. Use it, or call stop_live_capture first.")
        traffic, now = self._traffic, time.time()
        seconds = min(traffic.charles.settings.max_stoptime, threading.TIMEOUT_MAX)
        capture = LiveCapture(started=now, deadline=now + seconds, include_existing=include_existing)
        with letting_taps_catch_up(traffic):
            try:
                self._prepare_charles(capture, clear=clear)
            except (CharlesError, RefusedError) as error:
                if clear and not isinstance(error, AbsentError | InterfaceDisabledError):
                    raise
                capture.start_warnings.append(f"{_not_synced(error)} The tap's traffic is captured all the same.")
                if resume and isinstance(error, RecordingStoppedError):
                    capture.start_warnings.append(_NOT_STARTED)
                if not include_existing:  # What Charles holds already may yet be synced, with new ids.
                    capture.filter += f" since:{format_time(now)}"
        existing = self._existing(capture.session) if include_existing and not clear else NOTHING
        capture.filter += f" id:>{id_before(traffic, existing)}"
        self._active = self._captures[capture.id] = capture
        self._timer = threading.Timer(seconds, self._expire, [capture])
        self._timer.daemon = True
        self._timer.start()
        return capture

    def refresh(self, capture: LiveCapture) -> list[str]:
        """Take in what happened a moment ago, and return warnings."""
        if capture.stopped:
            return capture.end_warnings
        charles, warnings = self._traffic.charles, []
        with letting_taps_catch_up(self._traffic):
            if capture.uses_charles and not charles.caveats():
                try:
                    self._sync(capture)
                except CharlesError as error:
                    warnings.append(_not_synced(error))
            else:
                charles.sync_if_due()  # It is gentler on a Charles in trouble.
        return ["session_reset_detected", *warnings] if capture.was_reset else warnings

    def window(self, capture: LiveCapture, cursor: int, most: int | None, terms: str = "") -> tuple[Window, int]:
        """What follows `cursor`, and the cursor after that. As in charles-mcp, a cursor counts the items passed."""
        traffic = self._traffic
        start = capture.places.get(cursor) or next_window(traffic, capture.filter, Place(), cursor).end
        window = next_window(traffic, f"{capture.filter} {terms}", start, most)
        if not window.count:
            return window, cursor
        end = window.end
        following = cursor + window.repeated + count_between(traffic, capture.filter, start, end)
        # The same count stands for another place if a request has ended in the meantime.
        while not self._are_alike(capture, capture.places.setdefault(following, end), end):
            following += 1
        return window, following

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
                capture.uses_charles = capture.managed = False  # Its session is gone, so the next stop need not wait.
                raise
        self._end(capture)
        return warnings

    def save(self, capture: LiveCapture) -> None:
        capture.saved_as = capture.saved_as or save_recording(self._traffic, capture.filter)

    def _expire(self, capture: LiveCapture) -> None:
        """Nobody is there to try again, so it ends and is saved whatever state Charles is in."""
        with self.turn:
            if capture.stopped:
                return
            capture.filter += f" until:{format_time(capture.deadline)}"
            try:
                warnings = self._release_charles(capture)
            except FlowtapError as error:
                warnings = [_not_synced(error)]
            self._end(capture)
            try:
                self.save(capture)
                fate = f"It was saved as {capture.saved_as}."
            except FlowtapError as error:
                fate = f"{error} stop_live_capture tries again."
            capture.end_warnings = [f"max_stoptime_reached: CHARLES_MAX_STOPTIME ended the capture. {fate}", *warnings]

    def _end(self, capture: LiveCapture) -> None:
        capture.filter += f" id:<={self._traffic.store.last_id()}"
        capture.stopped, self._active = True, None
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
        with letting_taps_catch_up(self._traffic):
            try:
                self._sync(capture)
            except CharlesError as error:
                if capture.uses_charles and not isinstance(error, RecordingStoppedError):
                    raise
                return [] if isinstance(error, AbsentError) else [_not_synced(error)]
        if capture.managed:
            self._traffic.charles.stop_recording()
        return []

    def _sync(self, capture: LiveCapture) -> None:
        session = self._traffic.charles.sync().capture
        if capture.session not in (None, session):
            capture.was_reset = True
        capture.session = session

    def _are_alike(self, capture: LiveCapture, one: Place, other: Place) -> bool:
        return one.in_flight == other.in_flight and not count_between(self._traffic, capture.filter, one, other)

    def _existing(self, session: int | None) -> str:
        """Charles's session and the taps that run or, failing those, the last that did."""
        running = running_taps(self._traffic)
        if session or running:
            return in_captures([session, *running])
        taps = [capture.id for capture in self._traffic.captures() if capture.source == Source.TAP]
        return in_captures(taps[:1])


def _not_synced(error: FlowtapError) -> str:
    return f"charles_not_synced: {error}"
