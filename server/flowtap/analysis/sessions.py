"""MCP sessions: the captures that hold MCP traffic."""

from collections import Counter
from dataclasses import dataclass

from flowtap.analysis.read_context import ReadContext
from flowtap.analysis.status import read_captures
from flowtap_addon.mcp.pairing import Method
from flowtap_store.errors import NotFoundError
from flowtap_store.model.flow import Source


@dataclass(frozen=True, kw_only=True)
class McpSession:
    id: int
    """Its capture's id."""
    name: str
    started: float
    ended: float | None
    live: bool
    transport: str
    """`stdio` or `http`."""
    command: str | None
    url: str | None
    server: str | None
    """What the server calls itself."""
    client: str | None
    protocol: str | None
    exit_code: int | None
    calls: int
    """Requests in either direction. Notifications and stray lines are not calls."""
    errors: int
    dropped: int


def read_sessions(context: ReadContext) -> list[McpSession]:
    """Return the sessions, newest first. A run of the ordinary tap is one too, if MCP calls crossed it."""
    calls = Counter[int]()
    errors = Counter[int]()
    for bucket, count in context.store.bucket_counts(Source.MCP).items():
        is_call = bucket.rpc and not bucket.rpc.startswith("notifications/")
        calls[bucket.capture_id] += count if is_call else 0
        if bucket.failed and (bucket.rpc or bucket.method == Method.REPLY):
            errors[bucket.capture_id] += count
    return [
        McpSession(
            id=capture.id,
            name=capture.name,
            started=capture.started,
            ended=capture.ended,
            live=capture.live,
            transport="stdio" if "command" in capture.details else "http",
            command=capture.details.get("command", "").replace("\n", " ") or None,
            url=capture.details.get("url"),
            server=capture.details.get("server"),
            client=capture.details.get("client"),
            protocol=capture.details.get("protocol"),
            exit_code=capture.details.get("exit_code"),
            calls=calls[capture.id],
            errors=errors[capture.id],
            dropped=capture.dropped,
        )
        for capture in read_captures(context)
        if capture.source == Source.MCP or capture.id in calls
    ]


def find_session(sessions: list[McpSession], name: str) -> McpSession:
    """Return the newest session that `name` stands for.

    Raises:
        NotFoundError: `name` is neither an id, nor a session's name, nor `latest`.
    """
    wanted = name.strip().lower()
    by_id = [session for session in sessions if str(session.id) == wanted.removeprefix("#")]
    by_name = [session for session in sessions if session.name.lower() == wanted]
    found = by_id or by_name
    if not found and wanted == "latest":
        found = sessions
    if found:
        return found[0]
    raise NotFoundError(f"There is no MCP session {name[:80]!r}. Run `flowtap sessions` to see their ids.")
