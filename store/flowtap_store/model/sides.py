"""The two sides of a flow: its request and its response."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self
from urllib.parse import parse_qsl

from flowtap_store.model.body import EMPTY_BODY, Body
from flowtap_store.model.content import Content, FlowPart
from flowtap_store.model.headers import NO_HEADERS, Headers, split_content_type
from flowtap_store.model.url import DEFAULT_PORTS, split_url


@dataclass(frozen=True, kw_only=True)
class Side(FlowPart):
    """What a request and a response have in common."""

    version: str | None = None
    """`HTTP/1.0`, `HTTP/1.1`, `HTTP/2` or `HTTP/3`; None when the source does not say."""
    headers: Headers = NO_HEADERS
    body: Body = EMPTY_BODY
    trailers: Headers = NO_HEADERS

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type") or self.body.content_type or ""

    @property
    def media_type(self) -> str:
        return split_content_type(self.content_type)[0]

    @cached_property
    def content(self) -> Content:
        """The body, decoded on demand."""
        return Content(self.body, self.content_type, self.headers, self.context)

    def with_body(self, body: Body) -> Self:
        """Return this side with another body, which the codecs see as part of the same flow."""
        return replace(self, body=body).with_context(self.context)


@dataclass(frozen=True, kw_only=True)
class Request(Side):
    """What the client sent."""

    method: str
    url: str
    """Absolute, as sent. A CONNECT has `https://host` or `https://host:port`."""

    @cached_property
    def _url_parts(self) -> re.Match[str]:
        return split_url(self.url)

    @property
    def scheme(self) -> str:
        return (self._url_parts["scheme"] or "").lower()

    @property
    def host(self) -> str:
        return (self._url_parts["host"] or "").strip("[]").lower()

    @property
    def port(self) -> int | None:
        """The port in the URL, or else the scheme's default."""
        written = self._url_parts["port"] or ""
        if written.isdecimal() and len(written) < 6:
            return int(written)
        return DEFAULT_PORTS.get(self.scheme)

    @property
    def authority(self) -> str:
        """The host, with its port unless that is the scheme's default."""
        host = (self._url_parts["host"] or "").lower()
        port = self.port
        if port == DEFAULT_PORTS.get(self.scheme):
            return host
        return f"{host}:{port}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def path(self) -> str:
        """The path without the query, and still percent-encoded."""
        return self._url_parts["path"]

    @property
    def query_string(self) -> str | None:
        return self._url_parts["query"]

    @property
    def target(self) -> str:
        """The path and the query, as a request line has them."""
        path = self.path or "/"
        if self.query_string is None:
            return path
        return f"{path}?{self.query_string}"

    @property
    def query(self) -> list[tuple[str, str]]:
        """The decoded names and values of the query, in order."""
        return parse_qsl(self.query_string or "", keep_blank_values=True, errors="surrogateescape")

    @property
    def cookies(self) -> list[tuple[str, str]]:
        """The names and values of the cookies that it sends."""
        pairs = []
        for header in self.headers.get_all("cookie"):
            pairs += header.split(";")
        return _read_cookies(pairs)


@dataclass(frozen=True, kw_only=True)
class Response(Side):
    """What the server sent."""

    status: int | None
    """None where the protocol has none, as with MCP over stdio."""
    reason: str = ""

    @property
    def cookies(self) -> list[tuple[str, str]]:
        """The names and values of the cookies that it sets."""
        lines = []
        for header in self.headers.get_all("set-cookie"):
            lines += header.splitlines()
        return _read_cookies([line.partition(";")[0] for line in lines])


def _read_cookies(pairs: list[str]) -> list[tuple[str, str]]:
    cookies = []
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if equals:
            cookies.append((name.strip(), value.strip().strip('"')))
    return cookies
