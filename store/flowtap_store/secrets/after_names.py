"""Credentials that follow their name in text that has no fields: code, settings, command lines and prose."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote_plus

from flowtap_store.secrets.fields import Field
from flowtap_store.secrets.judging import Context, judge_value
from flowtap_store.secrets.names import NameKind, kind_of
from flowtap_store.secrets.spans import JSON_ESCAPE, Span, unescape


class _Syntax(NamedTuple):
    """A way in which a value follows its name. The name of each group says how the value is escaped."""

    pattern: re.Pattern[str]
    most: NameKind = NameKind.CHOSEN
    """Where the syntax is also that of ordinary text, the name counts for no more than this."""


def _syntax(pattern: str, most: NameKind = NameKind.CHOSEN) -> _Syntax:
    return _Syntax(re.compile(pattern, re.VERBOSE), most)


_QUOTED = (
    r"""(?: "(?![\s,:\]}]) (?P<json>(?:[^"\\\n]|\\.)*+) (?:"|\Z) | '(?P<single>[^'\n]*+)' | `(?P<tick>[^`\n]*+)` )"""
)
_WORD = r"""(?P<plain>[^\s"'`\\<]*[^\s"'`\\<.,;:)\]}])"""
_ASSIGNMENT = _syntax(rf"""(?:["']]?)? [ \t]{{0,20}} (?::=|=>|[:=]) [ \t]{{0,20}} {_QUOTED}""")
_NUMBER = _syntax(r"""["'] \s*+:\s*+ (?P<number>[0-9]++)""")
_PAIR = _syntax(rf"""["']? ,?\s++ ["']?[vV]alue["']? [ ]?[:=][ ]*+ (?:{_QUOTED}|{_WORD})""")
_NEXT_ARGUMENT = _syntax(rf"""["'] ,[ ]? {_QUOTED}""", NameKind.NOT_WORDS)
_PART = _syntax(
    r""" "? (?:;[^\r\n]{0,300}+)? (?:\r?\n[\w-]++:[^\r\n]*+){0,4} \r?\n\r?\n (?P<part>(?:[^\r\n]|\r?\n(?!--))++)"""
)
_PARAMETER = _syntax(r"""=(?!=)(?P<parameter>(?:<secret:\w{12}>|[^\s&;\#"'`<>\\])++)""")
# A line of an environment file. Its value goes on past a sign that would end a parameter.
_VARIABLE = _syntax(
    r"""=(?P<plain> [^\s&;\#"'`<\\]*+ (?: (?!&\#?\w++;|[&;][A-Z_]++=) [&;\#]++ [^\s&;\#"'`<\\]++ )++ )"""
)
# As in `Login{user=a,password=b}`, but not an assignment in minified script.
_LISTED = _syntax(
    r"""=(?![\w$]{1,2}[.(,)}\[]|[=!\[{(]|(?:this|null|void|function|new)\b)(?P<plain>[^\s,&;)}"'<>\\]++)"""
)
_FLAG = _syntax(rf"""[ ]++(?!-)(?:{_QUOTED}|(?P<plain>[^\s"\\]++))""")
_LINE = _syntax(r"""(?::|[ \t]++=)[ \t]*+(?![|>]-?\s)(?P<line>[^\r\n"\\]++)(?<![,;{(\[])""")
_IN_A_SENTENCE = _syntax(rf"""(?:[ ]?[:=：][ ]?|[ ](?:is|was|to):?[ ]) (?:{_QUOTED}|{_WORD})""", NameKind.NOT_WORDS)
_NEXT_WORD = _syntax(
    rf"""[ ]++ (?=\S{{0,40}}[0-9])(?=\S{{0,40}}[A-Za-z])(?=\S{{8}}) (?:{_QUOTED}|{_WORD})""", NameKind.NOT_WORDS
)
_BEARER = _syntax(r"[ ]++(?P<plain>(?a:(?=[\w.~+/-]{0,40}[0-9])[\w.~+/=-]{12,}+|[\w.~+/=-]{20,}+))")
_CODE = re.compile(
    r"(?:await |new )?[A-Za-z_$][A-Za-z_$.]*+[(\[]|[a-z_$]{1,12}\.[A-Za-z_.]+\b(?!\w)|\$[a-z]\w{0,2}\b|[{\[(!]"
)
_MINIFIED_CODE = re.compile(r"[!(\[{]|[\w$]{1,2}(?![\w$-])|(?:this|null|void|function|new)\b")
_TAKES_A_VALUE = re.compile(r"""(?:name|key)["']?[ ]?[:=][ ]*["']?$""", re.IGNORECASE)


def after_name(text: str, start: int, end: int, context: Context) -> Span | None:
    """Find the secret that follows the name from `start` to `end`."""
    kind = kind_of(text[start:end])
    for syntax in _syntaxes(text, start, end):
        match = syntax.pattern.match(text, end)
        if not match:
            continue
        group = match.lastgroup or ""
        if group in ("plain", "line", "parameter") and _is_code(match[group], text[start - 1 : start], context):
            return None
        if match[group].endswith("=") and text.startswith(("+", " +"), match.end()):  # `cookie = "name=" + value`
            return None
        if group == "number" and kind == NameKind.TOKEN:
            return None
        is_parameter = syntax in (_PART, _FLAG) or (syntax is _PARAMETER and text[start - 1 : start] in "?&#-")
        # A sentence in a request's text is no more a password than one in an answer.
        context = context._replace(is_parameter=is_parameter, is_request=context.is_request and syntax is _PART)
        field = Field("", _unescaped(match[group], group), *match.span(group))
        if kind == NameKind.CODE and field.value.isdigit():
            return judge_value(kind, field, context)
        return judge_value(min(kind, syntax.most), field, context)
    return None


def _syntaxes(text: str, start: int, end: int) -> Iterator[_Syntax]:
    """Yield the syntaxes that the value may have, judging by what is before its name. The first match counts."""
    before = text[max(0, start - 40) : start]
    if text[start:end].lower() == "bearer":
        yield _BEARER
    if _TAKES_A_VALUE.search(before):
        yield from (_PART, _PAIR)
    yield _ASSIGNMENT
    if text.startswith(('"', "'"), end):
        yield from (_NUMBER, _NEXT_ARGUMENT)
        return
    if before.endswith(("\n", "export ")) and text[start:end].isupper():
        yield _VARIABLE
    if before.endswith((",", "(", "{")):
        yield _LISTED
    else:
        yield _PARAMETER
    indentation = before.rstrip(" \t-")
    if text.startswith("--", start):
        yield _FLAG
    elif not indentation or indentation.endswith("\n"):
        yield _LINE
    yield from (_IN_A_SENTENCE, _NEXT_WORD)


def _is_code(value: str, character_before_name: str, context: Context) -> bool:
    """Whether an unquoted value is an expression, such as `request.form["pw"]`. In a query it never is."""
    if character_before_name in ("?", "&"):
        return False
    if context.is_script and _MINIFIED_CODE.match(value):
        return True
    return _CODE.match(value) is not None and not re.search(r"[0-9]", value.partition(" ")[0][:20])


def _unescaped(value: str, group: str) -> str:
    if group == "json":
        return JSON_ESCAPE.sub(lambda escape: unescape(escape[0]), value)
    if group == "parameter":
        return unquote_plus(value, errors="surrogateescape")
    return value
