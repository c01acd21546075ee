"""Serving the viewer on loopback. It only reads, and answers only the requests that have its token.

The token is in each request's query. A cookie would also go to every other server on this machine, and by the query
a tap knows which requests not to record.

Other users can read a browser's command line. So a browser is started with a ticket, which leads to the token once.
"""

import asyncio
import hmac
import json
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from flowtap.api import Traffic
from flowtap.viewer.page import viewer_page
from flowtap.web.answers import Answers
from flowtap_store.errors import FlowtapError, NotFoundError, StoreError, UsageError
from flowtap_store.jobs import Job, JobCancelled
from flowtap_store.model.viewer_requests import new_viewer_token

_HOST = "127.0.0.1"
_HOST_NAMES = (_HOST, "localhost")
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_THREAD_SWITCH_SECONDS = 0.0005
_LONGEST_REQUEST_HEAD = 256 * 1024


class ViewerServer:
    """Takes a port at once, and serves from `run` until `stop` or a signal.

    Raises:
        UsageError: The port is taken, or not allowed.
    """

    def __init__(self, traffic: Traffic, port: int = 0, *, reveal: bool = False) -> None:
        self._answers = Answers(traffic, reveal=reveal)
        self._page = viewer_page()
        self._token = new_viewer_token()
        self._ticket = new_viewer_token()
        self._is_ticket_used = False
        try:
            self._listener = socket.create_server((_HOST, port))
        except OSError as error:
            raise UsageError(f"Cannot listen on port {port}: {error.strerror}. Give --port another one.") from None
        origin = f"http://{_HOST}:{self._listener.getsockname()[1]}"
        self.url = f"{origin}/?token={self._token}"
        self.one_time_url = f"{origin}/?token={self._ticket}"
        config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_level="error",
            timeout_graceful_shutdown=1,
            h11_max_incomplete_event_size=_LONGEST_REQUEST_HEAD,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        # Each row that is read from SQLite waits this long for a thread that is busy, such as with finding problems.
        sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
        with self._listener, suppress(KeyboardInterrupt):
            self._server.run([self._listener])

    def stop(self) -> None:
        self._server.should_exit = True

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._respond(Request(scope, receive))
        response.headers.update(_HEADERS)
        response.headers["Content-Security-Policy"] = f"{self._page.policy}; frame-ancestors 'none'"
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        host, _, port = request.headers.get("host", "").lower().partition(":")
        if host not in _HOST_NAMES or not (port or "80").isdecimal():
            return PlainTextResponse(f"This server answers only as {' or '.join(_HOST_NAMES)}.", 403)
        token = request.query_params.get("token", "").encode()
        if not self._is_ticket_used and hmac.compare_digest(token, self._ticket.encode()):
            self._is_ticket_used = True
            return RedirectResponse(self.url)
        if not hmac.compare_digest(token, self._token.encode()):
            return PlainTextResponse("Open the address that `flowtap web` printed. Each run has a new token.", 403)
        if request.method != "GET":
            return PlainTextResponse("The viewer only reads.", 405, {"Allow": "GET"})
        path = request.scope["path"]
        if path == "/":
            return HTMLResponse(self._page.html)
        answer = self._answers.by_name.get(path.removeprefix("/api/"))
        if answer is None:
            return PlainTextResponse("There is no such page.", 404)
        return await _run_while_wanted(partial(answer, request.query_params), request)


async def _run_while_wanted(answer: Callable[[], Any], request: Request) -> Response:
    """Work out an answer in a thread, which stops when the page drops its request."""
    job = Job(on_progress=lambda done, total: None)

    async def cancel_on_disconnect() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        job.cancelled.set()

    watcher = asyncio.create_task(cancel_on_disconnect())
    try:
        # In ASCII, since captured text may have bytes that UTF-8 cannot hold.
        text = await run_in_threadpool(job.run, lambda: json.dumps(answer(), separators=(",", ":")))
        return Response(text, media_type=JSONResponse.media_type)
    except JobCancelled:
        return Response(status_code=204)
    except FlowtapError as error:
        return PlainTextResponse(str(error).encode(errors="backslashreplace"), _status_of(error))
    finally:
        watcher.cancel()
        job.cancelled.set()


def _status_of(error: FlowtapError) -> int:
    if isinstance(error, StoreError):
        return 503
    if isinstance(error, NotFoundError):
        return 404
    return 400
