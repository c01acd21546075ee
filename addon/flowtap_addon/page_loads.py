"""Telling a browser's page loads apart, and what asked for each request, from the headers alone.

- A navigation starts a page, unless it is a frame's or follows a redirect.
- Any other request joins the page of its `Referer`. If that is only an origin, it joins that origin's latest document.
- A request with no `Referer` and no `Origin` joins the browser's latest page.
"""

import html
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple
from urllib.parse import unquote, urljoin

from mitmproxy import http

from flowtap_addon.convert import ip_address_of, url_of
from flowtap_addon.ignored_hosts import is_ignored
from flowtap_store.model.compression import decompress
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import Headers
from flowtap_store.model.page_load import PageLoad
from flowtap_store.model.sides import Request
from flowtap_store.model.viewer_requests import is_viewer_request
from flowtap_store.units import MB

_MAX_REMEMBERED = 4000
_MAX_HTML_BYTES = MB
_MAX_FRAMES = 100
_REDIRECT_SECONDS = 10
_FRAME_DESTINATIONS = ("iframe", "frame", "fencedframe", "embed", "object")
_REFERRING_DESTINATIONS = ("style", "script", "worker", "sharedworker", "serviceworker")
_REFERRING_SUFFIXES = (".css", ".js", ".mjs")
_FRAME_TAG = re.compile(r"""<i?frame\b[^<>]*?\ssrc\s*=\s*["']?([^"'\s<>]+)""", re.IGNORECASE)

type _Browser = tuple[str | None, str]
"""An address and a user agent."""


@dataclass
class _Resource:
    """What a browser asked for."""

    url: str
    page: PageLoad | None
    initiator: str | None
    html: bytearray | None = None
    """A document's bytes so far. It is kept only while one loads from a host that gets no Sec-Fetch headers."""
    frames: set[str] = field(default_factory=set)
    """The URLs of the frames in such a document."""
    redirected: float = 0
    """When it was answered with a redirect."""


class _Key(NamedTuple):
    browser: _Browser
    kind: Literal["url", "document origin", "asset origin", "redirect", "latest"]
    name: str = ""


def is_browsers_own(headers: http.Headers | Headers) -> bool:
    """Whether Chromium made a request for itself, such as to check for updates. No page can send these headers."""
    if headers.get("sec-fetch-site"):
        return headers.get("sec-fetch-site") == "none" and headers.get("sec-fetch-mode") == "no-cors"
    return all(headers.get(name) is None for name in ("accept", "origin", "referer"))


