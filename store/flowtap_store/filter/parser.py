"""A filter's text to terms, and values back to text.

filter := term*                       all must hold
term   := ["-"] [key ":"] value ("," value)*
value  := ["~"] (word | "quoted text")
"""

import re
from dataclasses import dataclass

from flowtap_store.errors import UsageError

MAX_LENGTH = 20_000
MAX_VALUES = 250

_HOST_AND_PORT = r"(?!request\.|response\.)(?:localhost|[\w-]++(?:\.[\w-]++)++):[0-9]++(?:[/\s]|\Z)"
_PREFIX = re.compile(rf"(?P<minus>-(?=\S))?(?:(?!{_HOST_AND_PORT})(?P<key>[A-Za-z][A-Za-z_.-]*+):(?!//))?")
_FLOW_ID = re.compile(r"#[0-9]{1,18}(?=\s|\Z)")
_OPERATOR = re.compile(r"==|!=|<=?(?!secret:)|>=?|&&|\|\|?")
# Searched for as text, these would silently give a wrong answer.
_SLIPS = {
    re.compile(r"(?:(?:AND|OR|NOT|&&|\|\|?)\s|(?i:and|or|not)\s++-?[a-z.]++:|![a-z.]++:)"): (
        "A filter has no AND, OR or NOT. A space means and, status:404,500 means either, and -status:200 means not."
    ),
    re.compile(r"-?(?:(?:status|duration|size|entropy|id)(?:[<>]|!=)|status==?[1-5][0-9x]{2}\b|method==?[A-Z]{3})"): (
        "A filter key is followed by a colon: status:500, duration:>1s, -status:200."
    ),
}
_QUOTED = re.compile(r"""(?P<tilde>~)?(?P<quoted>"(?:[^"\\]|\\.)*+"|'[^']*+')(?=[\s,]|\Z)""", re.DOTALL)
_UNCLOSED = re.compile(r'~?"[^"]*+\Z')
_WORD = re.compile(r"[^\s,]*+")
_WORD_WITH_COMMAS = re.compile(r"\S*+")
_KEEPS_COMMAS = re.compile(r"""[~{\["]|[A-Za-z][\w+.-]*+://""")  # A regex, a piece of JSON or a URL.
_EXPRESSION_PIECE = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|`[^`]*+`|.""", re.DOTALL)
_SPACE = re.compile(r"\s*+")


@dataclass(frozen=True)
class Value:
    text: str
    is_regex: bool = False


@dataclass(frozen=True)
class Term:
    key: str | None
    values: tuple[Value, ...]
    negated: bool = False


def parse_filter(text: str) -> list[Term]:
    """
    Raises:
        UsageError: A quote is not closed, a value is missing, or the filter is too long.
    """
    if len(text) > MAX_LENGTH:
        raise UsageError(f"A filter has at most {MAX_LENGTH} characters. Search for a part of the value.")
    terms, position = [], 0
    while (position := _end(_SPACE, text, position)) < len(text):
        if advice := next((advice for slip, advice in _SLIPS.items() if slip.match(text, position)), None):
            raise UsageError(f'{advice} To search for such text, put it in "quotes".')
        prefix = _PREFIX.match(text, position)
        assert prefix, "every part of the pattern is optional"
        key = prefix["key"].lower() if prefix["key"] else "id" if _FLOW_ID.match(text, prefix.end()) else None
        values, position = (_expression if key == "json" else _values)(text, prefix.end())
        if not values:
            example = f"{key}:VALUE, with no space after the colon" if key else '"quotes" around punctuation'
            raise UsageError(f"A filter term has no value. Write {example}.")
        terms.append(Term(key, tuple(values), negated=bool(prefix["minus"])))
    if sum(len(term.values) for term in terms) > MAX_VALUES:
        raise UsageError(f"A filter has at most {MAX_VALUES} values. For ids, use a range: id:100..400.")
    return terms


def quote(value: str) -> str:
    """Write any text as one literal value."""
    if re.fullmatch(r"\w[\w./@-]*", value):
        return value
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return f'"\\{escaped}"' if value.startswith("~") else f'"{escaped}"'


def _end(pattern: re.Pattern[str], text: str, position: int) -> int:
    return match.end() if (match := pattern.match(text, position)) else position


def _values(text: str, position: int) -> tuple[list[Value], int]:
    values = []
    while True:
        if quoted := _QUOTED.match(text, position):
            value, position = _unquote(quoted["quoted"], is_regex=bool(quoted["tilde"])), quoted.end()
        elif _UNCLOSED.match(text, position):
            raise UsageError('A quote in the filter is not closed. Close it, or write \\" inside quotes.')
        else:
            end = _end(_WORD_WITH_COMMAS if _KEEPS_COMMAS.match(text, position) else _WORD, text, position)
            word, position = text[position:end], end
            value = Value(word.removeprefix("~"), word.startswith("~"))
        if value.text:
            values.append(value)
        if not text.startswith(",", position):
            return values, position
        position += 1


def _unquote(quoted: str, *, is_regex: bool) -> Value:
    inner = quoted[1:-1]
    if is_regex or inner.startswith("~"):
        return Value(inner if is_regex else inner[1:], is_regex=True)  # A regex reads \" as a quote itself.
    return Value(re.sub(r'\\(["\\~])', r"\1", inner) if quoted[0] == '"' else inner)


def _expression(text: str, position: int) -> tuple[list[Value], int]:
    """JMESPath has quotes and commas of its own. Unquoted, it runs to a space that is not part of it."""
    if _QUOTED.match(text, position):
        return _values(text, position)
    end, depth = len(text), 0
    for piece in _EXPRESSION_PIECE.finditer(text, position):
        depth += (piece[0] in ("(", "[", "{")) - (piece[0] in (")", "]", "}"))
        if piece[0].isspace() and depth <= 0 and not _is_beside_an_operator(text, piece.start()):
            end = piece.start()
            break
    return [Value(text[position:end])] if end > position else [], end


def _is_beside_an_operator(text: str, space: int) -> bool:
    return (
        text[:space].rstrip().endswith(tuple("=<>&|")) or _OPERATOR.match(text, _end(_SPACE, text, space)) is not None
    )
