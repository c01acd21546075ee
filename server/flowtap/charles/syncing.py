"""When Charles's session is synced, and what answers must say when it could not be.

All processes share one lock for syncs and for changes to Charles. An automatic sync never raises, and writes nothing
unless Charles is running. After Charles has stalled, the next automatic syncs wait only briefly for it.
"""

import math
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from flowtap.charles.errors import AbsentError, CharlesError, RecordingStoppedError, SilentError
from flowtap.charles.settings import CharlesSettings
from flowtap.charles.web import RECORDING_STOPPED, WebInterface
from flowtap_store.db.store import Store
from flowtap_store.errors import FlowtapError, RefusedError, StoreBusyError
from flowtap_store.private_files import make_private_folder, private_lock
from flowtap_store.settings import data_folder
from flowtap_store.units import counted

if TYPE_CHECKING:
    from flowtap.charles.pairing import FlowPairer

INTERVAL_SECONDS = 2
QUERY_TIMEOUT_SECONDS = 3
"""How long a query waits for a silent Charles, or for another process's sync."""
STALL_BACKOFF_SECONDS = 60
"""For this long after Charles has stalled, a query waits only `STALLED_TIMEOUT_SECONDS` for it."""
STALLED_TIMEOUT_SECONDS = 0.3
PROBE_INTERVAL_SECONDS = 0.2
PROBE_BACKOFF_FACTOR = 20
"""A failed probe for Charles is slow on Windows or over a network. The pause after it is this many times as long."""

STALE = "Charles's data may be stale."
SELF_RECORDING = (
    "Charles records flowtap's requests, so each export would embed all earlier ones. Automatic syncing is off. "
    "Exclude control.charles in Proxy > Recording Settings > Exclude, then sync (control_charles, "
    "`flowtap charles sync`)."
)

_EXPORT_TIMEOUT_FACTOR = 10
"""An export that keeps arriving may take this many times the timeout."""
_LOCK_WAIT_SECONDS = 30
_STORE_WAIT_SECONDS = 0.5
_TAP_DELAY_SECONDS = 150
"""For this long after a sync, the tap may still store its view of an exchange."""


@dataclass(frozen=True, kw_only=True)
class SyncReport:
    capture: int | None
    """The capture that holds Charles's current session. None while that session is empty."""
    entries: int
    added: int
    updated: int
    unreadable: int
    suspended: bool
    """Charles records control requests, so automatic syncing is off."""

    def combined_with(self, earlier: Self) -> Self:
        """Return one report for this sync and the one just before it."""
        return replace(self, added=earlier.added + self.added, updated=earlier.updated + self.updated)


@dataclass(frozen=True, kw_only=True)
class SyncState:
    """What all processes know of the Charles at one address. The fields are stored by name. Times are epoch seconds."""

    tried: float = 0
    synced: float = 0
    stalled: float = 0
    capture: int | None = None
    unreadable: int = 0
    problem: str | None = None
    """Why the last attempt failed, if answers should say so."""
    suspended: bool = False
    sealed: bool = False
    """flowtap stored the whole session and then stopped the recording. The user may have recorded more since."""
    paired_through: int | None = None
    """The store's change number up to which flows are paired. None when no more twins can arrive."""

    @property
    def seconds_until_due(self) -> float:
        if self.suspended:
            return math.inf
        age = time.time() - self.tried  # Negative if the clock was set back.
        if 0 <= age < INTERVAL_SECONDS:
            return INTERVAL_SECONDS - age
        return 0


