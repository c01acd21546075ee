"""Saving flows. Hashing and compressing come before the transaction, so that the lock is held briefly."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import zstandard
from sqlalchemy import Connection, Row, Table, delete, insert, select, update

from flowtap_store.buckets import BUCKET_COLUMNS, Bucket, adjust_counts, bucket_id, bucket_in
from flowtap_store.database import Database
from flowtap_store.errors import NotFoundError
from flowtap_store.flow import Flow
from flowtap_store.packing import pack_frame, pack_head
from flowtap_store.secrets.discovery import carried_secrets, issued_secrets
from flowtap_store.secrets.labels import digest_of
from flowtap_store.tables import BODY, BUCKET, CAPTURE, DETAIL, FLOW, FRAME, META, SECRET, storable, to_micros

type Columns = dict[str, Any]

_ACCUMULATED = ("request_size", "response_size", "weight")


def weight_of(flow: Flow) -> int:
    """Roughly the bytes that a flow takes in memory."""
    heads = sum(len(name) + len(value) + 100 for side in flow.sides.values() for name, value in side.headers)
    bodies = sum(len(part.body.data) + 300 for part in (*flow.sides.values(), *flow.frames))
    return 1000 + len(flow.url) + heads + bodies


def fold(url: str) -> str:
    """What `url:` and `path:` search: the text as sent and, if it differs, with its escapes undone."""
    return storable(f"{url}\n{unquote(url)}" if "%" in url else url).lower()


def take_numbers(connection: Connection, counter: str, count: int) -> range:
    """Reserve ids or change numbers. They are never given out again, even after a delete."""
    column = META.c[counter]
    last = connection.execute(update(META).values({column: column + count}).returning(column)).scalar_one()
    return range(last - count + 1, last + 1)


def secret_columns(label_key: bytes, secret: str) -> Columns:
    return {"digest": digest_of(label_key, secret), "value": secret.encode("utf-8", "surrogatepass")}


@dataclass
class _Prepared:
    bucket: Bucket
    flow: Columns
    detail: Columns
    bodies: list[Columns]
    frames: list[Columns]


class Batch:
    """Flows of one capture, ready to be written. Writing it twice is harmless, unless it appends frames."""

    def __init__(self, database: Database, label_key: bytes, capture_id: int, flows: Iterable[Flow]) -> None:
        self._database = database
        self._capture_id = capture_id
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._keys: list[str] = []
        self._prepared: dict[str, _Prepared] = {}
        secrets: set[str] = set()
        for flow in flows:
            self._keys.append(key := storable_key(flow.key))
            self._prepared[key] = self._prepare(flow, key)
            secrets |= carried_secrets(flow) | issued_secrets(flow)
        self._secrets = [secret_columns(label_key, secret) for secret in secrets]

    def _growing_address(self, key: str, side: str) -> bytes:
        return b"growing" + hashlib.sha256(f"{self._capture_id} {side} {key}".encode()).digest()

    def _prepare(self, flow: Flow, key: str) -> _Prepared:
        addresses: Columns = {"request_body": None, "response_body": None}
        bodies = []
        for name, side in flow.sides.items():
            if data := side.body.data:
                address = self._growing_address(key, name) if flow.pending else hashlib.sha256(data).digest()
                addresses[f"{name}_body"] = address
                bodies.append({"address": address, "data": self._compressor.compress(data)})
        sent = {"client": flow.request.body.size, "server": flow.response.body.size if flow.response else 0}
        for frame in flow.frames:
            sent[frame.sender] += frame.body.size
        columns = {
            "key": key,
            "capture_id": self._capture_id,
            "started": to_micros(flow.started),
            "duration": -1 if flow.duration_ms is None else round(flow.duration_ms * 1000),
            "request_size": sent["client"],
            "response_size": sent["server"],
            "weight": weight_of(flow),
            "parent_key": flow.parent_key and storable_key(flow.parent_key),
            "path": storable(flow.request.path[:2000]),
            "folded_path": fold(flow.request.path),
            "folded_url": fold(flow.url),
        }
        error = flow.failure and storable(flow.failure)
        detail = {"url": storable(flow.url), "error": error, "head": pack_head(flow), **addresses}
        frames = [
            {"head": pack_frame(frame), "data": self._compressor.compress(frame.body.data)} for frame in flow.frames
        ]
        return _Prepared(Bucket.of(flow, self._capture_id), columns, detail, bodies, frames)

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
        rows: dict[Table, list[Columns]] = {FLOW: [], DETAIL: [], FRAME: []}
        for (key, prepared), change in zip(self._prepared.items(), changes, strict=True):
            bucket, old = prepared.bucket, known.get(key)
            row = prepared.flow | {"id": old.id if old else next(new_ids), "twin_id": old and old.twin_id}
            first_frame = old.frames if old and append_frames else 0
            if old:
                counts[bucket_in(old)] -= 1
            if old and old.twin_id in twins:
                bucket = bucket.paired_with(twins[old.twin_id])
            if old and first_frame:
                row |= {name: row[name] + getattr(old, name) for name in _ACCUMULATED}
                bucket = bucket._replace(truncated=bucket.truncated or old.truncated)
            counts[bucket] += 1
            frames = first_frame + len(prepared.frames)
            rows[FLOW].append(row | {"change": change, "bucket_id": bucket_id(bucket), "frames": frames})
            rows[DETAIL].append(prepared.detail | {"flow_id": row["id"]})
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
        growing = [self._growing_address(row.key, side) for row in known for side in ("request", "response")]
        connection.execute(delete(BODY).where(BODY.c.address.in_(growing)))
        connection.execute(delete(FLOW).where(FLOW.c.id.in_(ids)))
        connection.execute(delete(DETAIL).where(DETAIL.c.flow_id.in_(ids)))
        if not keep_frames:
            connection.execute(delete(FRAME).where(FRAME.c.flow_id.in_(ids)))

    def _insert_missing(self, connection: Connection, table: Table, rows: list[Columns]) -> None:
        if rows:
            connection.execute(self._database.insert(table).on_conflict_do_nothing(), rows)


def stored_flows(connection: Connection, *conditions: Any) -> Sequence[Row[Any]]:
    """What an update needs to know of stored flows. Each row ends in its bucket's columns."""
    columns = FLOW.c["id", "key", "twin_id", "frames", *_ACCUMULATED]
    joined = FLOW.join(BUCKET, BUCKET.c.id == FLOW.c.bucket_id)
    return connection.execute(select(*columns, *BUCKET_COLUMNS).select_from(joined).where(*conditions)).all()


def storable_key(key: str) -> str:
    """Keys are indexed, and PostgreSQL limits the length of what is."""
    if len(key) <= 64 and key.isascii() and key.isprintable():
        return key
    return hashlib.sha256(key.encode("utf-8", "surrogatepass")).hexdigest()[:32]
