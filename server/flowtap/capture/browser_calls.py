"""Keeping a browser's own calls, such as its checks for updates, out of a capture and off the network."""

import re
import time
from collections.abc import Iterable

from mitmproxy import ctx, http

from flowtap_addon.mcp.http import HttpCalls
from flowtap_addon.page_loads import is_browsers_own
from flowtap_addon.unconnected_tunnels import ClientTlsFirst, accept_connect
from flowtap_store.model.flow import Flow

# Pages use these domains too, so a host alone never makes a request the browser's own.
_MAKERS_HOSTS = re.compile(
    r"(^|\.)((google|googleapis|googleusercontent|gstatic|gvt\d|duckduckgo|microsoft|bing|msn|live|skype)\.com"
    r"|google(\.com?)?\.\w\w|(msedge|azureedge)\.net)$"
)
_PUSH_HOSTS = re.compile(r"(^|[.-])mtalk\.google\.com$")
"""Chrome keeps a connection to these that does not speak HTTP."""
_QUIET_SECONDS = 5
_MAX_LOAD_SECONDS = 60


class BrowserCalls:
    """A mitmproxy addon that refuses the browser's own calls to its maker. `interpret` leaves them out.

    The tap connects to a maker's host only when a page's request needs it.
    """

    def __init__(self) -> None:
        self._interpret = HttpCalls()
        self._began = time.monotonic()
        self._last_change: float | None = None
        self._unanswered: set[str] = set()

    def has_settled(self) -> bool:
        """Whether the pages have had their answers and ask for no more. One that polls gets a minute."""
        now = time.monotonic()
        if now - self._began > _MAX_LOAD_SECONDS:
            return True
        return self._last_change is not None and not self._unanswered and now - self._last_change > _QUIET_SECONDS

    def running(self) -> None:
        ctx.master.addons.add(ClientTlsFirst("flowtap-browser-tls", lambda host, _: _is_makers_host(host)))

    def http_connect(self, flow: http.HTTPFlow) -> None:
        if _PUSH_HOSTS.search(flow.request.host):
            flow.response = http.Response.make(403)
        elif _is_makers_host(flow.request.host) and not flow.response:
            accept_connect(flow)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if is_browsers_own(flow.request.headers) and _is_makers_host(flow.request.host) and flow.killable:
            flow.kill()

    def interpret(self, flow: Flow) -> Iterable[Flow]:
        """Return the flows to save for a snapshot."""
        if _is_noise(flow):
            return ()
        self._last_change = time.monotonic()
        if flow.pending and flow.status is None:
            self._unanswered.add(flow.key)
        else:
            self._unanswered.discard(flow.key)
        return self._interpret(flow)


def _is_makers_host(host: str) -> bool:
    return _MAKERS_HOSTS.search(host) is not None


def _is_noise(flow: Flow) -> bool:
    if flow.method != "CONNECT":
        return is_browsers_own(flow.request.headers)
    if flow.is_undecrypted:
        return False
    # A browser opens connections ahead of need, and closes those that it did not use.
    return not flow.failed or _is_makers_host(flow.request.host)
