"""Filters that cannot spell out a secret: with masking on, a secret matches only by its whole value or its label.

- Each condition on text is decided on the masked flow. It is done for each condition alone, so negating or combining
  conditions tells nothing more.
- Masking is slow, so the raw flow is tested first, to find candidates. That test must pass whenever the masked flow
  would match. Otherwise its result would show, and `~"Bearer (a|[^ -~])"` would tell whether a token starts with `a`.
- A test of a whole attribute, such as `tool:`, cannot match a part of a secret, and stays as it is.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import islice

from flowtap_store.errors import UsageError
from flowtap_store.filter.filter import (
    EVERYTHING,
    AllOf,
    AnyOf,
    Contains,
    Filter,
    Not,
    Predicate,
    Term,
    TermValue,
    any_of,
)
from flowtap_store.filter.json_hits import path_of_first_match
from flowtap_store.filter.masked_flow import FIRST_MARK, Marker, MaskedFlow
from flowtap_store.filter.text_pattern import TextPattern, unescape_unicode
from flowtap_store.filter.text_search import RegexMatch, TextSearch, sent_bodies
from flowtap_store.filter.url_glob import UrlGlob
from flowtap_store.model.expression import Expression
from flowtap_store.model.flow import Flow
from flowtap_store.model.masked_expression import MaskedExpression
from flowtap_store.model.text import LABEL, to_bytes, to_text, utf8
from flowtap_store.secrets.vault import Vault

_REGEX_TOKEN = re.compile(
    rf"""
      (?P<plain> \[ (?:[A-Za-z0-9_-]|\\[dws])++ ] | \\[^WSDpPxCbBQ0-7*"] )
    | {LABEL.pattern} | [."{chr(FIRST_MARK)}-\U0010ffff]
    | \\Q.*?(?:\\E|\Z) | \\[pPx]\{{[^}}]*}} | \\[pP]. | \\x.. | \\[0-7]{{1,3}} | \\.
    | \[ \^? ]? (?:\[:\^?[a-z]+:]|\\.|[^]])*+ ]
    """,
    re.VERBOSE | re.DOTALL,
)
"""The parts of a regex that may match what masking writes: a secret's mark, stars, or the quotes around a number."""

type _MaskedTest = Callable[[Flow, str, Marker], bool]
"""Tests a masked flow for one reading of a question."""


@dataclass(frozen=True)
class Confirmed(Filter):
    """Matches the candidates that `confirm` accepts. The database may narrow a scan by `candidates`."""

    candidates: Filter
    confirm: Callable[[Flow], bool] = field(repr=False)

    def matches(self, flow: Flow) -> bool:
        return self.candidates.matches(flow) and self.confirm(flow)


@dataclass(frozen=True)
class ConfirmedSearch(Confirmed):
    """A text search. A match of its `pattern` that masking leaves readable is as good as `confirm`."""

    candidates: TextSearch
    pattern: TextPattern
    vault: Vault = field(repr=False)


class MaskedPattern:
    """A pattern as it reads the texts of one masked flow. Only the secrets of what has been masked so far count."""

    def __init__(self, pattern: TextPattern, masked: MaskedFlow) -> None:
        self._readings: list[tuple[TextPattern, Marker]] = [(pattern, masked.with_one_mark)]
        for value in pattern.values:
            for question, mark in islice(masked.readings(value.text), 1, None):
                with suppress(UsageError):  # A short secret may have stood for a piece of a regex's syntax.
                    self._readings.append((_pattern(replace(value, text=question)), mark))

    @property
    def names_a_secret(self) -> bool:
        return len(self._readings) > 1

    def occurs_in(self, text: bytes) -> bool:
        return any(pattern.occurs_in(_marked(text, mark)) for pattern, mark in self._readings)


