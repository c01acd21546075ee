"""Credentials that follow their name, in any text.

Working on text, not on parsed fields, also covers JSON that was cut short, JSON inside a string, and markup.
The scan jumps from one hint of a name to the next, and looks at what surrounds it. It runs in linear time.
"""

import html
import re
from collections.abc import Iterator
from urllib.parse import unquote_plus

from flowtap_store.model.json_values import JSON_STRING
from flowtap_store.secrets.names import (
    HINT,
    SECRET_WHEN_LONG,
    is_secret_name,
    is_secret_parameter,
    is_secret_within,
    looks_generated,
)
from flowtap_store.secrets.spans import Span, unescape

_NAME_END = re.compile(r"[\w.\[\]-]{0,64}+", re.ASCII)
_NAME_START = re.compile(r"[\w.\[\]-]{0,100}+", re.ASCII)
_NUMBER = r"-?[0-9][0-9.eE+-]*+"
_JSON_VALUE = rf'"(?P<json>(?:[^"\\]|\\.)*+)(?:"|\\?\Z)|(?P<plain>{_NUMBER})'
_PART_VALUE = (
    r"(?:;[^\r\n]{0,300}+)? (?:\r?\n[\w-]++:[^\r\n]*+){0,4} \r?\n\r?\n (?P<multipart>(?:[^\r\n]|\r?\n(?!--))++)"
)
_AFTER_PART_NAME = re.compile(_PART_VALUE, re.VERBOSE)
_QUOTED_NAME_START = re.compile(r"""[\w .-]{0,60}+(?=["'])""", re.ASCII)
_QUOTED_NAME_END = re.compile(r"""[\w .-]{0,60}+(?=["']\s*+(?::|,\s*+"[vV]alue"))""", re.ASCII)

# What follows a secret's name. The name of each group says how its value is escaped.
_AFTER_QUOTED_NAME = re.compile(
    rf"""
      "\s*+:\s*+ (?: {_JSON_VALUE} | (?P<nested>[\[{{]) )
    | "\s*+,\s*+"[vV]alue"\s*+:\s*+ "(?P<json_pair>(?:[^"\\]|\\.)*+)"
    | '\s*+:\s*+ '(?P<python>[^'"\n]*+)'
    | " {_PART_VALUE}
    | ["'] \s [^<>]{{0,200}}? \b(?:value|content)=["'] (?P<attribute>[^"'<>]*+)
    """,
    re.VERBOSE | re.DOTALL,
)
_AFTER_ASSIGNMENT = re.compile(
    r"""[ ]{0,4}[:=][ ]{0,4} (?: "(?![\s,:\]}]) (?P<json>(?:[^"\\\n]|\\.)*+)" | '(?P<python>[^'"\n]*+)' )""", re.VERBOSE
)
_AFTER_PARAMETER = re.compile(r"""=(?P<parameter>(?:<secret:\w{12}>|[^\s&;#"'<>\\])++)""")
_AFTER_TAG = re.compile(
    r'(?:\s[^<>]{0,200})?>(?:<!\[CDATA\[(?P<cdata>[^]]*+)|(?P<element>(?:[^<"]|"(?!\s*+[,:\]}]))++)</)'
)
_AFTER_LINE_START = re.compile(r":[ ]*+(?P<line>[^\r\n\"\\]++)(?<![,;{(\[])")
# As in `Login{user=a,password=b}`, but not an assignment in minified script.
_AFTER_LISTED_NAME = re.compile(
    r"=(?![\w$]{1,2}[.(,)}\[]|[=!\[{(]|(?:this|null|void|function|new)\b)(?P<plain>[^\s,&;)}\"'<>\\]++)"
)
_AFTER_FLAG = re.compile(r"[ ]++(?!-)(?:'(?P<python>[^'\"]*+)'|(?P<plain>[^\s\"\\]++))")
_AFTER_BEARER = re.compile(r"[ ]++(?P<plain>(?=[\w.~+/-]{0,40}[0-9])[\w.~+/=-]{12,}+|[\w.~+/=-]{20,}+)", re.ASCII)
SCHEME = re.compile(r"(?:bearer|basic|token|apikey|api-key|jwt|key|bot|oauth|negotiate|ntlm) +(?=\S)", re.I)
_NESTED_TOKEN = re.compile(rf"(?P<key>{JSON_STRING})\s*+:|{_JSON_VALUE}|(?P<open>[\[{{])|(?P<close>[]}}])", re.DOTALL)
_VALIDATION_MESSAGE = re.compile(
    r"(?=.* )(?:.* )?(?:is|are|must|can't|cannot|should|does|too|required|invalid|incorrect)\b", re.I
)
_JSON_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\[\"\\/nrtbf]")
_INSIDE_ERRORS = re.compile(r'[eE]rrors?"\s*+:\s*+\{[^{}]*+\Z')


def by_name(text: str) -> Iterator[Span]:
    """Find the values that follow a secret's name: in JSON, code, queries, markup, headers and command lines."""
    lowered = text.encode("ascii", "replace").lower()  # Keeps every position, which str.lower does not.
    position = 0
    while True:
        hint = HINT.search(lowered, position)
        if not hint:
            return
        start, position = _name_around(text, hint.start())
        name = text[start:position]
        if not _may_name_a_secret(name, text[start - 1 : start]):
            continue
        value = _value_after(text, start, position)
        if not value:
            continue
        if value.lastgroup == "nested":
            spans, position = _nested_secrets(text, value.start("nested"), name)
        elif _is_error_about_the_field(value, start):
            continue
        else:
            spans = [_value_span(value)]
        for span in spans:
            if _is_secret_value(name, span.secret):
                yield span
                position = max(position, span.end)


