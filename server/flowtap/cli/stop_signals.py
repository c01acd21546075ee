"""Cleaning up when the process is told to end. All that differs between POSIX and Windows is here."""

import _thread
import signal
import sys
import time
from collections.abc import Callable

_REQUESTS_TO_STOP = (signal.SIGINT, signal.SIGTERM)
# Each of these ends a process by default. Faults such as SIGSEGV are left out: Python code cannot run after one.
_OTHER_NAMES = (
    *("SIGHUP", "SIGQUIT", "SIGBREAK", "SIGABRT", "SIGUSR1", "SIGUSR2"),
    *("SIGALRM", "SIGVTALRM", "SIGPROF", "SIGXCPU", "SIGPOLL", "SIGPWR", "SIGSTKFLT"),
)
_OTHER_SIGNALS = [getattr(signal, name) for name in _OTHER_NAMES if hasattr(signal, name)]
if sys.platform == "linux":
    _OTHER_SIGNALS += range(signal.SIGRTMIN, signal.SIGRTMAX + 1)

_WINDOWS_GRACE_SECONDS = 20


def on_stop_signals(stop: Callable[[], None]) -> None:
    """Call `stop` on the main thread, in place of being ended by a signal. It must end the process."""

    def handle(*_: object) -> None:
        ignore_stop_signals()  # A closing terminal sends SIGHUP twice.
        stop()

    for number in _REQUESTS_TO_STOP:
        signal.signal(number, handle)
    for number in _OTHER_SIGNALS:
        if signal.getsignal(number) is signal.SIG_DFL:  # nohup has set SIGHUP to be ignored, and so it stays.
            signal.signal(number, handle)
    if sys.platform == "win32":
        import win32api

        win32api.SetConsoleCtrlHandler(_handle_console_event, True)


def ignore_stop_signals() -> None:
    """Let no signal cut the clean-up short. Call it on the main thread."""
    for number in (*_REQUESTS_TO_STOP, *_OTHER_SIGNALS):
        signal.signal(number, signal.SIG_IGN)


if sys.platform == "win32":

    def _handle_console_event(event: int) -> bool:
        """Turn a closing console, a log-off or a shutdown into SIGTERM. Return whether the event was handled.

        Windows calls this on a thread of its own, and ends the process as soon as it returns.
        """
        if event in (signal.CTRL_C_EVENT, signal.CTRL_BREAK_EVENT):
            return False  # These arrive as signals.
        _thread.interrupt_main(signal.SIGTERM)
        time.sleep(_WINDOWS_GRACE_SECONDS)
        return True
