"""Reading both groups' flows at one endpoint into a table, and searching it for what separates them."""

import gc
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, zip_longest
from typing import NamedTuple

from flowtap.analysis.compare.chance import Counts, Split, Splits, Tries
from flowtap.analysis.compare.clues import ClueKind, always_varies
from flowtap.analysis.compare.endpoints import fails_more
from flowtap.analysis.compare.findings import HOST, Finding, best_finding
from flowtap.analysis.compare.question import Question
from flowtap.analysis.compare.retries import find_repeats
from flowtap.analysis.evidence.calls import (
    Call,
    Endpoint,
    MessageCount,
    count_grpc_messages,
    count_messages,
    error_rate,
    find_calls,
    ids_of,
    load_flows,
)
from flowtap.analysis.evidence.columns import Column, Table
from flowtap.analysis.evidence.fields import (
    URL_PATH,
    Field,
    ancestors,
    is_header_or_cookie,
    messages_of,
    request_parts,
    response_parts,
)
from flowtap.analysis.read_context import ReadContext
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.flow import Flow

_REQUEST_ITEMS_READ = 2000
_RESPONSE_ITEMS_READ = 50
_NAMED_BY_SERVER_BONUS = 0.05
_LARGE_ENOUGH_GROUP = 10
"""A smaller group cannot show by itself what is usual for its endpoint."""
_OTHER_FLOWS_SEARCHED = 10_000
_OTHER_FLOWS_READ = 100
_SHORTEST_OUTAGE = 5
_SERVER_ADDRESS = ("server_address",)
_CLUES_ABOUT_A_WHOLE_VALUE = (ClueKind.ABSENT, ClueKind.TYPE, ClueKind.TRAIT, ClueKind.TIME_FORMAT)


@dataclass(frozen=True)
class EndpointGroups:
    """The flows of both groups at one endpoint, newest first."""

    endpoint: Endpoint | None
    """None if the groups are compared as wholes."""
    a: list[Call]
    b: list[Call]
    only_hosts: bool = False
    """Whether only the hosts are compared here, because the other fields are compared within endpoints."""

    @cached_property
    def failure_rate_differs(self) -> bool:
        in_a, in_b = ((sum(call.failed for call in calls), len(calls)) for calls in (self.a, self.b))
        return fails_more(Counts(*in_a, *in_b)) or fails_more(Counts(*in_b, *in_a))

    @cached_property
    def outcomes(self) -> tuple[set[str], set[str]]:
        return {call.outcome for call in self.a}, {call.outcome for call in self.b}

    @property
    def end_differently(self) -> bool:
        outcomes_a, outcomes_b = self.outcomes
        return outcomes_a.isdisjoint(outcomes_b)

    @property
    def smaller_size(self) -> int:
        return min(len(self.a), len(self.b))

    def outage(self) -> tuple[int, int] | None:
        """Return the first and the last flow of the failing group, if no flow of the other came between them."""
        if not self.failure_rate_differs or self.smaller_size < _SHORTEST_OUTAGE:
            return None
        failing = max(self.a, self.b, key=error_rate)
        first, last = failing[-1], failing[0]
        during = [call for call in self.a + self.b if first.started <= call.started <= last.started]
        if len(during) != len(failing):
            return None
        return first.id, last.id


@dataclass(frozen=True, kw_only=True)
class Examination:
    """What was read and found at one endpoint."""

    groups: EndpointGroups
    read: set[int]
    partly_read: set[int]
    messages: MessageCount
    findings: list[Finding]
    always_vary: dict[Field, int]
    """The fields that were set aside, each with the first flow that has it. Their columns are the largest, and go."""
    retries: set[int]
    sent_tries: Tries
    received_tries: Tries


