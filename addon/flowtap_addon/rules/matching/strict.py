"""The rules that a test adds to the lenient ones, so that it fails when the code sends something else.

- A write is any request but a GET, a HEAD, an OPTIONS or a GraphQL query.
- A write must have its recorded body, apart from values that the client generated.
- Each recorded write answers once.
- A label that playback served stands for itself, also in a header or a cookie.
- In a body, any other label stands for a value, and not for the lack of one.
"""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, override

from flowtap_addon.rules.matching.fields import COOKIES, RequestFields
from flowtap_addon.rules.matching.generated import (
    IsRandom,
    TimedValue,
    field_name,
    generated_kind,
    generated_slots,
)
from flowtap_addon.rules.matching.history import GeneratedValue, LabelKey, ValueHistory
from flowtap_addon.rules.matching.matcher import Matcher, Miss, RecordedAnswer
from flowtap_addon.rules.matching.slots import Slot, fill_slots, label_slots
from flowtap_store.model.field_path import format_path
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path, as_text, is_number, same_value
from flowtap_store.model.text import LABEL
from flowtap_store.secrets.vault import WIDESPREAD_LENGTH
from flowtap_store.units import counted

_ESCAPED_LABEL = re.compile(
    r"(?:<|%(?:25)*3C|&lt;|\\u003c)secret(?::|%(?:25)*3A)([0-9a-f]{12})(?:>|%(?:25)*3E|&gt;|\\u003e)", re.IGNORECASE
)
"""A label that a client has put into a URL, XML or JSON inside a field."""
_SHORTEST_SECRET = 4
_NO_VALUE = ("", "none", "null", "nil", "undefined", "[object object]")


def _label_as_key(flow: Flow, label: str) -> Hashable:
    return label


