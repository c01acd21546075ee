"""Why does it fail? The fields that separate two flows or two groups, and the endpoints that changed.

Fields are only compared within one endpoint, unless the groups share none. For each endpoint, `examining` reads the
flows into a table, `clues` proposes statements about each field, and `findings` keeps the best. Then `ranking` weighs
the findings of all endpoints against `chance`, and `differences` puts them into words.
"""

from collections import defaultdict
from dataclasses import dataclass

from flowtap.analysis.compare.differences import Difference, put_into_words
from flowtap.analysis.compare.endpoints import Activity, ChangeKind, EndpointChange, endpoint_changes
from flowtap.analysis.compare.examining import EndpointGroups, Examination, examine
from flowtap.analysis.compare.question import Question, read_question
from flowtap.analysis.compare.ranking import Lead, rank_leads
from flowtap.analysis.evidence.calls import Call, Endpoint, MessageCount, by_endpoint, ids_of, require_calls
from flowtap.analysis.evidence.fields import Field
from flowtap.analysis.evidence.quoting import Quoter
from flowtap.analysis.read_context import Coverage, ReadContext
from flowtap_store.errors import UsageError
from flowtap_store.filter.filter import Filter

MOST_ENDPOINTS = 20
MOST_DIFFERENCES = 30
_TABLE_CAPACITY = 600_000
"""For all endpoints together."""
_LEAST_HOST_GAP = 0.25

type _CallsByEndpoint = dict[Endpoint, list[Call]]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    a: Activity
    b: Activity
    labels: tuple[str, str]
    """Words for `a` and for `b`, such as `failing` and `passing`, or `from old.har` and `from new.har`."""
    differences: list[Difference]
    """Requests before responses, and the strongest first."""
    difference_count: int
    """Including those beyond `MOST_DIFFERENCES`."""
    always_vary: list[str]
    """The fields that were set aside: ids, clocks, nonces, signatures."""
    always_vary_count: int
    failing_run: tuple[int, int] | None
    """If the failures came in a row, as in an outage: the first and the last of them."""
    changes: list[EndpointChange]
    change_counts: dict[ChangeKind, int] | None
    """None unless the filters name captures, time windows or the like."""
    b_is_earlier: bool
    """Changes run from A to B, unless all of B came before A."""
    endpoints: list[str]
    """The endpoints within which fields were compared. Empty if the groups have none in common."""
    shared_endpoints: int
    compared: tuple[int, int]
    """How many flows of A and of B had their fields read."""
    comparable: tuple[int, int]
    """How many flows of A and of B are at the compared endpoints."""
    only_failing_at: str | None
    """The busiest endpoint whose failures could not be compared, because the other group has no flow there."""
    overlap: int
    """How many flows matched both filters. They count in the smaller group only."""
    retries: int
    """How many failed flows repeat an earlier one. Against chance, they do not count."""
    partly_read: int
    """How many flows have a body that is incomplete, or too large to read in full."""
    messages: MessageCount
    coverage: Coverage | None


