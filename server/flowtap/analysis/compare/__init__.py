"""Why does it fail? The fields that separate two flows or two groups, and the endpoints that changed.

Like is compared with like: fields are only ever compared within one endpoint, unless the groups share none.
"""

from dataclasses import dataclass

from flowtap.analysis.compare.differences import Difference, put_into_words
from flowtap.analysis.compare.endpoints import Activity, Change, EndpointChange, endpoint_changes
from flowtap.analysis.compare.pairings import Pairing, examine, rank_findings
from flowtap.analysis.evidence.groups import Call, Endpoint, MessageCount, by_endpoint, find_calls, sharing_time
from flowtap.analysis.evidence.quoting import Quoter
from flowtap.analysis.read_context import Coverage, ReadContext
from flowtap_store.errors import UsageError
from flowtap_store.filter.filter import Filter

MOST_ENDPOINTS = 20
MOST_DIFFERENCES = 30
_ROOM = 600_000


@dataclass(frozen=True, kw_only=True)
class Comparison:
    a: Activity
    b: Activity
    differences: list[Difference]
    """Requests before responses, and the most telling first."""
    difference_count: int
    """Including those beyond `MOST_DIFFERENCES`."""
    always_vary: list[str]
    """The fields that were set aside: ids, clocks, nonces, signatures."""
    always_vary_count: int
    failing_run: tuple[int, int] | None
    """If the failures came in a row, as in an outage: the first and the last of them."""
    changes: list[EndpointChange]
    change_counts: dict[Change, int] | None
    """None unless the filters name captures, time windows or the like."""
    b_is_earlier: bool
    """Changes run from A to B, unless all of B came before A."""
    endpoints: list[str]
    """Those within which fields were compared. Empty if the groups have none in common."""
    shared_endpoints: int
    compared: tuple[int, int]
    """How many flows of A and of B had their fields read."""
    comparable: tuple[int, int]
    overlap: int
    """The flows that matched both filters. They count in the smaller group only."""
    partly_read: int
    """The flows with a body that is incomplete, or too large to read in full."""
    messages: MessageCount
    coverage: Coverage | None


def compare(context: ReadContext, a: str | Filter, b: str | Filter) -> Comparison:
    """
    Raises:
        NotFoundError: A filter matches nothing.
        UsageError: Both match the same flows.
    """
    matches = [find_calls(sharing_time(context, 4), filter) for filter in (a, b)]
    in_a, in_b, overlap = _apart(matches[0].calls, matches[1].calls)
    at_a, at_b = _aligned(in_a, in_b)
    shared = [Pairing(endpoint, at_a[endpoint], at_b[endpoint]) for endpoint in at_a if endpoint in at_b]
    shared.sort(key=lambda pairing: (not pairing.ends_differently, -min(len(pairing.a), len(pairing.b))))
    surveys = _reports_endpoint_changes(context.store.parse(a), context.store.parse(b), min(len(at_a), len(at_b)))
    pairings = shared[:MOST_ENDPOINTS] or ([] if surveys and len(at_a | at_b) > 2 else [Pairing(None, in_a, in_b)])
    for pairing in pairings:
        examine(sharing_time(context, 2 * len(pairings)), pairing, _ROOM // len(pairings), is_survey=surveys)

    quoter = Quoter(context)
    b_is_earlier = in_b[0].started < in_a[-1].started
    before, after = (at_b, at_a) if b_is_earlier else (at_a, at_b)
    changes, change_counts = endpoint_changes(before, after, quoter) if surveys else ([], None)
    names = {one.endpoint: quoter.text(one.a[0].id, str(one.endpoint)) for one in pairings if one.endpoint}
    ranked, ids_a = rank_findings(pairings), {call.id for call in in_a}
    differences = []
    for found in ranked[:MOST_DIFFERENCES]:
        where = tuple(names[pairing.endpoint] for pairing, _ in found if pairing.endpoint and len(pairings) > 1)
        differences.append(put_into_words([finding for _, finding in found], ids_a, where, quoter))
    varying = {column.field: column for pairing in pairings for column in pairing.always_vary}
    named = sorted(varying, key=lambda name: name[0] != "request")[:MOST_DIFFERENCES]
    run = pairings[0].run if pairings and not surveys else []
    read = {flow for pairing in pairings for flow in pairing.read}
    return Comparison(
        a=Activity.of(in_a),
        b=Activity.of(in_b),
        differences=differences,
        difference_count=len(ranked),
        always_vary=[quoter.place(min(varying[name].flows), name) for name in named],
        always_vary_count=len(varying),
        failing_run=(run[-1].id, run[0].id) if run else None,
        changes=changes,
        change_counts=change_counts,
        b_is_earlier=b_is_earlier,
        endpoints=list(names.values()),
        shared_endpoints=len(shared),
        compared=(len(read & ids_a), len(read - ids_a)),
        comparable=(sum(len(pairing.a) for pairing in pairings), sum(len(pairing.b) for pairing in pairings)),
        overlap=overlap,
        partly_read=sum(len(pairing.partly_read) for pairing in pairings),
        messages=sum((pairing.messages for pairing in pairings), MessageCount()),
        coverage=matches[0].coverage or matches[1].coverage,
    )


def _apart(a: list[Call], b: list[Call]) -> tuple[list[Call], list[Call], int]:
    """`path:/pay status:500` against `path:/pay` means against the rest."""
    both = {call.id for call in a} & {call.id for call in b}
    if len(a) == len(b) == len(both):
        raise UsageError("a and b match the same flows. Make them differ, such as by is:error and -is:error.")
    if len(a) <= len(b):
        return a, [call for call in b if call.id not in both], len(both)
    return [call for call in a if call.id not in both], b, len(both)


def _aligned(a: list[Call], b: list[Call]) -> tuple[dict[Endpoint, list[Call]], dict[Endpoint, list[Call]]]:
    """Staging and production, or two runs of a local server, have the same endpoints under different hosts."""
    shared_hosts = {call.endpoint.host for call in a} & {call.endpoint.host for call in b}
    hostless = [
        {endpoint: endpoint._replace(host="") for endpoint in by_endpoint(calls) if endpoint.host not in shared_hosts}
        for calls in (a, b)
    ]
    in_both = set(hostless[0].values()) & set(hostless[1].values())
    moved = {endpoint: bare for endpoint, bare in (hostless[0] | hostless[1]).items() if bare in in_both}
    at_a, at_b = (
        by_endpoint(call._replace(endpoint=moved[call.endpoint]) if call.endpoint in moved else call for call in calls)
        for calls in (a, b)
    )
    return at_a, at_b


def _reports_endpoint_changes(a: Filter, b: Filter, fewest_endpoints: int) -> bool:
    """Whether to report endpoint changes. False when the filters differ by status, `is` or duration."""
    keys = {term.key for term in set(a.terms()) ^ set(b.terms())}
    if keys & {"status", "is", "duration"}:
        return False
    return fewest_endpoints > 1 or bool(keys & {"capture", "since", "until"})
