"""Fields: the places that many flows have in common.

A field is a path whose array indexes are `EACH`, so an item counts the same wherever it stands, and whose keys are
`ANY_KEY` where they are ids. `INSIDE` steps into a text that has parts: JSON, XML, or the segments of a URL's path.
"""

from collections import deque
from itertools import islice
from typing import Any, NamedTuple

from flowtap.analysis.evidence.embedded import embedded_fields
from flowtap.analysis.evidence.shapes import is_id
from flowtap_store.model.field_path import Path, format_path, value_at
from flowtap_store.model.flow import Flow
from flowtap_store.model.sides import Message
from flowtap_store.protocols.endpoints import path_template

EACH, INSIDE, ANY_KEY = -1, -2, -3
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


class Place(NamedTuple):
    """A field as it is reported."""

    path: str
    """JMESPath that selects it."""
    inside: str | None = None
    """Where in the text at `path` it is, which JMESPath cannot say: `segment 2`, `user.kind`."""

    def __str__(self) -> str:
        return f"{self.inside} inside {self.path}" if self.inside else self.path


def field_of(path: Path) -> Field:
    return tuple(EACH if isinstance(step, int) and step != INSIDE else step for step in path)


def ancestors(field: Field) -> list[Field]:
    return [field[:depth] for depth in range(1, len(field))]


def place_of(field: Field) -> Place:
    if INSIDE not in field:
        return Place(format_field(field))
    outer, inner = _around_inside(field)
    return Place(format_field(outer), str(inner[0]) if outer == URL_PATH else format_field(inner))


def format_field(field: Field) -> str:
    return "".join(map(_format_step, field)).removeprefix(".")


def _format_step(step: str | int) -> str:
    if step in (EACH, ANY_KEY):
        return "[*]" if step == EACH else ".*"
    return f"[{step}]" if isinstance(step, int) else f".{format_path((step,))}"


def _around_inside(path: Path) -> tuple[Path, Path]:
    position = path.index(INSIDE)
    return path[:position], path[position + 1 :]


def request_parts(flow: Flow) -> Parts:
    """What the client chose to send."""
    view = flow.view["request"]
    parts: Parts = {(*URL_PATH, INSIDE, name): text for name, text in _segments(view["path"], ids_only=True).items()}
    return parts | {("request", "query"): view["query"]} | _side_parts(flow, "request")


def response_parts(flow: Flow) -> Parts:
    """What came back, or what went wrong instead. Messages are apart."""
    parts: Parts = {("response", "status"): flow.status, ("error",): flow.failure}
    if flow.response:
        parts |= _side_parts(flow, "response")
    if flow.is_sse:
        parts.pop(("response", "body"), None)
    return parts


def messages_of(flow: Flow) -> tuple[Message, ...]:
    """Frames and events. gRPC messages are read as the bodies that they are."""
    return flow.messages if flow.frames or flow.is_sse else ()


def message_parts(index: int, message: Message) -> Parts:
    return {("messages", index, "data"): message.data}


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


def _is_keyed_by_ids(value: dict[str, Any]) -> bool:
    return all(isinstance(child, dict) and is_id(name) for name, child in value.items())


def read_fields(parts: Parts, most_items: int) -> tuple[dict[Field, list[tuple[Path, Any]]], bool]:
    """Return every value by field, objects and arrays included, and whether some had to be left out."""
    found: dict[Field, list[tuple[Path, Any]]] = {}
    waiting = deque((field_of(path), path, value) for path, value in parts.items())
    is_cut = False
    for _ in range(MOST_VALUES):
        if not waiting:
            break
        field, path, value = waiting.popleft()
        if isinstance(value, str) and _may_embed(path) and (inner := embedded_fields(value)):
            found.setdefault(field, []).append((path, inner if isinstance(inner, dict) else {}))
            field, path, value = (*field, INSIDE), (*path, INSIDE), inner
        else:
            found.setdefault(field, []).append((path, value))
        if isinstance(value, dict) and _is_keyed_by_ids(value):
            is_cut |= len(value) > most_items
            for name, child in islice(value.items(), most_items):
                # Which ids are there may matter as much as what they hold.
                waiting.extend([((*field, name), (*path, name), {}), ((*field, ANY_KEY), (*path, name), child)])
        elif isinstance(value, dict):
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
    outer, inner = _around_inside(path)
    text = str(value_at(flow.view, outer))
    return value_at(_segments(text) if outer == URL_PATH else embedded_fields(text), inner)
