"""Starting a server, and ending it with its children. All that differs between POSIX and Windows is here."""

import errno
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK") if hasattr(signal, name)
]
_SECONDS_BEFORE_KILL = 2


def batch_command_line(script: str, arguments: Sequence[str]) -> str:
    """The line that has cmd.exe run a `.cmd` or `.bat` file, with each argument as text and never as syntax."""

    def quoted(word: str) -> str:
        if re.fullmatch(r"[\w#$*+./:?@\\-]+", word):
            return word
        if re.search(r"[\r\n]", word):
            raise OSError(errno.EINVAL, "a .cmd file cannot take an argument with a line break")
        word = re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""')
        # Quotes do not stop %NAME% from expanding. An empty slice of another variable breaks it up.
        return '"' + word.replace("%", "%%cd:~,%") + '"'

    return f'cmd.exe /e:ON /v:OFF /d /s /c "{" ".join(map(quoted, (script, *arguments)))}"'


if sys.platform == "win32":
    import shutil

    import win32api
    import win32con
    import win32job

    APART = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    _jobs: dict[int, int] = {}

    def start_tree(command: Sequence[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
        program = shutil.which(command[0]) or command[0]  # `npx` is npx.cmd, which CreateProcess would not find.
        is_batch = program.lower().endswith((".cmd", ".bat"))
        server = subprocess.Popen(
            batch_command_line(program, command[1:]) if is_batch else [program, *command[1:]],
            executable=os.environ.get("COMSPEC") if is_batch else None,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
        )
        # Windows ends a job's processes once its handle is closed, even if that is because we were killed.
        job = _jobs[server.pid] = win32job.CreateJobObject(None, "")
        limits = win32job.QueryInformationJobObject(job, win32job.JobObjectExtendedLimitInformation)
        limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(job, win32job.JobObjectExtendedLimitInformation, limits)
        with suppress(win32api.error):  # It has exited already.
            access = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
            win32job.AssignProcessToJobObject(job, win32api.OpenProcess(access, False, server.pid))
        return server

    def end_tree(pid: int, signal_number: int = signal.SIGTERM) -> None:
        if job := _jobs.pop(pid, None):
            win32job.TerminateJobObject(job, 128 + signal_number)

    def make_blocking(descriptor: int) -> None:
        """A Windows pipe is inherited as a blocking one."""

else:
    APART = {"start_new_session": True}
    """Arguments for `Popen` that put a process beyond the reach of signals to our own group."""

    def start_tree(command: Sequence[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
        """Start a server so that `end_tree` can reach whatever it starts. It shares our stderr."""
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True)

    def end_tree(pid: int, signal_number: int = signal.SIGTERM) -> None:
        """Signal a server and its children, even if it is gone itself, and kill those that stay."""
        deadline = time.monotonic() + _SECONDS_BEFORE_KILL
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
            os.killpg(pid, signal_number)
            while time.monotonic() < deadline:
                time.sleep(0.01)
                os.killpg(pid, 0)
            os.killpg(pid, signal.SIGKILL)

    def make_blocking(descriptor: int) -> None:
        os.set_blocking(descriptor, True)


def exit_code(returncode: int) -> int:
    """As a shell reports it: 128 and its number for a signal."""
    return 128 - returncode if returncode < 0 else returncode
