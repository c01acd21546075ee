"""Quoting captured text in a result.

An analysis reads raw flows. Every piece of them that reaches its result must pass through a `Quoter`.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from flowtap.analysis.evidence.fields import Field, Location
from flowtap.analysis.read_context import ReadContext
from flowtap_store.errors import NotFoundError
from flowtap_store.model.field_path import format_path, value_at
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import to_json
from flowtap_store.secrets.masking import Mask

MASKED = "[masked]"
"""Stands for a value whose parent was masked as a whole."""

_CACHED_FLOWS = 8
_RESERVED_WORDS = frozenset({"true", "false", "null", "absent", "empty", "negative"})
"""Without quotes, these would read as JSON or as a result's own words."""


class Quoter:
    """Masks each piece as its own flow would. Make it after reading the flows, so that it knows their secrets."""

    def __init__(self, context: ReadContext) -> None:
        context.catch_up()

        @lru_cache(_CACHED_FLOWS)
        def mask(flow_id: int) -> Mask:
            return context.mask(context.store.get(flow_id))

        @lru_cache(_CACHED_FLOWS)
        def masked_flow(flow_id: int) -> Flow:
            return mask(flow_id).flow()

        self._mask = mask
        self._masked_flow = masked_flow

    def text(self, flow_id: int, text: str) -> str:
        """Mask a text that was taken from a flow."""
        return self._mask(flow_id).text(text)

    def path(self, flow_id: int, field: Field) -> str:
        """Write a field's path, with its names masked."""
        return format_path(mask_names(field, partial(self.text, flow_id)))

    def value(self, location: Location) -> Any:
        """Read a value from the masked flow. A short password is known to be secret only by where it stands."""
        path = mask_names(location.path, partial(self.text, location.flow))
        try:
            return value_at(self._masked_flow(location.flow).view, path)
        except NotFoundError:
            return MASKED

    def literal(self, location: Location, width: int = 60) -> str:
        """Write a masked value as a literal."""
        return literal(self.value(location), width)


def mask_names[Step](path: tuple[Step, ...], mask_text: Callable[[str], str]) -> tuple[Step | str, ...]:
    """Mask the names in a path. Indexes and wildcards stay."""
    return tuple(mask_text(step) if isinstance(step, str) else step for step in path)


def literal(value: Any, width: int = 60) -> str:
    """Write a value as JSON, so that `"5"` is not `5`. A single word needs no quotes. Nothing is masked."""
    if isinstance(value, str):
        if len(value) <= width and value.isalpha() and value not in _RESERVED_WORDS:
            return value
        value = value[: width + 1]
    return shortened(to_json(value), width)


def shortened(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    return text[: width - 1] + "…"


def common_prefix_length(one: str, other: str) -> int:
    """Return the position at which two texts begin to differ."""
    for position, (ours, theirs) in enumerate(zip(one, other, strict=False)):
        if ours != theirs:
            return position
    return min(len(one), len(other))
