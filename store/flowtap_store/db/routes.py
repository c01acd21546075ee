"""Reading a host's buckets as the routes among which names are found.

A merged endpoint is split by path, so that it can be judged again. A settled one is not: a few samples with made-up
names stand for it. Its real flows are read only where they bear on a route that would otherwise stay apart.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, func, not_, or_, select

from flowtap_store.db.buckets import BUCKET_COLUMNS, Bucket, bucket_in, is_outdated
from flowtap_store.db.database import Database
from flowtap_store.db.loading import in_batches
from flowtap_store.db.saving import STORED_PATH_LENGTH
from flowtap_store.db.settled_names import has_succeeded, is_settled, may_have_names, merged_endpoint
from flowtap_store.db.tables import BUCKET, FLOW
from flowtap_store.protocols.endpoints import ID_PLACEHOLDER, path_template
from flowtap_store.protocols.path_names import Route, name_positions
from flowtap_store.protocols.path_words import is_route_word

_BUCKETS_PER_ROUND = 10_000
_BUCKETS_PER_GROUP = 1000
_FEW_SAMPLES = 2
_MORE_SAMPLES = 30
_MOST_DOUBTS = 50
_PATHS_TO_SETTLE = 100
_NEW_HOSTS = select(BUCKET.c.host).where(not_(BUCKET.c.judged), not_(is_outdated()))
_SIZES_OF_NEW_HOSTS = (
    select(BUCKET.c.host, func.count()).where(BUCKET.c.host.in_(_NEW_HOSTS.correlate(None))).group_by(BUCKET.c.host)
)
_ANY_FLOW = select(FLOW.c.id).where(FLOW.c.bucket_id == BUCKET.c.id).limit(1).scalar_subquery()
_BUCKETS = (
    select(*BUCKET.c["id", "flows"], _ANY_FLOW.label("example"), *BUCKET_COLUMNS)
    .where(BUCKET.c.host.in_(bindparam("hosts", expanding=True)), BUCKET.c.judged == bindparam("judged"))
    .where(not_(is_outdated()))
    .order_by(BUCKET.c.names == 0, BUCKET.c.flows.desc())
    .limit(bindparam("most"))
)
_IN_BUCKETS = FLOW.c.bucket_id.in_(bindparam("buckets", expanding=True))
_IS_WHOLE = func.length(FLOW.c.path) < STORED_PATH_LENGTH  # A flow whose path was cut stays as it is.
_SOME_PATHS = select(FLOW.c.path).where(_IN_BUCKETS, _IS_WHOLE).distinct().limit(_PATHS_TO_SETTLE)
_FIRST_FLOWS = select(*FLOW.c["bucket_id", "id"]).where(_IN_BUCKETS).limit(_FEW_SAMPLES)
_ONE_OF_EACH_SIZE = (
    select(FLOW.c.bucket_id, func.min(FLOW.c.id), FLOW.c.response_size)
    .where(_IN_BUCKETS)
    .group_by(FLOW.c.bucket_id, FLOW.c.response_size)
)
_BY_PATH = (
    select(FLOW.c.bucket_id, func.count(), func.min(FLOW.c.id), FLOW.c.path)
    .where(_IN_BUCKETS, _IS_WHOLE)
    .group_by(FLOW.c.bucket_id, FLOW.c.path)
)

type _AnyRow = Row[*tuple[Any, ...]]


class Member(NamedTuple):
    """Flows of one route: a whole bucket, or those of a merged bucket that have one `path`."""

    bucket_id: int
    bucket: Bucket
    flows: int
    """0 for a sample, which is never moved."""
    example: int
    """The id of one of the flows."""
    template: str
    path: str | None = None
    settled_names: int = 0


class HostRoutes:
    """The routes of a host's new buckets, or of one round of them, and of its old ones."""

    def __init__(self, database: Database, host: str, members: list[Member], new_bucket_ids: set[int]) -> None:
        self._database = database
        self.host = host
        self.members = _by_route(members)
        """By route. The first of each is the one whose response tells most."""
        self.new_bucket_ids = new_bucket_ids

    def add_evidence(self) -> bool:
        """After a judging, read more of the settled endpoints beside which a route stays apart. Return if there are.

        Its response may be of a kind that the samples lack, and flows of the same name may be among the settled ones.
        """
        settled = defaultdict(list)
        for route, members in self.members.items():
            if members[0].settled_names and members[0].flows:
                for position in name_positions(route.settled_names):
                    settled[_place_of(route, position)].append(route)
        doubts: dict[Route, list[tuple[int, Route]]] = defaultdict(list)
        positions = {position for position, _ in settled}
        for route in sorted(self.members, key=lambda route: -route.calls):
            for position in positions:
                if self._is_in_doubt(route, position):
                    for beside in settled.get(_place_of(route, position), ()):
                        doubts[beside].append((position, route))
        if not doubts:
            return False
        members = [member for of_route in self.members.values() for member in of_route]
        with self._database.read() as connection:
            for beside, in_doubt in doubts.items():
                buckets = self.members[beside]
                busiest = in_doubt[:_MOST_DOUBTS]
                members += _samples_like(connection, buckets, [self.members[route][0].example for _, route in busiest])
                places = {(position, route.segments[position]) for position, route in busiest}
                members += _with_segments(connection, buckets, places)
        self.members = _by_route(members)
        return True

    def _is_in_doubt(self, route: Route, position: int) -> bool:
        """Whether a segment could be a name but was not found to be one, and that is news."""
        if position >= len(route.segments) or route.names >> position & 1:
            return False
        segment = route.segments[position]
        if segment.startswith(ID_PLACEHOLDER) or is_route_word(segment):
            return False
        members = self.members[route]
        return any(member.bucket_id in self.new_bucket_ids or member.bucket.names >> position & 1 for member in members)


