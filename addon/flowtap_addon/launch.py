"""Starting a tap in a child process, where nothing that the parent does can delay traffic.

- The child ends when its stdin closes. So it ends with its parent, even if that is killed.
- Once its tap listens, the child writes the tap's address as the first line of its stdout.

This module imports only the standard library, because the stdio relay and pytest must start quickly.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

if sys.platform == "win32":
    _DETACHED: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
else:
    _DETACHED: dict[str, Any] = {"start_new_session": True}


class TapAddress(NamedTuple):
    """What a program needs in order to send its traffic through a tap."""

    port: int
    ca_file: Path
    """A PEM file that holds the tap's CA certificate."""


class TapProcess:
    """Runs `python -m MODULE ARGUMENTS`, a program that hosts a tap. Leaving a `with` block stops it.

    `variables` are added to its environment. `stderr` is as for `Popen`. A `detached` child does not get the signals
    that go to the parent's process group, such as Ctrl-C.
    """

    def __init__(
        self,
        module: str,
        arguments: Sequence[str] = (),
        *,
        variables: Mapping[str, str] | None = None,
        stderr: int | IO[bytes] | None = None,
        detached: bool = False,
    ) -> None:
        # -P keeps the modules in the working folder from shadowing ours.
        command = [sys.executable, "-P", "-m", module, *arguments]
        environment = {**os.environ, **(variables or {})}
        options: dict[str, Any] = {}
        if detached:
            options = _DETACHED
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, env=environment, **options
        )
        assert self._process.stdin, "the process was given pipes"
        assert self._process.stdout, "the process was given pipes"
        self.stdin: IO[bytes] = self._process.stdin
        self.stdout: IO[bytes] = self._process.stdout
        self.stderr: IO[bytes] | None = self._process.stderr

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @cached_property
    def address(self) -> TapAddress | None:
        """Wait until the tap listens. None means that it cannot start, and the child has said why on its stderr."""
        line = self.stdout.readline()
        if not line:
            return None
        port, ca_file = json.loads(line)
        return TapAddress(port, Path(ca_file))

    def stop(self) -> None:
        """Ask the child to end, and wait until it has saved its flows."""
        with suppress(OSError):  # It has ended already.
            self.stdin.close()
        self._process.wait()
        self.stdout.close()
        if self.stderr:
            self.stderr.close()

    def kill(self) -> None:
        """End the child at once. The flows that it has not saved are lost."""
        self._process.kill()
        self.stop()


def start_tap(arguments: Sequence[str], *, db: str | None = None) -> TapProcess:
    """Start `flowtap tap` with these arguments. With `--port 0`, it takes a free port."""
    variables = {}
    if db:
        variables["FLOWTAP_DB"] = db  # It may hold a password, and other users can read a process's arguments.
    arguments = ["tap", "--as-child", *arguments]
    return TapProcess("flowtap", arguments, variables=variables)


class ParentPipe:
    """The child's stdout. Once this exists, whatever else the child prints goes to its stderr."""

    def __init__(self) -> None:
        self._pipe = sys.stdout
        sys.stdout = sys.stderr

    def send_address(self, address: TapAddress) -> None:
        self.send([address.port, str(address.ca_file)])

    def send(self, value: object) -> None:
        """Write one line of JSON."""
        print(json.dumps(value), file=self._pipe, flush=True)
