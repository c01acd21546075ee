"""Starting a server, and ending it with its children. All that differs between POSIX and Windows is here."""

import errno
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK") if hasattr(signal, name)
]
_SECONDS_BEFORE_KILL = 1.5
"""Less than the 2 seconds after which the SDKs' clients kill us."""


def batch_command_line(script: str, arguments: Sequence[str]) -> str:
    """The line that has cmd.exe run a `.cmd` or `.bat` file, with each argument as text and never as syntax."""

    def quoted(word: str) -> str:
        if re.fullmatch(r"[\w#$*+./:?@\\-]+", word) and not word.endswith("\\"):  # The script may add quotes.
            return word
        if re.search(r"[\r\n]", word):
            raise OSError(errno.EINVAL, "a .cmd file cannot take an argument with a line break")
        word = re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""')
        # Quotes do not stop %NAME% from expanding. An empty slice of another variable breaks it up.
        return '"' + word.replace("%", "%%cd:~,%") + '"'

    return f'cmd.exe /e:ON /v:OFF /d /s /c "{" ".join(map(quoted, (script, *arguments)))}"'


def windows_program(name: str) -> str:
    """`npx` is npx.cmd, which CreateProcess would not find."""
    if not (found := shutil.which(name)):
        return name
    if not Path(found).suffix:  # Python 3.12.0 prefers the shell script that Node puts beside it.
        found = shutil.which(f"{found}.cmd") or found
    return str(Path(found).absolute())  # cmd.exe would take a forward slash for an option.


if sys.platform == "win32":
    import win32api
    import win32con
    import win32job

    APART = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}

    def start_server(
        command: Sequence[str], environment: Mapping[str, str]
    ) -> tuple[subprocess.Popen[bytes], "Family"]:
        import psutil

        program = windows_program(command[0])
        is_batch = program.lower().endswith((".cmd", ".bat"))
        server = subprocess.Popen(
            batch_command_line(program, command[1:]) if is_batch else [program, *command[1:]],
            executable=rf"{win32api.GetSystemDirectory()}\cmd.exe" if is_batch else None,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            creationflags=win32con.CREATE_SUSPENDED,  # A child that it started before it joined the job would escape.
        )
        family = Family(server.pid)
        psutil.Process(server.pid).resume()
        return server, family

    class Family:
        """A job object. Windows ends its processes once its handle is closed, even if that is because we are killed."""

        def __init__(self, pid: int) -> None:
            self._job = win32job.CreateJobObject(None, "")
            limits = win32job.QueryInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation)
            limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            win32job.SetInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation, limits)
            with suppress(win32api.error):  # It is gone already.
                access = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
                win32job.AssignProcessToJobObject(self._job, win32api.OpenProcess(access, False, pid))

        def note_members(self) -> None:
            """The job knows them."""

        def end(self, signal_number: int = signal.SIGTERM) -> None:
            win32job.TerminateJobObject(self._job, 128 + signal_number)

    def end_orphans(pid: int) -> None:
        """They ended with the relay's job."""

    def make_blocking(descriptor: int) -> None:
        """A Windows pipe is inherited as a blocking one."""

else:
    APART = {"start_new_session": True}
    """Arguments for `Popen` that put a process beyond the reach of signals to our own group."""

    def start_server(
        command: Sequence[str], environment: Mapping[str, str]
    ) -> tuple[subprocess.Popen[bytes], "Family"]:
        """It shares our stderr."""
        pipe = subprocess.PIPE
        server = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True)
        return server, Family(server.pid)

    class Family:
        """The processes in a server's session, and their descendants. A daemon is neither, and is left alone."""

        def __init__(self, pid: int) -> None:
            self._pid = pid
            self._members: frozenset[psutil.Process] = frozenset()

        def note_members(self) -> None:
            """Call before the server may exit: nothing leads to a child in another session after that."""
            import psutil

            found: set[psutil.Process] = set()
            for pid in psutil.pids():
                with suppress(OSError, psutil.Error):
                    if pid and os.getsid(pid) == self._pid and (member := psutil.Process(pid)) not in found:
                        found.update([member], member.children(recursive=True))
            self._members |= found

        def end(self, signal_number: int = signal.SIGTERM) -> None:
            """Signal them all, even if the server is gone, and kill those that stay."""
            deadline = time.monotonic() + _SECONDS_BEFORE_KILL
            self.note_members()
            groups = {self._pid}
            for member in self._members:
                with suppress(OSError):
                    if member.is_running():  # Its number may be another's by now.
                        groups.add(os.getpgid(member.pid))
            groups = _signal_groups(groups, signal_number)
            while groups and time.monotonic() < deadline:
                time.sleep(0.01)
                groups = _signal_groups(groups, 0)
            _signal_groups(groups, signal.SIGKILL)

    def _signal_groups(groups: set[int], signal_number: int) -> set[int]:
        """Return those that are still there."""
        reached = set()
        for group in groups:
            with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
                os.killpg(group, signal_number)
                reached.add(group)
        return reached

    def end_orphans(pid: int) -> None:
        """End a server whose relay was killed."""
        Family(pid).end()

    def make_blocking(descriptor: int) -> None:
        os.set_blocking(descriptor, True)


def exit_code(returncode: int) -> int:
    """As a shell reports it, 128 and its number for a signal. A Windows crash code must be signed to be passed on."""
    if returncode >= 2**31:
        return returncode - 2**32
    return 128 - returncode if returncode < 0 else returncode
