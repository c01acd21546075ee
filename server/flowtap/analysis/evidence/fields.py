"""Fields: the places that many flows have in common.

A field is a path pattern. Its indexes are `[*]`, so that an item counts the same wherever it stands, and its names are
`*` where they are ids.
"""

from collections import defaultdict
from itertools import islice
from typing import Any, NamedTuple

from flowtap.analysis.evidence.shapes import is_id
from flowtap_store.model.field_path import EMBEDDED_STARTS, PathPattern, Wildcard, embedded_fields, value_at
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path
from flowtap_store.model.message import Message
from flowtap_store.model.repeats import Repeated
from flowtap_store.protocols.endpoints import path_template

URL_PATH: Path = ("request", "path")

_MOST_VALUES = 10_000
"""How many values are read from one side of one flow."""
# Cookies are fields of their own, and the others only repeat the URL or the body.
_REDUNDANT_HEADERS = frozenset(
    {"cookie", "set-cookie", "content-length", "host", ":authority", ":method", ":path", ":scheme", ":status"}
)

type Field = PathPattern
type Parts = dict[Path, Any]
"""Pieces of a flow, such as its query and its body, by their paths."""


class Location(NamedTuple):
    """Where a value was seen."""

    flow: int
    path: Path


class FieldValues(NamedTuple):
    by_field: dict[Field, list[tuple[Path, Any]]]
    """Every value with its own path, objects and arrays included."""
    is_cut: bool
    """Whether some values were left out."""


def field_of(path: Path) -> Field:
    """Return the field that a path belongs to. A segment of the URL's path keeps its index."""
    if path[:2] == URL_PATH:
        return path
    return tuple(Wildcard.EACH_ITEM if isinstance(step, int) else step for step in path)


def ancestors(field: Field) -> list[Field]:
    return [field[:depth] for depth in range(1, len(field))]


def is_header_or_cookie(field: Field) -> bool:
    return field[1:2] in (("headers",), ("cookies",))


def request_parts(flow: Flow) -> Parts:
    """Return what the client chose to send."""
    view = flow.view["request"]
    return _id_segments(flow) | {("request", "query"): view["query"]} | _side_parts(flow, "request")


def response_parts(flow: Flow) -> Parts:
    """Return what came back, or what went wrong instead. Messages are not included."""
    parts: Parts = {("response", "status"): flow.status, ("error",): flow.failure}
    if flow.response:
        parts |= _side_parts(flow, "response")
    if flow.is_sse:
        parts.pop(("response", "body"), None)
    for path in flow.joined:
        parts[path] = value_at(flow.view, path)
    return parts


def messages_of(flow: Flow) -> tuple[Message, ...]:
    """Return a flow's WebSocket frames or SSE events. gRPC messages are read as bodies instead."""
    if flow.frames or flow.is_sse:
        return flow.messages
    return ()


def message_parts(index: int, message: Message) -> Parts:
    return {("messages", index, "data"): message.data}


def _side_parts(flow: Flow, side: str) -> Parts:
    view = flow.view[side]
    headers = {name: value for name, value in view["headers"].items() if name not in _REDUNDANT_HEADERS}
    parts: Parts = {(side, "headers"): headers, (side, "cookies"): view["cookies"]}
    if flow.sides[side].content.complete:
        parts[side, "body"] = view["body"]
    return parts


def _id_segments(flow: Flow) -> Parts:
    """Return the segments of a URL's path that are ids or names."""
    url_path = flow.request.path
    segments = zip(url_path.split("/"), path_template(url_path, flow.path_names).split("/"), strict=True)
    return {(*URL_PATH, index): text for index, (text, template) in enumerate(segments) if text != template}


def read_fields(parts: Parts, most_items: int) -> FieldValues:
    """Group the values in `parts` by field, reading at most `most_items` of each list or map.

    This goes breadth first, unlike `json_values.walk`, so that a limit drops the deepest values and not the last parts.
    """
    by_field: dict[Field, list[tuple[Path, Any]]] = defaultdict(list)
    found = [(field_of(path), path, value) for path, value in parts.items()]
    is_cut = False
    for field, path, written in islice(found, _MOST_VALUES):  # The list grows meanwhile.
        value = written
        # A cookie or a header is masked as a whole, so no names may be taken from inside it.
        if isinstance(value, str) and value.startswith(EMBEDDED_STARTS) and not is_header_or_cookie(path):
            value = embedded_fields(value) or value
        if isinstance(value, dict) and not _is_keyed_by_ids(value):
            found += [((*field, name), (*path, name), child) for name, child in value.items()]
        elif isinstance(value, (dict, list)):
            is_cut |= len(value) > most_items
            if isinstance(value, Repeated):  # It is the same field as in a flow that has it once.
                found += [(field, (*path, index), item) for index, item in enumerate(value[:most_items])]
                continue
            found += _items(field, path, value, most_items)
        by_field[field].append((path, value))
    return FieldValues(dict(by_field), is_cut or len(found) > _MOST_VALUES)


def _is_keyed_by_ids(value: dict[str, Any]) -> bool:
    for name, child in value.items():  # noqa: SIM110  # Nearly all fail at the first, where a generator costs most.
        if not (isinstance(child, dict) and is_id(name)):
            return False
    return True


def _items(field: Field, path: Path, collection: Any, most: int) -> list[tuple[Field, Path, Any]]:
    """Return the field, the path and the value of the first items of a list, or of a map that is keyed by ids."""
    if isinstance(collection, list):
        item_field = (*field, Wildcard.EACH_ITEM)
        return [(item_field, (*path, index), item) for index, item in enumerate(collection[:most])]
    items: list[tuple[Field, Path, Any]] = []
    for name, item in islice(collection.items(), most):
        items.append(((*field, name), (*path, name), {}))  # Which ids are there may matter as much as what they hold.
        items.append(((*field, Wildcard.ANY_NAME), (*path, name), item))
    return items
