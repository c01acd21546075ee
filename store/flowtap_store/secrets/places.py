"""Credentials in the places that protocols have for them: URLs, forms, headers and cookies."""

import base64
import re
import sys
from collections.abc import Iterator

from flowtap_store.model.text import LABEL, to_text
from flowtap_store.model.url import split_url
from flowtap_store.secrets.fields import Field, form_groups
from flowtap_store.secrets.judging import NO_CONTEXT, SCHEME, Context, cookie_kind, judge_group, judge_value
from flowtap_store.secrets.names import IS_IDENTIFIER, NameKind, kind_of, words_of
from flowtap_store.secrets.shapes import user_info
from flowtap_store.secrets.spans import Span
from flowtap_store.secrets.values import UUID, is_placeholder

_COOKIE = re.compile(r'(?:^|;)(?:(?P<name>[^=;]*+)=)?\s*+"?(?P<value>[^;]*[^;"\s])?')
# Some proxies fold several cookies into one header, with commas.
_NEXT_COOKIE = r",\s*+[\w.-]{1,100}+="
_SET_COOKIE = re.compile(
    rf'(?:^|(?={_NEXT_COOKIE}),)(?:(?P<name>[^=;\n]*+)=)?[ \t]*+"?'
    rf'(?P<value>(?:(?!{_NEXT_COOKIE})[^;\n])*(?!{_NEXT_COOKIE})[^;"\s])?',
    re.MULTILINE,
)
_COOKIE_HEADERS = {"cookie": _COOKIE, "set-cookie": _SET_COOKIE}
_URL_HEADERS = frozenset({"location", "content-location", "referer", ":path", "x-original-url"})
_ANY_SCHEME = re.compile(r"[A-Za-z][\w-]{0,30} +(?=\S)")
_SUBPROTOCOL_PART = re.compile(r"(?:(?:[a-z][a-z0-9_-]{0,30}\.)++|(?i:bearer|token|auth)[_-])?+(?P<value>[^\s,]++)")
_RANDOM_HEADER_VALUE = re.compile(r"[\w+/-]{20,200}={0,2}")
_NAMES_A_THING = re.compile(r"cart|basket|order|checkout|last|recent|selected")
_MQTT_CONNECT = re.compile(rb"\x10.{1,4}\0(?:\x04MQTT|\x06MQIsdp).(?P<flags>.)", re.DOTALL)
_MQTT_PASSWORD_FLAG = 0x40
_IN_A_HEADER = Context(is_request=True, is_parameter=True)


def in_form(text: str, start: int = 0, end: int = sys.maxsize, context: Context = NO_CONTEXT) -> Iterator[Span]:
    """Find the secret parameters of a query or a form. There, only `&` ends a value."""
    context = context._replace(is_request=True, is_parameter=True)
    for group in form_groups(text, start, end):
        yield from judge_group(group, context)


def in_url(url: str, context: Context = NO_CONTEXT) -> Iterator[Span]:
    """Find the secrets in a URL's user info, query and fragment."""
    parts = split_url(url)
    if parts["userinfo"]:
        yield from user_info(parts, "userinfo")
    for group in ("query", "fragment"):
        if parts[group]:
            yield from in_form(url, *parts.span(group), context)


def is_telling_header(name: str) -> bool:
    """Whether a header may hold a secret because of its name."""
    lowered = name.lower()
    if kind_of(name) or lowered in _URL_HEADERS or lowered == "sec-websocket-protocol":
        return True
    words = words_of(name)
    return lowered.startswith("x-") and not (IS_IDENTIFIER.search(words) or words.endswith(("key", "token")))


def in_header(name: str, value: str) -> Iterator[Span]:
    """Find the secrets that a header's value holds because of the header's name."""
    lowered = name.lower()
    kind = kind_of(name)
    if kind in (NameKind.SPARED, NameKind.CHOSEN):
        yield from _judged(kind, Field(name, value, 0, len(value)))
    elif lowered in _COOKIE_HEADERS:
        for cookie in _cookies(lowered, value):
            yield from _judged(cookie_kind(cookie.name, cookie.value), cookie)
    elif lowered in _URL_HEADERS:
        yield from in_url(value)
    elif lowered == "sec-websocket-protocol":  # A browser can set no other header on a WebSocket.
        yield from _in_subprotocols(value)
    elif kind and LABEL.fullmatch(value):  # It is masked already, but is still a credential.
        yield Span(0, len(value), value)
    elif kind and not is_placeholder(value):
        if kind < NameKind.CODE and lowered.endswith(("-key", "-session", "auth")):
            kind = NameKind.TOKEN
        start = _scheme_length(lowered, value)
        yield from _judged(kind, Field(name, value[start:], start, len(value)))


def suspects_in_header(name: str, value: str, *, is_request: bool) -> Iterator[Span]:
    """Find generated values that may be credentials, but may as well be ids. They are masked only in their place."""
    lowered = name.lower()
    if lowered in _COOKIE_HEADERS:
        for cookie in _cookies(lowered, value):
            kind = cookie_kind(cookie.name, cookie.value)
            words = words_of(cookie.name)
            names_a_thing = IS_IDENTIFIER.search(words) or _NAMES_A_THING.search(words)
            if kind < NameKind.CODE and names_a_thing:
                yield from _judged(kind, cookie)
    elif is_request and lowered.startswith("x-") and _RANDOM_HEADER_VALUE.fullmatch(value):
        is_unknown = is_telling_header(name) and not kind_of(name)
        if is_unknown and not UUID.fullmatch(value):
            yield from _judged(NameKind.GENERATED, Field(name, value, 0, len(value)))


def _judged(kind: NameKind, field: Field) -> Iterator[Span]:
    span = judge_value(kind, field, _IN_A_HEADER)
    if span:
        yield span


def _cookies(header: str, value: str) -> Iterator[Field]:
    for cookie in _COOKIE_HEADERS[header].finditer(value):
        if cookie["value"]:
            yield Field((cookie["name"] or "").strip(), cookie["value"], *cookie.span("value"))


def _in_subprotocols(value: str) -> Iterator[Span]:
    previous = NameKind.NONE
    for part in _SUBPROTOCOL_PART.finditer(value):
        kind = max(min(previous, NameKind.NOT_WORDS), NameKind.GENERATED)
        yield from _judged(kind, Field("", part["value"], *part.span("value")))
        previous = kind_of(part[0])


def _scheme_length(name: str, value: str) -> int:
    """Return the length of a scheme such as `Bearer ` at the start of a value. It stays readable."""
    pattern = _ANY_SCHEME if name.endswith("authorization") else SCHEME
    scheme = pattern.match(value)
    if not scheme:
        return 0
    return scheme.end()


def mqtt_password(packet: bytes) -> str | None:
    """Return the password of an MQTT CONNECT packet that does not decode. It comes last, after its length."""
    header = _MQTT_CONNECT.match(packet)
    if header and header["flags"][0] & _MQTT_PASSWORD_FLAG:
        for start in range(header.end() + 2, len(packet)):
            if int.from_bytes(packet[start - 2 : start]) == len(packet) - start:
                return to_text(packet[start:])
    return None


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
