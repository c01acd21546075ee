"""Live captures: stretches of the store's traffic, each with its cursors. They last as long as the server."""

import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

from flowtap.api import Traffic
from flowtap.charles.errors import AbsentError, CharlesError, InterfaceDisabledError, RecordingStoppedError
from flowtap.tools.windows import LIVE, Place, Window, id_before, last_id, next_window, wait_for_taps
from flowtap_store.errors import NotFoundError, RefusedError
from flowtap_store.flow import Source
from flowtap_store.units import format_time

_RETRY_SECONDS = 0.25


@dataclass(kw_only=True)
class LiveCapture:
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    started: float
    deadline: float
    include_existing: bool
    filter: str = LIVE
    uses_charles: bool = False
    managed: bool = False
    """It started Charles's recording, and so it stops it."""
    stopped: bool = False
    saved_as: str | None = None
    cursor: int = 0
    places: dict[int, Place] = field(default_factory=lambda: {0: Place()})
    """What each cursor that was handed out stands for."""
    notes: list[str] = field(default_factory=list)

    @property
    def expired(self) -> bool:
        return not self.stopped and time.time() >= self.deadline

    @property
    def status(self) -> str:
        return "stopped" if self.stopped or self.expired else "active"

    @property
    def warnings(self) -> list[str]:
        expiry = "max_stoptime_reached: The capture ended after CHARLES_MAX_STOPTIME. stop_live_capture saves it."
        return [expiry] * self.expired


class LiveCaptures:
    def __init__(self, traffic: Traffic) -> None:
        self.turn = threading.RLock()
        """Calls run in threads. Whoever changes a capture holds this."""
        self._traffic = traffic
        self._captures: dict[str, LiveCapture] = {}

    def active(self) -> LiveCapture | None:
        return next((capture for capture in list(self._captures.values()) if capture.status == "active"), None)

    def get(self, capture_id: str) -> LiveCapture:
        if capture := self._captures.get(capture_id):
            return capture
        if not capture_id:
            raise NotFoundError("capture_id is required for live traffic. start_live_capture gives one.")
        raise NotFoundError(f"Live capture {capture_id[:80]!r} was not found. charles_status names the active one.")

    def start(self, *, clear: bool, include_existing: bool, resume: bool) -> LiveCapture:
        """`resume` restarts only a recording that flowtap stopped. `clear` overrules the user's stop too."""
        if active := self.active():
            raise RefusedError(f"Capture {active.id} is already active. Use it, or call stop_live_capture first.")
        traffic, now, session = self._traffic, time.time(), None
        deadline = now + min(traffic.charles.settings.max_stoptime, 1e9)
        capture = LiveCapture(started=now, deadline=deadline, include_existing=include_existing)
        try:
            session = self._prepare_charles(capture, clear=clear, resume=resume)
        except (CharlesError, RefusedError) as error:
            capture.uses_charles = not isinstance(error, AbsentError | InterfaceDisabledError)
            if clear and capture.uses_charles:
                raise
            capture.notes.append(f"charles_not_synced: {error} The tap's traffic is captured all the same.")
            if not include_existing:  # What Charles holds already may yet be synced, with new ids.
                capture.filter += f" since:{format_time(now)}"
        wait_for_taps(traffic)
        existing = self._existing(session) if include_existing and not clear else None
        after = id_before(traffic, existing) if existing and traffic.count(existing) else last_id(traffic, LIVE)
        capture.filter += f" id:>{after} until:{format_time(deadline)}"
        self._captures[capture.id] = capture
        return capture

    def refresh(self, capture: LiveCapture) -> None:
        """A read shows what happened a moment ago. A Charles in trouble is left to the gentler automatic sync."""
        charles = self._traffic.charles
        if capture.stopped:
            return
        if capture.uses_charles and not charles.caveats():
            with suppress(CharlesError):
                charles.sync()
        wait_for_taps(self._traffic)

    def window(self, capture: LiveCapture, cursor: int, most: int | None, terms: str = "") -> tuple[Window, int]:
        """What follows `cursor`, and the cursor after that. As in charles-mcp, a cursor counts the items read."""
        start = capture.places.get(cursor) or next_window(self._traffic, capture.filter, Place(), cursor).end
        window = next_window(self._traffic, f"{capture.filter} {terms}", start, most)
        following = cursor + window.count
        while window.count and capture.places.setdefault(following, window.end) != window.end:
            following += 1
        return window, following

    def release_charles(self, capture: LiveCapture) -> list[str]:
        """Sync Charles, and stop a recording that the capture started. Return warnings.

        Raises:
            CharlesError, RefusedError: It failed twice.
        """
        try:
            return self._release_charles(capture)
        except (CharlesError, RefusedError):
            time.sleep(_RETRY_SECONDS)
        try:
            return [*self._release_charles(capture), "stop_recording_retry_succeeded"]
        except AbsentError:
            capture.uses_charles = capture.managed = False  # Its session is gone, so the next stop need not wait.
            raise

    def _release_charles(self, capture: LiveCapture) -> list[str]:
        charles = self._traffic.charles
        try:
            charles.sync()
        except CharlesError as error:
            if capture.uses_charles and not isinstance(error, RecordingStoppedError):
                raise
            return [] if isinstance(error, AbsentError) else [f"charles_not_synced: {error}"]
        if capture.managed and self.active() in (capture, None):
            charles.stop_recording()
        return []

    def _prepare_charles(self, capture: LiveCapture, *, clear: bool, resume: bool) -> int | None:
        """Return the capture that holds Charles's session."""
        charles = self._traffic.charles
        if charles.state().recording:
            if clear:
                charles.clear_session(confirm=True)
        elif clear or resume:
            with suppress(RefusedError):  # The user stopped it. The sync says what they can do.
                capture.managed = charles.start_recording(confirm=clear).changed
        capture.uses_charles = True
        return charles.sync().capture

    def _existing(self, session: int | None) -> str | None:
        """Charles's session and the taps that run or, failing those, the last that did."""
        taps = [capture for capture in self._traffic.captures() if capture.source == Source.TAP]
        current = [*filter(None, [session]), *(tap.id for tap in taps if tap.live)] or [tap.id for tap in taps[:1]]
        return f"capture:{','.join(map(str, current))}" if current else None
