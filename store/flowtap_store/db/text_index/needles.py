"""What a filter looks for in the texts of a flow, and what finding it or not says about the flow."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto

from flowtap_store.db.text_index.texts import HEAD_PARTS, PRINTABLE_RUN, TextKind
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import AllOf, AnyOf, Contains, Filter, Not, Term, TermValue
from flowtap_store.filter.readable import Ranges, StoreSecrets
from flowtap_store.filter.secret_guard import Confirmed, ConfirmedSearch
from flowtap_store.filter.text_pattern import TextPattern
from flowtap_store.filter.text_search import TextSearch
from flowtap_store.model.text import to_text, utf8

_NEEDS_TEXT_ALONE = re.compile(r"\\[Az]|\(\?[a-zA-Z]*-[a-zA-Z]*m")
"""A regex may tell a text from its copy between two line breaks, if it has these anchors or turns off this flag."""
_MOST_OCCURRENCES_TRIED = 4

type Truth = bool | None
"""None if only the loaded flow can tell."""


class Verdict(Enum):
    """What is known of a flow without loading it."""

    MATCH = auto()
    MAY_MATCH = auto()
    NO_MATCH = auto()
    UNSEARCHED = auto()
    """It does not match, but a part that is searched is not all there."""


class Needle:
    """One condition on text. It holds only for flows that have the `pattern` in a text of one of the `kinds`."""

    def __init__(self, pattern: TextPattern, parts: tuple[str, ...] = ()) -> None:
        self.pattern = pattern
        self.parts = parts
        """Those that are searched. A piece of a `url:` term has none, since SQL decides that."""
        self.literals = tuple(value.text for value in pattern.values)
        """A text that has the needle has one of these, in some letter case. An empty one tells nothing."""
        if any(value.is_regex for value in pattern.values):
            self.literals = ("",)
        self.kinds = {_kind_of(part) for part in parts or ["url"]}
        is_printable = all(text.isascii() and PRINTABLE_RUN.fullmatch(text.encode()) for text in self.literals)
        self.may_be_in_any_binary = TextKind.CONTENT in self.kinds and not is_printable
        """The printable runs of a binary body cannot rule it out."""
        if TextKind.CONTENT in self.kinds and is_printable:
            self.kinds.add(TextKind.BINARY)

    def holds_for(self, text: bytes, part: str, readable: Ranges) -> Truth:
        """Judge the condition by a text that has the pattern. `part` and `readable` are its `TextPlace`."""
        if not part or not self.parts:
            return None
        return part in self.parts


class _MaskedNeedle(Needle):
    """A search under masking. It is sure to hold if the text has a match where masking changes nothing."""

    def __init__(self, confirmed: ConfirmedSearch) -> None:
        super().__init__(confirmed.candidates.pattern, confirmed.candidates.parts)
        self._exact = confirmed.pattern
        self._secrets = StoreSecrets(confirmed.vault)

    def holds_for(self, text: bytes, part: str, readable: Ranges) -> Truth:
        if part and part not in self.parts:
            return False
        if not readable:
            return None
        position = 0
        for _ in range(_MOST_OCCURRENCES_TRIED):
            span = self._exact.find(text, position)
            if span is None:
                break
            start, end = span
            edge = bisect_right(readable, start)
            if edge % 2 and end <= readable[edge] and not self._secrets.may_cover(text, start, end):
                return True
            position = end
        return None


def _kind_of(part: str) -> TextKind:
    if part == "url":
        return TextKind.URL
    if part in HEAD_PARTS:
        return TextKind.HEAD
    return TextKind.CONTENT


class Needles:
    """The needles of a filter. `remainder` is what SQL leaves of it, which alone decides on a flow that SQL lists."""

    def __init__(self, filter: Filter, remainder: Filter) -> None:
        self._filter = filter
        self._remainder = remainder
        self._by_condition: dict[int, list[Needle]] = {}
        """By the `id` of a leaf of the filter."""
        for conjunct in filter.conjuncts():
            others = self._by_condition
            self._by_condition = others | dict(_needles_in(conjunct))
            if self._truth(conjunct, dict.fromkeys(self._listed(), False)) is None:  # It cannot spare many loads.
                self._by_condition = others
        self.all = self._listed()
        self._verdicts: dict[tuple[Truth, ...], Verdict] = {}
        self.verdict_on_most = self.verdict([False] * len(self.all))
        """The verdict on a flow that has none of the needles."""

    def _listed(self) -> list[Needle]:
        return [needle for needles in self._by_condition.values() for needle in needles]

    @property
    def are_of_use(self) -> bool:
        """Whether a flow that has none of them need not be loaded."""
        return bool(self.all) and self.verdict_on_most is not Verdict.MAY_MATCH

    def verdict(self, truths: Sequence[Truth]) -> Verdict:
        """Judge a flow by what is known of each of `all` the needles."""
        key = tuple(truths)
        verdict = self._verdicts.get(key)
        if verdict is None:
            known = dict(zip(self.all, truths, strict=True))
            verdict = Verdict.MAY_MATCH
            if self._truth(self._filter, known) is False:
                verdict = Verdict.NO_MATCH
            elif self._truth(self._remainder, known):
                verdict = Verdict.MATCH
            self._verdicts[key] = verdict
        return verdict

    def _truth(self, filter: Filter, known: dict[Needle, Truth]) -> Truth:
        if id(filter) in self._by_condition:
            return join_truths([known[needle] for needle in self._by_condition[id(filter)]], decisive=False)
        match filter:
            case Term():
                return self._truth(filter.meaning, known)
            case AllOf() | AnyOf():
                truths = [self._truth(part, known) for part in filter.parts]
                return join_truths(truths, decisive=isinstance(filter, AnyOf))
            case Not():
                truth = self._truth(filter.part, known)
                if truth is not None:
                    return not truth
            case Confirmed() if self._truth(filter.candidates, known) is False:
                return False
        return None


def join_truths(truths: Collection[Truth], *, decisive: bool) -> Truth:
    """Join truths by `or` if one True is `decisive`, and by `and` if one False is."""
    if decisive in truths:
        return decisive
    if None in truths:
        return None
    return not decisive


def _needles_in(filter: Filter) -> Iterator[tuple[int, list[Needle]]]:
    """Yield the `id` of each leaf that the texts can tell about, with the needles that must all hold for it."""
    for condition, is_negated in filter.conditions():
        match condition:
            case ConfirmedSearch() if _can_be_indexed(condition.candidates.pattern):
                yield id(condition), [_MaskedNeedle(condition)]
            case TextSearch() if _can_be_indexed(condition.pattern):
                yield id(condition), [Needle(condition.pattern, condition.parts)]
            case Confirmed() if not is_negated:
                yield from _needles_in(condition.candidates)
            case Contains() if condition.attribute == attributes.URL and not is_negated:
                pieces = [to_text(utf8(piece)) for piece in condition.pieces if piece]  # As the index has the URL.
                if pieces:
                    yield id(condition), [Needle(TextPattern((TermValue(piece),))) for piece in pieces]


def _can_be_indexed(pattern: TextPattern) -> bool:
    return not any(value.is_regex and _NEEDS_TEXT_ALONE.search(value.text) for value in pattern.values)
