"""Running a command as if the shell had: with our terminal, files, signals and exit status.

The command stays in our process group, so that Ctrl-C, Ctrl-Z and pipelines work as without us. A signal to the group
thus reaches it by itself, and only one that is sent to us alone is passed on. All that differs on Windows is here.
"""

import errno
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NoReturn, Self

from flowtap_addon.processes import STOP_SIGNALS, exit_code, popen_arguments

_SIGNALS = STOP_SIGNALS + [getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2", "SIGALRM") if hasattr(signal, name)]
_EXITED = 0  # Any other event is a signal's number.
_WAKE_SECONDS = 0.2  # Python handles a signal that another thread received only once the main thread wakes.


class Foreground:
    """While its `with` block lasts, no signal ends this process. Use it on the main thread."""

    def __init__(self) -> None:
        self._events: SimpleQueue[int] = SimpleQueue()
        self._earlier_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in _SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup. The command inherits that.
                self._earlier_handlers[number] = signal.signal(number, lambda received, _: self._events.put(received))
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler)

    def run(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        """Wait for the command. Return its exit code, or minus the number of the signal that ended it.

        Raises:
            OSError: It cannot start.
        """
        with _SignalRelay() as relay:
            if not self._events.empty():  # We were told to stop before it began.
                return -self._events.get()
            process = _start(command, environment)
            threading.Thread(target=self._wait_for, args=(process,), daemon=True).start()
            while True:
                with suppress(Empty):
                    event = self._events.get(timeout=_WAKE_SECONDS)
                    if event == _EXITED:
                        return process.returncode
                    relay.pass_on(event, process)

    def _wait_for(self, process: subprocess.Popen[bytes]) -> None:
        process.wait()
        self._events.put(_EXITED)


def _start(command: Sequence[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    try:
        # The command gets the descriptors that we inherited, such as that of `<(…)`. Our own are not inheritable.
        return subprocess.Popen(**popen_arguments(command), env=environment, close_fds=False)
    except OSError as error:
        if error.errno != errno.ENOEXEC or sys.platform == "win32":
            raise
        return _start(["/bin/sh", "-c", '"$@"', "sh", *command], environment)  # A shell runs a script without `#!`.


if sys.platform == "win32":

    class _SignalRelay:
        """Passes nothing on, since Windows sends Ctrl-C and Ctrl-Break to every process of the console."""

        def __enter__(self) -> Self:
            return self

        def __exit__(self, *_: object) -> None:
            pass

        def pass_on(self, number: int, process: subprocess.Popen[bytes]) -> None:
            pass

    def exit_like(returncode: int) -> NoReturn:
        sys.exit(exit_code(returncode))

else:
    import resource

    class _SignalRelay:
        """Passes on the signals that the command has not had. Many programs take a second Ctrl-C as "quit by force".

        No call tells whether a signal was for the whole group. So a `cat` runs in the group: if it has died, it was.
        """

        def __enter__(self) -> Self:
            command = ["/bin/sh", "-c", "ulimit -c 0; exec cat"]
            pipe = subprocess.PIPE
            self._cat = subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, env={"PATH": os.defpath})
            return self

        def __exit__(self, *_: object) -> None:
            self._cat.kill()  # Closing its input would not do: a process that this one has forked may hold the pipe.
            self._cat.communicate()

        def pass_on(self, number: int, process: subprocess.Popen[bytes]) -> None:
            was_for_group = not self._is_cat_alive() and self._cat.wait() == -number
            if self._cat.returncode is not None:
                self.__exit__()
                self.__enter__()
            with suppress(ProcessLookupError, PermissionError):
                if not was_for_group or os.getpgid(process.pid) != os.getpgrp():
                    process.send_signal(number)

        def _is_cat_alive(self) -> bool:
            assert self._cat.stdin
            assert self._cat.stdout
            with suppress(BrokenPipeError):
                self._cat.stdin.write(b".")
            return bool(self._cat.stdout.read(1))

    def exit_like(returncode: int) -> NoReturn:
        """End as the command did. A shell stops a loop at Ctrl-C only if its child died of that signal."""
        if returncode < 0:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core file would replace the command's.
            with suppress(OSError):  # SIGKILL has no handler.
                signal.signal(-returncode, signal.SIG_DFL)
            os.kill(os.getpid(), -returncode)
        sys.exit(exit_code(returncode))
