"""Credentials in the places that HTTP has for them: URLs, forms, headers and cookies."""

import base64
import re
import sys
from collections.abc import Iterator
from urllib.parse import unquote_plus

from flowtap_store.model.text import to_text
from flowtap_store.model.url import split_url
from flowtap_store.secrets.after_names import SCHEME
from flowtap_store.secrets.names import is_secret_name, is_secret_parameter
from flowtap_store.secrets.shapes import user_info
from flowtap_store.secrets.spans import Span

_PARAMETER = re.compile(r"(?:^|(?<=[&?#]))(?P<name>[^&=?#]*+)=(?P<value>[^&]*+)")
_COOKIE = re.compile(r'(?:^|;)(?:[^=;]*+=)?\s*+"?(?P<value>[^;]*[^;"\s])?')
# Some proxies fold several cookies into one header, with commas.
_NEXT_COOKIE = r",\s*+[\w.-]{1,100}+="
_SET_COOKIE = re.compile(
    rf'(?:^(?:[^=;\n]*+=)?|{_NEXT_COOKIE})[ \t]*+"?(?P<value>(?:(?!{_NEXT_COOKIE})[^;\n])*(?!{_NEXT_COOKIE})[^;"\s])?',
    re.MULTILINE,
)
_COOKIE_HEADERS = {"cookie": _COOKIE, "set-cookie": _SET_COOKIE}
_URL_HEADERS = frozenset({"location", "content-location", "referer", ":path", "x-original-url"})
_ANY_SCHEME = re.compile(r"[A-Za-z][\w-]{0,30} +(?=\S)")
_HARMLESS_KEY = re.compile(r"idempoten|websocket|cache|surrogate|public|partition|request|object|rate")


def in_form(text: str, start: int = 0, end: int = sys.maxsize) -> Iterator[Span]:
    """Find the secret parameters of a query or a form. There, only `&` ends a value."""
    for parameter in _PARAMETER.finditer(text, start, end):
        name = unquote_plus(parameter["name"][-300:])
        if is_secret_parameter(name, parameter["value"]):
            yield Span(*parameter.span("value"), unquote_plus(parameter["value"], errors="surrogateescape"))


def in_url(url: str) -> Iterator[Span]:
    """Find the secrets in a URL's user info, query and fragment."""
    parts = split_url(url)
    if parts["userinfo"]:
        yield from user_info(parts, "userinfo")
    for group in ("query", "fragment"):
        if parts[group]:
            yield from in_form(url, *parts.span(group))


def in_header(name: str, value: str) -> Iterator[Span]:
    """Find the secrets that a header's value holds because of the header's name."""
    lowered = name.lower()
    if lowered in _COOKIE_HEADERS:
        for cookie in _COOKIE_HEADERS[lowered].finditer(value):
            if cookie["value"]:
                yield Span(*cookie.span("value"), cookie["value"])
    elif lowered in _URL_HEADERS:
        yield from in_url(value)
    elif is_secret_name(name) or _is_vendor_key(lowered):
        start = _scheme_length(lowered, value)
        yield Span(start, len(value), value[start:])


def _is_vendor_key(name: str) -> bool:
    """Whether a header is a credential that a vendor named after itself, such as `X-RapidAPI-Key`."""
    return name.endswith(("-key", "-session")) and not _HARMLESS_KEY.search(name)


def _scheme_length(name: str, value: str) -> int:
    """Return the length of a scheme such as `Bearer ` at the start of a value. It stays readable."""
    pattern = _ANY_SCHEME if name.endswith("authorization") else SCHEME
    scheme = pattern.match(value)
    if not scheme:
        return 0
    return scheme.end()


def basic_password(credentials: str) -> str | None:
    """Return the password inside HTTP Basic credentials."""
    try:
        decoded = to_text(base64.b64decode(credentials, validate=True))
    except ValueError:
        return None
    _, colon, password = decoded.partition(":")
    if colon and password.isprintable():
        return password
    return None
