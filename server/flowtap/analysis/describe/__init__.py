"""How do I call this? An endpoint's merged schemas, and how each field of its requests behaves."""

from dataclasses import dataclass

from flowtap.analysis.describe.behaviours import Evidence, RequestField, judge_fields
from flowtap.analysis.describe.sample import Sample
from flowtap.analysis.describe.small_numbers import find_small_sources
from flowtap.analysis.describe.sources import Sources, find_sources
from flowtap.analysis.evidence.columns import Column, Table
from flowtap.analysis.evidence.groups import (
    Call,
    Endpoint,
    Matches,
    MessageCount,
    by_endpoint,
    find_calls,
    flow_id_in,
    load,
    matching_calls,
    outcomes,
    sharing_time,
)
from flowtap.analysis.evidence.quoting import Quoter
from flowtap.analysis.evidence.schemas import JsonSchema
from flowtap.analysis.read_context import Coverage, ReadContext
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import Filter
from flowtap_store.protocols.resource_class import ResourceClass
from flowtap_store.units import to_micros

MOST_FIELDS = 300
MOST_EARLIER_FLOWS = 20_000
_MAY_HAND_OUT_VALUES = attributes.RESOURCE_CLASS.one_of(ResourceClass.API, ResourceClass.DOCUMENT, ResourceClass.OTHER)
_OTHERS_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class Description:
    endpoint: str
    count: int
    outcomes: dict[str, int]
    mocked: int
    replayed: int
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
    messages: MessageCount
    coverage: Coverage | None
    source_coverage: Coverage | None
    """Of the search for the responses that values were copied from."""
    source_messages: MessageCount
    """The messages that this search read."""


def describe(context: ReadContext, filter: str | Filter) -> Description:
    """Of several endpoints that match, describe the one that the filter names or else the busiest.

    Raises:
        NotFoundError: Nothing matches.
    """
    context = sharing_time(context, 4)
    matches = _matching(context, filter)
    (endpoint, calls), *others = _by_relevance(by_endpoint(matches.calls), context.store.parse(filter))
    sample = Sample()
    for call, flow in load(context, calls):
        sample.add(call, flow)
        if sample.requests.is_full or sample.messages.is_full:
            break
    in_requests, in_messages = _with_values(sample.requests), _with_values(sample.messages)
    columns = in_requests + in_messages
    sources, source_coverage = _sources(context, columns, sample.latest)
    evidence = Evidence(sources.copied, sample.echoed(), sample.ciphertext)
    quoter = Quoter(context)
    return Description(
        endpoint=quoter.text(calls[0].id, str(endpoint)),
        count=len(calls),
        outcomes=outcomes(calls),
        mocked=sum(call.mocked for call in calls),
        replayed=sum(call.replayed for call in calls),
        example=min(calls, key=lambda call: call.failed).id,
        fields=judge_fields([in_requests, in_messages], evidence, quoter, MOST_FIELDS),
        field_count=len(columns),
        schemas=sample.schemas(quoter),
        other_endpoints={quoter.text(rest[0].id, str(other)): len(rest) for other, rest in others[:_OTHERS_NAMED]},
        other_endpoint_count=len(others),
        read=len(sample.requests.started),
        partly_read=len(sample.requests.cut | sample.messages.cut),
        messages=sample.message_count,
        coverage=matches.coverage,
        source_coverage=source_coverage,
        source_messages=sources.messages,
    )


def _matching(context: ReadContext, filter: str | Filter) -> Matches:
    """A flow's id stands for its whole endpoint."""
    matches = find_calls(context, filter)
    return matches if flow_id_in(filter) is None else matching_calls(context, matches.calls[0].endpoint.filter)


def _by_relevance(grouped: dict[Endpoint, list[Call]], filter: Filter) -> list[tuple[Endpoint, list[Call]]]:
    """`path:/orders` means `/orders` sooner than `/orders/{id}`, and a POST sooner than its CORS preflight."""
    terms = [term for term in filter.terms() if term.key in ("path", "url", None) and not term.is_negated]
    endings = tuple(value.text.lower().rstrip("/") for term in terms for value in term.values)

    def rank(endpoint: Endpoint) -> tuple[bool, bool, int]:
        is_named = f"://{endpoint.host}{endpoint.path}".lower().rstrip("/").endswith(endings)
        return endpoint.method == "OPTIONS", not is_named, -len(grouped[endpoint])

    return [(endpoint, grouped[endpoint]) for endpoint in sorted(grouped, key=rank)]


def _with_values(table: Table) -> list[Column]:
    return [column for column in table.real_columns() if any(cell.value is not None for cell in column.scalars)]


def _sources(context: ReadContext, columns: list[Column], until: float) -> tuple[Sources, Coverage | None]:
    matches = matching_calls(
        context, _MAY_HAND_OUT_VALUES & attributes.STARTED.between(high=to_micros(until)), MOST_EARLIER_FLOWS
    )
    earlier = matches.calls[::-1]
    sources = find_sources(context, columns, earlier, until)
    unexplained = [column for column in columns if column not in sources.copied]
    sources.copied.update(find_small_sources(context, unexplained, earlier))
    candidates = matches.coverage.candidates if matches.coverage else len(earlier)
    if sources.searched < candidates:
        return sources, Coverage(sources.searched, candidates)
    return sources, None
