"""Saving flows. Hashing and compressing come before the transaction, so that the lock is held briefly."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import zstandard
from sqlalchemy import Connection, Row, Table, bindparam, delete, exists, insert, select, update

from flowtap_store.db.backends.base import Upsert
from flowtap_store.db.buckets import BUCKET_COLUMNS, Bucket, adjust_counts, bucket_id, bucket_in
from flowtap_store.db.database import Database
from flowtap_store.db.loading import load_flows
from flowtap_store.db.packing import pack_frame, pack_head
from flowtap_store.db.settled_names import SettledNames
from flowtap_store.db.tables import BODY, BUCKET, CAPTURE, CHUNK, DETAIL, FLOW, FRAME, META, SECRET, storable_key
from flowtap_store.errors import NotFoundError
from flowtap_store.filter import attributes
from flowtap_store.model.arrivals import ARRIVAL, pack_arrivals
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Flow
from flowtap_store.model.snapshots import earlier_bytes, head_only, is_in_flight, whole_body, with_bodies
from flowtap_store.model.text import storable
from flowtap_store.secrets.across_parameters import secrets_across_parameters
from flowtap_store.secrets.anchors import anchor_of
from flowtap_store.secrets.discovery import carried_secrets, issued_secrets
from flowtap_store.secrets.labels import digest_of
from flowtap_store.secrets.notable_frames import is_notable

type Columns = dict[str, Any]

STORED_PATH_LENGTH = 2000
_KEPT_COLUMNS = ("twin_id", "copy_of", "user_notes")
"""No recorder knows these, so a newer snapshot leaves them as they are."""
_SUMMED_COLUMNS = ("request_size", "response_size", "weight")
_STORED_COLUMNS = (*FLOW.c["id", "key", "frames", *_KEPT_COLUMNS, *_SUMMED_COLUMNS], *BUCKET_COLUMNS)
_BEFORE_WRITING = (
    select(META.c.last_id, *_STORED_COLUMNS)
    .select_from(META)
    .outerjoin(FLOW, FLOW.c.key.in_(bindparam("keys", expanding=True)) & (FLOW.c.capture_id == bindparam("capture")))
    .outerjoin(BUCKET, BUCKET.c.id == FLOW.c.bucket_id)
    .where(exists().where(CAPTURE.c.id == bindparam("capture")))
)
"""The last id, beside each flow of a batch that is stored already. It has no rows if the capture is gone.

It is one query, because all other writers wait while its answer crosses the network.
"""
# A batch gives its ids and change numbers as distances from the counters, so it need not read those first.
_LAST_ID = select(META.c.last_id).scalar_subquery()
_CHANGE = select(META.c.last_change).scalar_subquery() + bindparam("change")
_EXISTING_CAPTURE = select(CAPTURE.c.id).where(CAPTURE.c.id == bindparam("capture_id")).scalar_subquery()
_INSERTS = {
    FLOW: insert(FLOW).inline().values(id=_LAST_ID + bindparam("id"), change=_CHANGE, capture_id=_EXISTING_CAPTURE),
    **{part: insert(part).inline().values(flow_id=_LAST_ID + bindparam("flow_id")) for part in (DETAIL, FRAME, CHUNK)},
}
_ADVANCE_COUNTERS = update(META).values(
    last_id=META.c.last_id + bindparam("ids"), last_change=META.c.last_change + bindparam("changes")
)
_DELETE_CHUNKS_FROM = delete(CHUNK).where(
    CHUNK.c.flow_id == bindparam("flow"), CHUNK.c.side == bindparam("name"), CHUNK.c.position >= bindparam("start")
)


def weight_of(flow: Flow) -> int:
    """Return a flow's weight: about the bytes that it takes in memory."""
    return head_weight(flow) + data_weight(flow)


def head_weight(flow: Flow) -> int:
    """Return the weight of a flow without its bodies and frames."""
    weight = 1000 + len(flow.url)
    for side in flow.sides.values():
        weight += sum(len(name) + len(value) + 100 for name, value in side.headers)
    if flow.originals:  # They are part of the head.
        weight += sum(1000 + len(side.body.data) for side in flow.originals.sides.values())
    return weight


def data_weight(flow: Flow) -> int:
    """Return the weight of a flow's bodies and frames."""
    parts = (*flow.sides.values(), *flow.frames)
    bodies = [part.body for part in parts] + [frame.original for frame in flow.frames if frame.original]
    return sum(len(body.data) + len(body.arrivals) * ARRIVAL.size + 300 for body in bodies)


