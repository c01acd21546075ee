"""When Charles's session is synced, and what answers must say when it could not be.

Syncs and changes to Charles take turns under one lock for all processes. An automatic sync never raises, writes
nothing unless Charles is there, and pays for a Charles that stalls only once in a while.
"""

import math
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from flowtap.charles.clock import Arrival
from flowtap.charles.errors import AbsentError, CharlesError, RecordingStoppedError, SilentError
from flowtap.charles.matchmaker import Matchmaker
from flowtap.charles.settings import CharlesSettings
from flowtap.charles.web import RECORDING_STOPPED, WebInterface
from flowtap_store.db.store import Store
from flowtap_store.errors import FlowtapError, RefusedError, StoreBusyError
from flowtap_store.private_files import make_private_folder
from flowtap_store.settings import data_folder
from flowtap_store.units import counted

INTERVAL = 2
PATIENCE = 3
"""Seconds that a query bears a silent Charles, or waits for another's sync. It bears a slow one ten times as long."""
STALE = "Charles's data may be stale."
SELF_RECORDING = (
    "Charles records flowtap's requests, so each export would embed all earlier ones. Automatic syncing is off. "
    "Exclude control.charles in Proxy > Recording Settings > Exclude, then sync (control_charles, "
    "`flowtap charles sync`)."
)

_LOCK_WAIT = 30
_GRUDGE, _GRUDGING_PATIENCE = 60, 0.3
"""For a minute after Charles stalled, it must answer at once."""
_STORE_WAIT = 0.5
_LOOK_AGAIN, _THRIFT = 0.2, 20
"""Looking for Charles in vain is all but free, except on Windows or over a network. It gets 1/20 of the time."""
_TAP_DELAY = 150
"""Seconds after a sync in which the tap may still store its view of an exchange."""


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

    def after(self, earlier: Self) -> Self:
        """This sync and the one just before it, as one."""
        return replace(self, added=earlier.added + self.added, updated=earlier.updated + self.updated)


@dataclass(frozen=True, kw_only=True)
class SyncState:
    """What all processes know of the Charles at one address. Times are epoch seconds."""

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
    def due_in(self) -> float:
        if self.suspended:
            return math.inf
        age = time.time() - self.tried  # Negative if the clock was set back.
        return INTERVAL - age if 0 <= age < INTERVAL else 0


