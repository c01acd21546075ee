"""Moving flows whose paths differ only in names into one bucket.

- A bucket's `names` say which segments its endpoint merges, and a flow gets them as it is loaded. So SQL and `matches`
  agree at every moment, and nothing is kept apart from the buckets.
- A question judges each host that has a new bucket. Whoever saves flows judges a host that has many, and then saves
  the flows of its settled endpoints straight into them. So only the first flows of an endpoint ever move.
- Merged flows are judged again by their own paths, and may move back. So the order of arrival does not count.
- Each move is one short transaction. The work can stop at any moment, and any process can go on with it.
"""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched

from sqlalchemy import Connection, bindparam, delete, select, update

from flowtap_store.db.body_clues import StoredClues
from flowtap_store.db.buckets import Bucket, adjust_counts, bucket_id
from flowtap_store.db.database import Database
from flowtap_store.db.routes import HostRoutes, Member, new_hosts_in_groups, read_routes
from flowtap_store.db.settled_names import SettledNames, merged_endpoint
from flowtap_store.db.tables import BUCKET, FLOW
from flowtap_store.db.upkeep import turn
from flowtap_store.errors import StoreError
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.protocols.endpoints import has_plain_ids
from flowtap_store.protocols.path_names import Route, find_names

_ROWS_PER_WRITE = 2000
_LOCK_WAIT_SECONDS = 1
_SECONDS_WHILE_SAVING = 1
_FLOWS = select(*FLOW.c["id", "bucket_id", "path"])
_MOVE_FLOW = update(FLOW).where(FLOW.c.id == bindparam("moved"))
_TAKE_FROM_BUCKET = (
    update(BUCKET)
    .where(BUCKET.c.id == bindparam("left"))
    .values(flows=BUCKET.c.flows - bindparam("leaving"), judged=False)
)

type _Targets = dict[tuple[int, str | None], Bucket]
"""Where flows go, by their bucket and path. With no path, the whole bucket goes."""


class NameMerging:
    """Judges hosts, which is to find the names in their paths, and moves their flows to match."""

    def __init__(self, database: Database) -> None:
        self.settled = SettledNames()
        self._database = database
        self._merging = threading.Lock()
        self._clues = StoredClues(database)

    def update(self, seconds: float | None = None) -> None:
        """Judge the hosts that have new buckets, for up to `seconds`. A store that takes no write stays as it is."""
        groups = new_hosts_in_groups(self._database)
        if not groups or self._database.backend.is_open_read_only:
            return
        with turn(self._merging, seconds) as deadline, suppress(StoreError):
            if deadline is None:
                return
            for _ in self._merge(groups):
                stop_if_cancelled()
                if time.monotonic() > deadline:
                    return

    def keep_up(self) -> None:
        """Judge the hosts of which this process has saved many new routes. Call it after each batch of flows.

        The next flows wait meanwhile. So it waits for no other thread, and soon leaves the rest to its next call.
        """
        if not self._merging.acquire(blocking=False):
            return
        deadline = time.monotonic() + _SECONDS_WHILE_SAVING
        try:
            with suppress(StoreError):
                for _ in self._merge([host] for host in self.settled.take_due_hosts()):
                    if time.monotonic() > deadline:
                        return
        finally:
            self._clues.forget()  # A tap judges seldom, and runs for days.
            self._merging.release()

    def _merge(self, groups: Iterable[list[str]]) -> Iterator[None]:
        """Judge each group of hosts, and yield after each transaction."""
        for hosts in groups:
            has_more = True
            while has_more:
                all_routes, has_more = read_routes(self._database, hosts)
                judged: set[int] = set()
                for routes in all_routes:
                    targets = self._judge(routes)
                    yield from self._move(targets)
                    # A bucket that flows have left is gone, unless some stay or a tap adds to it. Then it is new again.
                    judged |= routes.new_bucket_ids - {source for source, _ in targets}
                    judged.update(map(bucket_id, targets.values()))
                self._mark_as_judged(judged)
                yield

    def _judge(self, routes: HostRoutes) -> _Targets:
        """Find the names of a host. Return where the flows go whose names have changed."""
        find_names(routes.members, partial(self._clues.read, routes.members))
        if routes.add_evidence():
            find_names(routes.members, partial(self._clues.read, routes.members))
        self.settled.learn(routes.host, routes.members)
        targets: _Targets = {}
        for route, members in routes.members.items():
            for member in members:
                if member.bucket.names != route.names and member.flows:
                    targets[member.bucket_id, member.path] = _bucket_for(member, route)
        return targets

    def _move(self, targets: _Targets) -> Iterator[None]:
        """Move the flows that have a target, and yield after each transaction."""
        for sources in batched({source for source, _ in targets}, _ROWS_PER_WRITE):
            with self._database.read() as connection:
                flows = connection.execute(_FLOWS.where(FLOW.c.bucket_id.in_(sources)))
                ids = [flow_id for flow_id, source, path in flows if _target_of(source, path, targets)]
            for some_ids in batched(ids, _ROWS_PER_WRITE):
                with self._database.write_pipelined(_LOCK_WAIT_SECONDS) as connection:
                    _move_flows(self._database, connection, some_ids, targets)
                yield

    def _mark_as_judged(self, bucket_ids: set[int]) -> None:
        for some_ids in batched(bucket_ids, _ROWS_PER_WRITE):
            with self._database.write_pipelined(_LOCK_WAIT_SECONDS) as connection:
                connection.execute(update(BUCKET).where(BUCKET.c.id.in_(some_ids)).values(judged=True))


def _bucket_for(member: Member, route: Route) -> Bucket:
    endpoint = merged_endpoint(route.segments, route.names)
    plain_ids = not route.names and has_plain_ids(member.path or "", endpoint)
    return member.bucket._replace(endpoint=endpoint, names=route.names, plain_ids=plain_ids)


def _target_of(source: int, path: str, targets: _Targets) -> Bucket | None:
    return targets.get((source, path)) or targets.get((source, None))


def _move_flows(database: Database, connection: Connection, ids: Sequence[int], targets: _Targets) -> None:
    """Move those of the flows that still have a target."""
    rows = []
    leaving = Counter[int]()
    joining = Counter[Bucket]()
    for flow_id, source, path in connection.execute(_FLOWS.where(FLOW.c.id.in_(ids))).all():
        target = _target_of(source, path, targets)
        if target:
            rows.append({"moved": flow_id, "bucket_id": bucket_id(target)})
            leaving[source] += 1
            joining[target] += 1
    if not rows:
        return
    connection.execute(_MOVE_FLOW, rows)
    adjust_counts(database, connection, joining)
    # `adjust_counts` would write every column of each bucket that is left, and there may be one for each flow.
    connection.execute(_TAKE_FROM_BUCKET, [{"left": source, "leaving": count} for source, count in leaving.items()])
    connection.execute(delete(BUCKET).where(BUCKET.c.id.in_(leaving), BUCKET.c.flows <= 0))
