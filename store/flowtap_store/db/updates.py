"""Changes to stored flows that no recorder makes: pairing twins, and ending flows that were abandoned."""

from collections import Counter
from collections.abc import Iterable
from itertools import batched
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select, update

from flowtap_store.db.buckets import Bucket, adjust_counts, bucket_id, bucket_in
from flowtap_store.db.database import Database
from flowtap_store.db.packing import amend_head
from flowtap_store.db.saving import stored_flows, take_numbers
from flowtap_store.db.tables import BUCKET, DETAIL, FLOW
from flowtap_store.db.user_notes import move_notes_to_twins
from flowtap_store.model.error_kind import ErrorKind

INTERRUPTED = "Interrupted: the recorder stopped while this flow was in flight"
_CHUNK = 500
_ENDED: dict[str, Any] = {"pending": False, "paused": None}

type Move = tuple[Row[Any], Bucket, int | None]
"""A stored flow, its new bucket and its new twin."""


def move_flows(database: Database, connection: Connection, moves: list[Move], *, is_news: bool) -> None:
    """Move flows to other buckets. With `is_news`, cursors report them again."""
    if not moves:
        return
    counts = Counter(bucket for _, bucket, _ in moves)
    counts.subtract(bucket_in(row) for row, _, _ in moves)
    adjust_counts(database, connection, counts)
    rows = [{"moved": row.id, "bucket_id": bucket_id(bucket), "twin_id": twin} for row, bucket, twin in moves]
    if is_news:
        for row, change in zip(rows, take_numbers(connection, "last_change", len(rows)), strict=True):
            row["change"] = change
    connection.execute(update(FLOW).where(FLOW.c.id == bindparam("moved")), rows)


def pair_twins(database: Database, connection: Connection, pairs: Iterable[tuple[int, int]]) -> None:
    """Pair the tap's and Charles's views of exchanges. A flow that has a twin already keeps it."""
    for chunk in batched(pairs, _CHUNK):
        ids = [flow_id for pair in chunk for flow_id in pair]
        single = {row.id: row for row in stored_flows(connection, FLOW.c.id.in_(ids), FLOW.c.twin_id.is_(None))}
        moves: list[Move] = []
        for pair in chunk:
            if all(flow_id in single for flow_id in pair):
                first, second = (single.pop(flow_id) for flow_id in pair)
                for row, twin in ((first, second), (second, first)):
                    moves.append((row, bucket_in(row).paired_with(bucket_in(twin)), twin.id))
        move_flows(database, connection, moves, is_news=False)
        move_notes_to_twins(connection, [row for row, bucket, _ in moves if bucket.hidden])


def part_twins(database: Database, connection: Connection, leaving: list[int]) -> None:
    """Make the twins of flows that are about to be deleted stand alone again."""
    staying = select(FLOW.c.twin_id).where(FLOW.c.id.in_(leaving))
    rows = stored_flows(connection, FLOW.c.id.in_(staying))
    moves: list[Move] = [(row, bucket_in(row)._replace(twin_capture_id=0, hidden=False), None) for row in rows]
    move_flows(database, connection, moves, is_news=False)


def interrupt_pending(database: Database, connection: Connection, capture_id: int) -> None:
    """End the flows of a capture that are still in flight."""
    pending = select(BUCKET.c.id).where(BUCKET.c.capture_id == capture_id, BUCKET.c.pending)
    for chunk in batched(stored_flows(connection, FLOW.c.bucket_id.in_(pending)), _CHUNK):
        heads = select(DETAIL.c.flow_id, DETAIL.c.head).where(DETAIL.c.flow_id.in_([row.id for row in chunk]))
        amended = [
            {
                "ended": flow_id,
                "error": INTERRUPTED,
                "head": amend_head(head, **_ENDED, error=INTERRUPTED, error_kind=ErrorKind.INTERRUPTED),
            }
            for flow_id, head in connection.execute(heads)
        ]
        connection.execute(update(DETAIL).where(DETAIL.c.flow_id == bindparam("ended")), amended)
        moves: list[Move] = [
            (row, bucket_in(row)._replace(pending=False, paused=False, failed=True), row.twin_id) for row in chunk
        ]
        move_flows(database, connection, moves, is_news=True)
