"""Saving flows straight into the endpoints whose names are settled, so that they need not be moved there later.

A flow is placed only where judging it would put it. Any other keeps its own path, and waits for `name_merging.py`.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from flowtap_store.db.buckets import Bucket, without_path_names
from flowtap_store.filter.attributes import as_attribute
from flowtap_store.model.flow import Flow
from flowtap_store.protocols.endpoints import ID_PLACEHOLDER, MAX_PATH_LENGTH, path_template
from flowtap_store.protocols.path_names import LARGEST_REPLY, Route, Typical, name_positions, response_shape
from flowtap_store.protocols.path_words import is_file, is_route_word
from flowtap_store.protocols.resource_class import ResourceClass
from flowtap_store.protocols.shapes import Shape, are_alike, outline_of

SETTLED_NAMES = 20
SETTLED_FLOWS = 1000
ROUTES_WORTH_JUDGING = 100
_FLOWS_BEFORE_LEARNING_AGAIN = 10_000
"""Another process may have changed the endpoints meanwhile."""
_MOST_HOSTS = 2000
_MOST_OUTLINES = 1000
_SHAPES_BY_OUTLINE: dict[bytes, Shape | None] = {}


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
class _Host:
    """What the last judging of a host found, and what has been saved since."""

    settled: dict[tuple[str, str, int], Typical] = field(default_factory=dict)
    """The responses that names get, by method, endpoint and names."""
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
                typical = self.settled.get((bucket.method, endpoint, names))
                if typical is not None and _answers_as_names_do(flow, bucket, typical):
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


def _answers_as_names_do(flow: Flow, bucket: Bucket, typical: Typical) -> bool:
    if not has_succeeded(bucket):
        return True
    shape = None
    if bucket.resource_class == ResourceClass.API:
        shape = _quick_shape(flow)
    return any(bucket.media_type == outcome and are_alike(shape, other) for outcome, other in typical)


def _quick_shape(flow: Flow) -> Shape | None:
    """Return the shape of a response. A tap asks for each flow, so JSON is decoded only if its outline is new."""
    outline = b""
    if flow.response and "json" in flow.response.media_type and len(flow.response.content.data) <= LARGEST_REPLY:
        outline = outline_of(flow.response.content.data)
    shape = _SHAPES_BY_OUTLINE.get(outline) or response_shape(flow)
    if outline:
        if len(_SHAPES_BY_OUTLINE) > _MOST_OUTLINES:
            _SHAPES_BY_OUTLINE.clear()
        _SHAPES_BY_OUTLINE[outline] = shape
    return shape


class SettledNames:
    """What this process has learnt of each host's endpoints. It never reads the store."""

    def __init__(self) -> None:
        self._hosts: dict[str, _Host] = defaultdict(_Host)
        self._due: set[str] = set()

    def bucket_of(self, flow: Flow, capture_id: int) -> Bucket:
        """Return the bucket in which to save a flow that has no twin."""
        bucket = Bucket.of(without_path_names(flow), capture_id)
        if not may_have_names(bucket):
            return bucket
        if len(self._hosts) > _MOST_HOSTS:
            self._hosts.clear()
        host = self._hosts[bucket.host]
        bucket = host.place(flow, bucket)
        if host.is_due:
            self._due.add(bucket.host)
        return bucket

    def take_due_hosts(self) -> list[str]:
        """Return the hosts that are worth judging now. They are forgotten, in case that fails."""
        due, self._due = self._due, set()
        hosts = sorted(due)
        for host in hosts:
            self._hosts.pop(host, None)
        return hosts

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
                host.settled[method, endpoint, names] = of_endpoint[0].typical
                host.names.add(names)
                host.apart = apart
        self._hosts[host_name] = host