def take_numbers(connection: Connection, counter: str, count: int) -> range:
    """Reserve ids or change numbers. They are never given out again, even after a delete."""
    column = META.c[counter]
    last = connection.execute(update(META).values({column: column + count}).returning(column)).scalar_one()
    return range(last - count + 1, last + 1)


def read_last_change(connection: Connection) -> int:
    """Return the highest change number that was given out."""
    return int(connection.execute(select(META.c.last_change)).scalar_one())


def insert_missing(database: Database, connection: Connection, table: Table, rows: list[Columns]) -> None:
    """Insert those of the rows that the table does not have yet."""
    if rows:
        connection.execute(_insert_unless_stored(database.backend.insert, table), rows)


@cache
def _insert_unless_stored(engines_insert: Callable[[Table], Upsert], table: Table) -> Upsert:
    return engines_insert(table).on_conflict_do_nothing()


@cache
def _insert_secrets(engines_insert: Callable[[Table], Upsert]) -> Upsert:
    return _insert_unless_stored(engines_insert, SECRET).values(change=_CHANGE)


def secret_columns(label_key: bytes, secret: str) -> Columns:
    """Return the columns of a secret's row that follow from its value."""
    value = secret.encode("utf-8", "surrogatepass")
    return {"digest": digest_of(label_key, secret), "value": value, "anchor": anchor_of(secret)}


def save_secrets(
    database: Database, connection: Connection, label_key: bytes, secrets: Iterable[tuple[int, str]]
) -> None:
    """Store secrets that no batch of flows brings, each under the id of its capture."""
    [change] = take_numbers(connection, "last_change", 1)
    rows = [secret_columns(label_key, secret) | {"capture_id": capture} for capture, secret in secrets]
    insert_missing(database, connection, SECRET, [row | {"change": change} for row in rows])


def derived_flow_columns(flow: Flow) -> Columns:
    """Return the columns of the `flow` table that a later version may compute differently."""
    return {
        "path": storable(flow.request.path[:STORED_PATH_LENGTH]),
        "folded_path": attributes.PATH.read(flow),
        "folded_url": attributes.URL.read(flow),
        "page": attributes.PAGE.read(flow),
    }


def derived_detail_columns(flow: Flow) -> Columns:
    """Return the columns of the `detail` table that a later version may compute differently."""
    return {"error": flow.failure and storable(flow.failure)}


def derived_secrets(flow: Flow) -> set[str]:
    """Return the secrets of a flow that are stored: to mask them in other flows, or to keep filters from them."""
    secrets = carried_secrets(flow) | issued_secrets(flow) | secrets_across_parameters(flow)
    if flow.original:
        secrets |= derived_secrets(flow.original)
    return secrets


@dataclass
class _PreparedFlow:
    """The rows of one flow, without the columns that are known only inside the transaction."""

    bucket: Bucket
    flow: Columns
    detail: Columns
    frames: list[Columns]
    bodies: list[Columns] = field(default_factory=list)
    chunks: list[Columns] = field(default_factory=list)
    offsets: dict[str, int] = field(default_factory=dict)
    """For each side of a flow in flight, where its new bytes start. The stored chunks before that stay."""