class StrictMatcher(Matcher):
    """One pass of a test or a fixture through its recording.

    `match_body=True` allows no difference in any body, generated or not. `match_body=False` treats writes like reads.
    `expects_all` says that the flows were recorded for this test, which therefore has to send their writes.
    """

    def __init__(
        self,
        flows: Iterable[Flow] = (),
        *,
        ignore: Iterable[str] = (),
        match_body: bool | None = None,
        expects_all: bool = False,
        label_key: LabelKey = _label_as_key,
        is_random: IsRandom = lambda data: False,
    ) -> None:
        super().__init__(flows, ignore=ignore, match_body=match_body is True)
        self._checks_writes = match_body is not False
        self._expects_all = expects_all
        self._is_random = is_random
        self._history = ValueHistory(self.flows, label_key, expects_all=expects_all)
        self._answered_by_mock: set[RequestFields] = set()

    def continue_from(self, fixtures: Sequence["StrictMatcher"]) -> None:
        """Take into account what these fixtures have sent and received."""
        self._history.continue_from([fixture._history for fixture in fixtures])
        played: set[Hashable] = set()
        for fixture in fixtures:
            played.update(map(_identity, fixture._history.played))
        if played:  # A file that belongs to no test serves the fixtures and the test from the same flows.
            self._served.update(recorded for recorded in self._recorded if _identity(recorded.flow) in played)

    @override
    def take(self, flow: Flow) -> RecordedAnswer | Miss:
        sent = RequestFields(flow, self._ignored)
        candidates = self._with_same_url(sent)
        if self._checks_writes:
            candidates = [recorded for recorded in candidates if _is_same_kind(recorded, sent)]
        wrong_headers = {recorded: self._header_without_label(recorded, sent) for recorded in candidates}
        candidates = [recorded for recorded, header in wrong_headers.items() if not header]
        if wrong_headers and not candidates:
            header = next(iter(wrong_headers.values()))
            return Miss(flow, f"does not send back, in {format_path(header)}, what an earlier response supplied")
        if self._checks_writes:
            if sent.is_write:
                return self._take_write(sent, candidates)
            candidates = [recorded for recorded in candidates if not self._lacks_served_label(recorded, sent)]
        found = self._take_closest(sent, candidates)
        if isinstance(found, RecordedAnswer):
            self._history.add_played(found.flow, flow)
        return found

    @override
    def add_mocked(self, flow: Flow) -> None:
        """Count the recorded write that a mock answered as sent. It stays available, since the client may retry."""
        sent = RequestFields(flow, self._ignored)
        for recorded in self._with_same_url(sent):
            is_unsent = recorded not in self._served and recorded not in self._answered_by_mock
            if is_unsent and self._generated_in_body(recorded, sent) is not None:
                self._answered_by_mock.add(recorded)
                break
        self._history.add_mocked(flow)

    def unsent_writes(self) -> list[Flow]:
        """Return the writes that were recorded for this test, and that it has not sent so far."""
        if not (self._checks_writes and self._expects_all):
            return []
        sent = self._served | self._answered_by_mock
        return [recorded.flow for recorded in self._recorded if recorded not in sent and recorded.is_write]

    def _header_without_label(self, recorded: RequestFields, sent: RequestFields) -> Path:
        """Return the first header or cookie that fails to send back a served label, or else an empty path."""
        for path, value in recorded.headers.items():
            for label in LABEL.findall(value):
                is_sent_back = label in _with_plain_labels(sent.headers.get(path, ""))
                if is_sent_back or not self._history.is_served(label, recorded.flow):
                    continue
                if path[:2] != COOKIES or path in sent.headers:
                    return path
                # A test need not keep the cookies of the browser that made its recording.
                if self._expects_all and not self._history.is_expired_cookie(label, recorded.flow, sent.flow.started):
                    return path
        return ()

    @override
    def _body_differences(self, recorded: RequestFields, sent: RequestFields) -> list[Path]:
        differences = super()._body_differences(recorded, sent)
        lost = [path for path, value in recorded.body.items() if _lacks_secret(value, sent.body.get(path))]
        return list(dict.fromkeys(differences + lost))

    def _lacks_served_label(self, recorded: RequestFields, sent: RequestFields) -> bool:
        """Whether a read's body fails to send back a label, such as the token of the next page."""
        for path in self._body_differences(recorded, sent):
            value = recorded.body.get(path)
            labels = LABEL.findall(str(value))
            if any(self._history.is_served(label, recorded.flow) for label in labels):
                return True
        return False

    def _take_write(self, sent: RequestFields, candidates: list[RequestFields]) -> RecordedAnswer | Miss:
        unserved = [recorded for recorded in candidates if recorded not in self._served]
        unserved.sort(key=lambda recorded: _unequal_fields(recorded, sent))
        for recorded in unserved:
            generated = self._generated_in_body(recorded, sent)
            if generated is not None:
                self._served.add(recorded)
                self._history.add_played(recorded.flow, sent.flow, generated)
                return RecordedAnswer(recorded.flow, [])
        served = [recorded for recorded in candidates if recorded in self._served]
        if served and not unserved and any(self._is_repeat(recorded, sent) for recorded in served):
            return Miss(sent.flow, f"was sent more often than recorded ({counted(len(served), 'time')})")
        return self._write_miss(sent, unserved or served)

    def _is_repeat(self, recorded: RequestFields, sent: RequestFields) -> bool:
        """Whether a request is a recorded one again, perhaps with new generated values."""
        return all(self._generated_in_field(path, recorded, sent) for path in self._body_differences(recorded, sent))

    def _write_miss(self, sent: RequestFields, candidates: list[RequestFields]) -> Miss:
        if not candidates:
            return self._miss(sent)
        misses = [
            Miss(sent.flow, nearest=recorded.flow, differences=tuple(self._unexplained_differences(recorded, sent)))
            for recorded in candidates
        ]
        return min(misses, key=lambda miss: len(miss.differences))

    def _unexplained_differences(self, recorded: RequestFields, sent: RequestFields) -> list[Path]:
        """Return the differences to report. Clocks and nonces are left out: they are not why the request fails."""
        differences = self._body_differences(recorded, sent)
        unexplained = []
        for path in differences:
            generated = self._generated_in_field(path, recorded, sent)
            if self._match_body or generated is None or not self._history.allows(generated, sent.flow):
                unexplained.append(path)
        return unexplained or differences

    def _generated_in_body(self, recorded: RequestFields, sent: RequestFields) -> list[GeneratedValue] | None:
        """Return the generated values in which two bodies differ, or None if they differ in anything else."""
        generated = []
        for path in self._body_differences(recorded, sent):
            in_field = self._generated_in_field(path, recorded, sent)
            if self._match_body or in_field is None:
                return None
            generated += in_field
        if not self._history.allows(generated, sent.flow):
            return None
        return generated

    def _generated_in_field(
        self, path: Path, recorded: RequestFields, sent: RequestFields
    ) -> list[GeneratedValue] | None:
        """Return the values that look generated in a field, or None if it differs in anything else."""
        if not _are_both_text_or_numbers(recorded.body.get(path), sent.body.get(path)):
            return None
        old = TimedValue(as_text(recorded.body[path]), recorded.flow.started)
        new = TimedValue(as_text(sent.body[path]), sent.flow.started)
        name = field_name(path)
        kind = generated_kind(old, new, name, self._is_random)
        if kind:
            return [GeneratedValue(kind, old.text, new.text)]
        return self._generated_in_text(old, new, name, recorded.flow)

    def _generated_in_text(
        self, recorded: TimedValue, sent: TimedValue, name: str, flow: Flow
    ) -> list[GeneratedValue] | None:
        """Return the generated values inside a longer text, or None if it differs in anything else."""
        slots = _without_overlaps(self._free_labels(recorded.text, flow) + generated_slots(recorded.text, name))
        sent_texts = fill_slots(recorded.text, slots, _with_plain_labels(sent.text))
        if sent_texts is None:
            return None
        generated = []
        for slot, sent_text in zip(slots, sent_texts, strict=True):
            old = recorded._replace(text=recorded.text[slot.start : slot.end])
            new = sent._replace(text=sent_text)
            if slot.pattern is None and is_no_value(new.text):
                return None
            if slot.pattern is None or new.text == old.text:
                continue
            kind = generated_kind(old, new, slot.name or name, self._is_random)
            if not kind:
                return None
            generated.append(GeneratedValue(kind, old.text, new.text))
        return generated

    @override
    def _text_matches(self, recorded: str, sent: str, flow: Flow) -> bool:
        if LABEL.search(recorded):
            return fill_slots(recorded, self._free_labels(recorded, flow), _with_plain_labels(sent)) is not None
        # A short secret is masked only where its name gives it away. Elsewhere the recording has its real value.
        could_be_secret = _SHORTEST_SECRET <= len(recorded) < WIDESPREAD_LENGTH
        is_served_label = LABEL.fullmatch(sent) is not None and self._history.is_served(sent, flow)
        return could_be_secret and is_served_label and not self._history.is_supplied(recorded)

    def _free_labels(self, recorded: str, flow: Flow) -> list[Slot]:
        """Return the labels that stand for any value: those of the client's own secrets, such as its password."""
        slots = label_slots(recorded)
        return [slot for slot in slots if not self._history.is_served(recorded[slot.start : slot.end], flow)]