class PageLoads:
    """A mitmproxy addon that follows browsers' requests. `add_to` puts what it found into their snapshots."""

    def __init__(self) -> None:
        self._pages = 0
        self._in_flight: dict[str, _Resource] = {}
        self._known: dict[_Key, _Resource] = {}  # The least recently set comes first.

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if not _is_from_browser(request) or is_browsers_own(request.headers) or is_ignored(request.host, request.port):
            return
        url = url_of(flow)
        if is_viewer_request(request.method, url):
            return
        browser = _browser_of(flow)
        referrer, initiator = self._find_referrer(browser, request)
        resource = _Resource(url, referrer.page if referrer else None, initiator)
        self._in_flight[flow.id] = resource
        destination = request.headers.get("sec-fetch-dest")
        if _is_navigation(request):
            self._navigate(browser, request, resource, referrer)
        elif destination in _REFERRING_DESTINATIONS or request.path.partition("?")[0].endswith(_REFERRING_SUFFIXES):
            self._remember(_Key(browser, "url", _comparable(resource.url)), resource)
            self._remember(_Key(browser, "asset origin", _origin(resource.url)), resource)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        resource = self._in_flight.get(flow.id)
        response = flow.response
        if not resource or not response or not 300 <= response.status_code < 400:
            return
        if "location" in response.headers and _is_navigation(flow.request):
            resource.redirected = response.timestamp_start
            target = _resolve(resource.url, response.headers["location"])
            self._remember(_Key(_browser_of(flow), "redirect", target), resource)

    def http_connect_error(self, flow: http.HTTPFlow) -> None:
        """Give a host that cannot be reached to the latest page. The browser never gets to send its request."""
        latest = self._known.get(_Key(_browser_of(flow), "latest"))
        if latest:
            self._in_flight[flow.id] = _Resource(url_of(flow), latest.page, None)

    def add_to(self, snapshot: Flow) -> Flow:
        """Return a snapshot with its page and its initiator. Call it for every snapshot, in order."""
        resource = self._in_flight.get(snapshot.key)
        if not resource:
            return snapshot
        if not snapshot.pending:
            del self._in_flight[snapshot.key]
        _look_for_frames(resource, snapshot)
        return replace(snapshot, page=resource.page, initiator=resource.initiator)

    def _find_referrer(self, browser: _Browser, request: http.Request) -> tuple[_Resource | None, str | None]:
        """Return what a request comes from, and the initiator to record."""
        referer = request.headers.get("referer")
        source = referer or request.headers.get("origin", "null")
        if source == "null":
            return self._known.get(_Key(browser, "latest")), None
        origin = _origin(source)
        keys = [_Key(browser, "document origin", origin), _Key(browser, "asset origin", origin)]
        # Browsers cut the Referer down to its origin for another origin's hosts, so it does not mean the home page.
        is_cut = not referer or (referer == f"{origin}/" and origin != _origin(request.url))
        if not is_cut:
            keys.insert(0, _Key(browser, "url", _comparable(source)))
        for key in keys:
            found = self._known.get(key)
            if found and is_cut:
                return found, found.url
            if found:
                return found, source
        return None, source

    def _navigate(
        self, browser: _Browser, request: http.Request, document: _Resource, referrer: _Resource | None
    ) -> None:
        url = _comparable(document.url)
        redirect = self._known.pop(_Key(browser, "redirect", url), None)
        if redirect and request.timestamp_start - redirect.redirected < _REDIRECT_SECONDS:
            document.page = redirect.page
            document.initiator = redirect.url
        elif not _is_frame(request, url, referrer):
            self._pages += 1
            document.page = PageLoad(self._pages, title=document.url, started=request.timestamp_start)
            self._remember(_Key(browser, "latest"), document)
        if "sec-fetch-dest" not in request.headers:
            document.html = bytearray()
            earlier = self._known.get(_Key(browser, "url", url))
            if earlier:  # A reload may be answered with 304.
                document.frames = earlier.frames
        self._remember(_Key(browser, "url", url), document)
        same_origin = _Key(browser, "document origin", _origin(url))
        outer = self._known.get(same_origin)
        is_inner = outer and outer.page == document.page and not outer.redirected
        if not is_inner:  # A frame does not take the origin from the document around it.
            self._remember(same_origin, document)

    def _remember(self, key: _Key, resource: _Resource) -> None:
        self._known.pop(key, None)
        self._known[key] = resource
        if len(self._known) > _MAX_REMEMBERED:
            del self._known[next(iter(self._known))]


def _is_from_browser(request: http.Request) -> bool:
    """Whether a browser sent it. This reads the raw headers, since every request of every client comes by here."""
    for name, value in request.headers.fields:
        if value.startswith(b"Mozilla/") or name.lower() == b"sec-fetch-dest":
            return True
    return False


def _browser_of(flow: http.HTTPFlow) -> _Browser:
    return ip_address_of(flow.client_conn), flow.request.headers.get("user-agent", "")


def _is_navigation(request: http.Request) -> bool:
    """Whether it asks for a document. Browsers send no Sec-Fetch headers over plain HTTP, except to localhost."""
    mode: str | None = request.headers.get("sec-fetch-mode")
    if mode:
        return mode == "navigate"
    return "upgrade-insecure-requests" in request.headers


def _is_frame(request: http.Request, url: str, referrer: _Resource | None) -> bool:
    """Whether a navigation is a part of the page that it comes from."""
    if "prefetch" in request.headers.get("sec-purpose", ""):
        return True
    destination = request.headers.get("sec-fetch-dest")
    if destination:
        return destination in _FRAME_DESTINATIONS
    if not referrer or "referer" not in request.headers:
        return False
    return url in referrer.frames or referrer.html is not None  # Its document is still arriving.


def _look_for_frames(document: _Resource, snapshot: Flow) -> None:
    """Collect a document's bytes, and note its frames when it ends."""
    if document.html is None:
        return
    response = snapshot.response
    if response:
        document.html += response.body.data[: _MAX_HTML_BYTES - len(document.html)]
    if snapshot.pending:
        return
    if response and document.html:
        encoding = response.headers.get("content-encoding") or ""
        text = decompress(bytes(document.html), encoding, _MAX_HTML_BYTES).data.decode(errors="replace")
        sources = _FRAME_TAG.findall(text)[:_MAX_FRAMES]
        document.frames = {_resolve(document.url, html.unescape(source)) for source in sources}
    document.html = None


def _resolve(base: str, reference: str) -> str:
    with suppress(ValueError):
        return _comparable(urljoin(base, reference.strip()))
    return reference


def _comparable(url: str) -> str:
    """Return a URL without what a browser may change: its fragment, its default port and its escapes."""
    request = Request(method="GET", url=url)
    return request.origin + unquote(request.target)


def _origin(url: str) -> str:
    return Request(method="GET", url=url).origin