class SecretGuard:
    """Rewrites filters. The vault must have caught up with the flows that they are tested on."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._latest: tuple[Flow, MaskedFlow] | None = None

    def guard(self, filter: Filter) -> Filter:
        """Return a filter that matches what `filter` does, but never a part of a secret."""
        match filter:
            case Term(key="json"):
                meaning = any_of(self._expression(value.text) for value in filter.values)
                if filter.is_negated:
                    return ~meaning
                return meaning
            case Term():
                return self.guard(filter.meaning)
            case Not():
                return ~self.guard(filter.part)
            case AllOf() | AnyOf():
                return type(filter)(tuple(map(self.guard, filter.parts)))
            case TextSearch():
                return self._search(filter)
            case Contains():
                return self._contains(filter)
            case RegexMatch():
                candidates = replace(filter, pattern=candidate_pattern(filter.pattern.values))
                return self._confirmed(candidates, filter.pattern.values[0].text, partial(_regex_occurs, filter))
            case UrlGlob():
                return self._confirmed(filter, filter.text, _glob_fits)
        return filter

    def _masked(self, flow: Flow) -> MaskedFlow:
        """Mask a flow once, however many conditions ask."""
        latest = self._latest  # A tap tests flows on several threads.
        if latest is None or latest[0] is not flow:
            latest = self._latest = (flow, self._mask(flow))
        return latest[1]

    def _mask(self, flow: Flow) -> MaskedFlow:
        return MaskedFlow(self._vault, flow)

    def _confirmed(self, candidates: Filter, question: str, test: _MaskedTest) -> Confirmed:
        def confirm(flow: Flow) -> bool:
            masked = self._masked(flow)
            for reading, mark in masked.readings(question):
                with suppress(UsageError):  # A short secret may have stood for a piece of a regex's syntax.
                    if test(masked.flow, reading, mark):
                        return True
            return False

        return Confirmed(candidates, confirm)

    def _search(self, search: TextSearch) -> Filter:
        """Confirm each value alone, but find the candidates for all of them in one pass."""
        values = search.pattern.values
        by_value = []
        for value in values:
            candidates = EVERYTHING
            if len(values) > 1:
                candidates = replace(search, pattern=candidate_pattern([value]))
            by_value.append(self._confirmed(candidates, value.text, partial(_text_occurs, search, value)))
        on_masked_flow = any_of(by_value)

        def confirm(flow: Flow) -> bool:
            return self._is_shown_in_body(search, flow) or on_masked_flow.matches(flow)

        widened = replace(search, pattern=candidate_pattern(values))
        return ConfirmedSearch(widened, confirm, search.pattern, self._vault)

    def _is_shown_in_body(self, search: TextSearch, flow: Flow) -> bool:
        """Whether a match in a body is sure to outlast masking. Only that body, or one member of it, is masked."""
        for name, text in sent_bodies(flow).items():
            if f"{name}.body" not in search.parts:
                continue
            path = path_of_first_match(flow.sides[name].content, search.pattern)
            if not path and not search.pattern.occurs_in(text):
                continue
            masked = self._masked(flow)
            member = masked.mask.member_of_big_json((name, "body", *path))
            if member:
                shown = {member.json}
                if search.pattern.escaped:
                    shown.add(unescape_unicode(member.json))
                pattern = MaskedPattern(search.pattern, masked)
                return any(pattern.occurs_in(to_bytes(json)) for json in shown)
            return masked.mask.leaves_unchanged((name, "body"))
        return False

    def _contains(self, condition: Contains) -> Filter:
        def test(flow: Flow, question: str, mark: Marker) -> bool:
            text = mark(condition.attribute.read(flow))
            return contains(text, question.split("\n"))

        return self._confirmed(condition, "\n".join(condition.pieces), test)

    def _expression(self, text: str) -> Filter:
        expression = MaskedExpression(text, self._vault.resolve)

        def confirm(flow: Flow) -> bool:
            masked = self._masked(flow)
            return expression.holds_for_masked(masked.flow.view, masked)

        if not expression.is_plain_test:
            return Confirmed(EVERYTHING, confirm)
        raw = Expression(text, self._vault.resolve)
        return Confirmed(Predicate(f"json:{text}", lambda flow: raw.holds(flow.view)), confirm)


def contains(text: str, pieces: Iterable[str]) -> bool:
    """Whether the pieces occur in order within one line, in any letter case."""
    return _pattern(TermValue(".*".join(map(re.escape, pieces)), is_regex=True)).occurs_in(utf8(text))


@lru_cache(maxsize=256)
def _pattern(value: TermValue) -> TextPattern:
    return TextPattern((value,))


def candidate_pattern(values: Iterable[TermValue]) -> TextPattern:
    """Return a pattern that occurs in a raw text whenever one of the values occurs in the masked text."""
    widened = []
    for value in values:
        text = value.text
        if value.is_regex:
            text = _REGEX_TOKEN.sub(lambda token: token["plain"] or r"(?:\C*)", text)
        widened.append(replace(value, text=text))
    return TextPattern(tuple(widened))


def _text_occurs(search: TextSearch, value: TermValue, flow: Flow, question: str, mark: Marker) -> bool:
    pattern = _pattern(replace(value, text=question))
    texts = replace(search, pattern=pattern).texts(flow)
    return any(pattern.occurs_in(_marked(text, mark)) for text in texts)


def _marked(text: bytes, mark: Marker) -> bytes:
    if b"secret" not in text:  # It has no label, and a big body is slow to decode.
        return text
    return to_bytes(mark(to_text(text)))


def _regex_occurs(condition: RegexMatch, flow: Flow, question: str, mark: Marker) -> bool:
    pattern = _pattern(TermValue(question, is_regex=True))
    return any(pattern.occurs_in(utf8(mark(text))) for text in condition.texts(flow))


def _glob_fits(flow: Flow, glob: str, mark: Marker) -> bool:
    return UrlGlob(glob).matches(replace(flow, request=replace(flow.request, url=mark(flow.url))))
