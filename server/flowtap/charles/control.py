"""Charles, as the API offers it.

An action that may empty its session needs `confirm`. An action after which it cannot be exported syncs it first.
Every question loads this module, so what only one action needs is imported by that action.
"""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

from flowtap.charles import lifecycle
from flowtap.charles.errors import ASK_TO_CONFIRM
from flowtap.charles.journal import SESSION, Journal
from flowtap.charles.settings import CharlesSettings
from flowtap.charles.syncing import QUERY_TIMEOUT_SECONDS, Syncer, SyncReport
from flowtap.charles.undoing import Undoer
from flowtap.charles.web import AUTO_SAVE, RECORDING, THROTTLING, TOOLS, WebInterface
from flowtap_store.db.journal import SwitchChange
from flowtap_store.db.store import Store
from flowtap_store.errors import FlowtapError, RefusedError, choose

_LOG = logging.getLogger("flowtap")


@dataclass(frozen=True, kw_only=True)
class CharlesState:
    address: str
    recording: bool
    throttling: bool
    capture: int | None
    """The capture that held its session at the last sync."""


@dataclass(frozen=True, kw_only=True)
class Throttling:
    active: bool
    """As read back from Charles."""
    preset: str | None
    """As requested, in Charles's spelling. Charles never shows which preset is active."""
    remark: str | None


@dataclass(frozen=True, kw_only=True)
class ControlResult:
    changed: bool
    """False if Charles was in that state already."""
    synced: SyncReport | None = None
    """The sync that came first."""