class Syncer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread_lock = threading.Lock()
        self._next_probe = 0.0
        self._next_retry = 0.0
        self._address: str | None = None
        self._is_absent = False
        self._local_problem: str | None = None
        """Why this process cannot sync: a setting is wrong, or the store cannot be written to."""
        self._paired_through = 0

    @cached_property
    def _pairer(self) -> "FlowPairer":
        from flowtap.charles.pairing import FlowPairer  # It is slow to import, and most users have no Charles.

        return FlowPairer(self._store)

    def state(self, address: str) -> SyncState:
        return SyncState(**self._store.memos.read(_memo_name(address)))

    def update_state(self, address: str, **changes: Any) -> None:
        with self._store.memos.edit(_memo_name(address)) as memo:
            memo.update(asdict(replace(SyncState(**memo), **changes)))

    @contextmanager
    def locked(self, wait: float = _LOCK_WAIT_SECONDS) -> Iterator[None]:
        """Hold the lock that all processes share."""
        path = data_folder() / "charles.lock"
        if self._store.database.path:
            path = Path(f"{self._store.database.path}.charles.lock")
        lock = private_lock(path, wait)
        try:
            make_private_folder(path.parent)
            lock.acquire()
        except TimeoutError:
            raise CharlesError("Another call is still syncing or controlling Charles. Try again.") from None
        except OSError as error:
            raise StoreBusyError(f"Cannot create {path}: {error.strerror}. Choose another store with --db.") from None
        try:
            yield
        finally:
            lock.release()

    def sync(self, web: WebInterface) -> SyncReport:
        """Sync now, even if automatic syncing is off. The caller holds the lock."""
        was_suspended = self.state(web.settings.address).suspended
        user_agent = f"flowtap/{uuid.uuid4().hex}"  # It shows whether Charles records this sync's own requests.
        report, control_agents = self._store_export(replace(web, user_agent=user_agent))
        if was_suspended and control_agents and user_agent not in control_agents:
            # They may be from before the user excluded the host. If so, the next export shows no more of them.
            second_report, _ = self._store_export(web)
            report = second_report.combined_with(report)
        self._address = web.settings.address
        self._is_absent = False
        self._local_problem = None
        return report

    def sync_or_refuse(self, web: WebInterface, refusal: str) -> SyncReport | None:
        """Sync before an action after which the session cannot be exported.

        Return None if flowtap has stopped the recording. The user may have recorded more since, so the caller may
        then empty the session only with their consent.

        Raises:
            RefusedError: Some of the session would be lost. The message starts with `refusal`.
        """
        try:
            report = self.sync(web)
            if report.added and not report.suspended:
                report = self.sync(web).combined_with(report)  # More may have arrived during the first sync.
        except FlowtapError as error:
            if isinstance(error, RecordingStoppedError) and self.state(web.settings.address).sealed:
                return None
            raise RefusedError(f"{refusal}, as the sync that must come first failed. {error}") from error
        if report.unreadable:
            lost = counted(report.unreadable, "request")
            raise RefusedError(f"{refusal}, as {lost} in the export could not be read. Save the session in Charles.")
        return report

    def mark_stopped(self, address: str) -> None:
        """Note that flowtap stopped the recording, right after a sync."""
        self.end_session(address)
        self.update_state(address, sealed=True, problem=RECORDING_STOPPED)

    def mark_started(self, address: str) -> None:
        """Note that flowtap started the recording, in an empty session."""
        self.update_state(address, sealed=False, problem=None)

    def end_session(self, address: str) -> None:
        """End the stored session, since no more of it can be exported. The caller holds the lock."""
        from flowtap.charles.session import StoredSession

        StoredSession(self._store, address).end()
        self.update_state(address, capture=None, problem=None, sealed=False)

    def sync_if_due(self) -> None:
        with self._thread_lock:
            if time.monotonic() < self._next_retry:
                return
            try:
                if time.monotonic() >= self._next_probe:
                    pause = self._probe_and_sync()
                    self._next_probe = time.monotonic() + pause
                if self._address:
                    self._pair_late_flows(self._address)
                self._local_problem = None
            except FlowtapError as error:
                self._local_problem = str(error)
                self._next_retry = time.monotonic() + INTERVAL_SECONDS

    def caveats(self) -> list[str]:
        if self._is_absent:
            return []
        state = SyncState()
        if self._address:
            state = self.state(self._address)
        reasons = self.problems(state)
        if state.suspended:
            reasons.insert(0, SELF_RECORDING)
        return [f"{STALE} {reason}" for reason in reasons]

    def problems(self, state: SyncState) -> list[str]:
        """Return the reasons why the last sync failed, or was incomplete."""
        problems = []
        failure = self._local_problem or state.problem
        if failure:
            problems.append(failure)
        if state.unreadable:
            problems.append(f"{counted(state.unreadable, 'request')} in its export could not be read.")
        return problems

    def _probe_and_sync(self) -> float:
        """Check whether Charles runs, and sync if that is due. Return the seconds until the next check."""
        web = WebInterface(CharlesSettings.load())
        address = web.settings.address
        state = self.state(address)
        began = time.monotonic()
        self._is_absent = not web.is_listening() or web.is_a_tap(self._store)
        probe_seconds = time.monotonic() - began
        self._address = address
        if self._is_absent:
            if state.paired_through is None:
                self._address = None  # There is nothing left to pair either.
            if state.capture or state.sealed:
                with self._locked_for_query(address):
                    self.end_session(address)
            return max(PROBE_INTERVAL_SECONDS, PROBE_BACKOFF_FACTOR * probe_seconds)
        if not state.seconds_until_due:
            with self._locked_for_query(address):
                self._try_to_sync(web)
        return min(self.state(address).seconds_until_due, INTERVAL_SECONDS)

    @contextmanager
    def _locked_for_query(self, address: str) -> Iterator[None]:
        """Hold the lock, but fail soon if the lock or the store is not available."""
        with self.locked(QUERY_TIMEOUT_SECONDS):
            # Try a write first. Saving would wait half a minute for a locked store. A read-only store could keep
            # neither the time of this sync nor the fact that Charles records control requests.
            with self._store.memos.edit(_memo_name(address), _STORE_WAIT_SECONDS):
                pass
            yield

    def _try_to_sync(self, web: WebInterface) -> None:
        """Sync, and save a failure in the state instead of raising it."""
        state = self.state(web.settings.address)
        if state.seconds_until_due:  # Another process synced while this one waited for the lock.
            return
        stalled_recently = time.time() - state.stalled < STALL_BACKOFF_SECONDS
        timeout = STALLED_TIMEOUT_SECONDS if stalled_recently else QUERY_TIMEOUT_SECONDS
        try:
            self._store_export(replace(web, timeout=timeout), within=_EXPORT_TIMEOUT_FACTOR * timeout)
        except CharlesError as error:
            changes: dict[str, Any] = {"tried": time.time(), "problem": str(error)}
            if isinstance(error, AbsentError) and not state.synced:
                changes["problem"] = None  # Another program has the port, and this user may have no Charles at all.
            if isinstance(error, SilentError) and not stalled_recently:
                changes["stalled"] = time.time()
            self.update_state(web.settings.address, **changes)

    def _store_export(self, web: WebInterface, within: float = math.inf) -> tuple[SyncReport, set[str]]:
        """Store one export. Also return the user agents of the control requests that are new in it."""
        from flowtap.charles.session import StoredSession  # It is slow to import, and most users have no Charles.

        address = web.settings.address
        state = self.state(address)
        session = StoredSession(self._store, address)
        counts = session.counts
        paired = state.paired_through
        if paired is None:
            paired = self._store.last_change()
        try:
            session.save_export(web.export(within))
        except CharlesError:
            if counts.entries or counts.control_agents:
                suspended = state.suspended or bool(counts.control_agents)
                self._finish_sync(address, paired, counts.added_starts, capture=session.capture, suspended=suspended)
            raise
        report = SyncReport(
            capture=session.capture,
            entries=counts.entries,
            added=counts.added,
            updated=counts.updated,
            unreadable=counts.unreadable,
            suspended=bool(counts.control_agents),
        )
        self._finish_sync(
            address,
            paired,
            counts.added_starts,
            capture=report.capture,
            suspended=report.suspended,
            unreadable=report.unreadable,
            problem=None,
            stalled=0,
        )
        return report, counts.control_agents

    def _finish_sync(self, address: str, changed_after: int, added_starts: list[float], **changes: Any) -> None:
        """Pair the flows that a sync has stored, and update the state that all processes share."""
        from flowtap.charles.clock import NewEntries

        now = time.time()
        last_change = self._store.last_change()
        if added_starts:
            arrival = NewEntries(
                first_start=min(added_starts),
                last_start=max(added_starts),
                previous_sync=self.state(address).synced,
                synced=now,
            )
            self._pairer.save_arrival(address, arrival)
        if last_change > changed_after:
            self._pairer.save(address, self._pairer.find(address, changed_after, now))
        self._paired_through = last_change
        self.update_state(address, tried=now, synced=now, paired_through=last_change, sealed=False, **changes)

    def _pair_late_flows(self, address: str) -> None:
        """Pair the flows that the tap stored after the last sync, so that their exchanges do not count twice."""
        state = self.state(address)
        last_change = self._store.last_change()
        if state.paired_through is None:
            return
        changed_after = max(state.paired_through, self._paired_through)
        if last_change <= changed_after:
            return
        found = self._pairer.find(address, changed_after, state.synced)
        no_more_can_arrive = time.time() > state.synced + _TAP_DELAY_SECONDS
        if found.pairs or no_more_can_arrive:
            with self._locked_for_query(address):
                self._pairer.save(address, found)
                if no_more_can_arrive and self.state(address).synced == state.synced:
                    self.update_state(address, paired_through=None)
        self._paired_through = last_change


def _memo_name(address: str) -> str:
    return f"charles sync {address}"
