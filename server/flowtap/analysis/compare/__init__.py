"""Why does it fail? The fields that separate two flows or two groups, and the endpoints that changed.

Like is compared with like: fields are only ever compared within one endpoint, unless the groups share none.
"""

import math
import random
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

from flowtap.analysis.columns import Column, Table
from flowtap.analysis.compare.clues import Finding, Kind, Split, always_varies, best_finding
from flowtap.analysis.compare.differences import Difference, put_into_words
from flowtap.analysis.compare.endpoints import Activity, Change, EndpointChange, endpoint_changes, failure_rate_differs
from flowtap.analysis.fields import URL_PATH, Field, request_parts, response_parts
from flowtap.analysis.groups import Call, Endpoint, by_endpoint, calls_of, find_calls, load, sharing_time
from flowtap.analysis.lens import Coverage, Lens
from flowtap.analysis.quoting import Quoter
from flowtap_store.errors import UsageError
from flowtap_store.filter.syntax import parse_filter

MOST_ENDPOINTS = 20
MOST_DIFFERENCES = 30
REQUEST_ITEMS, RESPONSE_ITEMS = 2000, 50
_ROOM = 600_000
_FEW = 10
"""A smaller group cannot show by itself what is usual for its endpoint."""
_NEIGHBOURS = 100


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
    coverage: Coverage | None


@dataclass
class _Pairing:
    """The flows of both groups at one endpoint, and what was found there."""

    endpoint: Endpoint | None
    a: list[Call]
    b: list[Call]
    read: set[int] = field(default_factory=set)
    partly_read: set[int] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)
    always_vary: list[Column] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.ends_differently = failure_rate_differs(self.a, self.b)


