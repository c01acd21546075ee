"""Fields: the places that many flows have in common.

A field is a path pattern. Its indexes are `[*]`, so that an item counts the same wherever it stands, and its names are
`*` where they are ids.
"""

from collections import deque
from itertools import islice
from typing import Any, NamedTuple

from flowtap.analysis.evidence.shapes import is_id
from flowtap_store.model.field_path import PathPattern, Wildcard, embedded_fields
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path
from flowtap_store.model.message import Message
from flowtap_store.protocols.endpoints import path_template

URL_PATH: Path = ("request", "path")
MOST_VALUES = 10_000
"""Of one side of one flow."""

# Cookies are fields of their own, and the others only repeat the URL or the body.
_REDUNDANT_HEADERS = frozenset(
    {"cookie", "set-cookie", "content-length", "host", ":authority", ":method", ":path", ":scheme", ":status"}
)

type Field = PathPattern
type Parts = dict[Path, Any]


class Spot(NamedTuple):
    """Where a value was seen."""

    flow: int
    path: Path


def field_of(path: Path) -> Field:
    """Return the field that a path belongs to. A segment of the URL's path keeps its place."""
    if path[:2] == URL_PATH:
        return path
    return tuple(Wildcard.EACH_ITEM if isinstance(step, int) else step for step in path)


def ancestors(field: Field) -> list[Field]:
    return [field[:depth] for depth in range(1, len(field))]


def request_parts(flow: Flow) -> Parts:
    """What the client chose to send."""
    view = flow.view["request"]
    return _id_segments(view["path"]) | {("request", "query"): view["query"]} | _side_parts(flow, "request")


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


def _id_segments(path: str) -> Parts:
    segments = enumerate(zip(path.split("/"), path_template(path).split("/"), strict=True))
    return {(*URL_PATH, index): text for index, (text, template) in segments if text != template}


def _may_embed(path: Path) -> bool:
    """Whether a text here is read for fields. A cookie or a header is masked whole, names and all."""
    return path[1:2] not in (("cookies",), ("headers",))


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
        if isinstance(value, str) and _may_embed(path):
            value = embedded_fields(value) or value
        found.setdefault(field, []).append((path, value))
        if isinstance(value, dict) and _is_keyed_by_ids(value):
            is_cut |= len(value) > most_items
            for name, child in islice(value.items(), most_items):
                # Which ids are there may matter as much as what they hold.
                waiting.extend(
                    [((*field, name), (*path, name), {}), ((*field, Wildcard.ANY_NAME), (*path, name), child)]
                )
        elif isinstance(value, dict):
            waiting.extend(((*field, name), (*path, name), child) for name, child in value.items())
        elif isinstance(value, list):
            is_cut |= len(value) > most_items
            waiting.extend(
                ((*field, Wildcard.EACH_ITEM), (*path, index), item) for index, item in enumerate(value[:most_items])
            )
    return found, is_cut or bool(waiting)
