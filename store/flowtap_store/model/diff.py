"""The fields in which two values differ."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

from flowtap_store.model.field_path import format_path
from flowtap_store.model.json_values import Path, children, same_value

ABSENT: Any = object()
"""Stands for a field that is not there, as opposed to one that is null."""


@dataclass(frozen=True)
class FieldChange:
    """One field that was changed, added or removed."""

    path: str
    kind: Literal["changed", "added", "removed"]
    before: Any
    after: Any

    @classmethod
    def between(cls, path: Path, before: Any, after: Any) -> Self:
        """Describe a change. Either value may be `ABSENT`."""
        written = format_path(path)
        if before is ABSENT and after is ABSENT:
            return cls(written, "removed", None, None)
        if after is ABSENT:
            return cls(written, "removed", before, None)
        if before is ABSENT:
            return cls(written, "added", None, after)
        return cls(written, "changed", before, after)


def differing_fields(
    before: Any, after: Any, path: Path = (), are_same: Callable[[Any, Any], bool] = same_value
) -> Iterator[tuple[Path, Any, Any]]:
    """Yield the path and both values of each difference. A part that only one side has is one difference."""
    if any(isinstance(before, kind) and isinstance(after, kind) for kind in (dict, list)):
        old = dict(children(before))
        new = dict(children(after))
        for step in old | new:
            yield from differing_fields(old.get(step, ABSENT), new.get(step, ABSENT), (*path, step), are_same)
    elif not are_same(before, after):
        yield path, before, after