class Batch:
    """Flows of one capture, ready to be written. Writing it twice is harmless, unless it appends frames.

    A flow in flight adds its new bytes as chunks. A finished one gets whole bodies. Equal bodies are stored once.
    """

    def __init__(
        self,
        database: Database,
        label_key: bytes,
        capture_id: int,
        flows: Iterable[Flow],
        names: SettledNames,
    ) -> None:
        self._database = database
        self._names = names
        self._capture_id = capture_id
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._keys: list[str] = []
        self._prepared: dict[str, _PreparedFlow] = {}
        secrets: set[str] = set()
        for flow in flows:
            key = storable_key(flow.key)
            self._keys.append(key)
            if earlier_bytes(flow) and not is_in_flight(flow):
                flow = self._with_earlier_bytes(flow, key)
            self._prepared[key] = self._prepare(flow, key)
            secrets |= derived_secrets(flow)
        self._secrets = [secret_columns(label_key, secret) for secret in secrets]

    def _with_earlier_bytes(self, flow: Flow, key: str) -> Flow:
        """Complete the last snapshot of a flow with the bytes that earlier ones have stored."""
        with self._database.read() as connection:
            ids = [row.id for row in stored_flows(connection, FLOW.c.key == key, FLOW.c.capture_id == self._capture_id)]
            found = load_flows(connection, ids, max_frames=0)
        stored: dict[str, Body] = {}
        for earlier in found:
            stored |= {name: side.body for name, side in earlier.sides.items()}
        return with_bodies(flow, lambda name, body: whole_body([stored.get(name, Body()), body]))

    def _prepare(self, flow: Flow, key: str) -> _PreparedFlow:
        columns = {
            "key": key,
            "capture_id": self._capture_id,
            "started": attributes.STARTED.read(flow),
            "duration": attributes.DURATION.read(flow),
            "request_size": flow.sent_bytes("client"),
            "response_size": flow.sent_bytes("server"),
            "weight": weight_of(flow) + earlier_bytes(flow),
            "parent_key": flow.parent_key and storable_key(flow.parent_key),
            **derived_flow_columns(flow),
        }
        detail = {
            "url": storable(flow.url),
            "request_body": None,
            "response_body": None,
            **derived_detail_columns(flow),
        }
        frames = [
            {
                "head": pack_frame(frame),
                "data": self._compressor.compress(frame.body.data),
                "notable": is_notable(frame),
            }
            for frame in flow.frames
        ]
        prepared = _PreparedFlow(self._names.bucket_of(flow, self._capture_id), columns, detail, frames)
        if is_in_flight(flow):
            self._add_chunks(prepared, flow)
        else:
            self._add_bodies(prepared, flow)
        return prepared

    def _add_bodies(self, prepared: _PreparedFlow, flow: Flow) -> None:
        prepared.detail["head"] = pack_head(flow)
        for name, side in flow.sides.items():
            data = side.body.data
            if data:
                address = hashlib.sha256(data).digest()
                prepared.detail[f"{name}_body"] = address
                prepared.bodies.append({"address": address, "data": self._compressor.compress(data)})

    def _add_chunks(self, prepared: _PreparedFlow, flow: Flow) -> None:
        prepared.detail["head"] = pack_head(head_only(flow))
        for name, side in flow.sides.items():
            body = side.body
            prepared.offsets[name] = body.offset
            if body.data:
                data = self._compressor.compress(body.data)
                arrivals = pack_arrivals(body.arrivals)
                prepared.chunks.append({"side": name, "position": body.offset, "data": data, "arrivals": arrivals})

    def write(self, connection: Connection, *, append_frames: bool = False) -> list[int]:
        """Insert new flows and update known ones. Return their ids, in the order given."""
        if not self._prepared:
            return []
        found = connection.execute(_BEFORE_WRITING, {"capture": self._capture_id, "keys": list(self._prepared)}).all()
        if not found:
            raise NotFoundError(f"Capture {self._capture_id} was pruned while flows were being added. Try again.")
        known = {row.key: row for row in found if row.key is not None}
        last_id = found[0].last_id
        distances = self._write(connection, known, last_id, append_frames=append_frames)
        return [last_id + distances[key] for key in self._keys]

    def write_as_new(self, connection: Connection) -> None:
        """Insert the flows without reading anything. In a pipeline, no other writer then waits for the network.

        The transaction fails with `RowConflictError` if one of them is stored already, or the capture is gone.
        """
        if self._prepared:
            self._write(connection, {}, 0, append_frames=False)

    def _write(
        self, connection: Connection, known: dict[str, Row[Any]], last_id: int, *, append_frames: bool
    ) -> dict[str, int]:
        """Return how far each flow's id is from `last_id`, by its key."""
        twins = _twin_buckets(connection, known.values())
        new_ids = itertools.count(last_id + 1)
        counts: Counter[Bucket] = Counter()
        rows: dict[Table, list[Columns]] = {FLOW: [], DETAIL: [], FRAME: [], CHUNK: []}
        bodies: list[Columns] = []
        for change, (key, prepared) in enumerate(self._prepared.items(), start=1):
            old = known.get(key)
            if old:
                row, bucket = _updated_row(prepared, old, twins, append_frames=append_frames)
                counts[bucket_in(old)] -= 1
                if old.pending and old.failed and _lacks_earlier_messages(prepared, append_frames=append_frames):
                    bucket = bucket._replace(failed=True)
                    prepared.detail["error"] = _stored_error(connection, old.id) or prepared.detail["error"]
            else:
                row = _new_row(prepared, next(new_ids))
                bucket = prepared.bucket
            counts[bucket] += 1
            distance = row["id"] - last_id
            rows[FLOW].append(row | {"id": distance, "change": change, "bucket_id": bucket_id(bucket)})
            owner = {"flow_id": distance}
            rows[DETAIL].append(prepared.detail | owner)
            rows[CHUNK] += [chunk | owner for chunk in prepared.chunks]
            first_position = row["frames"] - len(prepared.frames)
            for position, frame in enumerate(prepared.frames, first_position):
                rows[FRAME].append(frame | owner | {"position": position})
            bodies += prepared.bodies

        self._remove_old_versions(connection, list(known.values()), keep_frames=append_frames)
        for table, new_rows in rows.items():
            if new_rows:
                connection.execute(_INSERTS[table], new_rows)
        insert_missing(self._database, connection, BODY, bodies)
        if self._secrets:
            secrets = [secret | {"capture_id": self._capture_id, "change": 1} for secret in self._secrets]
            connection.execute(_insert_secrets(self._database.backend.insert), secrets)
        adjust_counts(self._database, connection, counts)
        connection.execute(_ADVANCE_COUNTERS, {"ids": len(self._prepared) - len(known), "changes": len(self._prepared)})
        return {row["key"]: row["id"] for row in rows[FLOW]}

    def _remove_old_versions(self, connection: Connection, known: list[Row[Any]], *, keep_frames: bool) -> None:
        if not known:
            return
        ids = [row.id for row in known]
        replaced = []
        for row in known:
            offsets = self._prepared[row.key].offsets
            for side in ("request", "response"):
                replaced.append({"flow": row.id, "name": side, "start": offsets.get(side, 0)})
        connection.execute(_DELETE_CHUNKS_FROM, replaced)
        connection.execute(delete(FLOW).where(FLOW.c.id.in_(ids)))
        connection.execute(delete(DETAIL).where(DETAIL.c.flow_id.in_(ids)))
        if not keep_frames:
            connection.execute(delete(FRAME).where(FRAME.c.flow_id.in_(ids)))


