"""A filter as an immutable tree. Combine filters with `&`, `|` and `~`, and test a flow with `matches`.

- `matches` is the definition. The database compiles the same tree to SQL where it can, and must agree.
- Names are resolved when a filter is built, so a tree needs no store.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from flowtap_store.model.flow import Flow


class Filter(ABC):
    """A condition on a flow."""

    @abstractmethod
    def matches(self, flow: Flow) -> bool:
        """Whether the flow meets the condition."""

    def __and__(self, other: "Filter") -> "Filter":
        return AllOf((*self.conjuncts(), *other.conjuncts()))

    def __or__(self, other: "Filter") -> "Filter":
        return AnyOf((self, other))

    def __invert__(self) -> "Filter":
        return Not(self)

    def conjuncts(self) -> tuple["Filter", ...]:
        """Return the conjuncts: the parts that must all hold."""
        return (self,)

    def terms(self) -> list["Term"]:
        """Return the conjuncts that were written as text."""
        return [conjunct for conjunct in self.conjuncts() if isinstance(conjunct, Term)]

    def conditions(self, *, is_negated: bool = False) -> Iterator[tuple["Filter", bool]]:
        """Yield each leaf of the tree, and whether it stands under a negation."""
        yield self, is_negated

    def relaxed_to(self, known: Collection["Attribute[Any]"], *, unknown: bool = True) -> "Filter":
        """Return a filter that reads only the `known` attributes, and matches every flow that this one might.

        `unknown` is the result that is assumed for every other condition. A negation reverses it.
        """
        if unknown:
            return EVERYTHING
        return NOTHING


@dataclass(frozen=True)
class _Group(Filter):
    parts: tuple[Filter, ...]

    def conditions(self, *, is_negated: bool = False) -> Iterator[tuple[Filter, bool]]:
        for part in self.parts:
            yield from part.conditions(is_negated=is_negated)

    def relaxed_to(self, known: Collection["Attribute[Any]"], *, unknown: bool = True) -> Filter:
        return type(self)(tuple(part.relaxed_to(known, unknown=unknown) for part in self.parts))


class AllOf(_Group):
    """Matches if every part does."""

    def matches(self, flow: Flow) -> bool:
        return all(part.matches(flow) for part in self.parts)

    def conjuncts(self) -> tuple[Filter, ...]:
        conjuncts: list[Filter] = []
        for part in self.parts:
            conjuncts += part.conjuncts()
        return tuple(conjuncts)


class AnyOf(_Group):
    """Matches if at least one part does."""

    def matches(self, flow: Flow) -> bool:
        return any(part.matches(flow) for part in self.parts)


EVERYTHING: Filter = AllOf(())
NOTHING: Filter = AnyOf(())


def any_of(filters: Iterable[Filter]) -> Filter:
    """Return a filter that matches if at least one of these does."""
    parts = tuple(filters)
    if len(parts) == 1:
        return parts[0]
    return AnyOf(parts)


@dataclass(frozen=True)
class Not(Filter):
    """Matches if its part does not."""

    part: Filter

    def matches(self, flow: Flow) -> bool:
        return not self.part.matches(flow)

    def conditions(self, *, is_negated: bool = False) -> Iterator[tuple[Filter, bool]]:
        return self.part.conditions(is_negated=not is_negated)

    def relaxed_to(self, known: Collection["Attribute[Any]"], *, unknown: bool = True) -> Filter:
        return Not(self.part.relaxed_to(known, unknown=not unknown))


@dataclass(frozen=True)
class TermValue:
    """One value of a term, as it was written."""

    text: str
    is_regex: bool = False


@dataclass(frozen=True)
class Term(Filter):
    """One term of a filter's text, such as `-status:404,500`. Terms are equal if they are written alike."""

    key: str | None
    """None for a bare word."""
    values: tuple[TermValue, ...]
    is_negated: bool
    meaning: Filter = field(compare=False, repr=False)

    def matches(self, flow: Flow) -> bool:
        return self.meaning.matches(flow)

    def conditions(self, *, is_negated: bool = False) -> Iterator[tuple[Filter, bool]]:
        return self.meaning.conditions(is_negated=is_negated)

    def relaxed_to(self, known: Collection["Attribute[Any]"], *, unknown: bool = True) -> Filter:
        return self.meaning.relaxed_to(known, unknown=unknown)


@dataclass(frozen=True)
class Attribute[Result]:
    """One fact about a flow. The database keeps some in columns, and computes the others from the flow."""

    name: str
    read: Callable[[Flow], Result] = field(compare=False, repr=False)

    def one_of(self, *values: Result) -> Filter:
        """Match the flows whose attribute is one of these values."""
        return OneOf(self, values)

    def between(self: "Attribute[int]", low: int | None = None, high: int | None = None) -> Filter:
        """Match a range. Both ends are included, and either may be left open."""
        return Between(self, low, high)

    def is_true(self: "Attribute[bool]") -> Filter:
        """Match the flows that have this flag."""
        return OneOf(self, (True,))

    def contains(self: "Attribute[str]", text: str) -> Filter:
        """Match a part of the attribute, in any letter case. A star in `text` stands for anything."""
        return Contains(self, tuple(text.lower().split("*")))

    def equals_in_any_case(self: "Attribute[str]", text: str) -> Filter:
        """Match the whole attribute, in any letter case."""
        return EqualsInAnyCase(self, text.lower())


@dataclass(frozen=True)
class AttributeCondition(Filter):
    """A condition on one attribute. These are the leaves that SQL can answer."""

    attribute: Attribute[Any]

    def relaxed_to(self, known: Collection[Attribute[Any]], *, unknown: bool = True) -> Filter:
        if self.attribute in known:
            return self
        return super().relaxed_to(known, unknown=unknown)


@dataclass(frozen=True)
class OneOf(AttributeCondition):
    """The attribute is one of the values."""

    values: tuple[Any, ...]

    def matches(self, flow: Flow) -> bool:
        return self.attribute.read(flow) in self.values


@dataclass(frozen=True)
class Between(AttributeCondition):
    """The attribute is within a range. An end that is None is open."""

    low: int | None
    high: int | None

    def matches(self, flow: Flow) -> bool:
        number = self.attribute.read(flow)
        if self.low is not None and number < self.low:
            return False
        return self.high is None or number <= self.high


@dataclass(frozen=True)
class EqualsInAnyCase(AttributeCondition):
    """The attribute is this text, in any letter case."""

    text: str
    """In lower case."""

    def matches(self, flow: Flow) -> bool:
        return bool(self.attribute.read(flow).lower() == self.text)


@dataclass(frozen=True)
class Contains(AttributeCondition):
    """The pieces occur in this order within one line. An attribute has a line for each way of writing it."""

    pieces: tuple[str, ...]
    """In lower case."""

    def matches(self, flow: Flow) -> bool:
        lines = self.attribute.read(flow).lower().split("\n")
        return any(self._occurs_in(line) for line in lines)

    def _occurs_in(self, line: str) -> bool:
        position = 0
        for piece in self.pieces:
            position = line.find(piece, position)
            if position < 0:
                return False
            position += len(piece)
        return True


@dataclass(frozen=True)
class Predicate(Filter):
    """Any other condition on a flow. Each candidate is loaded to test it."""

    description: str
    test: Callable[[Flow], bool] = field(compare=False, repr=False)

    def matches(self, flow: Flow) -> bool:
        return self.test(flow)
