"""Deleting flows to give disk space back. Nothing else in flowtap deletes a recording."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import batched

from sqlalchemy import ColumnElement, delete, except_, exists, func, select

from flowtap_store.amending import part_twins
from flowtap_store.buckets import Bucket, adjust_counts, bucket_in
from flowtap_store.database import Database
from flowtap_store.saving import stored_flows
from flowtap_store.tables import BODY, BUCKET, CAPTURE, DETAIL, FLOW, FRAME, SECRET, to_micros


@dataclass(frozen=True)
class PrunePlan:
    """Exactly what will go, so that flows recorded while the user thinks it over are safe."""

    flow_ids: list[int]
    capture_ids: list[int]
    """Captures that go too, if they are left empty and their recorders have stopped."""


def plan_pruning(
    database: Database, *, before: float | None, max_size: int | None, captures: Collection[int]
) -> PrunePlan:
    """Choose the flows that meet any of the conditions. For `max_size` those are the oldest."""
    conditions: list[ColumnElement[bool]] = []
    if before is not None:
        conditions.append(FLOW.c.started < to_micros(before))
    if captures:
        conditions.append(FLOW.c.capture_id.in_(captures))
    doomed = _oldest_beyond(database, max_size) if max_size is not None else {}
    with database.read() as connection:
        for condition in conditions:
            doomed.update(connection.execute(select(FLOW.c.id, FLOW.c.capture_id).where(condition)).all())
    return PrunePlan(sorted(doomed), sorted({*captures, *doomed.values()}))


def _oldest_beyond(database: Database, max_size: int) -> dict[int, int]:
    """Share the store's size out by what each flow has stored, and keep the newest that fit."""
    size = database.size()
    if size <= max_size:
        return {}
    bodies = [
        select(func.length(BODY.c.data)).where(BODY.c.address == address).scalar_subquery()
        for address in (DETAIL.c.request_body, DETAIL.c.response_body)
    ]
    frames = select(func.sum(func.length(FRAME.c.data))).where(FRAME.c.flow_id == FLOW.c.id).scalar_subquery()
    stored = func.length(DETAIL.c.head) + _ROW_BYTES
    for part in (*bodies, frames):
        stored += func.coalesce(part, 0)
    query = select(FLOW.c.id, FLOW.c.capture_id, stored).join_from(FLOW, DETAIL, DETAIL.c.flow_id == FLOW.c.id)
    with database.read() as connection:
        rows = connection.execute(query.order_by(FLOW.c.started, FLOW.c.id)).all()
    remaining = sum(row[2] for row in rows)
    allowed = remaining * max(0, max_size - _EMPTY_STORE_BYTES) / max(1, size - _EMPTY_STORE_BYTES)
    doomed = {}
    for flow_id, capture_id, share in rows:
        if remaining > allowed:
            doomed[flow_id] = capture_id
            remaining -= share
    return doomed


_ROW_BYTES = 500
_EMPTY_STORE_BYTES = 256 * 1024


def prune(database: Database, plan: PrunePlan) -> None:
    for chunk in batched(plan.flow_ids, 500):  # In short transactions, so that a running tap gets its turn.
        ids = list(chunk)
        with database.write() as connection:
            part_twins(database, connection, ids)
            counts: Counter[Bucket] = Counter()
            counts.subtract(bucket_in(row) for row in stored_flows(connection, FLOW.c.id.in_(ids)))
            adjust_counts(database, connection, counts)
            for column in (FLOW.c.id, DETAIL.c.flow_id, FRAME.c.flow_id):
                connection.execute(delete(column.table).where(column.in_(ids)))
    with database.write() as connection:
        # With NOT IN, PostgreSQL takes quadratic time once the addresses outgrow its working memory.
        unused = except_(select(BODY.c.address), select(DETAIL.c.request_body), select(DETAIL.c.response_body))
        connection.execute(delete(BODY).where(BODY.c.address.in_(unused)))
        is_empty = ~exists().where(BUCKET.c.capture_id == CAPTURE.c.id)
        has_stopped = CAPTURE.c.pid.is_(None) | CAPTURE.c.ended.is_not(None)
        connection.execute(delete(CAPTURE).where(CAPTURE.c.id.in_(plan.capture_ids), is_empty, has_stopped))
        connection.execute(delete(SECRET).where(SECRET.c.capture_id.not_in(select(CAPTURE.c.id))))
    database.compact()
