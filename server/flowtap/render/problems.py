"""Problems as text: a line for each, worst first."""

from collections import Counter

from flowtap.analysis.problems.result import Problem, Problems, Severity
from flowtap.render.text import ANSWER_CHARACTERS, Budget, coverage_line, one_line, unsearched_lines
from flowtap_store.units import counted

_BRIEF_CHARACTERS = 1500
"""Past this many characters, only the worst problem of each kind is shown."""

_FEW_PROBLEMS = 5
"""Up to this many leave room to say when each went on."""
_CLOSING = 1200
"""The characters kept for the lines around the problems."""


def render_problems(result: Problems, characters: int | None = None) -> str:
    """Write the problems. With `characters`, as many as fit; otherwise briefly."""
    if not result.problems:
        heading = "0 flows, so nothing was checked."
        if result.flows:
            heading = f"No problems in {counted(result.flows, 'flow')}. Checked: {', '.join(result.checked)}."
        return "\n".join([heading, *_limits(result)])
    lines = [_line(problem, with_times=len(result) <= _FEW_PROBLEMS) for problem in result]
    shown = _choose(result, lines, characters)
    left_out = Counter(problem.title for index, problem in enumerate(result) if index not in shown)
    left_out.update(result.omitted)
    total = counted(len(shown) + left_out.total(), "problem")
    answer = [f"{total} in {counted(result.flows, 'flow')}, worst first, with (example, filter):"]
    answer += [lines[index] for index in sorted(shown)]
    if left_out:
        kinds = ", ".join(f"{title} ×{count}" for title, count in left_out.items())
        answer.append(f"Not shown: {kinds}. Narrow the filter, such as by host: or path:.")
    return "\n".join(answer + _limits(result))


def _line(problem: Problem, *, with_times: bool) -> str:
    filter = problem.filter
    if problem.listed < problem.count:
        filter = f"the first {problem.listed}: {filter}"
    place = one_line(problem.endpoint, 120)
    evidence = problem.evidence
    began, ended = (f"{time[11:19]}Z" for time in (problem.began, problem.ended))
    if with_times and problem.severity == Severity.HIGH and began != ended:
        evidence += f", from {began} to {ended}"
    return one_line(f"{problem.title}: {place} ×{problem.count}: {evidence} (#{problem.example}, {filter})")


def _choose(result: Problems, lines: list[str], characters: int | None) -> set[int]:
    """Return the indexes of the lines to show: the first of each kind, and then the worst of the rest."""
    firsts: dict[str, int] = {}
    for index, problem in enumerate(result):
        firsts.setdefault(problem.kind, index)
    budget = Budget(characters or ANSWER_CHARACTERS - _CLOSING)
    shown = set()
    shortest_first = sorted(firsts.values(), key=lambda index: len(lines[index]))
    for index in shortest_first:  # A long filter must not oust many kinds.
        if budget.take([lines[index]]):
            shown.add(index)
    rest = [index for index in range(len(lines)) if index not in shown]
    if characters is None:
        # Each kind has had its line. A few more failures are still worth more than brevity.
        spent = sum(len(lines[index]) for index in shown)
        budget = Budget(min(budget.left, max(_BRIEF_CHARACTERS - spent, _BRIEF_CHARACTERS // 2)))
    taken = budget.take(lines[index] for index in rest)
    return shown.union(rest[: len(taken)])


def _limits(result: Problems) -> list[str]:
    """Say which flows were not judged in full."""
    parts = []
    if result.replayed:
        parts.append(counted(result.replayed, "replayed flow"))
    if result.unanswered:
        parts.append(f"{counted(result.unanswered, 'flow')} still without an answer (is:pending)")
    if result.altered:
        parts.append(f"what rules did to {counted(result.altered, 'flow')}")
    if result.unread:
        parts.append(f"the cut, unrecorded or huge JSON of {counted(result.unread, 'flow')}")
    lines = unsearched_lines(result.unsearched)
    if parts:
        lines.append(f"Not judged: {'; '.join(parts)}.")
    if result.coverage:
        lines.append(f"{coverage_line(result.coverage)} Those were the oldest; narrow the filter, such as by since:.")
    return lines
