"""What a caller asks to change: field paths with their new values."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from flowtap_store.errors import UsageError, unknown
from flowtap_store.model.field_path import Path, as_text, format_path, parse_path, value_at

_PARTS = {
    "request": ("body", "query", "headers", "cookies", "path", "method", "url", "host"),
    "response": ("body", "headers", "status"),
}


class Untyped(str):
    """Text from a command line. In JSON it is read as JSON if it can be, unless it replaces a string."""

    __slots__ = ()


@dataclass(frozen=True)
class Edit:
    path: Path
    """From the root of the flow, as in `("request", "body", "city")`."""
    written: str
    """The path as the caller spelt it."""
    value: Any = None
    removes: bool = False

    @property
    def part(self) -> str:
        return str(self.path[1])

    @property
    def steps(self) -> Path:
        """The way from the part to the field."""
        return self.path[2:]

    @property
    def text(self) -> str:
        return as_text(self.value)

    def rejected(self, reason: str) -> UsageError:
        return UsageError(f"Cannot {'remove' if self.removes else 'set'} {format_path(self.path)[:200]}: {reason}")


def read_edits(side: str, view: dict[str, Any], set: Mapping[str, Any], remove: Collection[str]) -> list[Edit]:
    """Return the edits in an order in which each path means what it means in `view`.

    Raises:
        UsageError: A path is not a plain one within `side`, or a value is not JSON.
        NotFoundError: There is nothing to remove at a path.
    """
    settings = [Edit(_path(side, written), written, value) for written, value in set.items()]
    removals = {
        _counted_from_start(view, _path(side, written)): written
        for written in ([remove] if isinstance(remove, str) else remove)
    }
    for edit in settings:
        if any(edit.path[: len(path)] == path or path[: len(edit.path)] == edit.path for path in removals):
            raise edit.rejected("it overlaps a path to remove. Give only one of the two.")
        try:
            json.dumps(edit.value, allow_nan=False, ensure_ascii=False).encode("utf-8", "surrogateescape")
        except (TypeError, ValueError, RecursionError):
            raise edit.rejected("the value must be text, or something that JSON can hold.") from None
    # Removing the last item of a list first leaves the others' indexes alone.
    return settings + [Edit(path, removals[path], removes=True) for path in sorted(removals, reverse=True)]


def _path(side: str, written: str) -> Path:
    spelt = written.strip()
    path = parse_path(spelt if spelt.startswith(("request.", "response.")) else f"{side}.{spelt}")
    example = f"Write a plain field path such as {side}.body.items[0].id or {side}.headers.x-debug."
    if not path or path[0] != side:
        raise UsageError(f"{written[:200]!r} is no field of the {side}. {example}")
    if path[1] not in _PARTS[side]:
        raise UsageError(f"{unknown(f'part of a {side}', str(path[1]), _PARTS[side])} {example}")
    return path


def _counted_from_start(view: dict[str, Any], path: Path) -> Path:
    value_at(view, path)
    return tuple(
        step % len(value_at(view, path[:depth])) if isinstance(step, int) else step for depth, step in enumerate(path)
    )