def new_hosts_in_groups(database: Database) -> list[list[str]]:
    """Return the hosts that have new buckets. Small ones share a group, since each reading scans all buckets."""
    with database.read() as connection:
        if connection.execute(_NEW_HOSTS.limit(1)).first() is None:
            return []
        sizes: dict[str, int] = dict(connection.execute(_SIZES_OF_NEW_HOSTS).all())
    small = [host for host in sizes if sizes[host] < _BUCKETS_PER_GROUP]
    large = [[host] for host in sizes if sizes[host] >= _BUCKETS_PER_GROUP]
    return [*in_batches(small, sizes.__getitem__, most_bytes=_BUCKETS_PER_GROUP), *large]


def read_routes(database: Database, hosts: list[str]) -> tuple[list[HostRoutes], bool]:
    """Return the routes of each host, and whether more new buckets are left for another round."""
    with database.read() as connection:
        new = connection.execute(_BUCKETS, {"hosts": hosts, "judged": False, "most": _BUCKETS_PER_ROUND}).all()
        old = connection.execute(_BUCKETS, {"hosts": hosts, "judged": True, "most": _BUCKETS_PER_ROUND}).all()
        buckets = defaultdict(list)
        for row in [*new, *old]:
            buckets[row.host].append(Member(row.id, bucket_in(row), row.flows, row.example, row.endpoint))
        members = {host: _read_members(connection, of_host) for host, of_host in buckets.items()}
    new_ids = defaultdict(set)
    for row in new:
        new_ids[row.host].add(row.id)
    routes = [HostRoutes(database, host, members[host], new_ids[host]) for host in members]
    return routes, len(new) == _BUCKETS_PER_ROUND


def _place_of(route: Route, position: int) -> tuple[int, str]:
    return position, merged_endpoint(route.segments[:position], route.names)


def _read_members(connection: Connection, buckets: list[Member]) -> list[Member]:
    members = []
    merged = defaultdict(list)
    for member in buckets:
        bucket = member.bucket
        if bucket.names:
            merged[bucket.method, bucket.endpoint, bucket.names].append(member)
        elif may_have_names(bucket):
            members.append(member)
    for (_, _, names), of_endpoint in merged.items():
        if is_settled(names, sum(member.flows for member in of_endpoint), _some_paths(connection, of_endpoint)):
            members += [_with_made_up_names(member, 0) for member in of_endpoint]
            members += _first_samples(connection, of_endpoint)
        else:
            members += _by_path(connection, of_endpoint)
    return members


