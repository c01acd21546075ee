"""Charles's Web Interface: plain GETs for http://control.charles/, sent to its proxy port.

Charles answers 200 to nearly everything, so only a page's content tells success from failure.
"""

import html
import io
import math
import re
import socket
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any, Self
from urllib.parse import quote

from flowtap.charles.errors import (
    AbsentError,
    CharlesError,
    InterfaceDisabledError,
    LoginError,
    RecordingStoppedError,
    SilentError,
    SilentServerError,
)
from flowtap.charles.settings import CharlesSettings
from flowtap_store.db.store import Store
from flowtap_store.model.flow import CHARLES_CONTROL_HOST
from flowtap_store.units import MB

RECORDING = "recording"
THROTTLING = "throttling"
TOOLS = (
    "allow-list",
    "auto-save",
    "block-cookies",
    "block-list",
    "breakpoints",
    "client-process",
    "dns-spoofing",
    "map-local",
    "map-remote",
    "no-caching",
    "rewrite",
)
AUTO_SAVE = "tools/auto-save"
"""This tool saves the session to a file and then clears it, at intervals."""
RECORDING_STOPPED = (
    "Charles's recording is stopped, so its session cannot be exported. "
    "Resume it in Charles (Proxy > Start Recording), which keeps the session."
)

_VERBS = {RECORDING: ("start", "stop"), THROTTLING: ("activate", "deactivate")}
_TOOL_VERBS = ("enable", "disable")
_ON_STATUSES = ("recording", "throttling", "enabled")
_OFF_STATUSES = ("recording stopped", "throttling stopped", "disabled")
_STATUS = re.compile(r"Status:(?:\s|<[^<>]*>)*([^<\r\n]*)")
_OPTION = re.compile(r"""<option(?:[^<>]*value=["']([^"']*)|[^<>]*>([^<]*))""", re.IGNORECASE)
_LOOPBACK_PROBE_SECONDS = 0.1  # Windows takes two seconds to refuse a connection.
_NETWORK_PROBE_SECONDS = 1
_TITLE = b"Charles Web Interface"
_IF_NOT_CHARLES = "If it is not Charles, set CHARLES_PROXY_HOST and CHARLES_PROXY_PORT."


