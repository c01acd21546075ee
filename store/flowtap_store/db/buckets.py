"""Buckets: choosing the bucket of a flow, and keeping each bucket's count of flows correct."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple, Self

from sqlalchemy import ColumnElement, Connection, Row, Table, delete, select

from flowtap_store.codecs import CODECS
from flowtap_store.db.backends.base import Upsert
from flowtap_store.db.database import Database
from flowtap_store.db.tables import BUCKET
from flowtap_store.filter import attributes
from flowtap_store.model.flow import Flow, Source
from flowtap_store.protocols import PROTOCOLS
from flowtap_store.protocols.background import is_background
from flowtap_store.protocols.endpoints import has_plain_ids

_REVISION = 2
"""Raise it when a change to a codec, a protocol or the secret finders changes what stored flows should have.

Raise it by two when a codec or a protocol is removed.
"""
_ADDED_CODECS_AND_PROTOCOLS = len(CODECS) + len(PROTOCOLS) - 16  # Version 2 had 16 of them.

DERIVED_VERSION = _REVISION + _ADDED_CODECS_AND_PROTOCOLS
"""Flows that were stored under a lower version are brought up to date. A new codec or protocol raises it by itself."""
_COLUMNS_OF_LATER_VERSIONS = (
    *("names", "operations", "llm", "undecrypted", "background"),
    *("rewritten", "throttled", "paused", "derived_version"),
)
_LOOPBACK_ADDRESSES = ("127.0.0.1", "::1")


class Bucket(NamedTuple):
    """What many flows share. Most filters test only this, so they can count flows without reading one."""

    capture_id: int
    source: str
    client: str
    host: str
    method: str
    endpoint: str
    names: int
    plain_ids: bool
    status: int
    resource_class: str
    media_type: str
    version: str
    rpc: str
    tool: str
    operations: str
    failed: bool
    pending: bool
    truncated: bool
    mocked: bool
    replayed: bool
    websocket: bool
    sse: bool
    llm: bool
    undecrypted: bool
    background: bool
    rewritten: bool
    throttled: bool
    paused: bool
    derived_version: int
    twin_capture_id: int = 0
    hidden: bool = False

    @classmethod
    def of(cls, flow: Flow, capture_id: int) -> Self:
        """Return the bucket of a flow that has no twin."""
        endpoint = attributes.ENDPOINT.read(flow)
        return cls(
            capture_id=capture_id,
            source=attributes.SOURCE.read(flow),
            client=attributes.CLIENT.read(flow),
            host=attributes.HOST.read(flow),
            method=attributes.METHOD.read(flow),
            endpoint=endpoint,
            names=flow.path_names,
            plain_ids=has_plain_ids(flow.request.path, endpoint),
            status=attributes.STATUS.read(flow),
            resource_class=attributes.RESOURCE_CLASS.read(flow),
            media_type=attributes.MEDIA_TYPE.read(flow),
            version=attributes.VERSION.read(flow),
            rpc=attributes.RPC.read(flow),
            tool=attributes.TOOL.read(flow),
            operations=attributes.OPERATIONS.read(flow),
            failed=attributes.FAILED.read(flow),
            pending=attributes.PENDING.read(flow),
            truncated=attributes.TRUNCATED.read(flow),
            mocked=attributes.MOCKED.read(flow),
            replayed=attributes.REPLAYED.read(flow),
            websocket=attributes.WEBSOCKET.read(flow),
            sse=attributes.SSE.read(flow),
            llm=attributes.LLM.read(flow),
            undecrypted=attributes.UNDECRYPTED.read(flow),
            rewritten=attributes.REWRITTEN.read(flow),
            throttled=attributes.THROTTLED.read(flow),
            paused=attributes.PAUSED.read(flow),
            background=is_background(flow),
            derived_version=DERIVED_VERSION,
        )

    def paired_with(self, twin: "Bucket") -> Self:
        """Return the bucket of a flow that has this twin. The tap's flow is counted, and Charles's is hidden."""
        if self.source == Source.CHARLES:
            return self._replace(hidden=True)
        if self.client in _LOOPBACK_ADDRESSES:  # The tap's client was Charles, which knows the app's address.
            return self._replace(twin_capture_id=twin.capture_id, client=twin.client)
        return self._replace(twin_capture_id=twin.capture_id)


def without_path_names(flow: Flow) -> Flow:
    """Return the flow as a recorder has it. Its names are then found anew, among its present siblings."""
    if flow.path_names:
        return replace(flow, path_names=0)
    return flow


BUCKET_COLUMNS = [BUCKET.c[name] for name in Bucket._fields]


def bucket_in(row: Row[*tuple[Any, ...]]) -> Bucket:
    """Read a row that ends in `BUCKET_COLUMNS`."""
    return Bucket(*row[-len(BUCKET_COLUMNS) :])


@lru_cache(maxsize=4096)
def bucket_id(bucket: Bucket) -> int:
    """Return the id of a bucket, which is a hash of its columns."""
    columns = bucket._asdict()
    if bucket.derived_version == 1:  # Its id was made before these columns were.
        for name in _COLUMNS_OF_LATER_VERSIONS:
            del columns[name]
        del columns["version"]
    identity = "\0".join(map(str, columns.values())).encode()
    return int.from_bytes(hashlib.blake2b(identity, digest_size=8).digest(), signed=True)


def adjust_counts(database: Database, connection: Connection, changes: Counter[Bucket]) -> None:
    """Add to the buckets' counts of flows. New buckets are created, and empty ones are deleted."""
    rows = [
        {"id": bucket_id(bucket), "flows": change, **bucket._asdict()} for bucket, change in changes.items() if change
    ]
    if rows:
        connection.execute(_add_to_counts(database.backend.insert), rows)
    decreased = [row["id"] for row in rows if row["flows"] < 0]
    if decreased:
        connection.execute(delete(BUCKET).where(BUCKET.c.id.in_(decreased), BUCKET.c.flows <= 0))


@cache  # Building it takes longer than running it.
def _add_to_counts(engines_insert: Callable[[Table], Upsert]) -> Upsert:
    insert = engines_insert(BUCKET)
    return insert.on_conflict_do_update(index_elements=["id"], set_={"flows": BUCKET.c.flows + insert.excluded.flows})


def is_outdated() -> ColumnElement[bool]:
    """Return the condition that a bucket's flows were classified by an earlier version."""
    return BUCKET.c.derived_version < DERIVED_VERSION


def read_buckets(connection: Connection, *conditions: Any) -> dict[int, Bucket]:
    """Return the buckets that meet the conditions, by their ids."""
    rows = connection.execute(select(BUCKET.c.id, *BUCKET_COLUMNS).where(*conditions))
    return {row.id: bucket_in(row) for row in rows}
