"""Field paths: the one notation for a part of a flow, such as `request.body.items[0].sku`.

- Whatever `format_path` prints, `parse_path` or `parse_pattern` reads back, and it is JMESPath too.
- A path may leave hyphens, digits and non-ASCII names unquoted, and write header names in any letter case.
- A path goes on into text that has parts: JSON or XML in a string, and the segments of a URL's path.
"""

import json
import re
from enum import Enum
from itertools import islice
from typing import Any, cast

from flowtap_store.errors import NotFoundError, closest_match
from flowtap_store.model.body import Body
from flowtap_store.model.content import Content
from flowtap_store.model.json_values import JSON_STRING, Path
from flowtap_store.model.repeats import Repeated, SingleFields, SingleText
from flowtap_store.model.text import utf8


class Wildcard(Enum):
    """A step that stands for every item of a list, or for every field of an object."""

    EACH_ITEM = "[*]"
    ANY_NAME = ".*"

    __hash__ = object.__hash__  # That of `Enum` is Python code, and analyses look up a path for every value.


type PathPattern = tuple[str | int | Wildcard, ...]
"""A path that may stand for many, such as `items[*].sku`."""

EMBEDDED_STARTS = ("{", "[", "<")
"""How a string starts if it holds JSON or XML."""

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_STEP = re.compile(
    rf"""
      \. (?P<name>[\w$:-]+)
    | \. (?P<quoted>{JSON_STRING})
    | \[ (?P<index>-?[0-9]{{1,12}}) ]
    | (?P<each_item>\[\*?])
    | (?P<any_name>\.\*)
    """,
    re.VERBOSE,
)
_LISTED_NAMES = 20


def format_path(path: PathPattern) -> str:
    """Write a path as text."""
    return "".join(map(_format_step, path)).removeprefix(".")


def _format_step(step: str | int | Wildcard) -> str:
    if isinstance(step, Wildcard):
        return step.value
    if isinstance(step, int):
        return f"[{step}]"
    return f".{format_name(step)}"


def format_name(name: str) -> str:
    """Write one name of a path, in quotes if JMESPath needs them."""
    if _IDENTIFIER.fullmatch(name):
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable())


def parse_path(text: str) -> Path | None:
    """Read a path to one value. Return None for anything else, such as a projection."""
    pattern = parse_pattern(text)
    if pattern is None or any(isinstance(step, Wildcard) for step in pattern):
        return None
    return cast(Path, pattern)


def parse_pattern(text: str) -> PathPattern | None:
    """Read a path that may have `[*]` and `.*`. Return None for anything else."""
    dotted = f".{text.strip()}"
    steps: list[str | int | Wildcard] = []
    position = 0
    while position < len(dotted):
        match = _STEP.match(dotted, position)
        if not match:
            return None
        try:
            steps.append(_read_step(match))
        except ValueError:
            return None
        position = match.end()
    match steps:
        case ["original", _, "headers" | "trailers", str(header_name), *_]:
            steps[3] = header_name.lower()
        case ["request" | "response", "headers" | "trailers", str(header_name), *_]:
            steps[2] = header_name.lower()
    return tuple(steps)


def _read_step(match: re.Match[str]) -> str | int | Wildcard:
    match match.lastgroup:
        case "name":
            return match["name"]
        case "quoted":
            return str(json.loads(match["quoted"]))
        case "index":
            return int(match["index"])
        case "each_item":
            return Wildcard.EACH_ITEM
        case _:
            return Wildcard.ANY_NAME


def is_within(path: Path, pattern: PathPattern) -> bool:
    """Whether `path` leads to what `pattern` names, or to something inside that."""
    if len(path) < len(pattern):
        return False
    steps = zip(pattern, path, strict=False)
    return all(isinstance(wanted, Wildcard) or wanted == step for wanted, step in steps)


def embedded_fields(text: str) -> dict[str, Any] | list[Any] | None:
    """Return the fields of the JSON or XML that a string holds, or None."""
    if not text.startswith(EMBEDDED_STARTS):
        return None
    content = Content(Body(utf8(text)))
    if not content.has_fields:
        return None
    fields: dict[str, Any] | list[Any] = content.value
    return fields


