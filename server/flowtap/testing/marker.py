"""The `recording` marker, and the names under which a recording knows tests and fixtures."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from flowtap_store.errors import UsageError

_USAGE = 'Write the marker like @pytest.mark.recording("checkout.har", ignore=["request.query.ts"], match_body=True).'


@dataclass(frozen=True)
class RecordingMarker:
    path: Path
    test: str
    ignore: list[str]
    match_body: bool | None

    def for_worker(self) -> dict[str, Any]:
        return {"path": str(self.path), "test": self.test, "ignore": self.ignore, "match_body": self.match_body}


def is_marked(item: pytest.Item) -> bool:
    return isinstance(item, pytest.Function) and item.get_closest_marker("recording") is not None


def read_marker(item: pytest.Item) -> RecordingMarker:
    """Read the `recording` marker of a test.

    Raises:
        UsageError: The marker's arguments are wrong.
    """

    def parse(
        path: str | os.PathLike[str], *, ignore: Iterable[str] = (), match_body: bool | None = None
    ) -> RecordingMarker:
        if isinstance(ignore, str):
            ignore = [ignore]
        if match_body is not None:
            match_body = bool(match_body)
        return RecordingMarker(item.path.parent / path, node_name(item), list(map(str, ignore)), match_body)

    mark = item.get_closest_marker("recording")
    assert mark, "only marked tests have a marker to read"
    try:
        return parse(*mark.args, **mark.kwargs)
    except TypeError:
        raise UsageError(_USAGE) from None


def node_name(node: pytest.Item | pytest.Collector) -> str:
    """Return a node id that is the same from any root folder. Parameters are hashed: they may be credentials."""
    if isinstance(node, pytest.Session):
        return "session"
    parts = [node.path.name]
    parts += [parent.name for parent in node.listchain() if isinstance(parent, pytest.Class)]
    if isinstance(node, pytest.Item):
        name, _, parameters = node.name.partition("[")
        if parameters:
            name += f"[{hashlib.sha256(ascii(parameters).encode()).hexdigest()[:6]}]"
        parts.append(name)
    return "::".join(parts)
