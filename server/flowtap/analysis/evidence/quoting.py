"""The one way from an analysis of raw flows into its result: each piece is masked as its own flow masks it."""

from functools import lru_cache
from typing import Any

from flowtap.analysis.evidence.fields import Field, Spot
from flowtap.analysis.read_context import ReadContext
from flowtap_store.errors import NotFoundError
from flowtap_store.model.field_path import format_path, value_at
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text
from flowtap_store.secrets.masking import Mask

_REMEMBERED_FLOWS = 8
_WORDS_OF_OUR_OWN = frozenset({"true", "false", "null", "absent", "empty", "negative"})


class Quoter:
    """Make it after reading the flows, so that it knows their secrets."""

    def __init__(self, context: ReadContext) -> None:
        context.catch_up()

        @lru_cache(_REMEMBERED_FLOWS)
        def mask(flow_id: int) -> Mask:
            return context.mask(context.store.get(flow_id))

        @lru_cache(_REMEMBERED_FLOWS)
        def masked_flow(flow_id: int) -> Flow:
            return mask(flow_id).flow()

        self._mask, self._masked_flow = mask, masked_flow

    def text(self, flow_id: int, text: str) -> str:
        return self._mask(flow_id).text(text)

    def place(self, flow_id: int, field: Field) -> str:
        return format_path(tuple(self._step(flow_id, step) for step in field))

    def value(self, spot: Spot) -> Any:
        """It is read from the masked flow, since a short password is secret only by its place."""
        try:
            return value_at(self._masked_flow(spot.flow).view, tuple(self._step(spot.flow, step) for step in spot.path))
        except NotFoundError:  # Masking took the value's parent.
            return "[masked]"

    def literal(self, spot: Spot) -> str:
        return literal(self.value(spot))

    def _step[Step](self, flow_id: int, step: Step) -> Step | str:
        return self.text(flow_id, step) if isinstance(step, str) else step


def literal(value: Any, room: int = 60) -> str:
    """A value as JSON, so that `"5"` is not `5`. A single word needs no quotes."""
    if isinstance(value, str) and len(value) <= room and value.isalpha() and value not in _WORDS_OF_OUR_OWN:
        return value
    text = as_text([value[: room + 1]])[1:-1] if isinstance(value, str) else as_text(value)
    return text if len(text) <= room else f"{text[: room - 1]}…"
