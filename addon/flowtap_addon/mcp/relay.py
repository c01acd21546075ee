"""The stdio relay: it stands between an MCP client and its server, and passes every byte on at once.

It reads nothing of what passes, and imports only the standard library, so that the server starts without delay.
"""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from flowtap_addon.mcp.feed import STDERR, STDIN, STDOUT, Feed, Recorder, Sender, silence, warn
from flowtap_addon.mcp.processes import STOP_SIGNALS, Family, exit_code, make_blocking, start_server

SECONDS_AFTER_CLOSE = 5
"""How long a server may take to finish its work once the client has closed its input."""

_CHUNK = 2**18
_SERVER_EXITED, _CLIENT_LEFT = -1, -2  # Any other event is a signal's number.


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
    if not quiet:
        warn("flowtap: recording this MCP session; see `flowtap sessions`.")
    recorder = Recorder(command=list(command), db=db, name=name, with_http=with_http)
    try:
        server, family = start_server(command, os.environ | (recorder.proxy_environment() if with_http else {}))
    except OSError as error:
        warn(f"flowtap: Cannot start {command[0]!r}: {error.strerror}. Check its path and PATH.")
        code = 127 if isinstance(error, FileNotFoundError) else 126
    else:
        recorder.feed.tell(pid=server.pid)
        code = _serve(server, family, recorder.feed, events)
    recorder.feed.tell(exit_code=code)
    recorder.finish()
    return code


class _Pump(threading.Thread):
    """Moves bytes one way. The copy is queued first, so that a request is always recorded before its reply."""

    def __init__(self, sender: Sender, source: int, target: int, feed: Feed, on_end: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self.is_writing = False
        self.is_refused = False
        self._sender, self._source, self._destination = sender, source, target
        self._feed, self._on_end = feed, on_end

    def run(self) -> None:
        with suppress(OSError):
            while chunk := os.read(self._source, _CHUNK):
                self.is_writing = True
                self._feed.copy(self._sender, chunk)
                self._write(chunk)
                self.is_writing = False
        self._on_end()

    def _write(self, chunk: bytes) -> None:
        try:
            while chunk:
                chunk = chunk[os.write(self._destination, chunk) :]
        except OSError:  # Reading goes on, so that the sender is not left blocked, and its end is still seen.
            self.is_refused = True


def _serve(server: subprocess.Popen[bytes], family: Family, feed: Feed, events: SimpleQueue[int]) -> int:
    assert server.stdin
    assert server.stdout
    server_input = server.stdin

    def close_input() -> None:
        family.note_members()
        server_input.close()
        events.put(_CLIENT_LEFT)

    def await_exit() -> None:
        server.wait()
        events.put(_SERVER_EXITED)

    make_blocking(STDIN)
    make_blocking(STDOUT)
    output = _Pump("server", server.stdout.fileno(), STDOUT, feed, lambda: silence(STDOUT))
    output.start()
    _Pump("client", STDIN, server_input.fileno(), feed, close_input).start()
    threading.Thread(target=await_exit, daemon=True).start()

    event = _await_end(events, output)
    family.end(event if event > 0 else signal.SIGTERM)
    code = exit_code(server.wait())
    # What the server wrote last may still be in the pipe, which a daemon that it started may hold open for ever.
    output.join(1)
    while output.is_writing and event < 0:
        with suppress(Empty):
            event = events.get_nowait()
        output.join(0.2)
    return code


def _await_end(events: SimpleQueue[int], output: _Pump) -> int:
    """Wait for the server's exit, for a signal, or until the client has been gone for long enough."""
    has_left, seconds_left = False, SECONDS_AFTER_CLOSE
    while seconds_left:
        try:
            if (event := events.get(timeout=1)) != _CLIENT_LEFT:
                return event
            has_left = True
        except Empty:
            # Time in which the client is slow to read is not the server's to lose.
            if output.is_refused or (has_left and not output.is_writing):
                seconds_left -= 1
    return _CLIENT_LEFT


def _fill_standard_descriptors() -> None:
    """If one was closed from the start, a pipe of ours would otherwise take its place."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
