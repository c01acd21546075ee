"""The rules that a test adds to the lenient ones, so that it fails when the code sends something else.

- A write is any request but a GET, a HEAD, an OPTIONS or a GraphQL query.
- A write must have its recorded body, apart from values that the client generated.
- Each recorded write answers once.
- A label that playback served stands for itself.
"""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, override

from flowtap_addon.rules.matching.fields import RequestFields
from flowtap_addon.rules.matching.generated import (
    Generated,
    Written,
    are_unnamed_random_bytes,
    field_name,
    generated_kind,
    generated_slots,
)
from flowtap_addon.rules.matching.history import Change, LabelKey, ValueHistory
from flowtap_addon.rules.matching.matcher import Match, Matcher, Miss
from flowtap_addon.rules.matching.slots import Slot, fill_slots, label_slots
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path, as_text, is_number
from flowtap_store.model.text import LABEL
from flowtap_store.secrets.vault import WIDESPREAD_LENGTH
from flowtap_store.units import counted

_ESCAPED_LABEL = re.compile(
    r"(?:<|%(?:25)*3C|&lt;|\\u003c)secret(?::|%(?:25)*3A)([0-9a-f]{12})(?:>|%(?:25)*3E|&gt;|\\u003e)", re.IGNORECASE
)
"""A label that a client has put into a URL, XML or JSON inside a field."""
_SHORTEST_SECRET = 4


def _label_itself(flow: Flow, label: str) -> Hashable:
    return label