@dataclass(frozen=True)
class WebInterface:
    """A client for the Web Interface.

    A switch is `recording`, `throttling` or `tools/NAME`: a page with a status, and a link for on and off.
    """

    settings: CharlesSettings
    timeout: float | None = None
    """Seconds to wait for an answer, if that is less than the request timeout in the settings."""
    user_agent: str = "flowtap"

    @classmethod
    def checked(cls, settings: CharlesSettings, store: Store, timeout: float | None = None) -> Self:
        """Create a client, after checking that no tap listens at the address.

        Raises:
            AbsentError: A tap has Charles's port. It would record each control request, with its password.
        """
        web = cls(settings, timeout)
        if web.is_a_tap(store):
            raise AbsentError(f"Charles is not running at {settings.address}: the tap listens there.")
        return web

    def is_a_tap(self, store: Store) -> bool:
        """Whether one of this machine's taps listens at Charles's address."""
        if not self.is_local:
            return False
        addresses: list[str] = []
        for capture in store.captures.live_on_this_machine():
            addresses += capture.details.get("listening", [])
        return any(address.endswith(f":{self.settings.proxy_port}") for address in addresses)

    @property
    def is_local(self) -> bool:
        return self.settings.proxy_host in ("localhost", "::1") or self.settings.proxy_host.startswith("127.")

    def is_listening(self) -> bool:
        timeout = _LOOPBACK_PROBE_SECONDS if self.is_local else _NETWORK_PROBE_SECONDS
        try:
            socket.create_connection((self.settings.proxy_host, self.settings.proxy_port), timeout).close()
        except (OSError, UnicodeError):
            return False
        return True

    def is_on(self, switch: str) -> bool:
        found = _STATUS.search(self._page(f"/{switch}/"))
        if found:
            status = found[1].strip().lower()
            if status in (*_ON_STATUSES, *_OFF_STATUSES):
                return status in _ON_STATUSES
        raise self._failure_error(f"/{switch}/", "showed no status")

    def set_switch(self, switch: str, *, on: bool, preset: str | None = None) -> None:
        """Set a switch, and read it back."""
        on_verb, off_verb = _VERBS.get(switch, _TOOL_VERBS)
        verb = on_verb if on else off_verb
        path = f"/{switch}/{verb}"
        if preset:
            path += f"?preset={quote(preset, safe='')}"
        self._page(path)
        if self.is_on(switch) != on:
            raise CharlesError(f"Charles was told to {verb} {switch}, but did not. Use Charles's own menus.")

    def presets(self) -> list[str]:
        options = _OPTION.findall(self._page(f"/{THROTTLING}/"))
        return [html.unescape(value or label).strip() for value, label in options if value or label]

    def clear(self) -> None:
        self._page("/session/clear")

    def quit(self) -> None:
        self._page("/quit")

    def export(self, within: float = math.inf) -> Iterator[Any]:
        """Yield the session's entries as they arrive, for at most `within` seconds."""
        from flowtap.formats.entries import RecordingError
        from flowtap.formats.json_stream import array_items

        # This also makes the very first export show whether Charles records control requests.
        if not self.is_on(RECORDING):
            raise RecordingStoppedError(RECORDING_STOPPED)
        with self._get("/session/export-json") as response:
            if "html" in response.getheader("content-type", "") or response.peek(1).startswith(b"<"):
                self._read_page(response)
                raise RecordingStoppedError(RECORDING_STOPPED)
            try:
                yield from (
                    entry for _, entry in array_items(io.BufferedReader(_ResponseWithDeadline(response, within)))
                )
            except RecordingError as error:
                raise CharlesError(f"Charles's export broke off: {error}. Sync again.") from None

    def _page(self, path: str) -> str:
        with self._get(path) as response:
            return self._read_page(response)

    def _read_page(self, response: HTTPResponse) -> str:
        page = response.read(MB).decode("utf-8", "replace")
        if "Web Interface is disabled" in page:
            raise InterfaceDisabledError(
                "Charles's Web Interface is disabled. Enable it in Proxy > Web Interface Settings."
            )
        return page

    @contextmanager
    def _get(self, path: str) -> Iterator[HTTPResponse]:
        settings = self.settings
        timeout = min(settings.request_timeout, self.timeout or settings.request_timeout)
        with closing(HTTPConnection(settings.proxy_host, settings.proxy_port, timeout=timeout)) as connection:
            try:
                connection.connect()
            except (OSError, UnicodeError):
                raise not_running(settings) from None
            try:
                response = self._send(connection, path, with_login=bool(settings.user))
                if response.status == 401 and settings.has_default_login:  # Charles may allow anonymous access.
                    response.close()
                    connection.close()
                    response = self._send(connection, path, with_login=False)
                with response:
                    self._check_status(response, path)
                    yield response
            except TimeoutError:
                raise self._timeout_error(path) from None
            except (OSError, HTTPException):
                raise self._failure_error(path, "dropped the connection") from None

    def _send(self, connection: HTTPConnection, path: str, *, with_login: bool) -> HTTPResponse:
        headers = {"User-Agent": self.user_agent}
        if with_login:
            login = b64encode(f"{self.settings.user}:{self.settings.password}".encode()).decode()
            headers["Authorization"] = f"Basic {login}"
        connection.request("GET", f"http://{CHARLES_CONTROL_HOST}{path}", headers=headers)
        return connection.getresponse()

    def _check_status(self, response: HTTPResponse, path: str) -> None:
        if response.status == 401 and self._is_login_of_charles(response):
            raise LoginError(
                "Charles's Web Interface rejected the user or password (401). Set CHARLES_USER and CHARLES_PASS "
                "(`flowtap config set`) to a login from Proxy > Web Interface Settings."
            )
        if response.status >= 400:
            raise self._failure_error(path, f"answered {response.status}")

    def _is_login_of_charles(self, response: HTTPResponse) -> bool:
        """Whether a 401 is from Charles. Any other server on its port may ask for a login too."""
        if self.settings.is_installed or not self.settings.has_default_login:
            return True
        return "charles" in response.getheader("www-authenticate", "").lower() or _TITLE in response.read(MB)

    def _timeout_error(self, path: str) -> SilentError:
        settings = self.settings
        if _is_status_page(path) and not (settings.is_installed or settings.is_configured):
            return SilentServerError(f"The server at {settings.address} did not answer in time. {_IF_NOT_CHARLES}")
        return SilentError(
            f"Charles at {settings.address} did not answer in time. Look for an open dialog or a breakpoint "
            "in it; for a large session, raise CHARLES_REQUEST_TIMEOUT and sync explicitly."
        )

    def _failure_error(self, path: str, what_happened: str) -> CharlesError:
        address = self.settings.address
        if not _is_status_page(path):
            return CharlesError(f"Charles at {address} {what_happened} for {path.partition('?')[0]}. Try again.")
        return AbsentError(f"The server at {address} {what_happened} for {path}. {_IF_NOT_CHARLES}")


def _is_status_page(path: str) -> bool:
    """Whether this is a status page. One is always requested first, so any other path goes to a known Charles."""
    return path.endswith("/")


def not_running(settings: CharlesSettings) -> AbsentError:
    return AbsentError(
        f"Charles is not running at {settings.address}. Start it, or set CHARLES_PROXY_HOST and CHARLES_PROXY_PORT."
    )


class _ResponseWithDeadline(io.RawIOBase):
    """A response that times out as a whole. A socket's own timeout starts anew with every byte."""

    def __init__(self, response: HTTPResponse, seconds: float) -> None:
        self._response = response
        self._deadline = time.monotonic() + seconds

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        piece = self._response.read1(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)