class _OtherFlows(NamedTuple):
    """An endpoint's flows that are in neither group, by how they ended."""

    like_a: list[Call]
    like_b: list[Call]
    rest: list[Call]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause Python's search for cycles. A table has none, and searching it as it grows takes a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def examine(context: ReadContext, groups: EndpointGroups, capacity: int, question: Question) -> Examination:
    """Find the fields that separate the groups."""
    others = _find_other_flows(context, groups)
    reader = _FieldReader(groups, capacity)
    calls = []
    for call, flow in load_flows(context, _in_turns(groups.a, groups.b, *others)):
        calls.append(call)
        reader.add(call, flow)
        if reader.table.is_full:
            break
    columns = reader.table.real_columns()
    repeats = find_repeats(calls, [column for column in columns if reader.is_sent(column)])
    if groups.only_hosts:
        columns = [column for column in columns if column.field == HOST]

    loaded = ids_of(calls)
    split = Split(ids_of(groups.a), ids_of(groups.b)).within(loaded)
    wide = Split(split.own | ids_of(others.like_a), split.other | ids_of(others.like_b)).within(loaded)
    splits = Splits(split, wide, split.without(repeats), wide.without(repeats))
    if question.is_about_b:
        splits = splits.swapped()
    search = _Search(reader, groups, splits)
    candidates = search.findings(columns)
    findings = _without_side_issues(candidates, groups, question)

    read = split.own | split.other
    expected = {found.column for found in candidates if found.is_about_a_session or found.is_about_a_counter}
    separating = {found.column for found in candidates}
    varying = {column for column in columns if always_varies(column) or column.new_value_rate == 1}
    set_aside = (varying - separating) | expected
    return Examination(
        groups=groups,
        read=read,
        partly_read=reader.table.partly_read & read,
        messages=MessageCount() if groups.only_hosts else reader.messages,
        findings=findings,
        always_vary={
            column.field: min(column.flows)
            for column in columns
            if column in set_aside and not column.flows.isdisjoint(read)
        },
        retries={call.id for call in calls if call.failed} & repeats & read,
        sent_tries=search.sent_tries,
        received_tries=search.received_tries,
    )


def _without_side_issues(candidates: list[Finding], groups: EndpointGroups, question: Question) -> list[Finding]:
    """Leave out the findings that any two such groups would have."""
    findings = [found for found in candidates if not found.is_about_a_counter]
    failure_gap = abs(error_rate(groups.a) - error_rate(groups.b))
    if question.compares_periods:
        # A new token matters only if nearly everything fails with it.
        return [found for found in findings if not found.is_about_a_session or failure_gap > 0.9]
    if failure_gap == 1:  # It is no news that a failure lacks what a success returns.
        failed = {call.id for call in groups.a + groups.b if call.failed}
        findings = [found for found in findings if not found.is_outcome or found.column.flows & failed]
    host = next((found for found in findings if found.column.field == HOST), None)
    if host and groups.endpoint is None and groups.smaller_size > 1 and not question.expects_other_hosts:
        # Hosts that share no endpoint differ in nearly every field.
        return [found for found in findings if found is host or found.is_outcome or found.separation > host.separation]
    if not any(found.is_sent for found in findings):
        # A counter is the last resort, and only if it separates the groups perfectly.
        findings += [
            found for found in candidates if found.is_about_a_counter and found.is_sent and found.separation == 1
        ]
    return findings


def _find_other_flows(context: ReadContext, groups: EndpointGroups) -> _OtherFlows:
    """Find more flows of the endpoint, if a group is too small to show what is usual."""
    if groups.endpoint is None or groups.smaller_size >= _LARGE_ENOUGH_GROUP:
        return _OtherFlows([], [], [])
    compared = ids_of(groups.a + groups.b)
    calls = find_calls(context, groups.endpoint.filter, _OTHER_FLOWS_SEARCHED).calls
    # Mocked and replayed flows do not show what is usual.
    others = [call for call in calls if call.id not in compared and not call.mocked and not call.replayed]
    outcomes_a, outcomes_b = groups.outcomes
    if not groups.end_differently:
        return _OtherFlows([], [], others[:_OTHER_FLOWS_READ])
    like_a = [call for call in others if call.outcome in outcomes_a]
    like_b = [call for call in others if call.outcome in outcomes_b]
    rest = [call for call in others if call.outcome not in outcomes_a and call.outcome not in outcomes_b]
    return _OtherFlows(like_a[:_OTHER_FLOWS_READ], like_b[:_OTHER_FLOWS_READ], rest[:_OTHER_FLOWS_READ])


def _in_turns(*groups: list[Call]) -> Iterator[Call]:
    """Yield a random call of each group in turn. Wherever reading stops, the sample is fair, and always the same."""
    shuffled = [random.Random(0).sample(calls, len(calls)) for calls in groups]
    return (call for call in chain.from_iterable(zip_longest(*shuffled)) if call is not None)


