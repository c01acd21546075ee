"""Where did this come from? The first place that carried a value, and every other, counted."""

import re
from collections import Counter
from dataclasses import dataclass, field

from flowtap.analysis.evidence.fields import Field, field_of
from flowtap.analysis.evidence.groups import Endpoint
from flowtap.analysis.evidence.quoting import Quoter
from flowtap.analysis.evidence.shapes import jwt_claims, jwt_expiry
from flowtap.analysis.read_context import Coverage, ReadContext
from flowtap.analysis.trace.hits import PARTIAL, Hit, Needle, find_hits
from flowtap_store.db.queries import Order
from flowtap_store.errors import UsageError
from flowtap_store.filter.filter import Filter
from flowtap_store.model.field_path import format_path
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path
from flowtap_store.model.text import LABEL
from flowtap_store.secrets.values import MIN_LENGTH

MOST_USES = 100
MAX_LENGTH = 20_000


@dataclass(frozen=True, kw_only=True)
class Origin:
    flow: int
    endpoint: str
    path: str
    sent: bool
    """By the client. Otherwise it was received."""
    encoding: str | None
    time: float


@dataclass(frozen=True, kw_only=True)
class Use:
    """The flows that carried the value at one place of one endpoint."""

    endpoint: str
    path: str
    sent: bool
    encoding: str | None
    count: int
    errors: int
    first: int
    last: int


@dataclass(frozen=True, kw_only=True)
class Jwt:
    expires: float | None
    late_uses: int
    """The flows that sent it after that."""
    late_outcomes: dict[str, int]
    first_late_use: int | None


@dataclass(frozen=True, kw_only=True)
class Trace:
    origin: Origin | None
    """None if no flow carried the value."""
    flows: int
    sent: int
    """The flows in which the client sent it."""
    uses: list[Use]
    """The busiest endpoint of each place and host first, and sent before received. The origin itself is left out."""
    use_count: int
    """Including those beyond `MOST_USES`."""
    jwt: Jwt | None
    partial: int
    """The flows that have it only within a longer word or number. They are traced if no flow has it whole."""
    is_partial: bool
    unsearchable: int
    """The flows with a body that was cut, undecodable or not recorded."""
    searched: int
    coverage: Coverage | None


@dataclass
class _Tally:
    first: int
    last: int = 0
    count: int = 0
    errors: int = 0


type _Place = tuple[Endpoint, Field, bool, str | None]


@dataclass
class _Trail:
    expires: float | None
    flows: int = 0
    sent: int = 0
    origin: tuple[Hit, int, Endpoint] | None = None
    places: dict[_Place, _Tally] = field(default_factory=dict)
    late: Counter[str] = field(default_factory=Counter)
    first_late: int | None = None

    def add(self, flow: Flow, hits: list[Hit]) -> None:
        self.flows += 1
        self.sent += any(hit.sent for hit in hits)
        endpoint, earliest = Endpoint.of(flow), min(hits, key=lambda hit: hit.time)
        if self.origin is None or earliest.time < self.origin[0].time:
            self.origin = (earliest, flow.id, endpoint)
        for place in dict.fromkeys(_place(endpoint, hit) for hit in hits):
            tally = self.places.setdefault(place, _Tally(flow.id))
            tally.last, tally.count, tally.errors = flow.id, tally.count + 1, tally.errors + flow.failed
        if self.expires is not None and any(hit.sent and hit.time >= self.expires for hit in hits):
            self.late[str(flow.status or "no status")] += 1
            self.first_late = self.first_late or flow.id


def _place(endpoint: Endpoint, hit: Hit) -> _Place:
    return endpoint, field_of(hit.path), hit.sent, hit.encoding