def _some_paths(connection: Connection, merged: list[Member]) -> Iterator[str]:
    """Yield some of an endpoint's paths. They are read only if asked for: with few names, that scans all its flows."""
    yield from connection.execute(_SOME_PATHS, {"buckets": [member.bucket_id for member in merged]}).scalars().all()


def _with_made_up_names(member: Member, number: int) -> Member:
    """Give a member of a settled endpoint names that no stored path has."""
    segments = member.bucket.endpoint.split("/")
    for position, segment in enumerate(segments):
        if member.bucket.names >> position & 1:
            segments[position] = segment.replace(ID_PLACEHOLDER, f"\0{number}")
    return member._replace(template="/".join(segments), settled_names=member.bucket.names)


def _first_samples(connection: Connection, merged: list[Member]) -> list[Member]:
    rows = connection.execute(_FIRST_FLOWS, {"buckets": _telling_buckets(merged)}).all()
    return _as_samples(rows, merged, first_number=1)


def _samples_like(connection: Connection, merged: list[Member], flow_ids: list[int]) -> list[Member]:
    """Return the samples whose responses are nearest in size to those of some flows. They may be of the same kind."""
    sizes = set(connection.execute(select(FLOW.c.response_size).where(FLOW.c.id.in_(flow_ids))).scalars())

    def distance(row: _AnyRow) -> int:
        return min((abs(row.response_size - size) for size in sizes), default=0)

    rows = connection.execute(_ONE_OF_EACH_SIZE, {"buckets": _telling_buckets(merged)})
    return _as_samples(heapq.nsmallest(_MORE_SAMPLES, rows, key=distance), merged, first_number=_FEW_SAMPLES + 1)


def _telling_buckets(merged: list[Member]) -> list[int]:
    """Return the ids of an endpoint's successful buckets or, if it has none, of all."""
    successes = [member for member in merged if has_succeeded(member.bucket)]
    return [member.bucket_id for member in successes or merged]


def _as_samples(rows: Sequence[_AnyRow], merged: list[Member], first_number: int) -> list[Member]:
    """Make a sample of each row, which starts with the ids of a bucket and of a flow."""
    by_bucket = {member.bucket_id: member for member in merged}
    return [
        _with_made_up_names(by_bucket[source], number)._replace(flows=0, example=flow_id)
        for number, (source, flow_id, *_) in enumerate(rows, first_number)
    ]


def _by_path(connection: Connection, merged: list[Member], *conditions: Any) -> list[Member]:
    buckets = {member.bucket_id: member.bucket for member in merged}
    rows = connection.execute(_BY_PATH.where(*conditions), {"buckets": list(buckets)})
    return [
        Member(source, buckets[source], flows, example, path_template(path), path)
        for source, flows, example, path in rows
    ]


def _with_segments(connection: Connection, merged: list[Member], places: set[tuple[int, str]]) -> list[Member]:
    """Return the members of an endpoint that have one of the segments, each in its position."""
    has_one = or_(*(FLOW.c.path.contains(f"/{segment}", autoescape=True) for _, segment in places))
    candidates = _by_path(connection, merged, has_one)
    return [member for member in candidates if places.intersection(enumerate(member.template.split("/")))]


def _by_route(members: list[Member]) -> dict[Route, list[Member]]:
    routes: dict[tuple[str, str], Route] = {}
    by_route = defaultdict(list)
    for member in sorted(members, key=_most_telling_first):
        bucket = member.bucket
        route = routes.get((bucket.method, member.template))
        if route is None:
            route = Route(bucket.method, tuple(member.template.split("/")), succeeded=has_succeeded(bucket))
            route.outcome = str(bucket.status)
            if route.succeeded:
                route.outcome = bucket.media_type
            route.settled_names = member.settled_names
            routes[bucket.method, member.template] = route
        route.calls += member.flows
        by_route[route].append(member)
    return by_route


def _most_telling_first(member: Member) -> tuple[Any, ...]:
    bucket = member.bucket
    return (not has_succeeded(bucket), bucket.mocked, bucket.pending, bucket.status, bucket.media_type)