def _identity(flow: Flow) -> Hashable:
    return flow.key, flow.started, flow.url


def _is_same_kind(recorded: RequestFields, sent: RequestFields) -> bool:
    """Whether both are reads or both are writes. A GraphQL query and a mutation have the same URL."""
    return recorded.is_write == sent.is_write or not recorded.flow.request.content.complete


def _unequal_fields(recorded: RequestFields, sent: RequestFields) -> int:
    """Count the fields that are not exactly equal, so that an exact match is preferred."""
    recorded_fields = recorded.url | recorded.body
    sent_fields = sent.url | sent.body
    unequal = sum(not same_value(value, sent_fields.get(path)) for path, value in recorded_fields.items())
    return unequal + (recorded.repeated_query != sent.repeated_query)


def _are_both_text_or_numbers(recorded: Any, sent: Any) -> bool:
    return (isinstance(recorded, str) and isinstance(sent, str)) or (is_number(recorded) and is_number(sent))


def _lacks_secret(recorded: Any, sent: Any) -> bool:
    """Whether a field has no value where the recording has a label. A number is one: masking turns it into text."""
    if not isinstance(recorded, str) or not LABEL.search(recorded):
        return False
    if not isinstance(sent, str):
        return not is_number(sent)
    return any(map(is_no_value, fill_slots(recorded, label_slots(recorded), sent) or ()))


def is_no_value(text: str) -> bool:
    """Whether a text is what a client writes when it has lost a value."""
    return text.strip().lower() in _NO_VALUE


def _with_plain_labels(text: str) -> str:
    return _ESCAPED_LABEL.sub(r"<secret:\1>", text)


def _without_overlaps(slots: list[Slot]) -> list[Slot]:
    """Sort slots by position and drop overlaps. Of two that start together, the longer or the first stays."""
    kept: list[Slot] = []
    for slot in sorted(slots, key=lambda slot: (slot.start, -slot.end)):
        if not kept or slot.start >= kept[-1].end:
            kept.append(slot)
    return kept
