"""Findings put into words, with their values masked."""

from collections import Counter
from dataclasses import dataclass

from flowtap.analysis.compare.clues import A_TIME, BOUNDS, Finding, Kind, measure, type_words
from flowtap.analysis.evidence.columns import Cell
from flowtap.analysis.evidence.fields import Spot
from flowtap.analysis.evidence.quoting import Quoter, literal
from flowtap_store.model.json_values import comparison_key

_INSTEAD_SHOWN = 3
_LONG_TEXT = 50
_OPPOSITE = {"at least": "at most", "at most": "at least"}
_UNITS = {Kind.ITEMS: "items", Kind.LENGTH: "characters"}


@dataclass(frozen=True, kw_only=True)
class Share:
    """The field is `state` in `count` of a group's `total` flows."""

    state: str
    count: int
    total: int


@dataclass(frozen=True, kw_only=True)
class Difference:
    path: str
    in_request: bool
    """Or in a message from the client."""
    a: Share
    b: Share
    instead: tuple[str, ...]
    """Where both shares have one state: what the group with less of it has in its place."""
    endpoint_wide: tuple[Share, Share] | None
    """The same clue among all the endpoint's flows that ended like A, and like B."""
    endpoints: tuple[str, ...]
    """Where it holds, if several were compared."""
    example: int
    """A flow that shows it."""


def put_into_words(findings: list[Finding], in_a: set[int], endpoints: tuple[str, ...], quoter: Quoter) -> Difference:
    """`findings` are one clue, as found at one endpoint or several."""
    first = findings[0]
    counts = [finding.split.counts(finding.clue.flows) for finding in findings]
    here, there = map(sum, zip(*counts, strict=True))
    own, other = (sum(len(finding.split[side]) for finding in findings) for side in (0, 1))
    state, instead = _state(first, quoter), _instead(findings, quoter)
    shares = Share(state=state, count=here, total=own), Share(state=state, count=there, total=other)
    if not there and list(instead.values()) == [other]:
        state, contrast = _where_they_part(first, quoter) or (state, *instead)
        shares = Share(state=state, count=here, total=own), Share(state=contrast, count=other, total=other)
        instead.clear()
    wide = [Share(state=state, count=len(first.clue.flows & flows), total=len(flows)) for flows in first.wide]
    a, b = (0, 1) if first.split.own <= in_a else (1, 0)
    path = quoter.place(min(first.column.flows), first.column.field)
    return Difference(
        path=path,
        in_request=first.is_sent,
        a=shares[a],
        b=shares[b],
        instead=tuple(state for state in instead if state != "present"),
        endpoint_wide=(wide[a], wide[b]) if first.wide != first.split and len(findings) == 1 else None,
        endpoints=endpoints,
        example=min(first.clue.flows & first.split.own),
    )


def _state(finding: Finding, quoter: Quoter) -> str:
    clue = finding.clue
    if clue.kind in BOUNDS:
        return _bound(clue.kind, clue.words, clue.cells[0], quoter)
    if clue.cells:
        return " or ".join(quoter.literal(cell.spot) for cell in clue.cells)
    if clue.kind == Kind.ABSENT:
        return "absent from an item" if finding.column.gaps & finding.split.own else "absent"
    having = [cell for cell in finding.column.scalars if (clue.flows & finding.split.own).issuperset(cell.flows)]
    if clue.kind == Kind.TYPE:
        return _typed([cell for cell in having if type_words(cell) == clue.words], clue.words, quoter)
    if clue.kind == Kind.SPELLING:
        is_secret = not having or quoter.value(having[0].spot) != having[0].value
        return "spelt unusually" if is_secret else f"{clue.words} (e.g. {literal(having[0].value, 40)})"
    return clue.words


def _typed(cells: list[Cell], words: str, quoter: Quoter) -> str:
    if not cells or not cells[0].is_scalar or cells[0].value is None:
        return words
    example = literal(quoter.value(cells[0].spot), 30)
    return f"{words} (e.g. {example})" if len(cells) > 1 else f"{words} ({example})"


def _bound(kind: Kind, words: str, cell: Cell, quoter: Quoter) -> str:
    if kind == Kind.NUMBER:
        return f"{words} {quoter.value(cell.spot)}"
    return f"{words} {measure(kind, cell)} {_UNITS[kind]} long"


def _others(finding: Finding) -> list[tuple[Cell, int]]:
    """The other group's values, with how many of its flows have each."""
    rest = finding.split.other - finding.clue.flows
    counted = ((cell, len(rest.intersection(cell.flows))) for cell in finding.column.cells.values())
    return sorted((pair for pair in counted if pair[1]), key=lambda pair: -pair[1])


def _instead(findings: list[Finding], quoter: Quoter) -> dict[str, int]:
    """What the other group's flows have where the clue does not hold, and how many of them."""
    first, clue = findings[0], findings[0].clue
    present = sum(len(one.split.other & one.column.flows - one.clue.flows) for one in findings)
    absent = sum(len(one.split.other - one.column.flows - one.clue.flows) for one in findings)
    others = [pair for finding in findings for pair in _others(finding)]
    states: dict[str, int] = {}
    if clue.kind in BOUNDS:
        states = {_bound(clue.kind, _OPPOSITE[clue.words], cell, quoter): present for cell in clue.cells[1:]}
    elif clue.kind == Kind.TYPE:
        for words in dict.fromkeys(type_words(cell) for cell, _ in others):
            cells = [cell for cell, _ in others if type_words(cell) == words]
            holders = {flow for cell in cells for flow in cell.flows}
            states[_typed(cells, words, quoter)] = sum(len(one.split.other & holders) for one in findings)
    elif clue.kind == Kind.ABSENT and len({comparison_key(cell.value) for cell, _ in others}) > 1:
        states = {"present": present}
    elif clue.kind == Kind.TRAIT and clue.words.startswith(A_TIME):
        rest = first.split.other - clue.flows
        states = Counter(f"{A_TIME} {time.form}" for flow, time in first.column.times if flow in rest)
    elif not (clue.kind == Kind.TRAIT and first.column.is_random):
        states = _commonest_values(others, quoter)
    return {**states, **({"absent": absent} if absent else {})}


def _commonest_values(others: list[tuple[Cell, int]], quoter: Quoter) -> dict[str, int]:
    counts = Counter[tuple[str, object]]()
    cells: dict[tuple[str, object], Cell] = {}
    for cell, count in others:
        key = (cell.type, comparison_key(cell.value) if cell.is_scalar else None)
        counts[key] += count
        cells[key] = cell
    states = {
        quoter.literal(cells[key].spot) if cells[key].is_scalar else type_words(cells[key]): count
        for key, count in counts.most_common(_INSTEAD_SHOWN)
    }
    return states | ({"…": 0} if len(counts) > len(states) else {})


def _where_they_part(finding: Finding, quoter: Quoter) -> tuple[str, str] | None:
    """Two long texts, such as GraphQL queries, would look alike if each were cut at its end."""
    others = _others(finding)
    if finding.clue.kind != Kind.VALUE or not others:
        return None
    spots: tuple[Spot, Spot] = (finding.clue.cells[0].spot, others[0][0].spot)
    ours, theirs = (str(quoter.value(spot)) for spot in spots)
    parting = (position for position, (our, their) in enumerate(zip(ours, theirs, strict=False)) if our != their)
    if (shared := next(parting, min(len(ours), len(theirs)))) < _LONG_TEXT:
        return None
    return literal(f"…{ours[shared - 20 :]}"), literal(f"…{theirs[shared - 20 :]}")
