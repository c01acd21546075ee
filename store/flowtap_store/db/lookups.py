"""Finding flows by where they are stored. Unlike a query, these also find Charles's hidden twin of a tap flow."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlalchemy import select

from flowtap_store.db.database import Database
from flowtap_store.db.loading import in_batches, load_flows
from flowtap_store.db.tables import BUCKET, FLOW
from flowtap_store.model.flow import Flow


class StoredFlow(NamedTuple):
    id: int
    capture_id: int
    pending: bool


def find_by_keys(database: Database, keys: Collection[str]) -> dict[str, StoredFlow]:
    """Look flows up by their keys, in any capture."""
    columns = select(FLOW.c.key, FLOW.c.id, FLOW.c.capture_id, BUCKET.c.pending)
    query = columns.join_from(FLOW, BUCKET, BUCKET.c.id == FLOW.c.bucket_id).where(FLOW.c.key.in_(keys))
    with database.read() as connection:
        return {row.key: StoredFlow(row.id, row.capture_id, row.pending) for row in connection.execute(query)}


def newest_in_capture(database: Database, capture_id: int, limit: int) -> Iterator[Flow]:
    """Yield the flows of a capture that started last, newest first and without their frames."""
    query = select(FLOW.c.id, FLOW.c.weight).where(FLOW.c.capture_id == capture_id)
    with database.read() as connection:
        rows = connection.execute(query.order_by(FLOW.c.started.desc(), FLOW.c.id.desc()).limit(limit)).all()
    for batch in in_batches(rows, lambda row: row.weight):
        with database.read() as connection:
            flows = list(load_flows(connection, [row.id for row in batch], 0))
        yield from sorted(flows, key=lambda flow: (flow.started, flow.id), reverse=True)