def trace(context: ReadContext, value: str, filter: str | Filter) -> Trace:
    """
    Raises:
        UsageError: The value is empty or too long.
        NotFoundError: It is a label that stands for nothing.
    """
    if not 0 < len(value := value.strip()) <= MAX_LENGTH:
        raise UsageError(f"Give a value of 1 to {MAX_LENGTH} characters to trace, or a secret's label.")
    # A header's value is pasted with its scheme, which the response that issued the token did not have.
    value = labels[0] if len(labels := LABEL.findall(value)) == 1 else re.sub(r"(?i)^bearer +", "", value)
    needle = Needle(context.store.vault.resolve(value))
    whole, partial = _Trail(jwt_expiry(needle.value)), _Trail(None)
    query, searched, unsearchable = context.store.query(filter, Order.OLDEST), 0, 0
    scan = query.scan(seconds=context.seconds)
    for _, flow in scan:
        searched += 1
        unsearchable += not all(side.content.complete for side in flow.sides.values())
        if hits := list(find_hits(flow, needle)):
            whole_hits = [hit for hit in hits if hit.is_whole]
            (whole if whole_hits else partial).add(flow, whole_hits or hits)
    trail = whole if whole.flows else partial
    origin, uses, use_count = _report(trail, _Names(context, needle, value))
    late = dict(whole.late.most_common())
    jwt = Jwt(expires=whole.expires, late_uses=whole.late.total(), late_outcomes=late, first_late_use=whole.first_late)
    return Trace(
        origin=origin,
        flows=trail.flows,
        sent=trail.sent,
        uses=uses,
        use_count=use_count,
        jwt=None if jwt_claims(needle.value) is None else jwt,
        partial=partial.flows,
        is_partial=bool(partial.flows) and not whole.flows,
        unsearchable=unsearchable,
        searched=searched,
        coverage=Coverage(scan.examined, query.count()) if scan.timed_out else None,
    )


class _Names:
    """Masks endpoints and paths. A traced secret may be a key or a segment in a flow that does not give it away."""

    def __init__(self, context: ReadContext, needle: Needle, asked: str) -> None:
        self._quoter, self._needle = Quoter(context), needle
        self._label = asked if context.masked and LABEL.search(asked) else None

    def text(self, flow_id: int, text: str) -> str:
        text = self._quoter.text(flow_id, text)
        if self._label:
            for start, end, how in reversed(self._needle.spans(text)):
                if how != PARTIAL or end - start >= MIN_LENGTH:
                    text = text[:start] + self._label + text[end:]
        return text

    def path(self, flow_id: int, path: Field | Path) -> str:
        named = (self.text(flow_id, step) if isinstance(step, str) else step for step in path[2:])
        return format_path((*path[:2], *named))


def _report(trail: _Trail, names: _Names) -> tuple[Origin | None, list[Use], int]:
    if trail.origin is None:
        return None, [], 0
    hit, flow_id, endpoint = trail.origin
    origin = Origin(
        flow=flow_id,
        endpoint=names.text(flow_id, str(endpoint)),
        path=names.path(flow_id, hit.path),
        sent=hit.sent,
        encoding=hit.encoding,
        time=hit.time,
    )
    places = [pair for pair in trail.places.items() if pair[0] != _place(endpoint, hit) or pair[1].count > 1]
    places = _most_telling_first(places)
    uses = [
        Use(
            endpoint=names.text(tally.first, str(endpoint)),
            path=names.path(tally.first, place),
            sent=sent,
            encoding=encoding,
            **vars(tally),
        )
        for (endpoint, place, sent, encoding), tally in places[:MOST_USES]
    ]
    return origin, uses, len(places)


def _most_telling_first(places: list[tuple[_Place, _Tally]]) -> list[tuple[_Place, _Tally]]:
    """A token's one visit to a stranger's query must not be crowded out by its fortieth endpoint at home."""
    turns: Counter[object] = Counter()

    def turn(place: _Place) -> int:
        turns[kind := (place[0].host, *place[1:])] += 1
        return turns[kind]

    by_count = sorted(places, key=lambda pair: (not pair[0][2], -pair[1].count))
    return sorted(by_count, key=lambda pair: turn(pair[0]))
