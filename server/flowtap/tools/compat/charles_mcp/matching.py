"""The flows of a scope that meet a call's criteria: counted, ranked or grouped."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from flowtap.analysis.listing import Row
from flowtap.analysis.read_context import Coverage
from flowtap.analysis.summary import Group
from flowtap.api import Traffic
from flowtap.render.text import mocked_and_replayed_lines
from flowtap.tools.compat.bounded_json import Json, search_gaps
from flowtap.tools.compat.charles_mcp.criteria import Criteria
from flowtap.tools.compat.charles_mcp.entries import entry_id_of
from flowtap.tools.compat.charles_mcp.priority import CLASS_NAMES, class_name
from flowtap.tools.compat.charles_mcp.scope import Scope
from flowtap.tools.compat.id_ranges import host_in, unmasked
from flowtap_store.model.flow import Flow
from flowtap_store.settings import settings

GroupBy = Literal["host", "path", "response_status", "resource_class", "method", "host_path", "host_status"]

_SAMPLES = 3


class _Route(NamedTuple):
    host: str
    path: str
    response_status: str
    resource_class: str
    method: str

    @classmethod
    def of_group(cls, group: Group) -> "_Route":
        authority, path, status, kind, method = group.key
        return cls(host_in(authority), path, status if status.isdecimal() else "", CLASS_NAMES[kind], method)

    @classmethod
    def of_flow(cls, flow: Flow) -> "_Route":
        return cls(flow.request.host, flow.request.path, str(flow.status or ""), class_name(flow), flow.method.upper())

    def value(self, by: GroupBy) -> str:
        names = {"host_path": ("host", "path"), "host_status": ("host", "response_status")}.get(by, (by,))
        return " ".join(getattr(self, name) or "unknown" for name in names)


def count_classes(traffic: Traffic, scope: Scope) -> dict[str, int]:
    counts = Counter[str]()
    for group in traffic.summarize(scope.window.filter, by="class").groups:
        counts[CLASS_NAMES[group.key[0]]] += group.count
    return dict(counts)


class Matches:
    def __init__(self, traffic: Traffic, scope: Scope, criteria: Criteria) -> None:
        self.coverage: Coverage | None = None
        """Of the first search that ran out of time."""
        self._unsearched: set[int] = set()
        self._traffic, self._scope, self._criteria = traffic, scope, criteria
        self._filter = f"{scope.window.filter} {criteria.filter(traffic.store.vault)}"
        tiers = [f"{self._filter} {tier.filter}" for tier in criteria.tiers]
        seconds = _shares_of(settings().search_seconds)
        self._cells: list[Group] = []
        for part in tiers if criteria.min_priority_score else [self._filter]:
            summary = unmasked(traffic).within(seconds()).summarize(part, by="host,path,status,class,method")
            self._cells += summary.groups
            self.coverage = self.coverage or summary.coverage
            self._unsearched.update(summary.unsearched)
        self.count = sum(cell.count for cell in self._cells)

    @property
    def warnings(self) -> list[str]:
        mocked = sum(cell.mocked for cell in self._cells)
        replayed = sum(cell.replayed for cell in self._cells)
        return search_gaps(self.coverage, self._unsearched) + mocked_and_replayed_lines(mocked, replayed)

    def counts(self) -> Json:
        classes = count_classes(self._traffic, self._scope)
        hidden = {name: count for name, count in classes.items() if name in self._criteria.hidden}
        return {
            "total_items": self._scope.window.unread,
            "scanned_count": self._scope.window.count,
            "matched_count": self.count,
            "filtered_out_count": sum(hidden.values()),
            "filtered_out_by_class": hidden,
        }

    def best(self, most: int) -> list[int]:
        """Ids by priority, then failed before sound, then the newest first."""
        best: list[Row] = []
        seconds = _shares_of(settings().search_seconds)
        for _, equals in groupby(self._criteria.tiers, lambda tier: (tier.score, tier.failed)):
            if (wanted := min(most, self.count) - len(best)) <= 0:
                break
            rows: list[Row] = []
            for tier in equals:
                page = unmasked(self._traffic).within(seconds()).page(f"{self._filter} {tier.filter}", limit=wanted)
                rows += page.rows
                self.coverage = self.coverage or page.coverage
            best += sorted(rows, key=lambda row: (row.started, row.id), reverse=True)[:wanted]
        return [row.id for row in best]

    def groups(self, by: GroupBy) -> tuple[int, Iterator[Json]]:
        """How many there are, and the groups from the largest down."""
        grouped: dict[str, list[Group]] = defaultdict(list)
        for cell in self._cells:
            grouped[_Route.of_group(cell).value(by)].append(cell)
        ordered = sorted(grouped.values(), key=_count_and_size, reverse=True)
        return len(ordered), (self._group(cells, by) for cells in ordered)

    def _group(self, cells: list[Group], by: GroupBy) -> Json:
        telling = sorted(cells, key=lambda cell: (bool(cell.errors), cell.count), reverse=True)[:_SAMPLES]
        samples = [self._traffic.flow(cell.example) for cell in telling if cell.example]
        count, size = _count_and_size(cells)
        return {
            "group_value": _Route.of_flow(samples[0]).value(by),
            "count": count,
            "total_size": size,
            "has_error_count": sum(cell.errors for cell in cells),
            "sample_paths": list(dict.fromkeys(flow.request.path for flow in samples if flow.request.path)),
            "sample_entry_ids": [entry_id_of(flow.id) for flow in samples],
            "resource_classes": sorted({_Route.of_group(cell).resource_class for cell in cells}),
        }


def _count_and_size(cells: list[Group]) -> tuple[int, int]:
    return sum(cell.count for cell in cells), sum(cell.size for cell in cells)


def _shares_of(seconds: float) -> Callable[[], float]:
    """For searches that share one time limit. Each leaves a little to those after it."""
    deadline = time.monotonic() + seconds
    return lambda: max(0, deadline - time.monotonic()) * 0.9
