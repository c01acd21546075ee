"""Setting a device's proxy, and setting it back. A device that is left on a dead proxy has no internet.

- A change is in the journal before it is made, and stays there until the device has its own proxy again.
- A device's history lists every proxy that flowtap may have set. None of those is ever taken for the device's own.
"""

import uuid
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from flowtap.capture.android_adb import READY, Adb, AdbError, Device, why_unusable
from flowtap_store.db.journal import DEVICE_PROXY, SwitchChange
from flowtap_store.db.store import Store

_NO_PROXY = ":0"
"""Android ignores a setting that is deleted or empty, and goes on using the last proxy."""
_LOOPBACK = "127.0.0.1:"


class _Identity(NamedTuple):
    """Which device an entry is for. A serial number alone does not say: emulators and Wi-Fi connections swap theirs."""

    android_id: str
    serial: str

    @property
    def subject(self) -> tuple[str, str]:
        return f"{self.android_id}/{self.serial}", DEVICE_PROXY


@dataclass
class Restored:
    """What an undo did, in a line for each device."""

    done: list[str] = field(default_factory=list)
    left_undone: list[str] = field(default_factory=list)

    @property
    def lines(self) -> list[str]:
        return self.done + self.left_undone


class DeviceProxies:
    """The Android devices that this machine has pointed at a tap."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._owner = uuid.uuid4().hex

    def point(self, device: Device, port: int) -> None:
        """Send a device's traffic to a port of this machine.

        Raises:
            AdbError: It failed. Call `restore_own` then too.
        """
        identity = _identify(device)
        current = _read_proxy(device)
        if not current and device.setting("global", "global_proxy_pac_url"):
            raise AdbError(f"{device.serial} has a proxy script (PAC), which adb could not set back. Remove it first.")
        known = self._entry_for(identity, device.adb.states())
        socket = f"tcp:{port}"
        if device.reversed_ports().get(socket, socket) != socket:
            raise AdbError(f"adb already reverses port {port} of {device.serial}. Choose another with --port.")
        change = SwitchChange(
            address=identity.subject[0],
            switch=DEVICE_PROXY,
            was_on=current is not None,
            is_on=True,
            preset=f"{_LOOPBACK}{port}",
            earlier_preset=current,
            owner=self._owner,
        )
        with self._store.journal.edit((known or identity).subject) as history:
            if current not in _proxies_in(history):  # Then it is the user's, and the one to go back to.
                history.clear()
            history[:] = [*(replace(earlier, address=change.address) for earlier in history), change]
        device.run("reverse", socket, socket)
        try:
            device.set_setting("global", "http_proxy", f"{_LOOPBACK}{port}")
        except AdbError as error:
            advice = "Some phones must first allow it in Developer options, as with USB debugging (Security settings)."
            raise AdbError(f"{error} {advice}") from error

    def is_in_charge(self) -> bool:
        """Whether this object's change still stands. An undo, a reset or a later run ends that."""
        return bool(self._own_entries())

    def restore_own(self) -> Restored:
        return self._restore(self._own_entries())

    def restore(self, serial: str | None = None) -> Restored:
        """Set back every device's proxy, or that of one. A device that cannot be reached keeps its entry."""
        return self._restore([identity for identity in self._histories() if serial in (None, identity.serial)])

    def forget(self, serial: str) -> bool:
        """Drop the entry of a device that is gone for good. Return whether it had one."""
        identities = [identity for identity in self._histories() if identity.serial == serial]
        for identity in identities:
            self._clear(identity)
        return bool(identities)

    def describe(self) -> list[str]:
        """Return a line for each device that points at a tap. It does not run adb."""
        lines = []
        for identity, history in self._histories().items():
            proxy = history[-1].preset
            taps = self._store.captures.live_on_this_machine()
            if any(proxy == f"{_LOOPBACK}{tap.details.get('proxy_port')}" for tap in taps):
                state = f"points at the tap on {proxy}"
            else:
                state = "was left pointing at a tap that has stopped, so it has no internet"
            lines.append(f"Android: {identity.serial} {state}. `flowtap android --undo` or a reset sets it back.")
        return lines

    def _restore(self, identities: list[_Identity]) -> Restored:
        restored = Restored()
        for identity in identities:
            try:
                restored.done.append(self._restore_device(identity))
            except AdbError as error:
                restored.left_undone.append(
                    f"Left undone: {identity.serial} still points at the tap, and has no internet without it. {error} "
                    "Once adb reaches it, run `flowtap android --undo`."
                )
        return restored

    def _restore_device(self, identity: _Identity) -> str:
        device = self._find(identity)
        history = self._histories().get(identity, [])
        ours = _proxies_in(history)
        current = _read_proxy(device)
        line = f"The proxy of {device.serial} is not one that flowtap set, so it is left alone."
        if current in ours:
            current = history[0].earlier_preset
            device.set_setting("global", "http_proxy", current or _NO_PROXY)
            line = f"The proxy of {device.serial} is {current or 'off'} again."
        for proxy in ours - {current}:  # The user's own proxy may need its port.
            with suppress(AdbError):  # Unplugging has removed it.
                device.run("reverse", "--remove", proxy.replace(_LOOPBACK, "tcp:"))
        self._clear(identity)
        return line

    def _find(self, wanted: _Identity) -> Device:
        """Return the device of an entry, under whichever serial number it has now."""
        adb = Adb()
        states = adb.states()
        for serial in sorted(states, key=lambda serial: serial != wanted.serial):
            device = Device(adb, serial)
            if states[serial] == READY and self._entry_for(_identify(device), states) == wanted:
                return device
        if states.get(wanted.serial) == READY:
            raise AdbError(f"Another device is {wanted.serial} now.")
        raise AdbError(why_unusable(wanted.serial, states.get(wanted.serial)))

    def _entry_for(self, device: _Identity, states: dict[str, str]) -> _Identity | None:
        """Return the identity under which the journal has a device."""
        entries = self._histories()
        if device in entries:
            return device
        for entry in entries:
            # Clones of an emulator share their id, so an entry whose serial number is in use is not taken.
            if device.android_id and entry.android_id == device.android_id and states.get(entry.serial) != READY:
                return entry
        return None

    def _own_entries(self) -> list[_Identity]:
        return [identity for identity, history in self._histories().items() if history[-1].owner == self._owner]

    def _histories(self) -> dict[_Identity, list[SwitchChange]]:
        histories: dict[_Identity, list[SwitchChange]] = {}
        for change in self._store.journal.all():
            if change.switch == DEVICE_PROXY:
                histories.setdefault(_Identity(*change.address.split("/", 1)), []).append(change)
        return histories

    def _clear(self, identity: _Identity) -> None:
        with self._store.journal.edit(identity.subject) as history:
            history.clear()


def _identify(device: Device) -> _Identity:
    android_id = device.setting("secure", "android_id") or ""
    return _Identity(android_id.replace("/", ""), device.serial)


def _proxies_in(history: list[SwitchChange]) -> set[str]:
    return {change.preset for change in history if change.preset}


def _read_proxy(device: Device) -> str | None:
    """Return the proxy that the device uses, if any."""
    proxy = device.setting("global", "http_proxy")
    if proxy == _NO_PROXY:
        return None
    if proxy:
        return proxy
    # Android copies that setting to these two, and obeys them even after it has been deleted.
    host = device.setting("global", "global_http_proxy_host")
    if host:
        return f"{host}:{device.setting('global', 'global_http_proxy_port') or 8080}"
    return None
