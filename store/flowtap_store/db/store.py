"""The store, through which all recorded traffic is saved and read. Nothing in it is masked."""

import os
from collections.abc import Iterable, Iterator
from typing import Self

from sqlalchemy import select

from flowtap_store.db import copies
from flowtap_store.db.buckets import BUCKET_COLUMNS, Bucket, bucket_in
from flowtap_store.db.captures import Captures
from flowtap_store.db.database import Database
from flowtap_store.db.decoded_flows import DecodedFlows
from flowtap_store.db.derivation import Derivation
from flowtap_store.db.journal import StoredJournal
from flowtap_store.db.loading import in_batches, load_flows
from flowtap_store.db.marks import Marks
from flowtap_store.db.memos import Memos
from flowtap_store.db.name_merging import NameMerging
from flowtap_store.db.name_resolver import StoreNameResolver
from flowtap_store.db.queries import Order, Query
from flowtap_store.db.saving import Batch, read_last_change, weight_of
from flowtap_store.db.schemas import StoredSchemas
from flowtap_store.db.secrets import StoredSecrets
from flowtap_store.db.tables import BUCKET, FLOW, META, storable_key
from flowtap_store.db.updates import pair_twins
from flowtap_store.decoders import with_decoders
from flowtap_store.errors import NotFoundError
from flowtap_store.filter.filter import Filter
from flowtap_store.filter.parser import parse_filter
from flowtap_store.model.flow import Flow, Source
from flowtap_store.secrets.vault import Vault
from flowtap_store.settings import settings


class Store:
    """Safe to share between threads. It connects on first use; `database.open()` does so now.

    With `must_exist`, only a write creates the store. Until one has, each read raises `StoreMissingError`.
    """

    def __init__(self, location: str | os.PathLike[str] | None = None, *, must_exist: bool = False) -> None:
        self.database = Database(location or settings().db, must_exist=must_exist)
        # An SQLite file has one machine, and a laptop's host name changes with its network.
        self.machine = "local" if self.database.path else settings().machine
        self.captures = Captures(self.database, self.machine)
        self.marks = Marks(self.database)
        self.journal = StoredJournal(self.database, self.machine)
        self.memos = Memos(self.database, self.machine)
        self.schemas = StoredSchemas(self.database)
        self.vault = Vault(StoredSecrets(self.database, lambda: self.flows(order=Order.NEWEST)))
        self.name_merging = NameMerging(self.database)
        self.derivation = Derivation(self.database, self.vault, self.name_merging)
        self.decoded_flows = DecodedFlows(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def prepare(self, capture_id: int, flows: Iterable[Flow]) -> Batch:
        return Batch(self.database, self.vault.key, capture_id, flows, self.name_merging.settled)

    def save(self, capture_id: int, flows: Iterable[Flow]) -> list[int]:
        """Insert flows, or update those whose keys the capture has. Return their ids.

        Any number may be given: they are taken lazily and committed in batches.
        """
        ids = []
        for chunk in in_batches(flows, weight_of):
            batch = self.prepare(capture_id, chunk)
            with self.database.write() as connection:
                ids += batch.write(connection)
            self.name_merging.keep_up()
        return ids

    def pair(self, pairs: Iterable[tuple[int, int]]) -> None:
        """Declare each pair of a tap flow and a Charles flow to be one exchange, which then counts once."""
        with self.database.write() as connection:
            pair_twins(self.database, connection, pairs)

    def mark_copies(self, capture_id: int) -> None:
        """Find the flows of an import that other captures have too, so that each exchange counts once."""
        copies.mark_copies_in(self.database, capture_id)

    def shared_flows(self, capture_id: int) -> tuple[int, list[int]]:
        """Return how many of a capture's flows other captures have too, and the ids of those captures."""
        return copies.count_shared(self.database, capture_id)

    def get(self, flow_id: int) -> Flow:
        """Return one flow.

        Raises:
            NotFoundError: There is no such flow.
        """
        if 0 < flow_id < 2**63:
            for flow in self.load([flow_id]).values():
                return flow
        raise NotFoundError(f"There is no flow #{flow_id}. List the flows to see their ids.")

    def load(self, ids: list[int], max_frames: int | None = None) -> dict[int, Flow]:
        with self.database.read() as connection:
            return {flow.id: flow for flow in with_decoders(load_flows(connection, ids, max_frames))}

    def id_of(self, key: str) -> int | None:
        """Return the id of the latest flow with this key, in any capture."""
        with self.database.read() as connection:
            ids = select(FLOW.c.id).where(FLOW.c.key == storable_key(key)).order_by(FLOW.c.id.desc())
            return connection.execute(ids.limit(1)).scalar()

    def parse(self, filter: str | Filter) -> Filter:
        """Turn a filter's text into its tree, with the names in it looked up in this store."""
        return parse_filter(filter, StoreNameResolver(self)) if isinstance(filter, str) else filter

    def query(self, filter: str | Filter = "", order: Order = Order.NEWEST) -> Query:
        return Query(self.database, self.parse(filter), order)

    def flows(self, filter: str | Filter = "", order: Order = Order.OLDEST) -> Iterator[Flow]:
        """Yield every flow that matches, in flat memory."""
        scan = self.query(filter, order).scan()
        return (flow for _, flow in scan)

    def bucket_counts(self, source: Source) -> dict[Bucket, int]:
        """Count the flows of a source by bucket, without reading any of them."""
        with self.database.read() as connection:
            rows = connection.execute(select(BUCKET.c.flows, *BUCKET_COLUMNS).where(BUCKET.c.source == source))
            return {bucket_in(row): row.flows for row in rows}

    def last_change(self) -> int:
        """Return the number of the last committed change. Every later change will have a higher one."""
        with self.database.read() as connection:
            return read_last_change(connection)

    def last_id(self) -> int:
        """Return the highest id given out. Every flow that is saved from now on will have a higher one."""
        with self.database.read() as connection:
            return int(connection.execute(select(META.c.last_id)).scalar_one())
