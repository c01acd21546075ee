"""The parts of a flow: headers, bodies, the two sides and messages."""

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Any, Literal, Self, overload
from urllib.parse import parse_qsl

from flowtap_store.model.body import Body
from flowtap_store.model.content import Content

type Sender = Literal["client", "server"]

DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}

# RFC 3986, appendix B. Unlike urlsplit it accepts any text and strips nothing.
_URL = re.compile(
    r"(?:(?P<scheme>[^:/?#]+):)?"
    r"(?://(?:(?P<userinfo>[^/?#]*)@)?(?P<host>\[[^]/?#]*]|(?:<secret:\w++>|[^:/?#])*+)(?::(?P<port>[^/?#]*))?)?"
    r"(?P<path>[^?#]*)(?:\?(?P<query>[^#]*))?(?:#(?P<fragment>.*))?",
    re.DOTALL,
)
_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def split_url(url: str) -> re.Match[str]:
    """Find a URL's `scheme`, `userinfo`, `host`, `port`, `path`, `query` and `fragment`."""
    match = _URL.match(url)
    assert match, "every part of the pattern is optional"
    return match


def join_url(scheme: str, host: str, port: int | None, target: str = "") -> str:
    name = f"[{host}]" if ":" in host and not host.startswith("[") else host
    authority = name if port in (None, DEFAULT_PORTS.get(scheme)) else f"{name}:{port}"
    return f"{scheme}://{authority}{target if target[:1] in '/?' else f'/{target}'}"


@lru_cache(maxsize=256)
def split_content_type(value: str) -> tuple[str, str | None]:
    """Return the media type, in lower case, and the declared charset."""
    charset = _CHARSET.search(value)
    return value.partition(";")[0].strip().lower(), charset[1] if charset else None


class Headers(tuple[tuple[str, str], ...]):
    """Name and value pairs that keep their order, case and repeats. Look-ups ignore case."""

    __slots__ = ()

    def get_all(self, name: str) -> list[str]:
        wanted = name.lower()
        return [value for found, value in self if found.lower() == wanted]

    @overload
    def get(self, name: str) -> str | None: ...
    @overload
    def get(self, name: str, default: str) -> str: ...
    def get(self, name: str, default: str | None = None) -> str | None:
        wanted = name.lower()
        for found, value in self:
            if found.lower() == wanted:
                return value
        return default

    def without(self, *names: str) -> Self:
        unwanted = {name.lower() for name in names}
        return type(self)(pair for pair in self if pair[0].lower() not in unwanted)

    def with_value(self, name: str, value: str) -> Self:
        """Set a header: in place of its first occurrence, or else at the end."""
        for position, (found, _) in enumerate(self):
            if found.lower() == name.lower():
                return type(self)((*self[:position], (found, value), *type(self)(self[position:]).without(name)))
        return type(self)((*self, (name, value)))


NO_HEADERS = Headers()
EMPTY_BODY = Body()


@dataclass(frozen=True, kw_only=True)
class Side:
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
        content_type = self.content_type
        media_type, charset = split_content_type(content_type)
        return Content(
            self.body,
            media_type=media_type,
            charset=charset,
            content_type=content_type,
            encoding=",".join(self.headers.get_all("content-encoding")),
            grpc_encoding=self.headers.get("grpc-encoding", "") if "grpc" in media_type else "",
        )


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


class MessageKind(StrEnum):
    TEXT = "text"
    BINARY = "binary"
    EVENT = "event"
    GRPC = "grpc"


@dataclass(frozen=True, kw_only=True)
class Message:
    """A WebSocket frame, an SSE event or a gRPC message."""

    sender: Sender
    kind: MessageKind
    body: Body
    time: float | None = None
    event: str | None = None
    event_id: str | None = None

    @cached_property
    def content(self) -> Content:
        media_type = "application/protobuf" if self.kind == MessageKind.GRPC else ""
        return Content(self.body, media_type=media_type)

    @property
    def data(self) -> Any:
        """The payload: fields where it decodes to some, otherwise text."""
        return self.content.value
