"""Buckets: which one a flow belongs in, and keeping their counts true."""

import hashlib
from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple, Self

from sqlalchemy import Connection, Row, delete, select

from flowtap_store.db.database import Database
from flowtap_store.db.tables import BUCKET, storable
from flowtap_store.model.flow import Flow, Source
from flowtap_store.protocols.endpoints import endpoint_path, has_plain_ids, resource_class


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
    twin_capture_id: int = 0
    hidden: bool = False

    @classmethod
    def of(cls, flow: Flow, capture_id: int) -> Self:
        endpoint = storable(endpoint_path(flow))
        return cls(
            capture_id=capture_id,
            source=flow.source.value,
            client=storable(flow.client or "")[:300],
            host=storable(flow.request.authority)[:300],
            method=storable(flow.method.upper())[:300],
            endpoint=endpoint,
            plain_ids=has_plain_ids(flow.request.path, endpoint),
            status=max(0, min(flow.status or 0, 9999)),
            resource_class=resource_class(flow).value,
            media_type=storable(flow.response.media_type if flow.response else "")[:300],
            rpc=storable(flow.rpc or "")[:300],
            tool=storable(flow.tool or "")[:300],
            failed=flow.failed,
            pending=flow.pending,
            truncated=flow.truncated,
            mocked=flow.mocked,
            replayed=flow.replayed,
            websocket=flow.is_websocket,
            sse=flow.is_sse,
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
    identity = "\0".join(map(str, bucket)).encode()
    return int.from_bytes(hashlib.blake2b(identity, digest_size=8).digest(), signed=True)


def adjust_counts(database: Database, connection: Connection, changes: Counter[Bucket]) -> None:
    rows = [{"id": bucket_id(bucket), "flows": n, **bucket._asdict()} for bucket, n in changes.items() if n]
    if rows:
        insert = database.insert(BUCKET)
        total = {"flows": BUCKET.c.flows + insert.excluded.flows}
        connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=total), rows)
    if shrunk := [row["id"] for row in rows if row["flows"] < 0]:
        connection.execute(delete(BUCKET).where(BUCKET.c.id.in_(shrunk), BUCKET.c.flows <= 0))


def read_buckets(connection: Connection, *conditions: Any) -> dict[int, Bucket]:
    rows = connection.execute(select(BUCKET.c.id, *BUCKET_COLUMNS).where(*conditions))
    return {row.id: bucket_in(row) for row in rows}
