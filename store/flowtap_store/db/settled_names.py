"""Saving flows straight into the endpoints whose names are settled, so that they need not be moved there later.

A flow is placed only where judging it would put it. Any other keeps its own path, and waits for `name_merging.py`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from flowtap_store.db.buckets import Bucket, without_path_names
from flowtap_store.filter.attributes import as_attribute
from flowtap_store.model.flow import Flow
from flowtap_store.protocols.endpoints import ID_PLACEHOLDER, MAX_PATH_LENGTH, path_template
from flowtap_store.protocols.path_names import LARGEST_BODY, Route, Typical, is_typical, name_positions, response_shape
from flowtap_store.protocols.path_words import is_file, is_route_word
from flowtap_store.protocols.resource_class import ResourceClass
from flowtap_store.protocols.shapes import outline_of

SETTLED_NAMES = 20
SETTLED_FLOWS = 1000
ROUTES_WORTH_JUDGING = 100
_FLOWS_BEFORE_LEARNING_AGAIN = 10_000
"""Another process may have changed the endpoints meanwhile."""
_MOST_HOSTS = 2000
_MOST_LEARNT = 300_000
"""Routes and segments, of all hosts together. Past this, or past `_MOST_HOSTS`, all is learnt anew."""
_MOST_OUTLINES = 100
"""For each settled endpoint."""


def is_settled(names: int, flows: int, paths: Iterable[str]) -> bool:
    """Whether a merged endpoint has so many names, or so many flows, that it is never split again."""
    if flows >= SETTLED_FLOWS:
        return True
    last = names.bit_length() - 1
    return len({path.split("/")[last] for path in paths}) >= SETTLED_NAMES


def may_have_names(bucket: Bucket) -> bool:
    """Whether the endpoint is a whole path, and neither a static file nor a call of an RPC method."""
    path = bucket.endpoint
    if bucket.rpc or bucket.operations or not path.startswith("/") or len(path) >= MAX_PATH_LENGTH:
        return False
    last_segment = path.rpartition("/")[2]
    if bucket.resource_class in (ResourceClass.API, ResourceClass.DOCUMENT):
        return not is_file(last_segment)
    return "." not in last_segment


def has_succeeded(bucket: Bucket) -> bool:
    return 200 <= bucket.status < 300 and not bucket.failed


def merged_endpoint(segments: Iterable[str], names: int) -> str:
    return as_attribute(path_template("/".join(segments), names))[:MAX_PATH_LENGTH]


@dataclass
class _SettledEndpoint:
    typical: Typical
    fitting_outlines: set[tuple[str, bytes]] = field(default_factory=set)
    """Each with its media type. A tap asks about every flow, so JSON is decoded only if its outline is new."""

    def takes(self, flow: Flow, bucket: Bucket) -> bool:
        """Whether the flow has failed, or has a response like those that names get."""
        if not has_succeeded(bucket):
            return True
        if bucket.resource_class != ResourceClass.API or bucket.pending:
            return is_typical(bucket.media_type, None, self.typical)
        outline = _json_outline(flow)
        if (bucket.media_type, outline) in self.fitting_outlines:
            return True
        shape = response_shape(flow)
        fits = is_typical(bucket.media_type, shape, self.typical)
        if fits and outline and shape and len(self.fitting_outlines) < _MOST_OUTLINES:
            self.fitting_outlines.add((bucket.media_type, outline))
        return fits


@dataclass
class _Host:
    """What the last judging of a host found, and what has been saved since."""

    settled: dict[tuple[str, str, int], _SettledEndpoint] = field(default_factory=dict)
    """By method, endpoint and names."""
    names: set[int] = field(default_factory=set)
    """The names of the settled endpoints."""
    apart: set[tuple[int, str]] = field(default_factory=set)
    """The segments that are not merged, with their positions. All the flows of a segment must be judged together."""
    unmerged_routes: set[str] = field(default_factory=set)
    new_routes: set[str] = field(default_factory=set)
    flows_of_new_routes: int = 0
    placed_flows: int = 0

    @property
    def is_due(self) -> bool:
        """Whether to judge it again. That reads the unmerged routes too, so the new ones must be as many."""
        known = len(self.unmerged_routes)
        return (
            len(self.new_routes) >= max(ROUTES_WORTH_JUDGING, known)
            or self.flows_of_new_routes >= max(SETTLED_FLOWS, known)
            or self.placed_flows >= _FLOWS_BEFORE_LEARNING_AGAIN
        )

    def place(self, flow: Flow, bucket: Bucket) -> Bucket:
        """Return the flow's merged bucket if it surely has one, and otherwise note its route."""
        if self.settled:
            segments = bucket.endpoint.split("/")
            for names in self.names:
                if names >> len(segments) or not self._may_be_names(segments, names):
                    continue
                endpoint = merged_endpoint(segments, names)
                settled = self.settled.get((bucket.method, endpoint, names))
                if settled and settled.takes(flow, bucket):
                    self.placed_flows += 1
                    return bucket._replace(endpoint=endpoint, names=names, plain_ids=False)
            self.apart.update(enumerate(segments))
        if bucket.endpoint not in self.unmerged_routes:
            self.new_routes.add(bucket.endpoint)
            self.flows_of_new_routes += 1
        return bucket

    def _may_be_names(self, segments: list[str], names: int) -> bool:
        for position in name_positions(names):
            segment = segments[position]
            if (position, segment) in self.apart or segment.startswith(ID_PLACEHOLDER) or is_route_word(segment):
                return False
        return True