def stored_flows(connection: Connection, *conditions: Any) -> Sequence[Row[Any]]:
    """Return what an update needs to know of stored flows. Each row ends in its bucket's columns."""
    joined = FLOW.join(BUCKET, BUCKET.c.id == FLOW.c.bucket_id)
    return connection.execute(select(*_STORED_COLUMNS).select_from(joined).where(*conditions)).all()


def _twin_buckets(connection: Connection, rows: Iterable[Row[Any]]) -> dict[int, Bucket]:
    """Return the buckets of these flows' twins, by the id of each twin."""
    twin_ids = [row.twin_id for row in rows if row.twin_id]
    if not twin_ids:
        return {}
    return {twin.id: bucket_in(twin) for twin in stored_flows(connection, FLOW.c.id.in_(twin_ids))}


def _lacks_earlier_messages(prepared: _PreparedFlow, *, append_frames: bool) -> bool:
    """Whether this is a snapshot of a stream, so that a failure in an earlier frame or event must be kept."""
    if prepared.bucket.websocket:
        return append_frames
    return bool(prepared.offsets.get("response"))


def _stored_error(connection: Connection, flow_id: int) -> str | None:
    error: str | None = connection.execute(select(DETAIL.c.error).where(DETAIL.c.flow_id == flow_id)).scalar()
    return error


def _new_row(prepared: _PreparedFlow, flow_id: int) -> Columns:
    return prepared.flow | dict.fromkeys(_KEPT_COLUMNS) | {"id": flow_id, "frames": len(prepared.frames)}


def _updated_row(
    prepared: _PreparedFlow, old: Row[Any], twins: dict[int, Bucket], *, append_frames: bool
) -> tuple[Columns, Bucket]:
    """Return the row and the bucket of a flow that replaces its `old` version."""
    row = _new_row(prepared, old.id) | {name: getattr(old, name) for name in _KEPT_COLUMNS}
    bucket = prepared.bucket
    if prepared.offsets.get("request") and not bucket.rpc:
        # The endpoint may name an operation in the request's body, which only an earlier snapshot had.
        bucket = bucket._replace(
            endpoint=old.endpoint, names=old.names, plain_ids=old.plain_ids, operations=old.operations
        )
    if any(prepared.offsets.values()):
        bucket = bucket._replace(llm=bucket.llm or old.llm)
    if old.twin_id in twins:
        bucket = bucket.paired_with(twins[old.twin_id])
    if append_frames and old.frames:
        for name in ("frames", *_SUMMED_COLUMNS):
            row[name] += getattr(old, name)
        bucket = bucket._replace(truncated=bucket.truncated or old.truncated)
    return row, bucket
