"""Fields: the places that many flows have in common.

A field is a path whose array indexes are `EACH`, so an item counts the same wherever it stands. `INSIDE` steps
into a text that has parts: JSON in a string, or the segments of a URL's path.
"""

import json
from collections import deque
from typing import Any, NamedTuple

from flowtap_store.classify import path_template
from flowtap_store.flow import Flow
from flowtap_store.paths import Path, format_path, value_at

EACH, INSIDE = -1, -2
URL_PATH: Path = ("request", "path")
MOST_VALUES = 10_000
"""Of one side of one flow."""

# Cookies are fields of their own, and the others only repeat the URL or the body.
_REDUNDANT_HEADERS = frozenset(
    {"cookie", "set-cookie", "content-length", "host", ":authority", ":method", ":path", ":scheme", ":status"}
)

type Field = Path
type Parts = dict[Path, Any]


class Spot(NamedTuple):
    """Where a value was seen."""

    flow: int
    path: Path


def field_of(path: Path) -> Field:
    return tuple(EACH if isinstance(step, int) else step for step in path)


def format_field(field: Field) -> str:
    """A JMESPath that selects it, and in brackets what JMESPath cannot reach: `request.path (segment 2)`."""
    if INSIDE in field:
        outer, inner = field[: field.index(INSIDE)], field[field.index(INSIDE) + 1 :]
        return f"{format_field(outer)} ({inner[0] if outer == URL_PATH else f'JSON at {format_field(inner)}'})"
    steps = ("[*]" if step == EACH else "." * isinstance(step, str) + format_path((step,)) for step in field)
    return "".join(steps).removeprefix(".")


def request_parts(flow: Flow) -> Parts:
    """What the client chose to send."""
    view = flow.view["request"]
    parts: Parts = {(*URL_PATH, INSIDE, name): text for name, text in _segments(view["path"], ids_only=True).items()}
    return parts | {("request", "query"): view["query"]} | _side_parts(flow, "request")


def response_parts(flow: Flow) -> Parts:
    """What came back, or what went wrong instead."""
    parts: Parts = {("response", "status"): flow.status, ("error",): flow.failure}
    parts |= _side_parts(flow, "response") if flow.response else {}
    if flow.is_sse or flow.frames:
        parts.pop(("response", "body"), None)
        parts["messages",] = [{"data": message["data"]} for message in flow.view["messages"]]
    return parts


def _side_parts(flow: Flow, side: str) -> Parts:
    view = flow.view[side]
    headers = {name: value for name, value in view["headers"].items() if name not in _REDUNDANT_HEADERS}
    parts: Parts = {(side, "headers"): headers, (side, "cookies"): view["cookies"]}
    if flow.sides[side].content.complete:
        parts[side, "body"] = view["body"]
    return parts


def _segments(path: str, *, ids_only: bool = False) -> dict[str, str]:
    pairs = enumerate(zip(path.split("/"), path_template(path).split("/"), strict=True))
    return {f"segment {number}": text for number, (text, merged) in pairs if text != merged or not ids_only}


def _may_embed(path: Path) -> bool:
    """A cookie or a header is masked whole, names and all."""
    return INSIDE not in path and path[1:2] not in (("cookies",), ("headers",))


def _embedded(text: str) -> Any:
    try:
        return json.loads(text) if text.startswith(('{"', "[{", "{\n", "{ ")) else None
    except (ValueError, RecursionError):
        return None


def read_fields(parts: Parts, most_items: int) -> tuple[dict[Field, list[tuple[Path, Any]]], bool]:
    """Return every value by field, objects and arrays included, and whether some had to be left out."""
    found: dict[Field, list[tuple[Path, Any]]] = {}
    waiting = deque((path, path, value) for path, value in parts.items())
    is_cut = False
    for _ in range(MOST_VALUES):
        if not waiting:
            break
        field, path, value = waiting.popleft()
        if isinstance(value, str) and _may_embed(path) and (inner := _embedded(value)):
            found.setdefault(field, []).append((path, inner if isinstance(inner, dict) else {}))
            field, path, value = (*field, INSIDE), (*path, INSIDE), inner
        else:
            found.setdefault(field, []).append((path, value))
        if isinstance(value, dict):
            waiting.extend(((*field, name), (*path, name), child) for name, child in value.items())
        elif isinstance(value, list):
            is_cut |= len(value) > most_items
            waiting.extend(((*field, EACH), (*path, index), item) for index, item in enumerate(value[:most_items]))
    return found, is_cut or bool(waiting)


def value_in(flow: Flow, path: Path) -> Any:
    """
    Raises:
        NotFoundError: The path leads nowhere.
    """
    if INSIDE not in path:
        return value_at(flow.view, path)
    outer, inner = path[: path.index(INSIDE)], path[path.index(INSIDE) + 1 :]
    text = str(value_at(flow.view, outer))
    return value_at(_segments(text) if outer == URL_PATH else _embedded(text), inner)