class _FieldReader:
    """Puts flows into a table, and keeps track of their messages."""

    def __init__(self, groups: EndpointGroups, capacity: int) -> None:
        self.table = Table(capacity)
        self.messages = MessageCount()
        self._compared = ids_of(groups.a + groups.b)
        self._paths_may_differ = groups.endpoint is None
        self._client_messages: set[tuple[int, int]] = set()
        """The flow and the index of each message that the client sent."""

    def add(self, call: Call, flow: Flow) -> None:
        request = request_parts(flow)
        for name in ("method", "host", "version"):
            request["request", name] = flow.view["request"][name]
        if self._paths_may_differ:
            request[URL_PATH] = flow.request.path
            request[("operation",)] = flow.operation
        self.table.add(flow, request, _REQUEST_ITEMS_READ)

        response = response_parts(flow)
        response[_SERVER_ADDRESS] = flow.server_address
        messages = messages_of(flow)[:_RESPONSE_ITEMS_READ]
        if flow.llm:  # How a reply was cut into chunks, or which provider's format it has, says nothing.
            for path in [("response", "body"), *flow.joined]:
                response.pop(path, None)
            response[("llm",)] = flow.llm
            messages = ()
        if messages:
            response[("messages",)] = [{"data": message.data} for message in messages]
        self.table.add(flow, response, _RESPONSE_ITEMS_READ)

        for index, message in enumerate(messages):
            if message.sender == "client":
                self._client_messages.add((flow.id, index))
        if call.id in self._compared:
            if not flow.llm:
                self.messages += count_messages(call, flow, len(messages))
            self.messages += count_grpc_messages(flow.request, _REQUEST_ITEMS_READ)
            self.messages += count_grpc_messages(flow.response, _RESPONSE_ITEMS_READ)
        if not all(side.content.complete for side in flow.sides.values()):
            self.table.partly_read.add(flow.id)

    def is_sent(self, column: Column) -> bool:
        """Whether the client sent the field: in its request, or only ever in its own messages."""
        if column.field[0] == "messages" and len(column.field) > 1:
            locations = [cell.location for cell in column.cells.values()]
            return all((flow, path[1]) in self._client_messages for flow, path in locations)
        return column.field[0] in ("request", "operation")


class _Search:
    """Searches a table for findings, and counts what it tried."""

    def __init__(self, reader: _FieldReader, groups: EndpointGroups, splits: Splits) -> None:
        self.sent_tries = Tries(splits.wide_samples)
        self.received_tries = Tries(splits.wide_samples)
        self._reader = reader
        self._groups = groups
        self._splits = splits
        self._splits_by_part: dict[Field, Splits] = {}

    def findings(self, columns: list[Column]) -> list[Finding]:
        """Return the best finding of each field, except those that another finding explains."""
        found: dict[Field, Finding] = {}
        server_words = _words_in_responses(self._reader.table, self._splits.flows)
        for column in columns:
            stop_if_cancelled()
            if any(_explains_its_children(found[parent]) for parent in ancestors(column.field) if parent in found):
                continue
            finding = self._judge(column)
            if finding is None:
                continue
            name = str(column.field[-1]).lower()
            if len(name) > 2 and name in server_words:  # A field that the server's error names wins a tie.
                finding = replace(finding, score=finding.score + _NAMED_BY_SERVER_BONUS)
            found[column.field] = finding
        side_effects = _side_effects(found)
        return [finding for field, finding in found.items() if field not in side_effects]

    def _judge(self, column: Column) -> Finding | None:
        splits = self._splits_where_recorded(column.field[:2])
        if not all(split.own and split.other for split in splits):
            return None
        is_sent = self._reader.is_sent(column)
        finding = best_finding(column, splits, self.sent_tries if is_sent else self.received_tries)
        if finding is None:
            return None
        # The server's address and headers may point to a cause, such as one bad machine.
        may_be_a_cause = is_sent or is_header_or_cookie(column.field) or column.field == _SERVER_ADDRESS
        return replace(finding, is_sent=is_sent, is_outcome=self._groups.end_differently and not may_be_a_cause)

    def _splits_where_recorded(self, part: Field) -> Splits:
        """Return the groups without the flows that lack a part. A body that was not recorded does not lack a field."""
        column = self._reader.table.columns.get(part)
        if len(part) < 2 or column is None:
            return self._splits
        if part not in self._splits_by_part:
            self._splits_by_part[part] = Splits(*(split.within(column.flows) for split in self._splits))
        return self._splits_by_part[part]


def _explains_its_children(finding: Finding) -> bool:
    return finding.clue.kind in _CLUES_ABOUT_A_WHOLE_VALUE and finding.separation > 0.9


def _side_effects(found: dict[Field, Finding]) -> set[Field]:
    """Return the fields that have a much stronger finding below them.

    If one kind of item causes the failures, then the failing lists are also never empty. That adds nothing.
    """
    side_effects = set()
    for field, finding in found.items():
        for parent in ancestors(field):
            if parent in found and found[parent].score < finding.score / 2:
                side_effects.add(parent)
    return side_effects


def _words_in_responses(table: Table, split: Split) -> set[str]:
    """Return the words of the response texts and errors that only `split.own` got."""
    words: set[str] = set()
    for field, column in table.columns.items():
        if field[:2] not in (("response", "body"), ("error",)):
            continue
        for cell in column.scalars[:20]:
            if cell.type == "string" and cell.flows[0] in split.own and split.other.isdisjoint(cell.flows):
                words.update(re.findall(r"[\w-]+", cell.value[:2000].lower()))
    return words
