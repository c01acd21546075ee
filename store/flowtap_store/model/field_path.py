"""Field paths: JMESPath over the view of a flow.

Whatever `format_path` prints, `parse_path` reads back. A plain path may also leave hyphens, digits and
non-ASCII names unquoted, and spell header names in any case.
"""

import json
import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.parser import ParsedResult

from flowtap_store.errors import NotFoundError, UsageError

type Path = tuple[str | int, ...]

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_STEP = re.compile(r'\.(?P<name>[\w$:-]+)|\.(?P<quoted>"(?:[^"\\]|\\.)*+")|\[(?P<index>-?[0-9]{1,12})]')
_LEFT_BARE = re.compile(
    r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|`[^`]*+`|(?<=\.)(?P<name>\w++(?:-\w++)+)"""
    r"|(?<=[=<>])\s*+(?P<literal>-?[0-9]++(?:\.[0-9]++)?|true|false|null)\b"
)


def format_path(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{_key(step)}" for step in path).removeprefix(".")


def _key(name: str) -> str:
    return name if _IDENTIFIER.fullmatch(name) else json.dumps(name, ensure_ascii=not name.isprintable())


def parse_path(text: str) -> Path | None:
    """Read a plain path. Return None for anything else, such as a projection."""
    dotted, position = f".{text.strip()}", 0
    steps: list[str | int] = []
    while position < len(dotted):
        if not (step := _STEP.match(dotted, position)):
            return None
        try:
            steps.append(step["name"] or (json.loads(step["quoted"]) if step["quoted"] else int(step["index"])))
        except ValueError:
            return None
        position = step.end()
    if steps[1:2] in (["headers"], ["trailers"]) and len(steps) > 2 and isinstance(steps[2], str):
        steps[2] = steps[2].lower()
    return tuple(steps)


def value_at(root: Any, path: Path) -> Any:
    """Follow a plain path.

    Raises:
        NotFoundError: It leads nowhere. The message says where it ends and what is there.
    """
    value = root
    for depth, step in enumerate(path):
        try:
            value = (None if isinstance(value, str) else value)[step]  # type: ignore[index]
        except (LookupError, TypeError):
            place = format_path(path[:depth]) or "the flow"
            raise NotFoundError(f"Nothing at {format_path(path)}: {place} {_offer(value, step)}") from None
    return value


def _offer(value: Any, wanted: str | int) -> str:
    if isinstance(value, list):
        return f"is a list of {len(value)}."
    if not isinstance(value, dict):
        return "is null." if value is None else "has no fields."
    names = list(value)
    closest = get_close_matches(str(wanted)[:80], [name[:80] for name in names[:1000]], n=1)
    listing = ", ".join(_key(name)[:60] for name in names[:20]) + (", …" if len(names) > 20 else "")
    return f"has {listing or 'no fields'}." + (f" Did you mean {_key(closest[0])}?" if closest else "")


def compile_expression(text: str) -> ParsedResult:
    """Compile JMESPath, quoting what people leave bare: hyphenated names, and what a comparison compares with."""

    def quoted(match: re.Match[str]) -> str:
        return _key(match["name"]) if match["name"] else f"`{match['literal']}`" if match["literal"] else match[0]

    path = parse_path(text)
    source = _LEFT_BARE.sub(quoted, text) if path is None else format_path(path)
    try:
        return jmespath.compile(source)
    except (JMESPathError, RecursionError):
        raise UsageError(
            "That is not a field path or valid JMESPath. Write it like response.body.items[0].id; "
            "in a comparison, put text in 'single quotes'."
        ) from None


def select(view: dict[str, Any], text: str) -> Any:
    # An answer names a part of a text, such as JSON in a string, as `country inside request.body.data`.
    if (path := parse_path(text) or parse_path(text.rpartition(" inside ")[2])) is not None:
        return value_at(view, path)
    try:
        return compile_expression(text).search(view)
    except (JMESPathError, TypeError, ValueError) as error:
        raise UsageError(f"The expression cannot be applied to this flow: {str(error)[:200]}") from error


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield every scalar and every empty container, with its path, in document order."""
    stack: list[tuple[Path, Any]] = [(path, value)]
    while stack:
        path, value = stack.pop()
        if value and isinstance(value, dict):
            stack.extend(((*path, name), child) for name, child in reversed(value.items()))
        elif value and isinstance(value, list):
            stack.extend(((*path, index), value[index]) for index in reversed(range(len(value))))
        else:
            yield path, value


def as_text(value: Any) -> str:
    """Text as it is, and anything else as compact JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
