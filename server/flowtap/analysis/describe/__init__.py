"""How do I call this? An endpoint's merged schemas, and how each field of its requests behaves."""

from dataclasses import dataclass

from flowtap.analysis.describe.behaviours import RequestField, judge_fields
from flowtap.analysis.describe.sources import find_sources
from flowtap.analysis.evidence.columns import Table
from flowtap.analysis.evidence.fields import request_parts
from flowtap.analysis.evidence.groups import (
    Call,
    Endpoint,
    Matches,
    by_endpoint,
    calls_of,
    find_calls,
    flow_id_in,
    load,
    outcomes,
    sharing_time,
)
from flowtap.analysis.evidence.quoting import Quoter
from flowtap.analysis.evidence.schemas import JsonSchema, Schema
from flowtap.analysis.lens import Coverage, Lens
from flowtap_store.bodies.content import Kind
from flowtap_store.bodies.entropy import is_ciphertext
from flowtap_store.filter.syntax import parse_filter
from flowtap_store.flow import Flow

MOST_FIELDS = 300
_OTHERS_NAMED = 5
_ITEMS_READ = 200
_ROOM = 300_000


@dataclass(frozen=True, kw_only=True)
class Description:
    endpoint: str
    count: int
    outcomes: dict[str, int]
    example: int
    """Its latest flow that succeeded, if any did."""
    fields: list[RequestField]
    """The hardest to reproduce first, so a signature leads. Several likely signatures are a tie."""
    field_count: int
    """Including those beyond `MOST_FIELDS`."""
    schemas: dict[str, JsonSchema]
    """Of bodies and messages, by what they are: `request application/json`, `response 200 application/json`."""
    other_endpoints: dict[str, int]
    """The busiest of the others that the filter matched, with their flows."""
    other_endpoint_count: int
    read: int
    """So many of the newest flows were analysed."""
    partly_read: int
    coverage: Coverage | None
    source_coverage: Coverage | None
    """Of the search for the responses that values were copied from."""


def describe(lens: Lens, filter: str) -> Description:
    """Of several endpoints that match, describe the one that the filter names or else the busiest.

    Raises:
        NotFoundError: Nothing matches.
    """
    lens = sharing_time(lens, 3)
    matches = _matching(lens, filter)
    (endpoint, calls), *others = _by_relevance(by_endpoint(matches.calls), filter)
    table, bodies, ciphertext = Table(_ROOM), _Bodies(), set()
    by_id = {call.id: call for call in calls}
    for flow in load(lens, calls):
        table.add(flow, request_parts(flow), _ITEMS_READ)
        bodies.add(flow, by_id[flow.id].outcome)
        content = flow.request.content
        if not content.complete:
            table.cut.add(flow.id)
        elif content.kind == Kind.BINARY and is_ciphertext(content.data):
            ciphertext.add(flow.id)
        if table.is_full:
            break
    columns = [column for column in table.columns.values() if any(cell.value is not None for cell in column.scalars)]
    sources, source_coverage = find_sources(lens, columns, calls[0])
    quoter = Quoter(lens)
    return Description(
        endpoint=quoter.text(calls[0].id, str(endpoint)),
        count=len(calls),
        outcomes=outcomes(calls),
        example=min(calls, key=lambda call: call.failed).id,
        fields=judge_fields(columns, sources, ciphertext, quoter, MOST_FIELDS),
        field_count=len(columns),
        schemas=bodies.schemas(quoter),
        other_endpoints={quoter.text(rest[0].id, str(other)): len(rest) for other, rest in others[:_OTHERS_NAMED]},
        other_endpoint_count=len(others),
        read=len(table.started),
        partly_read=len(table.cut),
        coverage=matches.coverage,
        source_coverage=source_coverage,
    )


def _matching(lens: Lens, filter: str) -> Matches:
    """A flow's id stands for its whole endpoint."""
    matches = find_calls(lens, filter)
    return matches if flow_id_in(filter) is None else calls_of(lens, matches.calls[0].endpoint)


def _by_relevance(grouped: dict[Endpoint, list[Call]], filter: str) -> list[tuple[Endpoint, list[Call]]]:
    """`path:/orders` means `/orders` sooner than `/orders/{id}`, and a POST sooner than its CORS preflight."""
    terms = [term for term in parse_filter(filter) if term.key in ("path", "url", None) and not term.negated]
    endings = tuple(value.text.lower().rstrip("/") for term in terms for value in term.values)

    def rank(endpoint: Endpoint) -> tuple[bool, bool, int]:
        is_named = f"://{endpoint.host}{endpoint.path}".lower().rstrip("/").endswith(endings)
        return endpoint.method == "OPTIONS", not is_named, -len(grouped[endpoint])

    return [(endpoint, grouped[endpoint]) for endpoint in sorted(grouped, key=rank)]


class _Bodies:
    def __init__(self) -> None:
        self._schemas: dict[tuple[str, str], Schema] = {}
        self._flows: dict[tuple[str, str], int] = {}

    def add(self, flow: Flow, outcome: str) -> None:
        for name, side in flow.sides.items():
            content = side.content
            if content.complete and content.kind != Kind.EMPTY and not (name == "response" and flow.is_sse):
                label = ("request" if name == "request" else f"response {outcome}", side.media_type)
                self._add(label, content.value, flow.id, spelt=content.kind == Kind.FORM)
        for message in flow.messages if flow.frames or flow.is_sse else ():
            self._add((f"messages from the {message.sender}", ""), message.data, flow.id, spelt=False)

    def _add(self, label: tuple[str, str], value: object, flow_id: int, *, spelt: bool) -> None:
        self._flows[label] = flow_id
        self._schemas.setdefault(label, Schema(spelt=spelt)).add(value, flow_id)

    def schemas(self, quoter: Quoter) -> dict[str, JsonSchema]:
        labels = sorted(self._schemas, key=lambda label: (label[0] != "request", -self._schemas[label].count))
        return {
            quoter.text(self._flows[label], " ".join(label).strip()): self._schemas[label].json(quoter.text)
            for label in labels
        }
