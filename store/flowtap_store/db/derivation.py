"""Bringing stored flows up to date with this version's codecs, protocols and secret finders.

- Only what follows from a flow's bytes is computed again: its bucket, its search columns, its secrets and its copies.
- Each batch is one short transaction, so a tap keeps writing. A flow that it saved meanwhile is up to date already.
- A flow's bucket carries the version. So the work can stop at any moment, and any process can go on with it.
"""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select, update

from flowtap_store.db.buckets import Bucket, adjust_counts, bucket_id, bucket_in, is_outdated
from flowtap_store.db.copies import find_copies, mark_copies
from flowtap_store.db.database import Database
from flowtap_store.db.loading import in_batches, load_flows
from flowtap_store.db.name_merging import NameMerging
from flowtap_store.db.saving import (
    Columns,
    derived_detail_columns,
    derived_flow_columns,
    derived_secrets,
    insert_missing,
    secret_columns,
    stored_flows,
    take_numbers,
)
from flowtap_store.db.secrets import forget_outdated_secrets
from flowtap_store.db.settled_names import SettledNames
from flowtap_store.db.tables import BUCKET, DETAIL, FLOW, FRAME, SECRET
from flowtap_store.db.upkeep import turn
from flowtap_store.errors import StoreError
from flowtap_store.jobs import Progress, stop_if_cancelled
from flowtap_store.model.flow import Flow
from flowtap_store.secrets.notable_frames import is_notable
from flowtap_store.secrets.vault import Vault

_IDS_PER_READ = 5000
_LOCK_WAIT_SECONDS = 5
_UPDATE_FRAME = update(FRAME).where(FRAME.c.flow_id == bindparam("of"), FRAME.c.position == bindparam("at"))


class Derivation:
    """Finds the flows that an earlier version classified, and updates them."""

    def __init__(self, database: Database, vault: Vault, name_merging: NameMerging) -> None:
        self._name_merging = name_merging
        self._database = database
        self._vault = vault
        self._is_up_to_date = False
        self._updating = threading.Lock()

    def count_outdated(self) -> int:
        """Count the flows that an earlier version of flowtap classified. Once there are none, it stops looking."""
        if self._is_up_to_date:
            return 0
        with self._database.read() as connection:
            count = connection.execute(select(func.sum(BUCKET.c.flows)).where(is_outdated())).scalar()
        self._is_up_to_date = not count
        return int(count or 0)

    def update(self, progress: Progress, seconds: float | None = None) -> None:
        """Update the outdated flows, oldest first, for up to `seconds`. A store that takes no write stays as it is."""
        if not self.count_outdated() or self._database.backend.is_open_read_only:
            return
        with turn(self._updating, seconds) as deadline, suppress(StoreError):
            if deadline is not None:
                self._update_until(deadline, progress)

    def _update_until(self, deadline: float, progress: Progress) -> None:
        total = self.count_outdated()
        done = 0
        rows = _next_outdated(self._database, after=0)
        while rows:
            for batch in in_batches(rows, lambda row: row.weight):
                stop_if_cancelled()
                _update_batch(self._database, self._vault.key, self._name_merging.settled, [row.id for row in batch])
                done += len(batch)
                progress(min(done, total), total)
                if time.monotonic() > deadline:
                    return
                self._name_merging.keep_up()
            rows = _next_outdated(self._database, after=rows[-1].id)


def _next_outdated(database: Database, after: int) -> Sequence[Row[Any, Any]]:
    # Adding 0 keeps the planner off the bucket index, which would sort every outdated flow.
    in_old_bucket = (FLOW.c.bucket_id + 0).in_(select(BUCKET.c.id).where(is_outdated()))
    query = select(FLOW.c.id, FLOW.c.weight).where(FLOW.c.id > after, in_old_bucket).order_by(FLOW.c.id)
    with database.read() as connection:
        return connection.execute(query.limit(_IDS_PER_READ)).all()


def _update_batch(database: Database, label_key: bytes, names: SettledNames, ids: list[int]) -> None:
    with database.read() as connection:
        old_buckets = _stored_buckets(connection, ids)
        loaded = load_flows(connection, ids)
    flows = list(loaded)
    buckets = {flow.id: _updated_bucket(flow, old_buckets[flow.id], names) for flow in flows}
    secrets = {flow.id: _secret_rows(flow, label_key) for flow in flows}
    copies = find_copies(database, flows)
    frames = [
        {"of": flow.id, "at": position, "notable": is_notable(frame)}
        for flow in flows
        for position, frame in enumerate(flow.frames)
    ]
    with database.write(_LOCK_WAIT_SECONDS) as connection:
        # A flow that changed since it was read has moved to another bucket.
        present_buckets = _stored_buckets(connection, ids)
        flows = [flow for flow in flows if present_buckets.get(flow.id) == old_buckets[flow.id]]
        if not flows:
            return
        counts = Counter(buckets[flow.id] for flow in flows)
        counts.subtract(old_buckets[flow.id] for flow in flows)
        adjust_counts(database, connection, counts)
        _write_columns(connection, flows, buckets)
        mark_copies(connection, copies)
        frames = [frame for frame in frames if present_buckets.get(frame["of"]) == old_buckets[frame["of"]]]
        if frames:
            connection.execute(_UPDATE_FRAME, frames)
        [change] = take_numbers(connection, "last_change", 1)
        rows = []
        for flow in flows:
            rows += [row | {"change": change} for row in secrets[flow.id]]
        forget_outdated_secrets(connection, label_key, flows, rows)
        insert_missing(database, connection, SECRET, rows)


def _stored_buckets(connection: Connection, ids: list[int]) -> dict[int, Bucket]:
    return {row.id: bucket_in(row) for row in stored_flows(connection, FLOW.c.id.in_(ids))}


def _secret_rows(flow: Flow, label_key: bytes) -> list[Columns]:
    return [secret_columns(label_key, secret) | {"capture_id": flow.capture} for secret in derived_secrets(flow)]


def _updated_bucket(flow: Flow, old: Bucket, names: SettledNames) -> Bucket:
    """Compute a flow's bucket again, and keep what it has from its twin."""
    bucket = names.bucket_of(flow, flow.capture)
    return bucket._replace(twin_capture_id=old.twin_capture_id, hidden=old.hidden)


def _write_columns(connection: Connection, flows: list[Flow], buckets: dict[int, Bucket]) -> None:
    rows = [
        derived_flow_columns(flow) | {"updated": flow.id, "bucket_id": bucket_id(buckets[flow.id])} for flow in flows
    ]
    connection.execute(update(FLOW).where(FLOW.c.id == bindparam("updated")), rows)
    details = [derived_detail_columns(flow) | {"updated": flow.id} for flow in flows]
    connection.execute(update(DETAIL).where(DETAIL.c.flow_id == bindparam("updated")), details)
