"""Starting a program, and ending it with its children. This differs between POSIX and Windows."""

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
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import psutil

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK") if hasattr(signal, name)
]
_CANNOT_RUN = 126
_NOT_FOUND = 127
_KILL_AFTER_SECONDS = 1.5
"""Less than the 2 seconds after which the SDKs' clients kill us."""


def batch_command_line(script: str, arguments: Sequence[str]) -> str:
    """Make the line with which cmd.exe runs a `.cmd` or `.bat` file. Each argument stays text, and is never syntax."""
    words = " ".join(map(_quote_for_cmd, (script, *arguments)))
    return f'cmd.exe /e:ON /v:OFF /d /s /c "{words}"'


def _quote_for_cmd(word: str) -> str:
    if re.fullmatch(r"[\w#$*+./:?@\\-]+", word) and not word.endswith("\\"):  # The script may add quotes.
        return word
    if re.search(r"[\r\n]", word):
        raise OSError(errno.EINVAL, "a .cmd file cannot take an argument with a line break")
    word = re.sub(r'(\\+)(?="|$)', r"\1\1", word)  # Backslashes before a quote are doubled.
    word = word.replace('"', '""')
    # Quotes do not stop %NAME% from expanding. An empty slice of another variable breaks it up.
    word = word.replace("%", "%%cd:~,%")
    return f'"{word}"'


def windows_program(name: str) -> str:
    """Find a program's file. `npx` is npx.cmd, which CreateProcess would not find."""
    found = shutil.which(name)
    if not found:
        return name
    if not Path(found).suffix:  # Python 3.12.0 prefers the shell script that Node puts beside it.
        found = shutil.which(f"{found}.cmd") or found
    return str(Path(found).absolute())  # cmd.exe would take a forward slash for an option.


if sys.platform == "win32":
    import win32api
    import win32con
    import win32job

    def popen_arguments(command: Sequence[str]) -> dict[str, Any]:
        """Return the arguments of `Popen` that say what to run."""
        program = windows_program(command[0])
        if program.lower().endswith((".cmd", ".bat")):
            cmd = rf"{win32api.GetSystemDirectory()}\cmd.exe"
            return {"args": batch_command_line(program, command[1:]), "executable": cmd}
        return {"args": [program, *command[1:]]}

    def start_server(
        command: Sequence[str], environment: Mapping[str, str]
    ) -> tuple[subprocess.Popen[bytes], "ProcessTree"]:
        import psutil

        server = subprocess.Popen(
            **popen_arguments(command),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            creationflags=win32con.CREATE_SUSPENDED,  # A child that it started before it joined the job would escape.
        )
        tree = ProcessTree(server.pid)
        psutil.Process(server.pid).resume()
        return server, tree

    class ProcessTree:
        """A job object. Windows ends its processes once its handle is closed, even if that is because we are killed."""

        def __init__(self, pid: int) -> None:
            self._job = win32job.CreateJobObject(None, "")
            limits = win32job.QueryInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation)
            limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            win32job.SetInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation, limits)
            with suppress(win32api.error):  # It is gone already.
                access = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
                win32job.AssignProcessToJobObject(self._job, win32api.OpenProcess(access, False, pid))

        def find_members(self) -> None:
            """Do nothing, since the job knows its members."""

        def end(self, signal_number: int = signal.SIGTERM) -> None:
            win32job.TerminateJobObject(self._job, 128 + signal_number)

    def end_orphans(pid: int) -> None:
        """Do nothing, since they ended with the relay's job."""

    def make_blocking(descriptor: int) -> None:
        """Do nothing, since an inherited Windows pipe always blocks."""

else:

    def popen_arguments(command: Sequence[str]) -> dict[str, Any]:
        """Return the arguments of `Popen` that say what to run."""
        return {"args": command}

    def start_server(
        command: Sequence[str], environment: Mapping[str, str]
    ) -> tuple[subprocess.Popen[bytes], "ProcessTree"]:
        """Start the server in a session of its own. It shares our stderr."""
        pipe = subprocess.PIPE
        server = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True)
        return server, ProcessTree(server.pid)

    class ProcessTree:
        """The processes in a server's session, and their descendants. A daemon is neither, and is left alone."""

        def __init__(self, pid: int) -> None:
            self._pid = pid
            self._members: frozenset[psutil.Process] = frozenset()

        def find_members(self) -> None:
            """Find the processes now. Once the server has exited, a child in another session cannot be found."""
            import psutil

            found: set[psutil.Process] = set()
            for pid in psutil.pids():
                with suppress(OSError, psutil.Error):
                    if not pid or os.getsid(pid) != self._pid:  # To getsid, 0 means our own process.
                        continue
                    member = psutil.Process(pid)
                    if member not in found:
                        found.update([member], member.children(recursive=True))
            self._members |= found

        def end(self, signal_number: int = signal.SIGTERM) -> None:
            """Signal them all, even if the server is gone, and kill those that stay."""
            deadline = time.monotonic() + _KILL_AFTER_SECONDS
            self.find_members()
            groups = {self._pid}
            for member in self._members:
                with suppress(OSError):
                    if member.is_running():  # Another process may have its pid by now.
                        groups.add(os.getpgid(member.pid))
            groups = _signal_groups(groups, signal_number)
            while groups and time.monotonic() < deadline:
                time.sleep(0.01)
                groups = _signal_groups(groups, 0)
            _signal_groups(groups, signal.SIGKILL)

    def _signal_groups(groups: set[int], signal_number: int) -> set[int]:
        """Send a signal to each process group, and return the groups that still exist."""
        reached = set()
        for group in groups:
            with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
                os.killpg(group, signal_number)
                reached.add(group)
        return reached

    def end_orphans(pid: int) -> None:
        """End a server whose relay was killed."""
        ProcessTree(pid).end()

    def make_blocking(descriptor: int) -> None:
        os.set_blocking(descriptor, True)


def explain_start_failure(command: Sequence[str], error: OSError) -> tuple[int, str]:
    """Return the code to exit with, as a shell would, and the message for a command that could not be started."""
    code = _CANNOT_RUN
    if isinstance(error, FileNotFoundError):
        code = _NOT_FOUND
    return code, f"Cannot start {command[0]!r}: {error.strerror}. Check its path and PATH."


def exit_code(returncode: int) -> int:
    """Return the code to exit with. For a signal, it is 128 plus the signal's number, as in a shell."""
    if returncode >= 2**31:  # A Windows crash code must be signed to be passed on.
        return returncode - 2**32
    if returncode < 0:
        return 128 - returncode
    return returncode