class StrictMatcher(Matcher):
    """One pass of a test or a fixture through its recording.

    `match_body=True` allows no difference in any body, generated or not. `match_body=False` treats writes like reads.
    `expects_all` says that the flows were recorded for this very test, which therefore has to send their writes.
    """

    def __init__(
        self,
        flows: Iterable[Flow] = (),
        *,
        ignore: Iterable[str] = (),
        match_body: bool | None = None,
        expects_all: bool = False,
        label_key: LabelKey = _label_itself,
    ) -> None:
        super().__init__(flows, ignore=ignore, match_body=match_body is True)
        self._checks_writes = match_body is not False
        self._expects_all = expects_all
        self._history = ValueHistory(self.flows, label_key, expects_all=expects_all)
        self._answered_by_mock: set[RequestFields] = set()

    def continue_from(self, fixtures: Sequence["StrictMatcher"]) -> None:
        """Take into account what these fixtures have sent and received."""
        self._history.continue_from([fixture._history for fixture in fixtures])
        played = {_identity(flow) for fixture in fixtures for flow in fixture._history.played}
        if played:  # A file that belongs to no test serves the fixtures and the test from the same flows.
            self._served.update(recorded for recorded in self._recorded if _identity(recorded.flow) in played)

    @override
    def take(self, flow: Flow) -> Match | Miss:
        sent = RequestFields(flow, self._ignored)
        candidates = self._with_same_url(sent)
        if self._checks_writes:
            candidates = [recorded for recorded in candidates if _may_answer(recorded, sent)]
            if sent.is_write:
                return self._take_write(sent, candidates)
            candidates = [recorded for recorded in candidates if not self._lacks_served_label(recorded, sent)]
        found = self._take_closest(sent, candidates)
        if isinstance(found, Match):
            self._history.add_played(found.flow, flow)
        return found

    @override
    def add_mocked(self, flow: Flow) -> None:
        """A recorded write that a mock answered was sent. It stays available, since the client may try again."""
        sent = RequestFields(flow, self._ignored)
        for recorded in self._with_same_url(sent):
            is_unsent = recorded not in self._served and recorded not in self._answered_by_mock
            if is_unsent and self._allowed_changes(recorded, sent) is not None:
                self._answered_by_mock.add(recorded)
                break
        self._history.add_mocked(flow)

    def unsent_writes(self) -> list[Flow]:
        """The writes that were recorded for this test, and that it has not sent so far."""
        if not (self._checks_writes and self._expects_all):
            return []
        sent = self._served | self._answered_by_mock
        return [recorded.flow for recorded in self._recorded if recorded not in sent and recorded.is_write]

    def _lacks_served_label(self, recorded: RequestFields, sent: RequestFields) -> bool:
        """Whether a read's body fails to send back a label, such as the token of the next page."""
        for path in self._body_differences(recorded, sent):
            value = recorded.body.get(path)
            labels = LABEL.findall(str(value))
            if any(self._history.is_served(label, recorded.flow) for label in labels):
                return True
        return False

    def _take_write(self, sent: RequestFields, candidates: list[RequestFields]) -> Match | Miss:
        unserved = [recorded for recorded in candidates if recorded not in self._served]
        unserved.sort(key=lambda recorded: _unequal_fields(recorded, sent))
        for recorded in unserved:
            changes = self._allowed_changes(recorded, sent)
            if changes is not None:
                self._served.add(recorded)
                self._history.add_played(recorded.flow, sent.flow, changes)
                return Match(recorded.flow, [])
        served = [recorded for recorded in candidates if recorded in self._served]
        if served and not unserved and any(self._is_repeat(recorded, sent) for recorded in served):
            return Miss(sent.flow, f"was sent more often than recorded ({counted(len(served), 'time')})")
        return self._write_miss(sent, unserved or served)

    def _is_repeat(self, recorded: RequestFields, sent: RequestFields) -> bool:
        """Whether a request is a recorded one again, perhaps with new generated values."""
        return all(self._changes_in(path, recorded, sent) for path in self._body_differences(recorded, sent))

    def _write_miss(self, sent: RequestFields, candidates: list[RequestFields]) -> Miss:
        if not candidates:
            return self._miss(sent)
        misses = [
            Miss(sent.flow, nearest=recorded.flow, differences=tuple(self._unexplained_differences(recorded, sent)))
            for recorded in candidates
        ]
        return min(misses, key=lambda miss: len(miss.differences))

    def _unexplained_differences(self, recorded: RequestFields, sent: RequestFields) -> list[Path]:
        """The differences to report: without the clocks and nonces, which are not why the request fails."""
        differences = self._body_differences(recorded, sent)
        unexplained = []
        for path in differences:
            changes = self._changes_in(path, recorded, sent)
            if self._match_body or changes is None or not self._history.allows(changes, sent.flow):
                unexplained.append(path)
        return unexplained or differences

    def _allowed_changes(self, recorded: RequestFields, sent: RequestFields) -> list[Change] | None:
        """The generated values in which two bodies differ. None if they differ in anything else."""
        changes = []
        for path in self._body_differences(recorded, sent):
            in_field = self._changes_in(path, recorded, sent)
            if self._match_body or in_field is None:
                return None
            changes += in_field
        if not self._history.allows(changes, sent.flow):
            return None
        return changes

    def _changes_in(self, path: Path, recorded: RequestFields, sent: RequestFields) -> list[Change] | None:
        """The values that look generated in a field that differs. None if it differs in anything else."""
        then, now = recorded.body.get(path), sent.body.get(path)
        if not _are_both_text_or_numbers(then, now):
            return None
        then, now, name = as_text(then), as_text(now), field_name(path)
        kind = generated_kind(Written(then, recorded.flow.started), Written(now, sent.flow.started), name)
        if kind:
            return [Change(kind, then, now)]
        if are_unnamed_random_bytes(then, now, name):
            return [Change(Generated.SIGNATURE, then, now)]
        return self._changes_in_text(then, now, name, recorded.flow, sent.flow)

    def _changes_in_text(self, then: str, now: str, name: str, recorded: Flow, sent: Flow) -> list[Change] | None:
        slots = _without_overlaps(self._free_labels(then, recorded) + generated_slots(then, name))
        values = fill_slots(then, slots, _with_plain_labels(now))
        if values is None:
            return None
        changes = []
        for slot, value in zip(slots, values, strict=True):
            before = then[slot.start : slot.end]
            if slot.pattern is None or value == before:
                continue
            kind = generated_kind(Written(before, recorded.started), Written(value, sent.started), slot.name or name)
            if not kind:
                return None
            changes.append(Change(kind, before, value))
        return changes

    @override
    def _text_matches(self, recorded: str, sent: str, flow: Flow) -> bool:
        if LABEL.search(recorded):
            return fill_slots(recorded, self._free_labels(recorded, flow), _with_plain_labels(sent)) is not None
        # A short secret is masked only where its name gives it away. Elsewhere the recording has its real value.
        could_be_secret = _SHORTEST_SECRET <= len(recorded) < WIDESPREAD_LENGTH
        is_served_label = LABEL.fullmatch(sent) is not None and self._history.is_served(sent, flow)
        return could_be_secret and is_served_label and not self._history.is_supplied(recorded)

    def _free_labels(self, recorded: str, flow: Flow) -> list[Slot]:
        """The labels that stand for any value: those of the client's own secrets, such as its password."""
        slots = label_slots(recorded)
        return [slot for slot in slots if not self._history.is_served(recorded[slot.start : slot.end], flow)]


def _identity(flow: Flow) -> Hashable:
    return flow.key, flow.started, flow.url


def _may_answer(recorded: RequestFields, sent: RequestFields) -> bool:
    """A GraphQL query and a mutation have the same URL, and neither answers for the other."""
    return recorded.is_write == sent.is_write or not recorded.flow.request.content.complete


def _unequal_fields(recorded: RequestFields, sent: RequestFields) -> int:
    """For preferring an equal value to one that only a label or the rule for generated values lets pass."""
    sent_fields = sent.url | sent.body
    unequal = sum(value != sent_fields.get(path) for path, value in (recorded.url | recorded.body).items())
    return unequal + (recorded.repeated_query != sent.repeated_query)


def _are_both_text_or_numbers(recorded: Any, sent: Any) -> bool:
    return (isinstance(recorded, str) and isinstance(sent, str)) or (is_number(recorded) and is_number(sent))


def _with_plain_labels(text: str) -> str:
    return _ESCAPED_LABEL.sub(r"<secret:\1>", text)


def _without_overlaps(slots: list[Slot]) -> list[Slot]:
    """In order of position. Of two that start together the longer stays, or else the one that is listed first."""
    kept: list[Slot] = []
    for slot in sorted(slots, key=lambda slot: (slot.start, -slot.end)):
        if not kept or slot.start >= kept[-1].end:
            kept.append(slot)
    return kept
