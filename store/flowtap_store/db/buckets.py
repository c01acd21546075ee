"""Buckets: which one a flow belongs in, and keeping their counts true."""

import hashlib
from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple, Self

from sqlalchemy import ColumnElement, Connection, Row, delete, select

from flowtap_store.db.database import Database
from flowtap_store.db.tables import BUCKET
from flowtap_store.filter import attributes
from flowtap_store.model.flow import Flow, Source
from flowtap_store.protocols.endpoints import has_plain_ids

DERIVED_VERSION = 2
"""Raise it when a change to a codec, a protocol or the secret finders changes what stored flows should have."""


class Bucket(NamedTuple):
    capture_id: int
    source: str
    client: str
    host: str
    method: str
    endpoint: str
    plain_ids: bool
    status: int
    resource_class: str
    media_type: str
    rpc: str
    tool: str
    failed: bool
    pending: bool
    truncated: bool
    mocked: bool
    replayed: bool
    websocket: bool
    sse: bool
    undecrypted: bool
    derived_version: int
    twin_capture_id: int = 0
    hidden: bool = False

    @classmethod
    def of(cls, flow: Flow, capture_id: int) -> Self:
        endpoint = attributes.ENDPOINT.read(flow)
        return cls(
            capture_id=capture_id,
            source=attributes.SOURCE.read(flow),
            client=attributes.CLIENT.read(flow),
            host=attributes.HOST.read(flow),
            method=attributes.METHOD.read(flow),
            endpoint=endpoint,
            plain_ids=has_plain_ids(flow.request.path, endpoint),
            status=attributes.STATUS.read(flow),
            resource_class=attributes.RESOURCE_CLASS.read(flow),
            media_type=attributes.MEDIA_TYPE.read(flow),
            rpc=attributes.RPC.read(flow),
            tool=attributes.TOOL.read(flow),
            failed=attributes.FAILED.read(flow),
            pending=attributes.PENDING.read(flow),
            truncated=attributes.TRUNCATED.read(flow),
            mocked=attributes.MOCKED.read(flow),
            replayed=attributes.REPLAYED.read(flow),
            websocket=attributes.WEBSOCKET.read(flow),
            sse=attributes.SSE.read(flow),
            undecrypted=attributes.UNDECRYPTED.read(flow),
            derived_version=DERIVED_VERSION,
        )

    def paired_with(self, twin: "Bucket") -> Self:
        """Of two views of one exchange, the tap's is counted, with the client that came first in the chain."""
        if self.source == Source.CHARLES:
            return self._replace(hidden=True)
        behind_charles = self.client in ("127.0.0.1", "::1")
        return self._replace(twin_capture_id=twin.capture_id, client=twin.client if behind_charles else self.client)


BUCKET_COLUMNS = [BUCKET.c[name] for name in Bucket._fields]


def bucket_in(row: Row[Any]) -> Bucket:
    """Read a row that ends in `BUCKET_COLUMNS`."""
    return Bucket(*row[-len(BUCKET_COLUMNS) :])


@lru_cache(maxsize=4096)
def bucket_id(bucket: Bucket) -> int:
    columns = bucket._asdict()
    if bucket.derived_version == 1:  # Its id was made before these columns were.
        del columns["undecrypted"], columns["derived_version"]
    identity = "\0".join(map(str, columns.values())).encode()
    return int.from_bytes(hashlib.blake2b(identity, digest_size=8).digest(), signed=True)


def adjust_counts(database: Database, connection: Connection, changes: Counter[Bucket]) -> None:
    rows = [{"id": bucket_id(bucket), "flows": n, **bucket._asdict()} for bucket, n in changes.items() if n]
    if rows:
        insert = database.insert(BUCKET)
        total = {"flows": BUCKET.c.flows + insert.excluded.flows}
        connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=total), rows)
    if shrunk := [row["id"] for row in rows if row["flows"] < 0]:
        connection.execute(delete(BUCKET).where(BUCKET.c.id.in_(shrunk), BUCKET.c.flows <= 0))


def is_outdated() -> ColumnElement[bool]:
    return BUCKET.c.derived_version < DERIVED_VERSION


def read_buckets(connection: Connection, *conditions: Any) -> dict[int, Bucket]:
    rows = connection.execute(select(BUCKET.c.id, *BUCKET_COLUMNS).where(*conditions))
    return {row.id: bucket_in(row) for row in rows}