class Charles:
    """Syncs and controls Charles.

    Methods raise `CharlesError` if Charles cannot be used, and `RefusedError` rather than harm its session.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._syncer = Syncer(store)
        self._journal = Journal(store)
        self._undoer = Undoer(store, self._syncer, self._journal)
        self._owner = uuid.uuid4().hex

    @property
    def settings(self) -> CharlesSettings:
        return CharlesSettings.load()

    def state(self) -> CharlesState:
        web = self._interface()
        address = web.settings.address
        return CharlesState(
            address=address,
            recording=web.is_on(RECORDING),
            throttling=web.is_on(THROTTLING),
            capture=self._syncer.state(address).capture,
        )

    def diagnose(self) -> list[str]:
        """Return a line with Charles's state, then one for each broken hop, with its fix."""
        from flowtap.charles.diagnosis import diagnose

        try:
            web = WebInterface.checked(self.settings, self._store, QUERY_TIMEOUT_SECONDS)
        except FlowtapError as error:
            return [f"Charles: {error}"]
        return diagnose(self._store, web, self._syncer, self._journal)

    def sync(self) -> SyncReport:
        """Store Charles's session now, even while automatic syncing is off. It never clears Charles."""
        self._store.database.open(for_writing=True)
        with self._syncer.locked():
            return self._syncer.sync(self._interface())

    def sync_if_due(self) -> None:
        """Sync if the interval has passed. It is cheap enough for every query, and never raises: see `caveats`."""
        self._syncer.sync_if_due()

    def caveats(self) -> list[str]:
        """Return the reasons why the store may lack some of Charles's traffic."""
        return self._syncer.caveats()

    def presets(self) -> list[str]:
        return self._interface().presets()

    def set_throttling(self, preset: str) -> Throttling:
        """Set one of Charles's presets, by its full or short name. `on` uses the current settings, and `off` none."""
        from flowtap.charles.presets import OFF, ON, resolve_preset

        with self._changing() as web:
            name, remark = resolve_preset(preset, web.presets())
            chosen = None if name in (ON, OFF) else name
            self._set_switch(web, THROTTLING, on=name != OFF, preset=chosen)
        return Throttling(active=name != OFF, preset=chosen, remark=remark)

    def is_left_throttling(self) -> bool:
        """Whether flowtap has turned its throttling on, and not off again. Charles is not asked."""
        return any(change.switch == THROTTLING and change.is_on for change in self._journal.net_changes())

    def tools(self) -> dict[str, bool]:
        """Return Charles's tools, and whether each is enabled."""
        web = self._interface()
        return {name: web.is_on(f"tools/{name}") for name in TOOLS}

    def set_tool(self, name: str, *, enabled: bool, confirm: bool = False) -> ControlResult:
        """Enable or disable a tool, named as in `tools` or as in Charles's menu: `map-local` or `Map Local`.

        Enabling `auto-save` needs `confirm`.
        """
        tool = choose("Charles tool", "-".join(name.replace("_", " ").split()), TOOLS)
        switch = f"tools/{tool}"
        with self._changing() as web:
            if switch == AUTO_SAVE and enabled and not confirm and not web.is_on(switch):
                raise RefusedError(
                    "Auto Save moves Charles's session to a file and empties it at intervals, with no sync first. "
                    f"{ASK_TO_CONFIRM}"
                )
            return ControlResult(changed=self._set_switch(web, switch, on=enabled))

    def start_recording(self, *, confirm: bool = False) -> ControlResult:
        """Start the recording. That opens an empty session, so it needs `confirm`.

        It needs that even if flowtap synced and stopped the last one: the user may have recorded more since, and a
        stopped Charles does not show it.
        """
        with self._changing() as web:
            if web.is_on(RECORDING):
                return ControlResult(changed=False)
            if not confirm:
                raise RefusedError(
                    "Starting the recording opens an empty session, and Charles cannot export the stopped one. "
                    f"Resuming it in Charles (Proxy > Start Recording) keeps it. {ASK_TO_CONFIRM}"
                )
            self._set_switch(web, RECORDING, on=True)
            self._syncer.mark_started(web.settings.address)
            return ControlResult(changed=True)

    def stop_recording(self) -> ControlResult:
        with self._changing() as web:
            if not web.is_on(RECORDING):
                return ControlResult(changed=False)
            synced = self._syncer.sync_or_refuse(web, "The recording was not stopped")
            self._set_switch(web, RECORDING, on=False)
            self._syncer.mark_stopped(web.settings.address)
            return ControlResult(changed=True, synced=synced)

    def clear_session(self, *, confirm: bool = False) -> ControlResult:
        if not confirm:
            raise RefusedError(
                f"Clearing empties the session in Charles for good; flowtap keeps what it has synced. {ASK_TO_CONFIRM}"
            )
        with self._changing() as web:
            address = web.settings.address
            synced = self._syncer.sync_or_refuse(web, "The session was not cleared")
            self._journal.record(SwitchChange(address=address, switch=SESSION, was_on=True, is_on=True, owner=""))
            web.clear()
            self._syncer.update_state(address, capture=None)
            return ControlResult(changed=True, synced=synced)

    def reset(self, *, confirm: bool = False) -> list[str]:
        """Undo every journalled change, and return a line for each.

        Starting the recording, enabling Auto Save and quitting Charles may each empty its session. Without `confirm`
        they are left for a later reset, and a line says so.

        Raises:
            CharlesError: Some could not be undone. They stay in the journal for the next reset.
        """
        settings = self.settings
        if not (settings.manage_lifecycle or self._journal.histories()):
            return []
        with self._syncer.locked():
            return self._undoer.undo_all(settings, confirm=confirm)

    @contextmanager
    def undoing_on_exit(self) -> Iterator[None]:
        """Wrap a server's life, so that its throttling ends with it. What was undone, or could not be, is logged."""
        with _logging_failure():
            settings = self.settings
            if settings.manage_lifecycle:
                lifecycle.back_up(settings.config_path)
        try:
            yield
        finally:
            with _logging_failure():
                for line in self._undo_on_exit():
                    _LOG.warning("%s", line)

    def _undo_on_exit(self) -> list[str]:
        if self.settings.manage_lifecycle:
            with self._syncer.locked():
                return self._undoer.undo_all_on_exit(self.settings)
        changes = chain.from_iterable(self._journal.histories().values())
        if not any(change.owner == self._owner and change.switch == THROTTLING for change in changes):
            return []
        with self._syncer.locked():
            return self._undoer.undo_throttling_of(self._owner, self.settings)

    @contextmanager
    def _changing(self) -> Iterator[WebInterface]:
        """Take the lock for a change to Charles, and back up its config if flowtap manages it."""
        self._store.database.open(for_writing=True)
        web = self._interface()
        with self._syncer.locked():
            if web.settings.manage_lifecycle:
                lifecycle.back_up(web.settings.config_path)
            yield web

    def _interface(self) -> WebInterface:
        return WebInterface.checked(self.settings, self._store)

    def _set_switch(self, web: WebInterface, switch: str, *, on: bool, preset: str | None = None) -> bool:
        """Journal a change and make it. Return False if there was nothing to change."""
        was_on = web.is_on(switch)
        if was_on == on and not preset:
            return False
        address = web.settings.address
        self._journal.record(
            SwitchChange(address=address, switch=switch, was_on=was_on, is_on=on, preset=preset, owner=self._owner)
        )
        web.set_switch(switch, on=on, preset=preset)
        return True


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except FlowtapError as error:
        _LOG.warning("%s", error)
