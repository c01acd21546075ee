"""Credentials in the places that HTTP has for them: URLs, forms, headers and cookies."""

import base64
import re
from collections.abc import Iterator
from urllib.parse import unquote_plus

from flowtap_store.model.text import to_text
from flowtap_store.model.url import split_url
from flowtap_store.secrets.named import SCHEME
from flowtap_store.secrets.names import is_secret_name, is_secret_parameter
from flowtap_store.secrets.shapes import user_info
from flowtap_store.secrets.spans import Span

_PARAMETER = re.compile(r"(?:^|(?<=[&?#]))([^&=?#]*+)=([^&]*+)")


def in_form(text: str, start: int = 0, end: int | None = None) -> Iterator[Span]:
    """In a query or form only `&` ends a value, whatever else it holds."""
    for match in _PARAMETER.finditer(text, start, len(text) if end is None else end):
        if is_secret_parameter(unquote_plus(match[1][-300:]), match[2]):
            yield Span(*match.span(2), unquote_plus(match[2], errors="surrogateescape"))


def in_url(url: str) -> Iterator[Span]:
    parts = split_url(url)
    if parts["userinfo"]:
        yield from user_info(parts, "userinfo")
    for group in ("query", "fragment"):
        if parts[group]:
            yield from in_form(url, *parts.span(group))


_COOKIE = re.compile(r'(?:^|;)(?:[^=;]*+=)?\s*+"?(?P<value>[^;]*[^;"\s])?')
# Some proxies fold several cookies into one header, with commas.
_NEXT_COOKIE = r",\s*+[\w.-]{1,100}+="
_SET_COOKIE = re.compile(
    rf'(?:^(?:[^=;\n]*+=)?|{_NEXT_COOKIE})[ \t]*+"?(?P<value>(?:(?!{_NEXT_COOKIE})[^;\n])*(?!{_NEXT_COOKIE})[^;"\s])?',
    re.MULTILINE,
)
_ANY_SCHEME = re.compile(r"[A-Za-z][\w-]{0,30} +(?=\S)")
_URL_HEADERS = frozenset({"location", "content-location", "referer", ":path", "x-original-url"})


def in_header(name: str, value: str) -> Iterator[Span]:
    """What a header's name says about its value."""
    lowered = name.lower()
    if lowered in ("cookie", "set-cookie"):
        for cookie in (_COOKIE if lowered == "cookie" else _SET_COOKIE).finditer(value):
            if cookie["value"]:
                yield Span(*cookie.span("value"), cookie["value"])
    elif lowered in _URL_HEADERS:
        yield from in_url(value)
    elif is_secret_name(name) or (lowered.endswith(("-key", "-session")) and _is_key_header(lowered)):
        scheme = (_ANY_SCHEME if lowered.endswith("authorization") else SCHEME).match(value)
        start = scheme.end() if scheme else 0
        yield Span(start, len(value), value[start:])


def _is_key_header(name: str) -> bool:
    """Vendors name the header after themselves: `X-RapidAPI-Key`. A few other keys open nothing."""
    return not re.search(r"idempoten|websocket|cache|surrogate|public|partition|request|object|rate", name)


def basic_password(credentials: str) -> str | None:
    """The password inside HTTP Basic credentials."""
    try:
        _, colon, password = to_text(base64.b64decode(credentials, validate=True)).partition(":")
    except ValueError:
        return None
    return password if colon and password.isprintable() else None