def _may_name_a_secret(name: str, character_before: str) -> bool:
    if is_secret_name(name) or name == "tokens":
        return True
    return character_before in ("?", "&") and name.lower() in SECRET_WHEN_LONG


def _is_secret_value(name: str, value: str) -> bool:
    if name == "tokens":  # They may also be the tokens of a language model.
        return looks_generated(value)
    return is_secret_parameter(name, value)


def _is_validation_message(text: str) -> bool:
    return _VALIDATION_MESSAGE.match(text, 0, 200) is not None


def _is_error_about_the_field(value: re.Match[str], name_start: int) -> bool:
    """Whether the value is a message, as in `"errors": {"password": "is too short"}`."""
    if not _is_validation_message(value[value.lastgroup or 0]):
        return False
    return _INSIDE_ERRORS.search(value.string, max(0, name_start - 500), name_start) is not None


def _name_around(text: str, position: int) -> tuple[int, int]:
    """Return the start and the end of the name at a position. Between quotes, a name may have spaces."""
    backwards = text[max(0, position - 100) : position][::-1]
    opening = _QUOTED_NAME_START.match(backwards)
    closing = _QUOTED_NAME_END.match(text, position)
    if opening and closing:
        return position - opening.end(), closing.end()
    start = position - _match_length(_NAME_START, backwards)
    end = position + _match_length(_NAME_END, text, position)
    return start, end


def _match_length(pattern: re.Pattern[str], text: str, position: int = 0) -> int:
    match = pattern.match(text, position)
    if not match:
        return 0
    return len(match[0])


def _value_after(text: str, start: int, end: int) -> re.Match[str] | None:
    """Match the value that follows the name from `start` to `end`."""
    for pattern in _value_patterns(text, start, end):
        value = pattern.match(text, end)
        if value:
            return value
    return None


def _value_patterns(text: str, start: int, end: int) -> Iterator[re.Pattern[str]]:
    """Yield the patterns that the value may have, judging by what surrounds its name. The first match counts."""
    before = text[start - 1 : start] or "\n"
    if text[start:end].lower() == "bearer":
        yield _AFTER_BEARER
    if text.startswith(('"', "'"), end):
        yield _AFTER_QUOTED_NAME
        return
    has_tag_prefix = before == ":" and "<" in text[max(0, start - 20) : start].rpartition("/")[2]
    if before == "<" or has_tag_prefix:
        yield _AFTER_TAG
        return
    if text.endswith("name=", 0, start):
        yield _AFTER_PART_NAME
    yield _AFTER_ASSIGNMENT
    if before in ",({":
        yield _AFTER_LISTED_NAME
    else:
        yield _AFTER_PARAMETER
    if text.startswith("--", start):
        yield _AFTER_FLAG
    elif _starts_a_line(text, start):
        yield _AFTER_LINE_START


def _starts_a_line(text: str, position: int) -> bool:
    before = text[max(0, position - 40) : position].rstrip(" \t")
    return not before or before.endswith("\n")


def _value_span(value: re.Match[str]) -> Span:
    """Return the span of a matched value, without a scheme such as `Bearer`. A blank value gets an empty span."""
    group = value.lastgroup or ""
    start, end = value.span(group)
    secret = value[group]
    scheme = SCHEME.match(secret)
    if scheme:
        start += scheme.end()
        secret = secret[scheme.end() :]
    if group.startswith("json"):
        secret = _JSON_ESCAPE.sub(lambda escape: unescape(escape[0]), secret)
    elif group == "parameter":
        secret = unquote_plus(secret, errors="surrogateescape")
    elif group in ("element", "attribute"):
        secret = html.unescape(secret)
    if not secret.strip():
        end = start
    return Span(start, end, secret)


def _nested_secrets(text: str, start: int, container: str) -> tuple[list[Span], int]:
    """Return the secrets in the JSON object or list that has a secret's name, and where that JSON ends."""
    spans: list[Span] = []
    keys: list[str | None] = []  # For each open bracket, the last key that was read.
    for token in _NESTED_TOKEN.finditer(text, start):
        if token["open"]:
            keys.append(keys[-1] if keys else None)
        elif token["close"]:
            keys.pop()
            if not keys:
                return spans, token.end()
        elif token["key"]:
            keys[-1] = token["key"][1:-1]
        elif _is_nested_secret(token, container, keys[-1]):
            spans.append(_value_span(token))
        elif keys[-1] is not None:
            spans += _secrets_in_string(token)
    return spans, len(text)


def _is_nested_secret(scalar: re.Match[str], container: str, key: str | None) -> bool:
    """Whether a scalar inside `container` is a secret. Its `key` is None if it is only the item of a list."""
    if key is None:
        return not _is_validation_message(scalar["json"] or "")
    if not scalar["json"]:  # A number is judged by its own key alone.
        return is_secret_within("", key)
    return is_secret_within(container, key)


def _secrets_in_string(token: re.Match[str]) -> Iterator[Span]:
    """Find the named secrets inside a JSON string, such as a URL."""
    string = token["json"]
    if string and '"' not in string:
        offset = token.start("json")
        for start, end, secret in by_name(string):
            yield Span(start + offset, end + offset, secret)
