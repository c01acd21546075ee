"""The questions that the live page asks. Each takes the parameters of its request, and returns JSON values."""

import io
import json
from collections.abc import Mapping
from typing import Any

from flowtap.analysis.caveats import SECRETS_NOT_SEARCHED
from flowtap.api import Traffic
from flowtap.viewer.field_tree import FieldTrees
from flowtap.viewer.records import changes_record, flow_record, problems_record, related_records
from flowtap.viewer.table import row_record
from flowtap_store.errors import NotFoundError, UsageError
from flowtap_store.filter.keys import KEYS
from flowtap_store.model.field_path import value_at
from flowtap_store.settings import settings
from flowtap_store.units import KB, MB

type Parameters = Mapping[str, str]

_MOST_ROWS = 200
_LONGEST_SECONDS = 600
_CHARACTERS_PER_TREE = 256 * KB
_LARGEST_IMAGE = 10 * MB


class Answers:
    """Answers from traffic that is masked unless `reveal`."""

    def __init__(self, traffic: Traffic, *, reveal: bool = False) -> None:
        self._traffic = traffic.masked(reveal=reveal).within(settings().search_seconds)
        self._reveal = reveal
        self.by_name = {
            "about": self.about,
            "step": self.step,
            "ranks": self.ranks,
            "rows": self.rows,
            "caveats": self.caveats,
            "problems": self.problems,
            "flow": self.flow,
            "field": self.field,
            "curl": self.curl,
            "compare": self.compare,
        }

    def about(self, _: Parameters) -> Any:
        masked = not self._reveal and settings().secrets != "raw"
        return {"masked": masked, "keys": [(key.name, key.help) for key in KEYS.values()]}

    def step(self, asked: Parameters) -> Any:
        last_id = _number(asked.get("lastId", "0"))
        return self._traffic.table.step(asked.get("filter", ""), asked.get("cursor"), last_id)

    def ranks(self, _: Parameters) -> Any:
        return self._traffic.table.ranks()

    def rows(self, asked: Parameters) -> Any:
        ids = [_number(text) for text in asked.get("ids", "").split(",")]
        if len(ids) > _MOST_ROWS:
            raise UsageError(f"Ask for at most {_MOST_ROWS} rows at once.")
        return self._traffic.table.rows(ids, asked.get("filter", ""))

    def caveats(self, asked: Parameters) -> Any:
        caveats = self._traffic.caveats(asked.get("filter", ""))
        if asked.get("found"):  # The API knows only what the last step of the search found.
            return [caveat for caveat in caveats if caveat != SECRETS_NOT_SEARCHED]
        return caveats

    def problems(self, asked: Parameters) -> Any:
        """Find the problems for as long as the page waits."""
        return problems_record(self._traffic.within(_LONGEST_SECONDS).problems(asked.get("filter", "")))

    def flow(self, asked: Parameters) -> Any:
        flow_id = _number(asked.get("id"))
        try:
            detail = self._traffic.detail(flow_id)
        except NotFoundError:
            raise NotFoundError(f"Flow #{flow_id} is not in the store. It may have been pruned.") from None
        record = flow_record(detail.flow, FieldTrees(_CHARACTERS_PER_TREE), _LARGEST_IMAGE)
        return {**record, "row": row_record(detail.flow), "related": related_records(detail)}

    def field(self, asked: Parameters) -> Any:
        """Return a part of a value that was too big to come with its flow. `path` is a JSON list of its steps."""
        value = value_at(self._traffic.flow(_number(asked.get("id"))).view, _path(asked.get("path", "")))
        return FieldTrees(_CHARACTERS_PER_TREE).tree(value, _number(asked.get("offset", "0")))

    def curl(self, asked: Parameters) -> Any:
        out = io.BytesIO()
        flow = self._traffic.flow(_number(asked.get("id")))
        if not self._traffic.export(f"id:{flow.id}", "curl", out, reveal=self._reveal):
            raise UsageError(f"This is Charles's view of #{flow.twin}. Copy that flow instead.")
        return out.getvalue().decode()

    def compare(self, asked: Parameters) -> Any:
        a, b = (self._traffic.flow(_number(asked.get(name))) for name in "ab")
        return {**changes_record(a, b), "rows": [row_record(a), row_record(b)]}


def _number(text: str | None) -> int:
    if not text or not text.isdecimal() or len(text) > 18:
        raise UsageError(f"{(text or '')[:40]!r} is not an id or an offset. Give a whole number.")
    return int(text)


def _path(text: str) -> tuple[str | int, ...]:
    try:
        steps = json.loads(text)
    except (ValueError, RecursionError):
        steps = None
    if not isinstance(steps, list) or not all(isinstance(step, str | int) for step in steps):
        raise UsageError('Give a path as a JSON list, such as ["response", "body", 0].')
    return tuple(steps)
