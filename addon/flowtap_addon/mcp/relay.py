"""The stdio relay: it stands between an MCP client and its server, and passes every byte on at once.

It reads nothing of what passes, and imports only the standard library, so that the server starts without delay.
"""

from __future__ import annotations

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from flowtap_addon.mcp.feed import POINTER_TO_EXEC, STDERR, STDIN, STDOUT, Feed, RecorderProcess, close_output, warn
from flowtap_addon.processes import (
    STOP_SIGNALS,
    ProcessTree,
    exit_code,
    explain_start_failure,
    make_blocking,
    start_server,
)

if TYPE_CHECKING:
    from flowtap_store.model.message import Sender

SECONDS_AFTER_CLOSE = 5
"""How long a server may take to finish its work once the client has closed its input."""

_CHUNK_BYTES = 2**18
# The events that end the relay. Any other event is a signal's number.
_SERVER_EXITED = -1
_CLIENT_LEFT = -2


def relay(
    command: Sequence[str],
    *,
    db: str | None = None,
    name: str | None = None,
    quiet: bool = False,
    with_http: bool = False,
) -> int:
    """Run a server on this process's stdin and stdout, and record the session. Return the server's exit code."""
    _fill_standard_descriptors()
    events: SimpleQueue[int] = SimpleQueue()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda received, _: events.put(received))
    # A person at a terminal has most likely meant `exec`, and should learn so before the command ends.
    is_typed = os.isatty(STDIN)
    if is_typed:
        warn(f"flowtap: No MCP client is attached. {POINTER_TO_EXEC}")
    elif not quiet:
        warn("flowtap: recording this MCP session; see `flowtap sessions`.")
    recorder = RecorderProcess(command=list(command), db=db, name=name, with_http=with_http, quiet=quiet or is_typed)
    environment = dict(os.environ)
    if with_http:
        environment |= recorder.proxy_environment()
    try:
        server, tree = start_server(command, environment)
    except OSError as error:
        code, problem = explain_start_failure(command, error)
        warn(f"flowtap: {problem}")
    else:
        recorder.feed.send_facts(pid=server.pid)
        code = _serve(server, tree, recorder.feed, events)
    recorder.feed.send_facts(exit_code=code)
    recorder.finish()
    return code


class _Pump(threading.Thread):
    """Moves bytes one way. The copy is queued first, so that a request is always recorded before its reply."""

    def __init__(self, sender: Sender, source: int, target: int, feed: Feed, on_end: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self.is_writing = False
        self.has_write_failed = False
        self._sender = sender
        self._source = source
        self._destination = target
        self._feed = feed
        self._on_end = on_end

    def run(self) -> None:
        with suppress(OSError):
            for chunk in iter(partial(os.read, self._source, _CHUNK_BYTES), b""):
                self.is_writing = True
                self._feed.copy(self._sender, chunk)
                self._write(chunk)
                self.is_writing = False
        self._on_end()

    def _write(self, chunk: bytes) -> None:
        try:
            while chunk:
                written = os.write(self._destination, chunk)
                chunk = chunk[written:]
        except OSError:  # Reading goes on, so that the sender is not left blocked, and its end is still seen.
            self.has_write_failed = True


def _serve(server: subprocess.Popen[bytes], tree: ProcessTree, feed: Feed, events: SimpleQueue[int]) -> int:
    """Pass bytes both ways until the session ends. Then end the server, and return its exit code."""
    assert server.stdin
    assert server.stdout
    server_input = server.stdin

    def close_input() -> None:
        tree.find_members()
        server_input.close()
        events.put(_CLIENT_LEFT)

    def wait_for_exit() -> None:
        server.wait()
        events.put(_SERVER_EXITED)

    make_blocking(STDIN)
    make_blocking(STDOUT)
    output = _Pump("server", server.stdout.fileno(), STDOUT, feed, lambda: close_output(STDOUT))
    output.start()
    _Pump("client", STDIN, server_input.fileno(), feed, close_input).start()
    threading.Thread(target=wait_for_exit, daemon=True).start()

    event = _wait_for_end(events, output)
    if _is_signal(event):
        tree.end(event)
    else:
        tree.end(signal.SIGTERM)
    code = exit_code(server.wait())
    # What the server wrote last may still be in the pipe, which a daemon that it started may hold open for ever.
    output.join(1)
    while output.is_writing and not _is_signal(event):
        with suppress(Empty):
            event = events.get_nowait()
        output.join(0.2)
    return code


def _is_signal(event: int) -> bool:
    return event > 0


def _wait_for_end(events: SimpleQueue[int], output: _Pump) -> int:
    """Wait for the server's exit, for a signal, or until the client has been gone for long enough."""
    has_left = False
    seconds_left = SECONDS_AFTER_CLOSE
    while seconds_left:
        try:
            event = events.get(timeout=1)
            if event != _CLIENT_LEFT:
                return event
            has_left = True
        except Empty:
            # The time in which the client is slow to read does not count.
            if output.has_write_failed or (has_left and not output.is_writing):
                seconds_left -= 1
    return _CLIENT_LEFT


def _fill_standard_descriptors() -> None:
    """Open the null device for each of them that is closed. Otherwise a pipe of ours would get its number."""
    descriptor = os.open(os.devnull, os.O_RDWR)
    while descriptor <= STDERR:
        os.set_inheritable(descriptor, True)
        descriptor = os.open(os.devnull, os.O_RDWR)
    os.close(descriptor)