def compare(context: ReadContext, a: str | Filter, b: str | Filter) -> Comparison:
    """Compare the flows that match two filters. A filter may also be a flow's id.

    Raises:
        NotFoundError: A filter matches nothing.
        UsageError: Both match the same flows.
    """
    # Half of the time is for the two searches, and half for reading the flows.
    found_a = require_calls(context.with_time_divided_by(4), a)
    found_b = require_calls(context.with_time_divided_by(4), b)
    calls_a, calls_b, overlap = _remove_overlap(found_a.calls, found_b.calls)
    endpoints_a, endpoints_b = _group_by_endpoint(calls_a, calls_b)
    fewest_endpoints = min(len(endpoints_a), len(endpoints_b))
    filters = (context.store.parse(a), context.store.parse(b))
    question = read_question(context, filters, calls_a, calls_b, fewest_endpoints)
    shared = _shared_endpoints(endpoints_a, endpoints_b)
    compared = shared[:MOST_ENDPOINTS]
    if not shared and (not question.compares_periods or len(endpoints_a | endpoints_b) <= 2):
        compared = [EndpointGroups(None, calls_a, calls_b)]
    elif _may_be_about_a_host(endpoints_a, endpoints_b, question):
        compared.insert(0, EndpointGroups(None, calls_a, calls_b, only_hosts=True))
    examinations = []
    for groups in compared:
        with_less_time = context.with_time_divided_by(2 * len(compared))
        examinations.append(examine(with_less_time, groups, _TABLE_CAPACITY // len(compared), question))

    quoter = Quoter(context)
    changes: list[EndpointChange] = []
    change_counts = None
    failing_run = None
    if not question.compares_periods:
        failing_run = compared[0].outage()
    elif question.b_is_earlier:
        changes, change_counts = endpoint_changes(endpoints_b, endpoints_a, quoter)
    else:
        changes, change_counts = endpoint_changes(endpoints_a, endpoints_b, quoter)

    ids_a = ids_of(calls_a)
    names = {
        groups.endpoint: quoter.text(groups.a[0].id, str(groups.endpoint)) for groups in compared if groups.endpoint
    }
    leads = rank_leads(examinations, question)
    varying = _always_varying(examinations, leads)
    read = set[int]().union(*(examination.read for examination in examinations))
    comparable = set[int]().union(*(ids_of(groups.a + groups.b) for groups in compared))
    return Comparison(
        a=Activity.of(calls_a),
        b=Activity.of(calls_b),
        labels=question.labels,
        differences=[put_into_words(lead, _where_found(lead, names), quoter) for lead in leads[:MOST_DIFFERENCES]],
        difference_count=len(leads),
        always_vary=[quoter.path(flow_id, field) for field, flow_id in varying[:MOST_DIFFERENCES]],
        always_vary_count=len(varying),
        failing_run=failing_run,
        changes=changes,
        change_counts=change_counts,
        b_is_earlier=question.b_is_earlier,
        endpoints=list(names.values()),
        shared_endpoints=len(shared),
        compared=(len(read & ids_a), len(read - ids_a)),
        comparable=(len(comparable & ids_a), len(comparable - ids_a)),
        only_failing_at=_only_failing_at(endpoints_a, endpoints_b, question, quoter),
        overlap=overlap,
        retries=len(set[int]().union(*(examination.retries for examination in examinations))),
        partly_read=len(set[int]().union(*(examination.partly_read for examination in examinations))),
        messages=sum((examination.messages for examination in examinations), MessageCount()),
        coverage=found_a.coverage or found_b.coverage,
    )


def _remove_overlap(a: list[Call], b: list[Call]) -> tuple[list[Call], list[Call], int]:
    """Take the flows that are in both groups out of the larger one, and count them.

    So `path:/pay status:500` against `path:/pay` means against the rest of `/pay`.
    """
    in_both = ids_of(a) & ids_of(b)
    if len(a) == len(b) == len(in_both):
        raise UsageError("a and b match the same flows. Make them differ, such as by is:error and -is:error.")
    if len(a) <= len(b):
        b = [call for call in b if call.id not in in_both]
    else:
        a = [call for call in a if call.id not in in_both]
    return a, b, len(in_both)


def _group_by_endpoint(a: list[Call], b: list[Call]) -> tuple[_CallsByEndpoint, _CallsByEndpoint]:
    """Group both lists by endpoint. An endpoint that each has under a host of its own becomes one, without a host.

    Staging and production, or two runs of a local server, have the same endpoints under different hosts.
    """
    shared_hosts = {call.endpoint.host for call in a} & {call.endpoint.host for call in b}

    def without_hosts(calls: list[Call]) -> set[Endpoint]:
        return {endpoint._replace(host="") for endpoint in by_endpoint(calls) if endpoint.host not in shared_hosts}

    in_both = without_hosts(a) & without_hosts(b)

    def regroup(calls: list[Call]) -> _CallsByEndpoint:
        grouped: _CallsByEndpoint = {}
        for call in calls:
            endpoint = call.endpoint
            if endpoint.host not in shared_hosts and endpoint._replace(host="") in in_both:
                endpoint = endpoint._replace(host="")
            grouped.setdefault(endpoint, []).append(call)
        return grouped

    return regroup(a), regroup(b)


def _may_be_about_a_host(a: _CallsByEndpoint, b: _CallsByEndpoint, question: Question) -> bool:
    """Whether one host has far more than its share of the failures. Comparing within its endpoints would hide that."""
    if question.expects_other_hosts:
        return False
    own, other = (b, a) if question.is_about_b else (a, b)
    own_shares = _host_shares(own)
    other_shares = _host_shares(other)
    host = max(own_shares, key=lambda name: own_shares[name] - other_shares[name])
    if not host or own_shares[host] - other_shares[host] < _LEAST_HOST_GAP:
        return False
    first, *more = [endpoint for endpoint in own if endpoint.host == host]
    if more or first not in other:
        return True
    # One endpoint that fails at times says nothing about its host, unless another host serves it too.
    return any(endpoint.host != host and endpoint._replace(host=host) == first for endpoint in other)


def _host_shares(endpoints: _CallsByEndpoint) -> dict[str, float]:
    total = sum(map(len, endpoints.values()))
    shares: dict[str, float] = defaultdict(float)
    for endpoint, calls in endpoints.items():
        shares[endpoint.host] += len(calls) / total
    return shares


def _shared_endpoints(a: _CallsByEndpoint, b: _CallsByEndpoint) -> list[EndpointGroups]:
    """Return the endpoints of both groups: first those where one group fails more, and then the busiest."""
    shared = [EndpointGroups(endpoint, a[endpoint], b[endpoint]) for endpoint in a if endpoint in b]
    return sorted(shared, key=lambda groups: (not groups.failure_rate_differs, -groups.smaller_size))


def _only_failing_at(a: _CallsByEndpoint, b: _CallsByEndpoint, question: Question, quoter: Quoter) -> str | None:
    own, other = (b, a) if question.is_about_b else (a, b)
    failing = [calls for endpoint, calls in own.items() if endpoint not in other and all(call.failed for call in calls)]
    if question.compares_periods or not failing:
        return None
    call = max(failing, key=len)[0]
    return quoter.text(call.id, str(call.endpoint))


def _where_found(lead: Lead, names: dict[Endpoint, str]) -> tuple[str, ...]:
    """Return the names of a lead's endpoints, unless only one endpoint was compared."""
    if len(names) < 2:
        return ()
    return tuple(names[groups.endpoint] for groups in lead.found_at if groups.endpoint)


def _always_varying(examinations: list[Examination], leads: list[Lead]) -> list[tuple[Field, int]]:
    """Return each field that was set aside with a flow that has it, the request's first. A lead's field never is."""
    by_field: dict[Field, int] = {}
    for examination in examinations:
        by_field |= examination.always_vary
    for lead in leads:
        by_field.pop(lead.findings[0].column.field, None)
    return sorted(by_field.items(), key=lambda item: item[0][0] != "request")
