"""The command that captures an Android device."""

from contextlib import suppress
from typing import Annotated

from typer import Exit, Option, Typer

from flowtap.cli.options import Db, open_traffic
from flowtap.cli.output import say, warn
from flowtap.cli.stop_signals import ignore_stop_signals, on_stop_signals
from flowtap_store.errors import NotFoundError, UsageError

commands = Typer()


@commands.command()
def android(
    serial: Annotated[
        str | None, Option("--serial", "-s", envvar="ANDROID_SERIAL", help="The device, as `adb devices` names it.")
    ] = None,
    port: Annotated[
        int | None, Option(min=1024, max=65535, help="Use the tap on this port, or start one there.")
    ] = None,
    undo: Annotated[bool, Option("--undo", help="Give devices their own proxies back, as after a crash.")] = False,
    forget: Annotated[
        str | None, Option(metavar="SERIAL", help="Stop trying to undo the change to a device that is gone for good.")
    ] = None,
    db: Db = None,
) -> None:
    """Point an Android device at the tap over adb, until Ctrl-C. Example: flowtap android"""
    if sum([undo, forget is not None, port is not None]) > 1:
        raise UsageError("--undo, --forget and --port do not go together. Give one of them.")
    if forget is not None:
        _forget(db, forget)
    elif undo:
        _undo(db, serial)
    else:
        _capture(db, serial, port)


def _capture(db: str | None, serial: str | None, port: int | None) -> None:
    from flowtap.capture.android import AndroidCapture  # It is slow to import.

    capture = AndroidCapture(db, say)
    on_stop_signals(capture.stop)
    try:
        capture.run(serial, port)
    finally:
        ignore_stop_signals()
        restored = capture.close()
        with suppress(OSError):  # The terminal has closed.
            _report(restored.done, restored.left_undone)
    if restored.left_undone:
        raise Exit(1)


def _undo(db: str | None, serial: str | None) -> None:
    with open_traffic(db) as traffic:
        restored = traffic.devices.restore(serial)
    if not restored.lines:
        say(f"Nothing to undo: flowtap has not left {serial or 'any device'} pointing at a tap.")
    _report(restored.done, restored.left_undone)
    if restored.left_undone:
        warn("If a device is gone for good, run `flowtap android --forget SERIAL`.")
        raise Exit(1)


def _forget(db: str | None, serial: str) -> None:
    with open_traffic(db) as traffic:
        if not traffic.devices.forget(serial):
            raise NotFoundError(f"flowtap has not left {serial} pointing at a tap. `flowtap status` lists those.")
    say(f"Forgot {serial}. If it comes back with no internet, run: adb shell settings put global http_proxy :0")


def _report(done: list[str], left_undone: list[str]) -> None:
    for line in done:
        say(line)
    for line in left_undone:
        warn(line)
