"""Serving the tools over Streamable HTTP, to clients that have the token.

Loopback alone is no protection: every local user can reach it, and so can a device whose requests the tap passes on.
"""

import hmac
import json
import re
import secrets
import socket
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from flowtap.tools.toolset import ToolServer
from flowtap_store.errors import UsageError
from flowtap_store.private_files import create_private_file
from flowtap_store.settings import data_folder

_HOST = "127.0.0.1"
_TOKEN = re.compile(rb"[\w.~+/=-]{16,}")


def token_file() -> Path:
    return data_folder() / "http-token"


def read_token() -> str:
    """Return this user's token. The first call makes it, and it stays the same until its file is deleted.

    Raises:
        UsageError: The file cannot be used.
    """
    path = token_file()
    try:
        with suppress(FileExistsError), create_private_file(path) as file:
            file.write(secrets.token_urlsafe(32).encode())
        path.chmod(0o600)  # A copy or an editor may have opened it to others.
        token = path.read_bytes().strip()
    except OSError as error:
        raise UsageError(f"Cannot keep a token in {path}: {error.strerror}. Check its permissions.") from None
    if not _TOKEN.fullmatch(token):
        raise UsageError(f"{path} holds no token of 16 or more characters. Delete it to get a new one.")
    return token.decode()


def client_config(port: int, token: str) -> str:
    """Return the JSON with which an MCP client connects."""
    entry = {"type": "http", "url": f"http://{_HOST}:{port}/mcp", "headers": {"Authorization": f"Bearer {token}"}}
    return json.dumps({"mcpServers": {"flowtap": entry}}, indent=2)


def listen(port: int) -> socket.socket:
    """Take the port, so that no config is printed for one that another program has.

    Raises:
        UsageError: It is taken, or not allowed.
    """
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise UsageError(f"Cannot listen on port {port}: {error.strerror}. Give --http another port.") from None


def serve_http(server: ToolServer, listener: socket.socket, token: str) -> None:
    app = server.streamable_http_app(host=_HOST)  # On loopback the SDK checks Host and Origin.
    uvicorn.Server(uvicorn.Config(_requiring_token(app, token), log_level="warning")).run([listener])


def _requiring_token(app: ASGIApp, token: str) -> ASGIApp:
    """Refuse requests without the token. The SDK's own check is for OAuth, and would send clients to a login."""

    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _has_token(Headers(scope=scope), token):
            await app(scope, receive, send)
            return
        advice = "Send the Authorization header that `flowtap serve --http` prints when it starts."
        await PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    return checked


def _has_token(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())
