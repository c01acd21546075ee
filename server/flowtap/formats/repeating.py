"""A recorded request, made ready for another program to send. curl and Python both start from here."""

import re
from dataclasses import dataclass

from flowtap.formats.urls import percent_encoded
from flowtap_store.errors import RefusedError
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import TOKEN, Headers
from flowtap_store.model.sides import Request
from flowtap_store.model.text import LABEL, to_text
from flowtap_store.units import format_size

_SCHEMES = {"http": "http", "https": "https", "ws": "http", "wss": "https"}
_LINE_BREAKS = re.compile(r"[\r\n\0]+")
# The sender frames the body itself, and what was meant for a proxy is not for the origin.
_NOT_REPEATED = ("content-length", "transfer-encoding", "proxy-connection", "proxy-authorization")


@dataclass(frozen=True)
class Repeat:
    method: str
    url: str
    """Printable ASCII."""
    headers: Headers
    body: bytes | None
    """None is no body, as opposed to one of length 0."""
    warnings: list[str]
    """How it differs from what was sent. They hold no captured text, so they are safe in a comment."""


def repeat_of(flow: Flow) -> Repeat:
    """
    Raises:
        RefusedError: It is not an HTTP request that can be repeated. The message holds no captured text.
    """
    request = flow.request
    if request.scheme not in _SCHEMES or not request.host or not TOKEN.fullmatch(request.method):
        raise RefusedError(f"Flow {flow.id} is left out: it is not an HTTP request.")
    if request.method == "CONNECT":
        raise RefusedError(f"Flow {flow.id} is left out: it is a tunnel, not a request.")
    url = percent_encoded(f"{_SCHEMES[request.scheme]}://{request.authority}{request.target}")
    headers, data = _headers(request), request.body.data
    has_body = data or request.headers.get("content-length") is not None or request.method in ("POST", "PUT", "PATCH")
    warnings = _warnings(request, [url, to_text(data), *(value for _, value in headers)])
    return Repeat(request.method, url, headers, data if has_body else None, warnings)


def _headers(request: Request) -> Headers:
    sendable = (pair for pair in request.headers.without(*_NOT_REPEATED) if TOKEN.fullmatch(pair[0]))
    headers = Headers((name, _LINE_BREAKS.sub(" ", value).strip(" \t")) for name, value in sendable)
    if headers.get("host", "").lower() == request.authority:
        headers = headers.without("host")
    if request.body.decompressed:
        headers = headers.without("content-encoding")
    if len(crumbs := headers.get_all("cookie")) > 1 and request.version in ("HTTP/2", "HTTP/3"):
        headers = headers.with_value("cookie", "; ".join(crumbs))
    if request.body.data and request.body.content_type and not headers.get("content-type"):
        headers = headers.with_value("Content-Type", _LINE_BREAKS.sub(" ", request.body.content_type))
    return headers


def _warnings(request: Request, texts: list[str]) -> list[str]:
    body, warnings = request.body, []
    if not body.is_recorded:
        warnings.append("The body was not recorded, so it is missing here.")
    if body.is_cut:
        warnings.append(f"Only {format_size(len(body.data))} of the body's {format_size(body.size)} were recorded.")
    if any(not TOKEN.fullmatch(name.removeprefix(":")) for name, _ in request.headers):
        warnings.append("A header with an invalid name is left out.")
    if body.fields is not None or any(map(LABEL.search, texts)):
        warnings.append("Secrets are masked. Put in their values, or export with reveal.")
    return warnings