class Syncer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._matchmaker = Matchmaker(store)
        self._turn = threading.Lock()
        self._next_look = self._next_try = 0.0
        self._address: str | None = None
        self._is_absent = False
        self._trouble: str | None = None
        self._paired_through = 0

    def state(self, address: str) -> SyncState:
        return SyncState(**self._store.memos.read(_memo_of(address)))

    def note(self, address: str, **changes: Any) -> None:
        with self._store.memos.edit(_memo_of(address)) as memo:
            memo.update(asdict(replace(SyncState(**memo), **changes)))

    @contextmanager
    def locked(self, wait: float = _LOCK_WAIT) -> Iterator[None]:
        database = self._store.database
        path = Path(f"{database.path}.charles.lock") if database.path else data_folder() / "charles.lock"
        lock = FileLock(path, mode=0o600)
        try:
            make_private_folder(path.parent)
            lock.acquire(wait)
        except Timeout:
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
        signed = replace(web, user_agent=f"flowtap/{uuid.uuid4().hex}")
        report, control_agents = self._sync(signed)
        if was_suspended and control_agents and signed.user_agent not in control_agents:
            # They may be from before the user excluded the host. If so, the next export shows no more of them.
            again, _ = self._sync(web)
            report = again.after(report)
        self._address, self._is_absent, self._trouble = web.settings.address, False, None
        return report

    def safeguard(self, web: WebInterface, refusal: str) -> SyncReport | None:
        """Sync before the session goes out of reach. There is no report if flowtap has stopped it.

        The user may have added to such a session unseen, so only a caller with their consent may then empty it.

        Raises:
            RefusedError: Some of the session would be lost. The message starts with `refusal`.
        """
        try:
            report = self.sync(web)
            if report.added and not report.suspended:
                report = self.sync(web).after(report)  # What came while that was being stored.
        except FlowtapError as error:
            if isinstance(error, RecordingStoppedError) and self.state(web.settings.address).sealed:
                return None
            raise RefusedError(f"{refusal}, as the sync that must come first failed. {error}") from error
        if report.unreadable:
            lost = counted(report.unreadable, "request")
            raise RefusedError(f"{refusal}, as {lost} in the export could not be read. Save the session in Charles.")
        return report

    def seal(self, address: str) -> None:
        """The recording was stopped right after a sync."""
        self.end_session(address)
        self.note(address, sealed=True, problem=RECORDING_STOPPED)

    def unseal(self, address: str) -> None:
        """The recording was started, in an empty session."""
        self.note(address, sealed=False, problem=None)

    def end_session(self, address: str) -> None:
        """Nothing more can be seen of Charles's session. The caller holds the lock."""
        from flowtap.charles.session import Session

        Session(self._store, address).end()
        self.note(address, capture=None, problem=None, sealed=False)

    def sync_if_due(self) -> None:
        with self._turn:
            if time.monotonic() < self._next_try:
                return
            try:
                if time.monotonic() >= self._next_look:
                    self._look()
                if self._address:
                    self._pair_latecomers(self._address)
                self._trouble = None
            except FlowtapError as error:  # A wrong setting, or a store that cannot be written to.
                self._trouble, self._next_try = str(error), time.monotonic() + INTERVAL

    def caveats(self) -> list[str]:
        if self._is_absent:
            return []
        state = self.state(self._address) if self._address else SyncState()
        reasons = [SELF_RECORDING] if state.suspended else []
        return [f"{STALE} {reason}" for reason in reasons + self.problems(state)]

    def problems(self, state: SyncState) -> list[str]:
        """Why the last sync failed, or fell short."""
        found = [failure] if (failure := self._trouble or state.problem) else []
        if state.unreadable:
            found.append(f"{counted(state.unreadable, 'request')} in its export could not be read.")
        return found

    def _look(self) -> None:
        web = WebInterface(CharlesSettings.load())
        address = web.settings.address
        state = self.state(address)
        began = time.monotonic()
        self._is_absent = not web.is_listening() or web.is_a_tap(self._store)
        self._address = None if self._is_absent and state.paired_through is None else address
        if self._is_absent:
            rest = max(_LOOK_AGAIN, _THRIFT * (time.monotonic() - began))
            if state.capture or state.sealed:
                with self._prompt_turn(address):
                    self.end_session(address)
        else:
            if not state.due_in:
                with self._prompt_turn(address):
                    self._attempt(web)
            rest = min(self.state(address).due_in, INTERVAL)
        self._next_look = time.monotonic() + rest

    @contextmanager
    def _prompt_turn(self, address: str) -> Iterator[None]:
        with self.locked(PATIENCE):
            # A trial write. Saving would wait half a minute for a locked store, and a read-only one could keep
            # neither the interval nor the news that Charles records control requests.
            with self._store.memos.edit(_memo_of(address), _STORE_WAIT):
                pass
            yield

    def _attempt(self, web: WebInterface) -> None:
        state = self.state(web.settings.address)
        if state.due_in:  # Another process synced while this one waited for its turn.
            return
        grudging = time.time() - state.stalled < _GRUDGE
        patience = _GRUDGING_PATIENCE if grudging else PATIENCE
        try:
            self._sync(replace(web, patience=patience), within=10 * patience)
        except CharlesError as error:
            # Another program on the port is no news to a user who has no Charles.
            is_other_program = isinstance(error, AbsentError) and not state.synced
            stalled = time.time() if isinstance(error, SilentError) and not grudging else state.stalled
            problem = None if is_other_program else str(error)
            self.note(web.settings.address, tried=time.time(), stalled=stalled, problem=problem)

    def _sync(self, web: WebInterface, within: float = math.inf) -> tuple[SyncReport, set[str]]:
        """Store one export. Also return the user agents of the control requests that are new in it."""
        from flowtap.charles.session import Session  # Only those who use Charles pay for loading its format.

        address = web.settings.address
        state, session = self.state(address), Session(self._store, address)
        tally = session.tally
        paired = self._store.last_change() if state.paired_through is None else state.paired_through
        try:
            session.absorb(web.export(within))
        except CharlesError:
            if tally.entries or tally.control_agents:
                suspended = state.suspended or bool(tally.control_agents)
                self._note_progress(address, paired, tally.added_starts, capture=session.capture, suspended=suspended)
            raise
        report = SyncReport(
            capture=session.capture,
            entries=tally.entries,
            added=tally.added,
            updated=tally.updated,
            unreadable=tally.unreadable,
            suspended=bool(tally.control_agents),
        )
        self._note_progress(
            address,
            paired,
            tally.added_starts,
            capture=report.capture,
            suspended=report.suspended,
            unreadable=report.unreadable,
            problem=None,
            stalled=0,
        )
        return report, tally.control_agents

    def _note_progress(self, address: str, changed_after: int, added_starts: list[float], **changes: Any) -> None:
        """Pair what a sync has stored, and tell all processes of it."""
        now, through = time.time(), self._store.last_change()
        if added_starts:
            previous = self.state(address).synced
            first, last = min(added_starts), max(added_starts)
            arrival = Arrival(first_start=first, last_start=last, previous_sync=previous, synced=now)
            self._matchmaker.note_arrival(address, arrival)
        if through > changed_after:
            self._matchmaker.save(address, self._matchmaker.find(address, changed_after, now))
        self._paired_through = through
        self.note(address, tried=now, synced=now, paired_through=through, sealed=False, **changes)

    def _pair_latecomers(self, address: str) -> None:
        """The tap may store its view after the sync that brought Charles's, and both must not be counted."""
        state, through = self.state(address), self._store.last_change()
        if state.paired_through is None:
            return
        after = max(state.paired_through, self._paired_through)
        if through <= after:
            return
        pairing = self._matchmaker.find(address, after, state.synced)
        is_over = time.time() > state.synced + _TAP_DELAY
        if pairing.pairs or is_over:
            with self._prompt_turn(address):
                self._matchmaker.save(address, pairing)
                if is_over and self.state(address).synced == state.synced:
                    self.note(address, paired_through=None)
        self._paired_through = through


def _memo_of(address: str) -> str:
    return f"charles sync {address}"
