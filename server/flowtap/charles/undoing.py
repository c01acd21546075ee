"""Undoing the journal's changes, and nothing else. The caller holds the lock."""

from collections.abc import Callable
from functools import partial, reduce
from urllib.parse import urlsplit

from flowtap.charles import lifecycle
from flowtap.charles.errors import CharlesError
from flowtap.charles.journal import SESSION, Change, Journal, without_owner
from flowtap.charles.settings import CharlesSettings
from flowtap.charles.syncing import Syncer
from flowtap.charles.web import RECORDING, THROTTLING, WebInterface
from flowtap_store.errors import FlowtapError
from flowtap_store.store import Store


class Undoer:
    def __init__(self, store: Store, syncer: Syncer, journal: Journal) -> None:
        self._store = store
        self._syncer = syncer
        self._journal = journal

    def undo_all(self, settings: CharlesSettings, *, confirm: bool) -> list[str]:
        """
        Raises:
            CharlesError: A step failed. The others were still taken, and the message lists both kinds.
        """
        changes = self._journal.net_changes()
        steps: dict[str, Callable[[], list[str]]] = {
            f"{change.switch} at {change.address}": partial(self._undo, change, settings, confirm) for change in changes
        }
        if settings.manage_lifecycle:
            steps["its config"] = partial(self._quit_and_restore, WebInterface(settings))
        done: list[str] = []
        failed: dict[str, list[str]] = {}
        for name, step in steps.items():
            try:
                done += step()
            except FlowtapError as error:
                failed.setdefault(str(error), []).append(name)
        if failed:
            reasons = [f"Not undone in Charles: {', '.join(names)}. {reason}" for reason, names in failed.items()]
            raise CharlesError(" ".join([*reasons, "Then reset again.", *done]))
        return done

    def undo_throttling_of(self, owner: str, settings: CharlesSettings) -> list[str]:
        """Go back to what others had set before. If they have set something since, that stays."""
        lines = []
        for (address, switch), history in self._journal.histories().items():
            if switch != THROTTLING:
                continue
            kept, own = without_owner(history, owner)
            if own:
                lines += _undo_throttling(own, kept, self._interface_at(address, settings))
            with self._journal.editing((address, switch)) as saved:
                saved[:] = kept
        return lines

    def _undo(self, change: Change, settings: CharlesSettings, confirm: bool) -> list[str]:
        if change.switch == SESSION:
            lines = ["Charles's session was cleared, which cannot be undone. Its flows are still in the store."]
        elif not change.lasts:
            lines = []
        elif change.switch == RECORDING:
            web = self._interface_at(change.address, settings)
            if change.was_on and not confirm and not web.is_on(RECORDING):
                return ["Charles's recording stays stopped: starting it empties its session, which needs confirm."]
            lines = [self._undo_recording(change, web)]
        else:
            lines = _undo_switch(change, self._interface_at(change.address, settings))
        self._journal.forget(change.subject)
        return lines

    def _undo_recording(self, change: Change, web: WebInterface) -> str:
        if web.is_on(RECORDING) == change.was_on:
            return f"Charles's recording was {'on' if change.was_on else 'stopped'} again already."
        if not change.was_on:
            self._syncer.safeguard(web, "The recording was not stopped")
            web.turn(RECORDING, on=False)
            self._syncer.seal(change.address)
            return "Charles's recording is stopped again, and its session is stored."
        if not self._syncer.state(change.address).sealed:
            return "Charles's recording stays stopped: the user has resumed and stopped it since flowtap did."
        web.turn(RECORDING, on=True)
        self._syncer.note(change.address, sealed=False)
        return "Charles is recording again, in a new session. The earlier one is in the store."

    def _quit_and_restore(self, web: WebInterface) -> list[str]:
        config, lines, is_gone = web.settings.config_path, [], True
        if web.is_listening() and not web.is_a_tap(self._store):
            self._syncer.safeguard(web, "Charles was not quit")
            if is_gone := lifecycle.quit_and_wait(web):
                self._syncer.end_session(web.settings.address)
                lines.append("Synced Charles's session and quit Charles.")
        if lifecycle.restore(config, keep_backup=not is_gone):
            lines.append(f"Restored Charles's config at {config}.")
        elif lines:
            lines.append(f"There was no backup of {config} to restore. Check CHARLES_CONFIG_PATH.")
        if not is_gone:
            raise CharlesError("Charles was told to quit but still runs, and will overwrite its config. Quit it.")
        return lines

    def _interface_at(self, address: str, settings: CharlesSettings) -> WebInterface:
        """The settings may name another Charles by now than the one that was changed."""
        parts = urlsplit(f"//{address}")
        there = settings.model_copy(update={"proxy_host": parts.hostname, "proxy_port": parts.port})
        return WebInterface.checked(there, self._store)


def _undo_throttling(own: Change, earlier: list[Change], web: WebInterface) -> list[str]:
    """Unlike the user's preset, one that flowtap set earlier is known, and so it can be put back."""
    preset = reduce(Change.then, earlier).preset if earlier else None
    if not (own.was_on and preset):
        return _undo_switch(own, web)
    if web.is_on(THROTTLING) != own.is_on:
        return []
    web.turn(THROTTLING, on=True, preset=preset)
    return [f"Charles's throttling is back at {preset}."]


def _undo_switch(change: Change, web: WebInterface) -> list[str]:
    if not change.lasts:
        return []
    name = THROTTLING if change.switch == THROTTLING else f"{change.switch.removeprefix('tools/')} tool"
    state = "on" if change.was_on else "off"
    if web.is_on(change.switch) != change.is_on:
        return [f"Charles's {name} is not as flowtap set it, so it is left alone."]
    if change.is_on != change.was_on:
        web.turn(change.switch, on=change.was_on)
    if change.was_on and change.preset:
        return [
            "Charles's throttling is on, as it was, but the user's own preset cannot be restored: Charles never "
            f"shows it. {change.preset} still applies; choose the old one in Proxy > Throttle Settings."
        ]
    if change.preset:
        return [f"Charles's throttling is off again. Its Throttle Settings stay at {change.preset}."]
    return [f"Charles's {name} is {state} again."]