def parts_of(value: Any) -> Any:
    """Return what a path can go on into: the value itself, or the parts of a text. `path[1]` is the first segment."""
    if not isinstance(value, str):
        return value
    if value.startswith("/"):
        return value.split("/")
    return embedded_fields(value)


def items_of(value: Any) -> Any:
    """Return what an index or `[*]` goes into. That is `parts_of`, but a name that may repeat is a list of one."""
    parts = parts_of(value)
    if isinstance(value, SingleFields | SingleText) and not isinstance(parts, list):
        return [value]
    return parts


def value_at(root: Any, path: Path) -> Any:
    """Return the value that a path leads to.

    Raises:
        NotFoundError: It leads nowhere. The message says where it ends and what is there.
    """
    value = root
    for depth, step in enumerate(path):
        container = _container_for(step, value)
        try:
            value = container[step]
        except (LookupError, TypeError):
            raise MissingFieldError(path, depth, container or value) from None
    return value


def values_at(root: Any, pattern: PathPattern, *, missing: Any) -> list[Any]:
    """Return each value that a pattern leads to, with `missing` for each branch that ends early."""
    values = [root]
    for step in pattern:
        parents = values
        values = []
        for parent in parents:
            if type(parent) is dict and isinstance(step, str):  # By far the most common step.
                values.append(parent.get(step, missing))
                continue
            if type(parent) is list and step is Wildcard.EACH_ITEM:
                values += parent or [missing]
                continue
            steps = _steps_for(step, parent, ())
            if not steps:
                values.append(missing)
            for found in steps:
                try:
                    values.append(_container_for(found, parent)[found])
                except (LookupError, TypeError):
                    values.append(missing)
    return values


def _container_for(step: str | int, value: Any) -> Any:
    """Return what a step from `value` is looked up in."""
    if isinstance(step, int):
        return items_of(value)
    container = parts_of(value)
    if isinstance(container, Repeated) and isinstance(step, str) and container.named(step):
        return {step: container.named(step)}
    return container


def paths_matching(root: Any, pattern: PathPattern) -> list[Path]:
    """Put each index or name that `root` has in place of the wildcards. The steps after the last one need not exist.

    Raises:
        NotFoundError: The path to a wildcard leads nowhere.
    """
    paths: list[Path] = [()]
    for step in pattern:
        longer: list[Path] = []
        for path in paths:
            longer += [(*path, found) for found in _steps_for(step, root, path)]
        paths = longer
    return paths


def _steps_for(step: str | int | Wildcard, root: Any, path: Path) -> list[str | int]:
    if not isinstance(step, Wildcard):
        return [step]
    value = value_at(root, path)
    if step is Wildcard.EACH_ITEM and isinstance(items_of(value), list):
        return list(range(len(items_of(value))))
    if step is Wildcard.ANY_NAME and isinstance(parts_of(value), dict):
        return list(parts_of(value))
    return []


class MissingFieldError(NotFoundError):
    """A path leads nowhere. `similar_name` is the field that may have been meant."""

    def __init__(self, path: Path, depth: int, last_value: Any) -> None:
        self.similar_name = _similar_name(str(path[depth]), last_value)
        last_found = format_path(path[:depth]) or "the flow"
        message = f"Nothing at {format_path(path)}: {last_found} {_describe(last_value)}"
        if self.similar_name:
            message += f" Did you mean {format_name(self.similar_name)}?"
        super().__init__(message)


def _similar_name(missing: str, fields: Any) -> str | None:
    if not isinstance(fields, dict):
        return None
    names: list[str] = [name[:80] for name in islice(fields, 1000)]
    return closest_match(missing[:80], names)


def _describe(value: Any) -> str:
    if value is None:
        return "is null."
    if isinstance(value, list):
        return f"is a list of {len(value)}."
    if not isinstance(value, dict) or not value:
        return "has no fields."
    names = [format_name(name)[:60] for name in list(value)[:_LISTED_NAMES]]
    if len(value) > _LISTED_NAMES:
        names.append("…")
    return f"has {', '.join(names)}."
