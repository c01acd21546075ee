"""What each flow takes on disk. The estimate is a little too low, since it leaves out the unused parts of pages."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, Select, Table, func, select, tuple_

from flowtap_store.db.database import Database
from flowtap_store.db.loading import in_batches
from flowtap_store.db.retention.secret_use import SecretUse
from flowtap_store.db.tables import BODY, BUCKET, CAPTURE, CHUNK, DETAIL, FLOW, FRAME, SECRET
from flowtap_store.model.flow import Source

type AnyRow = Row[*tuple[Any, ...]]

IS_IN_FLIGHT = BUCKET.c.pending & BUCKET.c.capture_id.not_in(
    select(CAPTURE.c.id).where(CAPTURE.c.source == Source.FILE.value)
)
"""A condition on a flow's bucket. A pending flow from a file is not in flight: nothing will ever complete it."""

_ROW_SIZES = {
    # The bytes of a row's short values, wherever they are stored, and its number of rows and index entries.
    FLOW: (190, 8),
    BUCKET: (100, 2),
    BODY: (70, 2),
    FRAME: (12, 2),
    CHUNK: (30, 2),
    SECRET: (80, 3),
}
_PAGE_ROWS = 2000
_NEGLIGIBLE_SHARE = 0.1


class FlowSize(NamedTuple):
    """The estimated bytes of one flow."""

    id: int
    capture_id: int
    started: int
    own_bytes: int
    shared_bytes: dict[bytes | str, int]
    """Its bodies, by address, and its secrets, by digest. Each is stored once, however many flows have it."""


class FlowSizes:
    """Estimates the sizes of a store's flows."""

    def __init__(self, database: Database, max_size: int) -> None:
        self._database = database
        self.secret_use: SecretUse | None = None
        """None if the secrets are too small a part of `max_size` to be worth reading every flow for."""
        self._secret_bytes: dict[str, int] = {}
        size = func.sum(self._row_bytes(SECRET, SECRET.c.value))
        with database.read() as connection:
            total = connection.execute(select(size)).scalar() or 0
            if total <= _NEGLIGIBLE_SHARE * max_size:
                return
            by_digest = connection.execute(select(SECRET.c.digest, size).group_by(SECRET.c.digest))
            self._secret_bytes = {digest: int(stored) for digest, stored in by_digest}
        self.secret_use = SecretUse(database)

    def newest_first(self, condition: ColumnElement[bool]) -> Iterator[FlowSize]:
        """Yield the flows that meet a condition on the flow and its bucket. They are read a page at a time."""
        query = self._query().where(condition).order_by(FLOW.c.started.desc(), FLOW.c.id.desc()).limit(_PAGE_ROWS)
        page = query
        while True:
            with self._database.read() as connection:
                rows = connection.execute(page).all()
            for batch in in_batches(rows, lambda row: row.weight):
                yield from self._sizes_of(batch)
            if len(rows) < _PAGE_ROWS:
                return
            page = query.where(tuple_(FLOW.c.started, FLOW.c.id) < (rows[-1].started, rows[-1].id))

    def _sizes_of(self, rows: Sequence[AnyRow]) -> Iterator[FlowSize]:
        secrets: dict[int, tuple[str, ...]] = {}
        if self.secret_use:
            with self._database.read() as connection:
                secrets = self.secret_use.of_flows(connection, {row.id: row.change for row in rows})
        for row in rows:
            shared: dict[bytes | str, int] = {}
            for address, size in ((row.request_body, row.request_bytes), (row.response_body, row.response_bytes)):
                if size:
                    shared[address] = size
            for digest in secrets.get(row.id, ()):
                shared[digest] = self._secret_bytes.get(digest, 0)
            yield FlowSize(row.id, row.capture_id, row.started, int(row.own_bytes), shared)

    def _query(self) -> Select[Any]:
        texts = (*FLOW.c["key", "path", "folded_path", "folded_url"], *DETAIL.c["url", "error", "head"])
        own = self._row_bytes(FLOW, *texts, FLOW.c.key)  # The key is in an index too.
        own += self._row_bytes(BUCKET, *BUCKET.c["host", "endpoint"]) // BUCKET.c.flows
        for table, columns in ((FRAME, FRAME.c["head", "data"]), (CHUNK, CHUNK.c["arrivals", "data"])):
            pieces = select(func.sum(self._row_bytes(table, *columns))).where(table.c.flow_id == FLOW.c.id)
            own += func.coalesce(pieces.scalar_subquery(), 0)
        body = select(self._row_bytes(BODY, BODY.c.data))
        return select(
            *FLOW.c["id", "capture_id", "started", "change", "weight"],
            *DETAIL.c["request_body", "response_body"],
            own.label("own_bytes"),
            body.where(BODY.c.address == DETAIL.c.request_body).label("request_bytes"),
            body.where(BODY.c.address == DETAIL.c.response_body).label("response_bytes"),
        ).select_from(FLOW.join(DETAIL, DETAIL.c.flow_id == FLOW.c.id).join(BUCKET, BUCKET.c.id == FLOW.c.bucket_id))

    def _row_bytes(self, table: Table, *long_columns: ColumnElement[Any]) -> ColumnElement[int]:
        backend = self._database.backend
        short_bytes, entries = _ROW_SIZES[table]
        lengths = [func.coalesce(backend.stored_length(column), 0) for column in long_columns]
        return sum(lengths[1:], lengths[0]) + short_bytes + entries * backend.entry_bytes