def compare(lens: Lens, a: str, b: str) -> Comparison:
    """
    Raises:
        NotFoundError: A filter matches nothing.
        UsageError: Both match the same flows.
    """
    matches = [find_calls(sharing_time(lens, 4), filter) for filter in (a, b)]
    in_a, in_b, overlap = _apart(matches[0].calls, matches[1].calls)
    at_a, at_b = _aligned(in_a, in_b)
    shared = [_Pairing(endpoint, at_a[endpoint], at_b[endpoint]) for endpoint in at_a if endpoint in at_b]
    shared.sort(key=lambda pairing: (not pairing.ends_differently, -min(len(pairing.a), len(pairing.b))))
    surveys = _asks_for_survey(a, b, min(len(at_a), len(at_b)))
    pairings = shared[:MOST_ENDPOINTS] or ([] if surveys and len(at_a | at_b) > 2 else [_Pairing(None, in_a, in_b)])
    for pairing in pairings:
        _examine(sharing_time(lens, 2 * len(pairings)), pairing, _ROOM // len(pairings), drop_trends=surveys)

    quoter = Quoter(lens)
    b_is_earlier = in_b[0].started < in_a[-1].started
    before, after = (at_b, at_a) if b_is_earlier else (at_a, at_b)
    changes, change_counts = endpoint_changes(before, after, quoter) if surveys else ([], None)
    names = {one.endpoint: quoter.text(one.a[0].id, str(one.endpoint)) for one in pairings if one.endpoint}
    ranked, ids_a = _ranked(pairings), {call.id for call in in_a}
    differences = []
    for found in ranked[:MOST_DIFFERENCES]:
        where = tuple(names[pairing.endpoint] for pairing, _ in found if pairing.endpoint and len(pairings) > 1)
        differences.append(put_into_words([finding for _, finding in found], ids_a, where, quoter))
    varying = {column.field: column for pairing in pairings for column in pairing.always_vary}
    read = {flow for pairing in pairings for flow in pairing.read}
    return Comparison(
        a=Activity.of(in_a),
        b=Activity.of(in_b),
        differences=differences,
        difference_count=len(ranked),
        always_vary=[
            quoter.field(min(varying[name].flows), name) for name in sorted(varying, key=_is_outcome)[:MOST_DIFFERENCES]
        ],
        always_vary_count=len(varying),
        changes=changes,
        change_counts=change_counts,
        b_is_earlier=b_is_earlier,
        endpoints=list(names.values()),
        shared_endpoints=len(shared),
        compared=(len(read & ids_a), len(read - ids_a)),
        comparable=(sum(len(pairing.a) for pairing in pairings), sum(len(pairing.b) for pairing in pairings)),
        overlap=overlap,
        partly_read=sum(len(pairing.partly_read) for pairing in pairings),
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
    if not {call.endpoint.host for call in a} & {call.endpoint.host for call in b}:
        a, b = ([call._replace(endpoint=call.endpoint._replace(host="")) for call in calls] for calls in (a, b))
    return by_endpoint(a), by_endpoint(b)


def _asks_for_survey(a: str, b: str, fewest_endpoints: int) -> bool:
    """Of groups chosen by how they ended, it is no news that one fails or lacks most endpoints."""
    keys = {term.key for term in set(parse_filter(a)) ^ set(parse_filter(b))}
    if keys & {"status", "is", "duration"}:
        return False
    return fewest_endpoints > 1 or bool(keys & {"capture", "since", "until"})


def _examine(lens: Lens, pairing: _Pairing, room: int, *, drop_trends: bool) -> None:
    like_a, like_b, unlike = _neighbours(lens, pairing)
    table = Table(room)
    for flow in load(lens, _in_turns(pairing.a, pairing.b, like_a, like_b, unlike)):
        line = {("request", name): flow.view["request"][name] for name in ("method", "host", "version")}
        whole_path = {} if pairing.endpoint else {URL_PATH: flow.request.path}
        table.add(flow, request_parts(flow) | line | whole_path, REQUEST_ITEMS)
        table.add(flow, response_parts(flow) | {("server_address",): flow.server_address}, RESPONSE_ITEMS)
        if not all(side.content.complete for side in flow.sides.values()):
            table.cut.add(flow.id)
        if table.is_full:
            break
    a, b, more_a, more_b = (
        {call.id for call in calls} & table.started.keys() for calls in (pairing.a, pairing.b, like_a, like_b)
    )
    split, wide = Split(a, b), Split(a | more_a, b | more_b)
    if Activity.of(pairing.b).error_rate > Activity.of(pairing.a).error_rate:
        split, wide = split.reversed(), wide.reversed()
    pairing.read, pairing.partly_read = a | b, table.cut & (a | b)
    pairing.findings = _findings(table, split, wide, drop_trends=drop_trends)
    telling = {finding.column for finding in pairing.findings}
    rest = (column for column in table.columns.values() if column not in telling and column.flows & pairing.read)
    pairing.always_vary = [column for column in rest if always_varies(column) or column.novelty == 1]


def _neighbours(lens: Lens, pairing: _Pairing) -> tuple[list[Call], list[Call], list[Call]]:
    """The endpoint's other flows: those that ended like A, like B, and like neither or both."""
    if not pairing.endpoint or min(len(pairing.a), len(pairing.b)) >= _FEW:
        return [], [], []
    taken = {call.id for call in (*pairing.a, *pairing.b)}
    others = [call for call in calls_of(lens, pairing.endpoint, 100 * _NEIGHBOURS).calls if call.id not in taken]
    ends_a, ends_b = ({call.outcome for call in calls} for calls in (pairing.a, pairing.b))
    if ends_a & ends_b:
        return [], [], others[:_NEIGHBOURS]
    like_a, like_b, unlike = (
        [call for call in others if call.outcome in ends][:_NEIGHBOURS]
        for ends in (ends_a, ends_b, {call.outcome for call in others} - ends_a - ends_b)
    )
    return like_a, like_b, unlike


def _in_turns(*groups: list[Call]) -> Iterator[Call]:
    """Wherever the reading stops, it has a fair sample of each group, and the same one every time."""
    shuffled = (random.Random(0).sample(calls, len(calls)) for calls in groups)
    return (call for turn in zip_longest(*shuffled) for call in turn if call)


def _findings(table: Table, split: Split, wide: Split, *, drop_trends: bool) -> list[Finding]:
    found: dict[Field, Finding] = {}
    for name, column in table.columns.items():
        parents = (found.get(name[:depth]) for depth in range(1, len(name)))
        if any(parent and _explains_children(parent) for parent in parents):
            continue
        # A body that was not recorded, or a response that never came, lacks no field.
        known = table.columns[name[:2]].flows if name[:2] in table.columns and name[:1] != name[:2] else None
        near, far = (split, wide) if known is None else (split.within(known), wide.within(known))
        if near.own and near.other and (finding := best_finding(column, near, far)):
            found[name] = finding
    solid = [finding for finding in found.values() if not finding.is_only_a_trend]
    is_explained = drop_trends or any(not _is_outcome(finding.column.field) for finding in solid)
    trends = [one for one in found.values() if one.is_only_a_trend and not _is_outcome(one.column.field)]
    return solid if is_explained else solid + trends


def _explains_children(finding: Finding) -> bool:
    return (
        finding.clue.kind in (Kind.ABSENT, Kind.TYPE, Kind.TRAIT) and finding.split.separation(finding.clue.flows) > 0.9
    )


def _is_outcome(name: Field) -> bool:
    return name[0] != "request"


def _ranked(pairings: list[_Pairing]) -> list[list[tuple[_Pairing, Finding]]]:
    """A clue that holds at several endpoints, such as a missing header, is one difference."""
    merged: dict[Hashable, list[tuple[_Pairing, Finding]]] = defaultdict(list)
    for pairing in pairings:
        in_a = {call.id for call in pairing.a}
        for finding in pairing.findings:
            clue = finding.clue
            values = tuple((cell.type, cell.value) for cell in clue.cells)
            merged[finding.column.field, finding.split.own <= in_a, clue.kind, clue.words, values].append(
                (pairing, finding)
            )

    def rank(found: list[tuple[_Pairing, Finding]]) -> tuple[bool, float]:
        evidence = sum(-math.log(max(one.wide.chance(one.clue.flows), 1e-9)) for _, one in found)
        matters = any(pairing.ends_differently for pairing, _ in found)
        name = found[0][1].column.field
        score = max(one.score for _, one in found) + min(evidence, 20) / 100 + matters
        return _is_outcome(name), -score - (name in (("response", "status"), ("error",)))

    return sorted(merged.values(), key=rank)
