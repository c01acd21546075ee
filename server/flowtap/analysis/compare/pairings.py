"""Both groups' flows at one endpoint, read into a table and searched for what separates them."""

import math
import random
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from flowtap.analysis.compare.clues import Finding, Kind, Split, always_varies, best_finding
from flowtap.analysis.compare.endpoints import Activity, failure_rate_differs
from flowtap.analysis.evidence.columns import Column, Table
from flowtap.analysis.evidence.fields import URL_PATH, Field, ancestors, messages_of, request_parts, response_parts
from flowtap.analysis.evidence.groups import (
    Call,
    Endpoint,
    MessageCount,
    count_grpc_messages,
    count_messages,
    load,
    matching_calls,
)
from flowtap.analysis.read_context import ReadContext
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.json_values import comparison_key

REQUEST_ITEMS, RESPONSE_ITEMS = 2000, 50
_BLAME = 0.05
# The outcome heads the responses, and whoever compares two hosts knows that they differ.
_PRECEDENCE: dict[Field, float] = {("response", "status"): 1, ("error",): 1, ("request", "host"): -0.5}
_FEW = 10
"""A smaller group cannot show by itself what is usual for its endpoint."""
_NEIGHBOURS = 100
_SHORTEST_RUN = 5


@dataclass
class Pairing:
    """The flows of both groups at one endpoint, and what was found there."""

    endpoint: Endpoint | None
    a: list[Call]
    b: list[Call]
    read: set[int] = field(default_factory=set)
    partly_read: set[int] = field(default_factory=set)
    messages: MessageCount = field(default_factory=MessageCount)
    findings: list[Finding] = field(default_factory=list)
    always_vary: list[Column] = field(default_factory=list)

    @property
    def run(self) -> list[Call]:
        """The group that fails, if all its flows came in a row among the others. That points to an outage."""
        failing = max(self.a, self.b, key=lambda calls: Activity.of(calls).error_rate)
        if not self.ends_differently or min(len(self.a), len(self.b)) < _SHORTEST_RUN:
            return []
        during = [call for call in (*self.a, *self.b) if failing[-1].started <= call.started <= failing[0].started]
        return failing if len(during) == len(failing) else []

    def __post_init__(self) -> None:
        self.ends_differently = failure_rate_differs(self.a, self.b)


def examine(context: ReadContext, pairing: Pairing, room: int, *, is_survey: bool) -> None:
    like_a, like_b, unlike = _neighbours(context, pairing)
    table, sent_messages = _read(context, pairing, _in_turns(pairing.a, pairing.b, like_a, like_b, unlike), room)
    a, b, more_a, more_b = (
        {call.id for call in calls} & table.started.keys() for calls in (pairing.a, pairing.b, like_a, like_b)
    )
    split, wide = Split(a, b), Split(a | more_a, b | more_b)
    if Activity.of(pairing.b).error_rate > Activity.of(pairing.a).error_rate:
        split, wide = split.reversed(), wide.reversed()
    pairing.read, pairing.partly_read = a | b, table.cut & (a | b)
    findings = [replace(one, is_sent=_is_sent(one.column, sent_messages)) for one in _findings(table, split, wide)]
    is_routine = is_survey and not pairing.ends_differently
    sessions = {finding.column for finding in findings if is_routine and finding.is_only_a_session}
    pairing.findings = [one for one in findings if not one.is_only_a_trend and one.column not in sessions]
    # A counter is the last resort, and only if it tells every flow apart.
    if not is_survey and not any(finding.is_sent for finding in pairing.findings):
        trends = (finding for finding in findings if finding.is_only_a_trend and finding.is_sent)
        pairing.findings += [trend for trend in trends if trend.split.separation(trend.clue.flows) == 1]
    telling = {finding.column for finding in pairing.findings}
    rest = (column for column in table.real_columns() if column not in telling and column.flows & pairing.read)
    pairing.always_vary = [one for one in rest if always_varies(one) or one.novelty == 1 or one in sessions]


def _read(
    context: ReadContext, pairing: Pairing, calls: Iterator[Call], room: int
) -> tuple[Table, set[tuple[int, int]]]:
    """Return the flows' fields, and the flow and index of each message that the client sent. Count the messages."""
    table, sent_messages = Table(room), set()
    compared = {call.id for call in (*pairing.a, *pairing.b)}
    for call, flow in load(context, calls):
        line = {("request", name): flow.view["request"][name] for name in ("method", "host", "version")}
        whole_path = {} if pairing.endpoint else {URL_PATH: flow.request.path}
        table.add(flow, request_parts(flow) | line | whole_path, REQUEST_ITEMS)
        outcome = response_parts(flow) | {("server_address",): flow.server_address}
        if messages := messages_of(flow)[:RESPONSE_ITEMS]:
            outcome["messages",] = [{"data": message.data} for message in messages]
            sent_messages |= {(flow.id, index) for index, one in enumerate(messages) if one.sender == "client"}
        table.add(flow, outcome, RESPONSE_ITEMS)
        if call.id in compared:
            pairing.messages += count_messages(call, flow, len(messages))
            pairing.messages += count_grpc_messages(flow.request, REQUEST_ITEMS)
            pairing.messages += count_grpc_messages(flow.response, RESPONSE_ITEMS)
        if not all(side.content.complete for side in flow.sides.values()):
            table.cut.add(flow.id)
        if table.is_full:
            break
    return table, sent_messages


