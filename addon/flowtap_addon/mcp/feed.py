"""The pipe from the relay to its recorder.

The recorder is a process of its own, so that its imports, parsing and database never hold the relay's
interpreter lock, and so that it can finish the recording when a client kills the relay.

- Sending never blocks and never raises, whatever becomes of the recorder.
- Records arrive in the order in which they were sent.
- Past `MAX_BACKLOG`, lines are left out, and a gap says how many.
"""

import json
import os
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, Literal, NamedTuple

from flowtap_addon.mcp.processes import APART

type Sender = Literal["client", "server"]
type Kind = Literal["bytes", "gap", "facts"]

MAX_BACKLOG = 256 * 2**20
_SECONDS_TO_FINISH = 30
STDIN, STDOUT, STDERR = 0, 1, 2
_HEADER = struct.Struct("!BBdI")
_KINDS: tuple[Kind, ...] = ("bytes", "gap", "facts")
_SENDERS: tuple[Sender, ...] = ("client", "server")


class Record(NamedTuple):
    kind: Kind
    sender: Sender
    time: float
    data: bytes
    """The bytes that passed, or JSON: how many lines a gap took, or an object of facts about the session."""


def read_records(pipe: IO[bytes]) -> Iterator[Record]:
    while len(header := pipe.read(_HEADER.size)) == _HEADER.size:
        kind, sender, moment, size = _HEADER.unpack(header)
        yield Record(_KINDS[kind], _SENDERS[sender], moment, pipe.read(size))


class Feed:
    def __init__(self, pipe: IO[bytes], max_backlog: int = MAX_BACKLOG) -> None:
        self._pipe = pipe
        self._max_backlog = max_backlog
        self._queue: SimpleQueue[bytes | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._backlog = 0
        self._lost: dict[Sender, int] = {}
        self._mid_line: set[Sender] = set()  # The start of their current line was left out.
        self._thread = threading.Thread(target=self._deliver, daemon=True)
        self._thread.start()

    def tell(self, **facts: Any) -> None:
        with self._lock:
            self._put("facts", "client", json.dumps(facts).encode())

    def copy(self, sender: Sender, chunk: bytes) -> None:
        with self._lock:
            if self._backlog + len(chunk) > self._max_backlog:
                self._leave_out(sender, chunk)
                return
            if sender in self._mid_line:
                rest_of_line, newline, chunk = chunk.partition(b"\n")
                self._leave_out(sender, rest_of_line + newline)
            if chunk:
                self._report_gap(sender)
                self._put("bytes", sender, chunk)

    def close(self, timeout: float) -> None:
        with self._lock:
            for sender in _SENDERS:
                self._report_gap(sender)
        self._queue.put(None)
        self._thread.join(timeout)

    def _leave_out(self, sender: Sender, chunk: bytes) -> None:
        self._lost[sender] = self._lost.get(sender, 0) + chunk.count(b"\n")
        if chunk.endswith(b"\n"):
            self._mid_line.discard(sender)
        else:
            self._mid_line.add(sender)

    def _report_gap(self, sender: Sender) -> None:
        if sender in self._lost:
            unfinished = 1 if sender in self._mid_line else 0
            self._put("gap", sender, b"%d" % (self._lost.pop(sender) + unfinished))

    def _put(self, kind: Kind, sender: Sender, data: bytes) -> None:
        record = _HEADER.pack(_KINDS.index(kind), _SENDERS.index(sender), time.time(), len(data)) + data
        self._backlog += len(record)
        self._queue.put(record)

    def _deliver(self) -> None:
        try:
            with self._pipe:
                while record := self._queue.get():
                    self._pipe.write(record)
                    if self._queue.empty():
                        self._pipe.flush()
                    with self._lock:
                        self._backlog -= len(record)
        except OSError:
            self._max_backlog = 0  # The recorder is gone.


class Recorder:
    """The recorder's process, as the relay sees it."""

    def __init__(self, **facts: Any) -> None:
        pipe = subprocess.PIPE
        # -P keeps the working folder, which is the server's, from shadowing our imports.
        command = [sys.executable, "-P", "-m", "flowtap_addon.mcp.recorder"]
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, **APART)  # type: ignore[call-overload]
        self._warnings = threading.Thread(target=self._pass_on_warnings, daemon=True)
        self._warnings.start()
        self.feed = Feed(self._process.stdin)
        self.feed.tell(**facts)

    def proxy_environment(self) -> dict[str, str]:
        """Wait for its tap. If that cannot start, the recorder has said why, and the server goes without."""
        environment: dict[str, str] = json.loads(self._process.stdout.readline() or "{}")
        return environment

    def finish(self) -> None:
        """Wait until it closes its stderr: it is done then, or will go on alone."""
        self.feed.close(_SECONDS_TO_FINISH)
        self._warnings.join(_SECONDS_TO_FINISH)

    def _pass_on_warnings(self) -> None:
        # Were it to share our stderr, a client that reads that to its end would wait for the recorder too.
        for line in self._process.stderr:
            warn(line.decode("utf-8", "replace").rstrip())


def warn(line: str) -> None:
    with suppress(OSError):
        os.write(STDERR, f"{line}\n".encode(errors="replace"))


def silence(descriptor: int) -> None:
    """Let its reader see the end. The descriptor stays taken, so that no later file gets its number."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
