"""Running a tool call as a job, in a thread of its own. MCP's cancellation and progress are connected to it here."""

import asyncio
from collections.abc import Callable

import anyio
import anyio.from_thread
import anyio.to_thread
from mcp.server.mcpserver import Context

from flowtap_store.jobs import Job

FIRST_TICK_SECONDS = 1.0
_MAX_TICK_SECONDS = 4.0
_CLEANUP_SECONDS = 2
_CLEANUP_POLL_SECONDS = 0.02


async def run_as_job(work: Callable[[], str], context: Context) -> str:
    progress = _ProgressSender(context)
    job = Job(on_progress=lambda done, total: anyio.from_thread.run(progress.send, done, total))
    heartbeat = asyncio.create_task(progress.send_regularly())
    try:
        # The default limiter has 40 threads. Waiting calls would take them all, also from the reader of stdin.
        return await anyio.to_thread.run_sync(job.run, work, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
    finally:
        heartbeat.cancel()
        job.cancelled.set()
        # The server may be about to exit, so give a cancelled job the time to remove a half-written file.
        with anyio.move_on_after(_CLEANUP_SECONDS, shield=True):
            while job.is_running:
                await anyio.sleep(_CLEANUP_POLL_SECONDS)


class _ProgressSender:
    """Sends one call's progress, which must rise with every notification."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._done = -1
        self._total: int | None = None

    async def send(self, done: int, total: int | None) -> None:
        if done <= self._done:
            return
        if total is not None and done > total:
            total = None  # The part that could be measured is over, and the call goes on.
        self._done = done
        self._total = total
        await self._context.report_progress(done, total)

    async def send_regularly(self) -> None:
        """Show that the call is alive, whatever it is doing. Clients give up on a call that is silent for a minute."""
        seconds = FIRST_TICK_SECONDS
        while True:
            await anyio.sleep(seconds)
            seconds = min(2 * seconds, _MAX_TICK_SECONDS)
            await self.send(max(self._done, 0) + 1, self._total)