def _neighbours(context: ReadContext, pairing: Pairing) -> tuple[list[Call], list[Call], list[Call]]:
    """The endpoint's other flows: those that ended like A, like B, and like neither or both."""
    if not pairing.endpoint or min(len(pairing.a), len(pairing.b)) >= _FEW:
        return [], [], []
    taken = {call.id for call in (*pairing.a, *pairing.b)}
    others = [
        call
        for call in matching_calls(context, pairing.endpoint.filter, 100 * _NEIGHBOURS).calls
        if call.id not in taken
    ]
    others = [call for call in others if not call.mocked and not call.replayed]  # They do not show what is usual.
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


def _findings(table: Table, split: Split, wide: Split) -> list[Finding]:
    found: dict[Field, Finding] = {}
    complaints = _complaints(table, split)
    for column in table.real_columns():
        stop_if_cancelled()
        name = column.field
        if any(_explains_children(found[parent]) for parent in ancestors(name) if parent in found):
            continue
        # A body that was not recorded, or a response that never came, lacks no field.
        known = table.columns[name[:2]].flows if name[:2] in table.columns and name[:1] != name[:2] else None
        near, far = (split, wide) if known is None else (split.within(known), wide.within(known))
        if near.own and near.other and (finding := best_finding(column, near, far)):
            is_blamed = len(word := str(name[-1]).lower()) > 2 and word in complaints
            found[name] = replace(finding, score=finding.score + _BLAME) if is_blamed else finding
    side_effects = _side_effects(found)
    return [finding for name, finding in found.items() if name not in side_effects]


def _is_sent(column: Column, sent_messages: set[tuple[int, int]]) -> bool:
    if column.field[0] != "messages" or len(column.field) == 1:
        return column.field[0] == "request"
    return all((cell.spot.flow, cell.spot.path[1]) in sent_messages for cell in column.cells.values())


def _side_effects(found: dict[Field, Finding]) -> set[Field]:
    """Where one kind of item is to blame, it is no news that the failing lists are never empty."""
    return {
        parent
        for name, finding in found.items()
        for parent in ancestors(name)
        if parent in found and found[parent].score < finding.score / 2
    }


def _complaints(table: Table, split: Split) -> set[str]:
    """The words in the responses that only one group got. A field that the server names wins a tie."""
    columns = (column for name, column in table.columns.items() if name[:2] in (("response", "body"), ("error",)))
    cells = (cell for column in columns for cell in column.scalars[:20] if cell.type == "string")
    texts = (cell.value[:2000] for cell in cells if split.other.isdisjoint(cell.flows) and cell.flows[0] in split.own)
    return {word for text in texts for word in re.findall(r"[\w-]+", text.lower())}


def _explains_children(finding: Finding) -> bool:
    return (
        finding.clue.kind in (Kind.ABSENT, Kind.TYPE, Kind.TRAIT) and finding.split.separation(finding.clue.flows) > 0.9
    )


def rank_findings(pairings: list[Pairing]) -> list[list[tuple[Pairing, Finding]]]:
    """A clue that holds at several endpoints, such as a missing header, is one difference."""
    merged: dict[Hashable, list[tuple[Pairing, Finding]]] = defaultdict(list)
    for pairing in pairings:
        in_a = {call.id for call in pairing.a}
        for finding in pairing.findings:
            clue = finding.clue
            values = tuple((cell.type, comparison_key(cell.value)) for cell in clue.cells)
            merged[finding.column.field, finding.split.own <= in_a, clue.kind, clue.words, values].append(
                (pairing, finding)
            )

    def rank(found: list[tuple[Pairing, Finding]]) -> tuple[bool, float]:
        evidence = sum(-math.log(max(one.wide.chance(one.clue.flows), 1e-9)) for _, one in found)
        matters = any(pairing.ends_differently for pairing, _ in found)
        name = found[0][1].column.field
        score = max(one.score for _, one in found) + min(evidence, 20) / 100 + matters
        return not found[0][1].is_sent, -score - _PRECEDENCE.get(name, 0)

    return sorted(merged.values(), key=rank)
