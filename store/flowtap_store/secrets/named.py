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

# What follows a secret's name. Each group is named for how its value is spelled.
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
_COMPLAINT = re.compile(
    r"(?=.* )(?:.* )?(?:is|are|must|can't|cannot|should|does|too|required|invalid|incorrect)\b", re.I
)
_ERRORS = re.compile(r'[eE]rrors?"\s*+:\s*+\{[^{}]*+\Z')


def by_name(text: str) -> Iterator[Span]:
    """Values that follow a secret's name: in JSON, code, queries, markup, headers and command lines."""
    lowered = text.encode("ascii", "replace").lower()  # Keeps every position, which str.lower does not.
    position = 0
    while hint := HINT.search(lowered, position):
        start, position = _name_around(text, hint.start())
        name = text[start:position]
        is_parameter = text[start - 1 : start] in ("?", "&") and name.lower() in SECRET_WHEN_LONG
        if not (is_secret_name(name) or is_parameter or name == "tokens"):
            continue
        if not (value := _value_after(text, start, position)):
            continue
        if value.lastgroup == "nested":
            spans, position = _nested(text, value.start("nested"), name)
        elif _COMPLAINT.match(value[value.lastgroup or 0], 0, 200) and _ERRORS.search(text, max(0, start - 500), start):
            continue
        else:
            spans = [_span_of(value)]
        for span in spans:
            if looks_generated(span.secret) if name == "tokens" else is_secret_parameter(name, span.secret):
                yield span
                position = max(position, span.end)


def _name_around(text: str, position: int) -> tuple[int, int]:
    """Between quotes, a name may have spaces."""
    before = text[max(0, position - 100) : position][::-1]
    opening, closing = _QUOTED_NAME_START.match(before), _QUOTED_NAME_END.match(text, position)
    if opening and closing:
        return position - opening.end(), closing.end()
    return position - _length(_NAME_START, before), position + _length(_NAME_END, text, position)


def _length(pattern: re.Pattern[str], text: str, position: int = 0) -> int:
    return len(match[0]) if (match := pattern.match(text, position)) else 0


def _value_after(text: str, start: int, end: int) -> re.Match[str] | None:
    before = text[start - 1 : start] or "\n"
    if text[start:end].lower() == "bearer" and (token := _AFTER_BEARER.match(text, end)):
        return token
    if text[end : end + 1] in ('"', "'"):
        return _AFTER_QUOTED_NAME.match(text, end)
    if before == "<" or (before == ":" and "<" in text[max(0, start - 20) : start].rpartition("/")[2]):
        return _AFTER_TAG.match(text, end)
    if text.endswith("name=", 0, start) and (part := _AFTER_PART_NAME.match(text, end)):
        return part
    if value := _AFTER_ASSIGNMENT.match(text, end):
        return value
    value = (_AFTER_LISTED_NAME if before in ",({" else _AFTER_PARAMETER).match(text, end)
    if not value and text.startswith("--", start):
        return _AFTER_FLAG.match(text, end)
    starts_line = (text[max(0, start - 40) : start].rstrip(" \t") or "\n").endswith("\n")
    return value or (_AFTER_LINE_START.match(text, end) if starts_line else None)


def _span_of(value: re.Match[str]) -> Span:
    spelling = value.lastgroup or ""
    (start, end), secret = value.span(spelling), value[spelling]
    if scheme := SCHEME.match(secret):
        start, secret = start + scheme.end(), secret[scheme.end() :]
    if spelling.startswith("json"):
        secret = re.sub(r"(?:\\u[0-9a-fA-F]{4})+|\\[\"\\/nrtbf]", lambda escape: unescape(escape[0]), secret)
    elif spelling == "parameter":
        secret = unquote_plus(secret, errors="surrogateescape")
    elif spelling in ("element", "attribute"):
        secret = html.unescape(secret)
    return Span(start, end if secret.strip() else start, secret)


def _nested(text: str, start: int, container: str) -> tuple[list[Span], int]:
    """Under a secret's name: the items of a list, and the fields that hold a value. Also return where it ends."""
    spans: list[Span] = []
    keys: list[str | None] = []
    for token in _NESTED_TOKEN.finditer(text, start):
        if token["open"]:
            keys.append(keys[-1] if keys else None)
        elif token["close"]:
            keys.pop()
            if not keys:
                return spans, token.end()
        elif token["key"]:
            keys[-1] = token["key"][1:-1]
        elif (key := keys[-1]) is None:
            spans += [] if _COMPLAINT.match(token["json"] or "", 0, 200) else [_span_of(token)]
        elif is_secret_within(container if token["json"] else "", key):
            spans.append(_span_of(token))
        else:
            spans += _within(token)
    return spans, len(text)


def _within(token: re.Match[str]) -> Iterator[Span]:
    if token["json"] and '"' not in token["json"]:
        offset = token.start("json")
        yield from (Span(start + offset, end + offset, secret) for start, end, secret in by_name(token["json"]))
