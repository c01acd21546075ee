"""Moving flows to the buckets that their decoded bodies call for."""

from collections.abc import Mapping
from itertools import batched
from typing import NamedTuple, Self

from flowtap_store.db.buckets import Bucket, bucket_in, without_path_names
from flowtap_store.db.database import Database
from flowtap_store.db.saving import stored_flows
from flowtap_store.db.tables import FLOW
from flowtap_store.db.updates import Move, move_flows
from flowtap_store.model.flow import Flow

_FLOWS_PER_WRITE = 500


class DecodedClass(NamedTuple):
    """The columns of a bucket that a user's decoder can change."""

    failed: bool
    llm: bool
    operations: str
    endpoint: str
    plain_ids: bool

    @classmethod
    def of(cls, flow: Flow) -> Self:
        bucket = Bucket.of(without_path_names(flow), flow.capture)
        return cls(bucket.failed, bucket.llm, bucket.operations, bucket.endpoint, bucket.plain_ids)

    def applied_to(self, bucket: Bucket) -> Bucket:
        if self.operations == bucket.operations:  # Its endpoint stays, with the names that it merges.
            return bucket._replace(failed=self.failed, llm=self.llm)
        return bucket._replace(**self._asdict(), names=0)


def save_classes(database: Database, classes: Mapping[int, DecodedClass], wait: float) -> None:
    """Give each flow its class. The keys are flow ids."""
    for ids in batched(classes, _FLOWS_PER_WRITE):
        with database.write(wait) as connection:
            moves: list[Move] = []
            for row in stored_flows(connection, FLOW.c.id.in_(ids)):
                old = bucket_in(row)
                new = classes[row.id].applied_to(old)
                if new != old:
                    moves.append((row, new, row.twin_id))
            move_flows(database, connection, moves, is_news=False)
