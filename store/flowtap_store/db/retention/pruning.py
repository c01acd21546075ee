"""Deleting flows to give disk space back. Only this, and the `limits` that a user has set, delete recordings.

- A flow in flight is never deleted, nor one that was saved after the plan was made.
- A size is reached from above. The plan deletes what an estimate says must go. Then the store is measured, and while it
  is too large, a little more is deleted.
- A prune that is interrupted leaves a whole store, and the next one finishes its work.
"""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import ColumnElement, false, select

from flowtap_store.db.database import Database
from flowtap_store.db.retention.deleting import Deleter
from flowtap_store.db.retention.flow_sizes import IS_IN_FLIGHT, AnyRow, FlowSizes
from flowtap_store.db.retention.size_budget import KeptFlows, choose_kept, oldest_above
from flowtap_store.db.saving import read_last_change
from flowtap_store.db.store import Store
from flowtap_store.db.tables import BUCKET, FLOW
from flowtap_store.db.text_index.segments import delete_segments
from flowtap_store.errors import StoreBusyError, UsageError
from flowtap_store.units import counted, to_micros

# The shares of `max_size` that the plan aims at, and that each later step aims at.
_PLAN_TARGET = 0.97
_STEP_TARGET = 0.9
_STEP_SHARE = 2 / 3
"""A later step deletes only this much of what seems needed, since its flows may be larger than they seem."""
_MAX_BYTES_PER_ESTIMATED_BYTE = 2

_FLOWS = select(*FLOW.c["id", "capture_id", "started"], IS_IN_FLIGHT.label("is_in_flight")).join_from(
    FLOW, BUCKET, BUCKET.c.id == FLOW.c.bucket_id
)


@dataclass(frozen=True, kw_only=True)
class PrunePlan:
    """What will be deleted. It is fixed in advance, so flows that are recorded while the user decides are safe."""

    flow_ids: list[int]
    capture_ids: list[int]
    """Captures that go too, if they are left empty and their recorders have stopped."""
    in_flight_ids: list[int]
    """Flows that would go, if they were not in flight."""
    max_size: int | None
    """Set if the store is larger. If deleting `flow_ids` falls short of it, the next oldest flows go too."""
    last_change: int
    """Flows that are saved after this change stay."""


@dataclass(frozen=True, kw_only=True)
class PruneReport:
    """What a prune deleted."""

    flows: int
    captures: int
    """How many captures lost flows or were named."""
    in_flight: int
    """How many flows were left because they are in flight."""
    size_before: int
    size_after: int
    fits: bool
    """False if the store is over the size asked for, although all that could go is gone."""


def plan_pruning(
    store: Store, *, older_than: float | None, max_size: int | None, captures: Collection[int]
) -> PrunePlan:
    """Choose the flows that meet any of the conditions. For `max_size` those are the oldest."""
    if older_than is None and max_size is None and not captures:
        raise UsageError("Say what to prune: by age, by size or by capture.")
    for capture in captures:
        store.captures.get(capture)  # An unknown id raises.
    database = store.database
    is_named: ColumnElement[bool] = false()
    if older_than is not None:
        is_named |= FLOW.c.started < to_micros(max(0, time.time() - older_than))
    if captures:
        is_named |= FLOW.c.capture_id.in_(captures)
    with database.read() as connection:
        last_change = read_last_change(connection)
        chosen: list[AnyRow] = list(connection.execute(_FLOWS.where(is_named, FLOW.c.change <= last_change)))

    if max_size is not None and database.used_size() <= max_size:
        max_size = None
    if max_size is not None:
        chosen += _oldest_beyond(max_size, database, ~is_named & (FLOW.c.change <= last_change), last_change)

    finished = [flow for flow in chosen if not flow.is_in_flight]
    affected_captures = {flow.capture_id for flow in finished}
    return PrunePlan(
        flow_ids=sorted(flow.id for flow in finished),
        capture_ids=sorted(affected_captures.union(captures)),
        in_flight_ids=sorted(flow.id for flow in chosen if flow.is_in_flight),
        max_size=max_size,
        last_change=last_change,
    )


def prune(database: Database, plan: PrunePlan) -> PruneReport:
    """Carry out a plan, and give the space back. Even an empty plan gives back what an earlier prune could not.

    Raises:
        StoreBusyError: It could not finish. The message says what it has deleted.
    """
    size_before = database.size()
    deleter = Deleter(database)
    fits = True
    try:
        if plan.max_size is not None:
            delete_segments(database)  # No recording goes to make room for the text index, which is only a cache.
        deleter.delete_flows(plan.flow_ids)
        deleter.delete_empty_captures(plan.capture_ids)
        deleter.delete_leftovers()
        if plan.max_size is not None:
            fits = _shrink_to(plan.max_size, database, deleter, plan.last_change)
        else:
            deleter.delete_unused_secrets()
            if deleter.has_deleted or _has_free_space(database):
                database.compact()
    except StoreBusyError as error:
        raise type(error)(f"Deleted {counted(deleter.flows_by_capture.total(), 'flow')}. {error}") from None
    return PruneReport(
        flows=deleter.flows_by_capture.total(),
        captures=len({*plan.capture_ids, *deleter.flows_by_capture}),
        in_flight=len({*plan.in_flight_ids, *deleter.in_flight_ids}),
        size_before=size_before,
        size_after=database.size(),
        fits=fits,
    )


def _has_free_space(database: Database) -> bool:
    """Whether compacting is worth while and allowed, although nothing was deleted."""
    return database.size() > database.used_size() and not database.backend.is_open_read_only


def _is_protected(last_change: int) -> ColumnElement[bool]:
    return IS_IN_FLIGHT | (FLOW.c.change > last_change)


def _oldest_beyond(
    max_size: int, database: Database, is_undecided: ColumnElement[bool], last_change: int
) -> list[AnyRow]:
    """Return the undecided flows that do not fit into `max_size`, including those that are in flight."""
    sizes = FlowSizes(database, max_size)
    budget = _PLAN_TARGET * max_size - database.backend.empty_bytes
    protected = list(sizes.newest_first(_is_protected(last_change)))
    kept = choose_kept(protected, sizes.newest_first(is_undecided & ~IS_IN_FLIGHT), budget)
    with database.read() as connection:
        flows = connection.execute(_FLOWS.where(is_undecided))
        beyond = [flow for flow in flows if flow.is_in_flight or flow.id not in kept.ids]
    if kept.bytes > budget:
        return beyond
    # A flow in flight that is newer than all that go would have stayed anyway.
    newest_to_go = max((flow.started for flow in beyond if not flow.is_in_flight), default=-math.inf)
    return [flow for flow in beyond if flow.started <= newest_to_go]


def _shrink_to(max_size: int, database: Database, deleter: Deleter, last_change: int) -> bool:
    """Compact the store, and delete more of the oldest flows until it fits. Return False if it cannot."""
    sizes = FlowSizes(database, max_size)
    while True:
        deleter.delete_unused_secrets(sizes.secret_use)
        database.compact()
        size = database.used_size()
        if size <= max_size:
            return True
        protected = list(sizes.newest_first(_is_protected(last_change)))
        others = list(sizes.newest_first(~_is_protected(last_change)))
        if not others:
            return False
        estimate = KeptFlows([*protected, *others]).bytes
        scale = min(size / estimate, _MAX_BYTES_PER_ESTIMATED_BYTE)
        excess = (size - _STEP_TARGET * max_size) / scale
        deleter.delete_flows(oldest_above(protected, others, estimate - _STEP_SHARE * excess))
        deleter.delete_empty_captures(deleter.flows_by_capture.keys())
        deleter.delete_leftovers()
