"""Pacing one client's connection. mitmproxy has no API for that, so this module alone uses its connection handler.

- Data is paced as it comes in from the client or the origin. mitmproxy then sees it when the other end would, so its
  timestamps are true, and it has no more to buffer than on a slow network.
- A mock's answer never comes in, so it alone is paced as it goes out.
- The handler's methods are replaced on the instance. That reaches a connection that is open already, and leaves no
  cost behind once it is undone.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from mitmproxy import version
from mitmproxy.connection import Connection, ConnectionState
from mitmproxy.proxy import events
from mitmproxy.proxy.server import ConnectionHandler

from flowtap_addon.rules.throttle.link import Lane, NetworkLink
from flowtap_addon.rules.throttle.pipe import Pipe, start_task
from flowtap_store.errors import RefusedError

_REPLACED_METHODS = ("server_event", "drain_writers", "close_connection")


def check_mitmproxy() -> None:
    """Check that mitmproxy has the private methods that throttling replaces.

    Raises:
        RefusedError: It lacks one.
    """
    for name in _REPLACED_METHODS:
        if not hasattr(ConnectionHandler, name):
            raise RefusedError(
                f"The tap cannot throttle with mitmproxy {version.VERSION}, which has no ConnectionHandler.{name}. "
                "Upgrade flowtap, or install mitmproxy 12.3."
            )


class PacedConnection:
    """Puts a link between mitmproxy and one client, from its creation until `restore`."""

    def __init__(self, handler: ConnectionHandler) -> None:
        self.link: NetworkLink | None = None
        self._handler: Any = handler
        self._client = handler.client
        self._send_event = handler.server_event
        self._drain_writers: Callable[[], Awaitable[None]] = handler.drain_writers
        self._close_connection = handler.close_connection
        self._up = Pipe(self._up_lane, partial(self._send_data, self._client))
        self._down: dict[Connection, Pipe] = {}  # By connection to an origin.
        self._writer: _PacedWriter | None = None
        self._unpaid_bytes: int | None = 0  # What has come since the last request ended. None during a request.
        for name in _REPLACED_METHODS:
            setattr(handler, name, getattr(self, name))

    def use(self, link: NetworkLink | None) -> None:
        self.link = link
        self._unpaid_bytes = None

    def expect_request(self) -> None:
        """Let the client's data in at once until `begin`. The next request may be for another host."""
        self._unpaid_bytes = 0

    async def begin(self, link: NetworkLink | None) -> float:
        """Use a link for a new request or tunnel, and take the time for what came before its host was known.

        Return the seconds for which its first data had been held before this call.
        """
        unpaid_bytes = self._unpaid_bytes
        self.use(link)
        if unpaid_bytes is None:
            return self._up.last_wait
        await self._up.spend(unpaid_bytes)
        return 0

    async def wait_one_round_trip(self) -> None:
        if self._client.connected:
            await self._paced_writer().pipe.spend(0)

    def pace_answer(self, size: int) -> Awaitable[bool]:
        """Pace the next `size` bytes to the client. Await the result to learn whether the client got them."""
        return self._paced_writer().pace(size)

    def cut(self) -> None:
        if self._writer:
            self._writer.pipe.close()
        if self._client in self._handler.transports:
            self.close_connection(self._client)

    async def wait_until_empty(self) -> None:
        while busy := [pipe for pipe in self._pipes() if not pipe.is_empty]:
            await busy[0].wait_until_empty()

    def restore(self) -> None:
        """Give the connection back to mitmproxy. Call it while the pipes are empty."""
        for name in _REPLACED_METHODS:
            delattr(self._handler, name)
        if self._writer:
            self._writer.pipe.close()
            if self._client in self._handler.transports:
                self._handler.transports[self._client].writer = self._writer.socket

    async def server_event(self, event: events.Event) -> None:
        """Queue data in place of passing it on. mitmproxy must not be cancelled here, so it waits in the next call."""
        if isinstance(event, events.DataReceived) and self._hold(event.connection, event.data):
            return
        if isinstance(event, events.ConnectionClosed):
            await self._finish_reading(event.connection)
        await self._send_event(event)

    async def drain_writers(self) -> None:
        """Keep the calling task from reading more while its pipe is full. Each socket has a task that reads it."""
        for connection, transport in self._handler.transports.items():
            pipe = self._pipe_from(connection)
            if pipe and transport.handler is asyncio.current_task():
                await pipe.wait_for_room()
                break
        await self._drain_writers()

    def close_connection(self, connection: Connection, half_close: bool = False) -> None:
        pipe = self._pipe_from(connection)
        if pipe and not half_close:  # mitmproxy takes no more data from a connection that it has closed.
            pipe.close()
        self._close_connection(connection, half_close)

    def _hold(self, connection: Connection, data: bytes) -> bool:
        """Queue data unless it may pass at once. Return whether it was queued."""
        is_paced = self.link is not None
        if connection is self._client and self._unpaid_bytes is not None:
            self._unpaid_bytes += len(data)
            is_paced = False
        pipe = self._pipe_from(connection)
        if not is_paced and (pipe is None or pipe.is_empty):
            return False
        if pipe is None:
            pipe = Pipe(self._down_lane, partial(self._send_data, connection))
            self._down[connection] = pipe
        pipe.add(data, is_paced=is_paced)
        return True

    async def _finish_reading(self, connection: Connection) -> None:
        """Deliver what is queued before mitmproxy learns that a connection has ended."""
        pipe = self._pipe_from(connection)
        if not pipe:
            return
        task = asyncio.current_task()
        if not pipe.is_empty and task and not task.cancelling():
            connection.state |= ConnectionState.CAN_READ  # Otherwise a tunnel would look finished, and be closed.
            try:
                await pipe.wait_until_empty()
                connection.state &= ~ConnectionState.CAN_READ
            except asyncio.CancelledError:  # This is what mitmproxy does with it. It then cleans up.
                connection.state = ConnectionState.CLOSED
        rest = pipe.close()
        self._down.pop(connection, None)
        if rest:  # The socket broke after this had come, and it may be the answer that says why.
            await self._send_data(connection, rest)

    async def _send_data(self, connection: Connection, data: bytes) -> None:
        await self._send_event(events.DataReceived(connection, data))

    def _paced_writer(self) -> "_PacedWriter":
        if not self._writer:
            transport = self._handler.transports[self._client]
            self._writer = _PacedWriter(transport.writer, self._down_lane)
            transport.writer = self._writer
        return self._writer

    def _pipe_from(self, connection: Connection) -> Pipe | None:
        if connection is self._client:
            return self._up
        return self._down.get(connection)

    def _pipes(self) -> list[Pipe]:
        pipes = [self._up, *self._down.values()]
        if self._writer:
            pipes.append(self._writer.pipe)
        return pipes

    def _up_lane(self) -> Lane | None:
        return self.link.up if self.link else None

    def _down_lane(self) -> Lane | None:
        return self.link.down if self.link else None


class _PacedWriter:
    """Stands in for the client's `StreamWriter`. It paces by count, since it sees only encrypted bytes."""

    def __init__(self, socket: asyncio.StreamWriter, lane: Callable[[], Lane | None]) -> None:
        self.socket = socket
        self.pipe = Pipe(lane, self._send, has_latency=False)  # The answer as a whole has waited for it.
        self._paced_until = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.socket, name)

    def pace(self, size: int) -> Awaitable[bool]:
        self._paced_until = max(self._paced_until, self.pipe.added_bytes) + size
        return self.pipe.wait_for(self._paced_until)

    def write(self, data: bytes) -> None:
        is_paced = self.pipe.added_bytes < self._paced_until
        self.pipe.add(data, is_paced=is_paced)

    def write_eof(self) -> None:
        start_task(self._when_empty(self.socket.write_eof))

    def close(self) -> None:
        start_task(self._when_empty(self.socket.close))

    async def _when_empty(self, end_writing: Callable[[], None]) -> None:
        await self.pipe.wait_until_empty()
        self.pipe.close()
        with suppress(OSError):
            end_writing()

    async def _send(self, data: bytes) -> None:
        if self.socket.is_closing():
            self.pipe.close()
        else:
            self.socket.write(data)
