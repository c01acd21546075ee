"""Sending a request to another origin."""

import ipaddress
import re
from dataclasses import replace

from flowtap_store.errors import UsageError
from flowtap_store.http.outbound import HTTP_SCHEMES
from flowtap_store.model.sides import Request
from flowtap_store.model.url import join_url, split_url

_ORIGIN = re.compile(
    r"(?P<scheme>https?|wss?)://(?P<host>(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?|\[[0-9a-f:.]+])(?::(?P<port>[0-9]{1,5}))?/?"
)


def read_origin(text: str) -> str:
    """Return an origin as `Request.origin` writes it.

    Raises:
        UsageError: The text is anything but a scheme, a host and perhaps a port.
    """
    parts = _ORIGIN.fullmatch(text.strip().lower())
    if not parts or not 0 < int(parts["port"] or 1) < 2**16:
        raise UsageError(
            "to is an origin, such as https://staging.shop.test or http://localhost:3000, with no path or user. "
            "To change the path, set request.path."
        )
    port = int(parts["port"]) if parts["port"] else None
    return join_url(HTTP_SCHEMES[parts["scheme"]], parts["host"], port)


def host_and_port(origin: str) -> tuple[str, int]:
    request = Request(method="GET", url=origin)
    return request.host, request.port or 0


def host_of(authority: str) -> str:
    """Return the host of `shop.test:8443` or `[::1]:80`, as `Request.host` has it."""
    host, _ = host_and_port(f"//{authority}")
    return host


def is_loopback(origin: str) -> bool:
    host, _ = host_and_port(origin)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def moved_to(request: Request, origin: str) -> Request:
    """Return the request as it goes to another origin. The headers that name the host follow."""
    moved = replace(request, url=origin + request.url[split_url(request.url).start("path") :])
    headers = request.headers
    for name, value in {"host": moved.authority, ":authority": moved.authority, ":scheme": moved.scheme}.items():
        if headers.get(name) is not None:
            headers = headers.with_value(name, value)
    return replace(moved, headers=headers)
