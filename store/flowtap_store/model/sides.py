"""The two sides of a flow: its request and its response."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self
from urllib.parse import parse_qsl

from flowtap_store.model.body import EMPTY_BODY, Body
from flowtap_store.model.content import Content, Part
from flowtap_store.model.headers import NO_HEADERS, Headers, split_content_type
from flowtap_store.model.url import DEFAULT_PORTS, split_url


@dataclass(frozen=True, kw_only=True)
class Side(Part):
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
    method: str
    url: str
    """Absolute, as sent. A CONNECT has `https://host` or `https://host:port`."""

    @cached_property
    def _url(self) -> re.Match[str]:
        return split_url(self.url)

    @property
    def scheme(self) -> str:
        return (self._url["scheme"] or "").lower()

    @property
    def host(self) -> str:
        return (self._url["host"] or "").strip("[]").lower()

    @property
    def port(self) -> int | None:
        written = self._url["port"] or ""
        return int(written) if written.isdecimal() and len(written) < 6 else DEFAULT_PORTS.get(self.scheme)

    @property
    def authority(self) -> str:
        """The host, with its port unless that is the scheme's default."""
        host, port = (self._url["host"] or "").lower(), self.port
        return host if port == DEFAULT_PORTS.get(self.scheme) else f"{host}:{port}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def path(self) -> str:
        """Without the query, and still percent-encoded."""
        return self._url["path"]

    @property
    def query_string(self) -> str | None:
        return self._url["query"]

    @property
    def target(self) -> str:
        """The path and the query, as a request line has them."""
        query = self.query_string
        return (self.path or "/") + ("" if query is None else f"?{query}")

    @property
    def query(self) -> list[tuple[str, str]]:
        return parse_qsl(self.query_string or "", keep_blank_values=True, errors="surrogateescape")

    @property
    def cookies(self) -> list[tuple[str, str]]:
        return _cookies([pair for header in self.headers.get_all("cookie") for pair in header.split(";")])


@dataclass(frozen=True, kw_only=True)
class Response(Side):
    status: int | None
    """None where the protocol has none, as with MCP over stdio."""
    reason: str = ""

    @property
    def cookies(self) -> list[tuple[str, str]]:
        lines = [line for header in self.headers.get_all("set-cookie") for line in header.splitlines()]
        return _cookies([line.partition(";")[0] for line in lines])


def _cookies(pairs: list[str]) -> list[tuple[str, str]]:
    split = (pair.partition("=") for pair in pairs)
    return [(name.strip(), value.strip().strip('"')) for name, equals, value in split if equals]
