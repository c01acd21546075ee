"""Saving flows. Hashing and compressing come before the transaction, so that the lock is held briefly."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import zstandard
from sqlalchemy import Connection, Row, Table, bindparam, delete, insert, select, update

from flowtap_store.db.buckets import BUCKET_COLUMNS, Bucket, adjust_counts, bucket_id, bucket_in
from flowtap_store.db.database import Database
from flowtap_store.db.loading import load_flows
from flowtap_store.db.packing import pack_frame, pack_head
from flowtap_store.db.tables import BODY, BUCKET, CAPTURE, CHUNK, DETAIL, FLOW, FRAME, META, SECRET, storable_key
from flowtap_store.errors import NotFoundError
from flowtap_store.filter import attributes
from flowtap_store.model.arrivals import ARRIVAL, pack_arrivals
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Flow
from flowtap_store.model.snapshots import earlier_bytes, head_only, is_in_flight, whole_body, with_bodies
from flowtap_store.model.text import storable
from flowtap_store.secrets.discovery import carried_secrets, issued_secrets
from flowtap_store.secrets.labels import digest_of

type Columns = dict[str, Any]

_ACCUMULATED = ("request_size", "response_size", "weight")
_DELETE_CHUNKS_FROM = delete(CHUNK).where(
    CHUNK.c.flow_id == bindparam("flow"), CHUNK.c.side == bindparam("name"), CHUNK.c.position >= bindparam("start")
)


def weight_of(flow: Flow) -> int:
    """Roughly the bytes that a flow takes in memory."""
    return head_weight(flow) + data_weight(flow)


def head_weight(flow: Flow) -> int:
    headers = sum(len(name) + len(value) + 100 for side in flow.sides.values() for name, value in side.headers)
    return 1000 + len(flow.url) + headers


def data_weight(flow: Flow) -> int:
    """The weight of its bodies and frames."""
    parts = (*flow.sides.values(), *flow.frames)
    return sum(len(part.body.data) + len(part.body.arrivals) * ARRIVAL.size + 300 for part in parts)


def take_numbers(connection: Connection, counter: str, count: int) -> range:
    """Reserve ids or change numbers. They are never given out again, even after a delete."""
    column = META.c[counter]
    last = connection.execute(update(META).values({column: column + count}).returning(column)).scalar_one()
    return range(last - count + 1, last + 1)


def secret_columns(label_key: bytes, secret: str) -> Columns:
    return {"digest": digest_of(label_key, secret), "value": secret.encode("utf-8", "surrogatepass")}


def derived_flow_columns(flow: Flow) -> Columns:
    return {
        "path": storable(flow.request.path[:2000]),
        "folded_path": attributes.PATH.read(flow),
        "folded_url": attributes.URL.read(flow),
    }


def derived_detail_columns(flow: Flow) -> Columns:
    return {"error": flow.failure and storable(flow.failure)}


def derived_secrets(flow: Flow) -> set[str]:
    """Return the secrets of a flow that are masked in other flows too."""
    return carried_secrets(flow) | issued_secrets(flow)


@dataclass
class _Prepared:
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

    A flow in flight adds its new bytes as chunks. A finished one gets whole bodies, which equal ones share.
    """

    def __init__(self, database: Database, label_key: bytes, capture_id: int, flows: Iterable[Flow]) -> None:
        self._database = database
        self._capture_id = capture_id
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._keys: list[str] = []
        self._prepared: dict[str, _Prepared] = {}
        secrets: set[str] = set()
        for flow in flows:
            self._keys.append(key := storable_key(flow.key))
            if earlier_bytes(flow) and not is_in_flight(flow):
                flow = self._with_earlier_bytes(flow, key)
            self._prepared[key] = self._prepare(flow, key)
            secrets |= derived_secrets(flow)
        self._secrets = [secret_columns(label_key, secret) for secret in secrets]

    def _with_earlier_bytes(self, flow: Flow, key: str) -> Flow:
        """Complete the last snapshot of a flow with the bytes that earlier ones have stored."""
        with self._database.read() as connection:
            ids = [row.id for row in self._stored(connection, FLOW.c.key == key)]
            found = load_flows(connection, ids, max_frames=0)
        stored = {name: side.body for earlier in found for name, side in earlier.sides.items()}
        return with_bodies(flow, lambda name, body: whole_body([stored.get(name, Body()), body]))

    def _prepare(self, flow: Flow, key: str) -> _Prepared:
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
            {"head": pack_frame(frame), "data": self._compressor.compress(frame.body.data)} for frame in flow.frames
        ]
        prepared = _Prepared(Bucket.of(flow, self._capture_id), columns, detail, frames)
        if is_in_flight(flow):
            self._add_chunks(prepared, flow)
        else:
            self._add_bodies(prepared, flow)
        return prepared

    def _add_bodies(self, prepared: _Prepared, flow: Flow) -> None:
        prepared.detail["head"] = pack_head(flow)
        for name, side in flow.sides.items():
            data = side.body.data
            if data:
                address = hashlib.sha256(data).digest()
                prepared.detail[f"{name}_body"] = address
                prepared.bodies.append({"address": address, "data": self._compressor.compress(data)})

    def _add_chunks(self, prepared: _Prepared, flow: Flow) -> None:
        prepared.detail["head"] = pack_head(head_only(flow))
        for name, side in flow.sides.items():
            body = side.body
            prepared.offsets[name] = body.offset
            if body.data:
                data, arrivals = self._compressor.compress(body.data), pack_arrivals(body.arrivals)
                prepared.chunks.append({"side": name, "position": body.offset, "data": data, "arrivals": arrivals})

    def write(self, connection: Connection, *, append_frames: bool = False) -> list[int]:
        """Insert new flows and update known ones. Return their ids, in the order given."""
        if not self._prepared:
            return []
        if not connection.execute(select(CAPTURE.c.id).where(CAPTURE.c.id == self._capture_id)).first():
            raise NotFoundError(f"Capture {self._capture_id} was pruned while flows were being added. Try again.")
        known = {row.key: row for row in self._stored(connection, FLOW.c.key.in_(self._prepared))}
        twin_ids = [row.twin_id for row in known.values() if row.twin_id]
        twins = (
            {row.id: bucket_in(row) for row in stored_flows(connection, FLOW.c.id.in_(twin_ids))} if twin_ids else {}
        )
        new_ids = iter(take_numbers(connection, "last_id", len(self._prepared) - len(known)))
        changes = take_numbers(connection, "last_change", len(self._prepared))

        counts: Counter[Bucket] = Counter()
        rows: dict[Table, list[Columns]] = {FLOW: [], DETAIL: [], FRAME: [], CHUNK: []}
        for (key, prepared), change in zip(self._prepared.items(), changes, strict=True):
            bucket, old = prepared.bucket, known.get(key)
            row = prepared.flow | {"id": old.id if old else next(new_ids)}
            row |= {"twin_id": old and old.twin_id, "copy_of": old and old.copy_of}
            first_frame = old.frames if old and append_frames else 0
            if old:
                counts[bucket_in(old)] -= 1
            if old and prepared.offsets.get("request") and not bucket.rpc:
                # The endpoint may name an operation in the request's body, which only an earlier snapshot had.
                bucket = bucket._replace(endpoint=old.endpoint, plain_ids=old.plain_ids)
            if old and old.twin_id in twins:
                bucket = bucket.paired_with(twins[old.twin_id])
            if old and first_frame:
                row |= {name: row[name] + getattr(old, name) for name in _ACCUMULATED}
                bucket = bucket._replace(truncated=bucket.truncated or old.truncated)
            counts[bucket] += 1
            frames = first_frame + len(prepared.frames)
            rows[FLOW].append(row | {"change": change, "bucket_id": bucket_id(bucket), "frames": frames})
            rows[DETAIL].append(prepared.detail | {"flow_id": row["id"]})
            rows[CHUNK] += [chunk | {"flow_id": row["id"]} for chunk in prepared.chunks]
            rows[FRAME] += (
                frame | {"flow_id": row["id"], "position": position}
                for position, frame in enumerate(prepared.frames, first_frame)
            )

        self._remove_old_versions(connection, list(known.values()), keep_frames=append_frames)
        for table, new_rows in rows.items():
            if new_rows:
                connection.execute(insert(table), new_rows)
        self._insert_missing(connection, BODY, [body for flow in self._prepared.values() for body in flow.bodies])
        learnt = {"capture_id": self._capture_id, "change": changes[0]}
        self._insert_missing(connection, SECRET, [secret | learnt for secret in self._secrets])
        adjust_counts(self._database, connection, counts)
        ids = {row["key"]: row["id"] for row in rows[FLOW]}
        return [ids[key] for key in self._keys]

    def _stored(self, connection: Connection, condition: Any) -> Sequence[Row[Any]]:
        return stored_flows(connection, condition, FLOW.c.capture_id == self._capture_id)

    def _remove_old_versions(self, connection: Connection, known: list[Row[Any]], *, keep_frames: bool) -> None:
        if not known:
            return
        ids = [row.id for row in known]
        replaced = [
            {"flow": row.id, "name": side, "start": self._prepared[row.key].offsets.get(side, 0)}
            for row in known
            for side in ("request", "response")
        ]
        connection.execute(_DELETE_CHUNKS_FROM, replaced)
        connection.execute(delete(FLOW).where(FLOW.c.id.in_(ids)))
        connection.execute(delete(DETAIL).where(DETAIL.c.flow_id.in_(ids)))
        if not keep_frames:
            connection.execute(delete(FRAME).where(FRAME.c.flow_id.in_(ids)))

    def _insert_missing(self, connection: Connection, table: Table, rows: list[Columns]) -> None:
        if rows:
            connection.execute(self._database.insert(table).on_conflict_do_nothing(), rows)


def stored_flows(connection: Connection, *conditions: Any) -> Sequence[Row[Any]]:
    """What an update needs to know of stored flows. Each row ends in its bucket's columns."""
    columns = FLOW.c["id", "key", "twin_id", "copy_of", "frames", *_ACCUMULATED]
    joined = FLOW.join(BUCKET, BUCKET.c.id == FLOW.c.bucket_id)
    return connection.execute(select(*columns, *BUCKET_COLUMNS).select_from(joined).where(*conditions)).all()
