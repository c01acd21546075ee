"""URL globs. `*` stands for any text, and letter case is ignored. The scheme and the query may be left out."""

import re
from urllib.parse import unquote

import re2

from flowtap_store.errors import UsageError
from flowtap_store.filter.filter import Filter
from flowtap_store.model.flow import Flow
from flowtap_store.model.text import LABEL, utf8
from flowtap_store.model.url import DEFAULT_PORTS, host_in_url

_MAX_LENGTH = 2000
_HTTP_SCHEMES = ("http", "https")
_SCHEME = re.compile(r"([a-z*]+)://", re.IGNORECASE)
# Besides stars: `{id}` and labels. Answers show those in URLs, and users paste such URLs as globs.
_WILDCARD = re.compile(rf"(\*+|\{{id}}|{LABEL.pattern})")


class UrlGlob(Filter):
    """Matches the flows whose whole URL fits a glob."""

    def __init__(self, glob: str) -> None:
        """Compile a glob.

        Raises:
            UsageError: It can match no HTTP URL.
        """
        self.text = glob
        self._schemes, rest = _split_off_schemes(glob)
        rest = rest.partition("#")[0]
        if not rest or not self._schemes or len(glob) > _MAX_LENGTH:
            raise UsageError("Give the url as a glob such as https://api.shop.test/cart* or */cart.")
        host, slash, path = rest.partition("/")
        if not host or (slash and host.startswith("*.")):
            # Here a star stays within the host, so that *.shop.test/* leaves every other host alone.
            hosts = _to_regex(host or "*", star="[^/]*")
            urls = hosts + _to_regex(slash + path)
        else:
            before_star, star, _ = host.partition("*")
            hosts = _to_regex(before_star + star)
            urls = _to_regex(rest)
            if not slash:  # A host alone stands for all of its paths.
                urls += "(?:/.*)?"
        self._hosts = _compile(hosts)
        self._urls = _compile(urls)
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
        """Whether an HTTP URL matches: with or without its query, and as sent or percent-decoded."""
        if scheme not in self._schemes:
            return False
        path = target.partition("?")[0]
        endings = {target, path, unquote(target), unquote(path)}
        for authority in _authorities(scheme, host, port):
            if any(self._urls.fullmatch(utf8(authority + ending)) for ending in endings):
                return True
        return False

    def covers(self, host: str, port: int) -> bool:
        """Whether some URL of this host may match."""
        authorities = []
        for scheme in self._schemes:
            authorities += _authorities(scheme, host, port)
        return any(self._hosts.fullmatch(utf8(authority)) for authority in authorities)


def _split_off_schemes(glob: str) -> tuple[list[str], str]:
    """Return the HTTP schemes that a glob allows, and the rest of the glob."""
    written = _SCHEME.match(glob)
    if not written:
        return list(_HTTP_SCHEMES), glob
    pattern = _compile(_to_regex(written[1].lower().replace("ws", "http")))
    schemes = [scheme for scheme in _HTTP_SCHEMES if pattern.fullmatch(utf8(scheme))]
    return schemes, glob[written.end() :]


def _authorities(scheme: str, host: str, port: int) -> list[str]:
    """Return the ways in which a URL may write this host and port."""
    name = host_in_url(host)
    if port == DEFAULT_PORTS[scheme]:
        return [f"{name}:{port}", name]
    return [f"{name}:{port}"]


def _to_regex(glob: str, star: str = ".*") -> str:
    regex = ""
    for piece in _WILDCARD.split(glob):
        if not _WILDCARD.fullmatch(piece):
            regex += re.escape(piece)
        elif piece.startswith("*"):
            regex += star
        else:
            regex += "[^/]+"
    return regex


def _compile(source: str) -> "re2._Regexp":
    return re2.compile(utf8(f"(?is){source}"))