def _json_outline(flow: Flow) -> bytes:
    """Return the outline of a JSON response that is small enough to read. Any other has none."""
    if flow.response and "json" in flow.response.media_type and len(flow.response.content.data) <= LARGEST_BODY:
        return outline_of(flow.response.content.data)
    return b""


class SettledNames:
    """What this process has learnt of each host's endpoints. It never reads the store."""

    def __init__(self) -> None:
        self._hosts: dict[str, _Host] = defaultdict(_Host)
        self._learnt = 0
        self._due: set[str] = set()

    def bucket_of(self, flow: Flow, capture_id: int) -> Bucket:
        """Return the bucket in which to save a flow that has no twin."""
        bucket = Bucket.of(without_path_names(flow), capture_id)
        if not may_have_names(bucket):
            return bucket
        self._forget_if_large()
        host = self._hosts[bucket.host]
        bucket = host.place(flow, bucket)
        if host.is_due:
            self._due.add(bucket.host)
        return bucket

    def take_due_hosts(self) -> Iterator[str]:
        """Yield the hosts that are worth judging now. Each is forgotten as it is taken, in case its judging fails."""
        for host in sorted(self._due):
            self._due.discard(host)
            self._hosts.pop(host, None)
            yield host

    def learn(self, host_name: str, routes: Iterable[Route]) -> None:
        """Take in a host's routes, which have just been judged."""
        host = _Host()
        merged = defaultdict(list)
        apart: set[tuple[int, str]] = set()
        for route in routes:
            apart.update(place for place in enumerate(route.segments) if not route.names >> place[0] & 1)
            if route.names:
                merged[route.method, merged_endpoint(route.segments, route.names), route.names].append(route)
            else:
                host.unmerged_routes.add("/".join(route.segments))
        for (method, endpoint, names), of_endpoint in merged.items():
            flows = sum(route.calls for route in of_endpoint)
            paths = ("/".join(route.segments) for route in of_endpoint)
            if any(route.settled_names for route in of_endpoint) or is_settled(names, flows, paths):
                host.settled[method, endpoint, names] = _SettledEndpoint(of_endpoint[0].typical)
                host.names.add(names)
                host.apart = apart
        self._forget_if_large()
        self._hosts[host_name] = host
        self._learnt += len(host.unmerged_routes) + len(host.apart)

    def _forget_if_large(self) -> None:
        if len(self._hosts) > _MOST_HOSTS or self._learnt > _MOST_LEARNT:
            self._hosts.clear()
            self._learnt = 0
