"""URL globs. `*` stands for any text, and letter case is ignored. The scheme and the query may be left out."""

import re
from urllib.parse import unquote

import re2

from flowtap_store.errors import UsageError
from flowtap_store.filter.filter import Filter
from flowtap_store.model.flow import Flow
from flowtap_store.model.text import LABEL, utf8
from flowtap_store.model.url import DEFAULT_PORTS

_MAX_LENGTH = 2000
_SCHEME = re.compile(r"([a-z*]+)://", re.IGNORECASE)
# Answers show these in URLs, so they arrive here when one is pasted.
_WILDCARD = re.compile(rf"(\*+|\{{id}}|{LABEL.pattern})")


class UrlGlob(Filter):
    def __init__(self, glob: str) -> None:
        """
        Raises:
            UsageError: It can match no HTTP URL.
        """
        self.text = glob
        written = _SCHEME.match(glob)
        rest = glob[written.end() if written else 0 :].partition("#")[0]
        scheme = _compile(_source(written[1].lower().replace("ws", "http") if written else "*"))
        self._schemes = [name for name in ("http", "https") if scheme.fullmatch(utf8(name))]
        if not rest or not self._schemes or len(glob) > _MAX_LENGTH:
            raise UsageError("Give the url as a glob such as https://api.shop.test/cart* or */cart.")
        host, slash, path = rest.partition("/")
        if not host or (slash and host.startswith("*.")):
            # Here a star stays within the host, so that *.shop.test/* leaves every other host alone.
            hosts = _source(host or "*", star="[^/]*")
            urls = hosts + _source(slash + path)
        else:
            before_star, star, _ = host.partition("*")
            hosts = _source(before_star + star)
            urls = _source(rest) + ("" if slash else "(?:/.*)?")
        self._hosts, self._urls = _compile(hosts), _compile(urls)
        self.names_hosts = not self._hosts.fullmatch(b"")
        """False where it may match any host at all."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UrlGlob) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"UrlGlob({self.text!r})"

    def matches(self, flow: Flow) -> bool:
        request = flow.request
        return self.matches_url(request.scheme.replace("ws", "http"), request.host, request.port or 0, request.target)

    def matches_url(self, scheme: str, host: str, port: int, target: str) -> bool:
        path = target.partition("?")[0]
        return scheme in self._schemes and any(
            self._urls.fullmatch(utf8(authority + spelling))
            for authority in _authorities(scheme, host, port)
            for spelling in {target, path, unquote(target), unquote(path)}
        )

    def covers(self, host: str, port: int) -> bool:
        """Whether some URL of this host may match."""
        authorities = (authority for scheme in self._schemes for authority in _authorities(scheme, host, port))
        return any(self._hosts.fullmatch(utf8(authority)) for authority in authorities)


def _authorities(scheme: str, host: str, port: int) -> list[str]:
    name = f"[{host}]" if ":" in host else host
    return [f"{name}:{port}", name] if port == DEFAULT_PORTS[scheme] else [f"{name}:{port}"]


def _source(glob: str, star: str = ".*") -> str:
    def translated(piece: str) -> str:
        if not _WILDCARD.fullmatch(piece):
            return re.escape(piece)
        return star if piece.startswith("*") else "[^/]+"

    return "".join(map(translated, _WILDCARD.split(glob)))


def _compile(source: str) -> "re2._Regexp":
    return re2.compile(utf8(f"(?is){source}"))
