"""URLs, taken apart and put together without changing how they are written."""

import re

DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}

# RFC 3986, appendix B. Unlike urlsplit it accepts any text and strips nothing.
_URL = re.compile(
    r"(?:(?P<scheme>[^:/?#]+):)?"
    r"(?://(?:(?P<userinfo>[^/?#]*)@)?(?P<host>\[[^]/?#]*]|(?:<secret:\w++>|[^:/?#])*+)(?::(?P<port>[^/?#]*))?)?"
    r"(?P<path>[^?#]*)(?:\?(?P<query>[^#]*))?(?:#(?P<fragment>.*))?",
    re.DOTALL,
)


def split_url(url: str) -> re.Match[str]:
    """Find a URL's `scheme`, `userinfo`, `host`, `port`, `path`, `query` and `fragment`."""
    match = _URL.match(url)
    assert match, "every part of the pattern is optional"
    return match


def host_in_url(host: str) -> str:
    """Return a host as a URL writes it. An IPv6 address gets brackets."""
    if ":" in host and not host.startswith("["):
        return f"[{host}]"
    return host


def join_url(scheme: str, host: str, port: int | None, target: str = "") -> str:
    """Build a URL. The scheme's default port is left out."""
    authority = host_in_url(host)
    if port not in (None, DEFAULT_PORTS.get(scheme)):
        authority += f":{port}"
    if target and not target.startswith(("/", "?")):
        target = f"/{target}"
    return f"{scheme}://{authority}{target}"
