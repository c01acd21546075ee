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
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched

from sqlalchemy import Connection, bindparam, delete, not_, select, update

from flowtap_store.db.buckets import Bucket, adjust_counts, bucket_id, is_outdated
from flowtap_store.db.database import Database
from flowtap_store.db.loading import load_flows
from flowtap_store.db.routes import HostRoutes, Member
from flowtap_store.db.settled_names import SettledNames, merged_endpoint
from flowtap_store.db.tables import BUCKET, FLOW
from flowtap_store.db.upkeep import turn
from flowtap_store.errors import StoreError
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.protocols.endpoints import has_plain_ids
from flowtap_store.protocols.path_names import LARGEST_REPLY, Reply, Route, find_names, reply_of
from flowtap_store.protocols.resource_class import ResourceClass

_ROWS_PER_WRITE = 2000
_MOST_CACHED_REPLIES = 2000
_LOCK_WAIT_SECONDS = 1
_SECONDS_WHILE_SAVING = 2
_NEW_HOSTS = select(BUCKET.c.host).where(not_(BUCKET.c.judged), not_(is_outdated())).distinct()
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
    def __init__(self, database: Database) -> None:
        self.settled = SettledNames()
        self._database = database
        self._merging = threading.Lock()
        self._replies: dict[int, Reply] = {}
        """By flow id."""

    def update(self, seconds: float | None = None) -> None:
        """Judge the hosts that have new buckets, for up to `seconds`. A store that takes no write stays as it is."""
        with self._database.read() as connection:
            hosts = connection.execute(_NEW_HOSTS).scalars().all()
        if hosts and not self._database.backend.is_open_read_only:
            self._merge_hosts(hosts, seconds, stop_if_cancelled)

    def keep_up(self) -> None:
        """Judge the hosts of which this process has saved many new routes. Call it after each batch of flows."""
        for host in self.settled.take_due_hosts():
            self._merge_hosts([host], _SECONDS_WHILE_SAVING, lambda: None)  # Saving is never cancelled here.

    def _merge_hosts(self, hosts: Sequence[str], seconds: float | None, after_each_step: Callable[[], None]) -> None:
        with turn(self._merging, seconds) as deadline, suppress(StoreError):
            if deadline is None:
                return
            for host in hosts:
                for _ in self._merge(host):
                    after_each_step()
                    if time.monotonic() > deadline:
                        return

    def _merge(self, host: str) -> Iterator[None]:
        """Do the work, and yield wherever it may stop."""
        has_more = True
        while has_more:
            routes = HostRoutes(self._database, host)
            find_names(routes.members, partial(self._read_replies, routes.members))
            if routes.add_evidence():
                find_names(routes.members, partial(self._read_replies, routes.members))
            self.settled.learn(host, routes.members)
            yield from self._save(routes)
            has_more = routes.has_more

    def _read_replies(self, members: dict[Route, list[Member]], routes: Sequence[Route]) -> dict[Route, Reply]:
        """Read one response of each route, where its body can have fields."""
        if len(self._replies) > _MOST_CACHED_REPLIES:
            self._replies.clear()
        examples = {}
        for route in routes:
            if route.succeeded and members[route][0].bucket.resource_class == ResourceClass.API:
                examples[route] = members[route][0].example
        unread = set(examples.values()) - self._replies.keys()
        if unread:
            light = select(FLOW.c.id).where(FLOW.c.id.in_(unread), FLOW.c.weight <= LARGEST_REPLY)
            with self._database.read() as connection:
                flows = load_flows(connection, connection.execute(light).scalars().all(), max_frames=0)
            self._replies.update((flow.id, reply_of(flow)) for flow in flows)
        return {route: self._replies.get(examples.get(route, 0), Reply()) for route in routes}

    def _save(self, routes: HostRoutes) -> Iterator[None]:
        """Move the members whose names have changed, and mark the buckets as judged. Yield after each transaction."""
        targets: _Targets = {}
        for route, members in routes.members.items():
            for member in members:
                if member.bucket.names != route.names and member.flows:
                    targets[member.bucket_id, member.path] = _bucket_for(member, route)
        sources = {source for source, _ in targets}
        for some_sources in batched(sources, _ROWS_PER_WRITE):
            with self._database.read() as connection:
                flows = connection.execute(_FLOWS.where(FLOW.c.bucket_id.in_(some_sources)))
                ids = [flow_id for flow_id, source, path in flows if _target_of(source, path, targets)]
            for some_ids in batched(ids, _ROWS_PER_WRITE):
                with self._database.write_pipelined(_LOCK_WAIT_SECONDS) as connection:
                    _move_flows(self._database, connection, some_ids, targets)
                yield
        # A bucket that flows have left is gone, unless some stay or a tap has added to it. It is then judged again.
        judged = routes.new_bucket_ids - sources | set(map(bucket_id, targets.values()))
        for some_ids in batched(judged, _ROWS_PER_WRITE):
            with self._database.write_pipelined(_LOCK_WAIT_SECONDS) as connection:
                connection.execute(update(BUCKET).where(BUCKET.c.id.in_(some_ids)).values(judged=True))
        yield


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
