"""A comparison as text: what separates the groups, then what was compared."""

from flowtap.analysis.compare import Comparison
from flowtap.analysis.compare.differences import Difference, Share
from flowtap.analysis.compare.endpoints import Activity, ChangeKind, EndpointChange
from flowtap.render.findings import BRIEF_ANSWER, outcome_counts, unread_message_lines, with_ellipsis
from flowtap.render.text import Budget, coverage_line, mocked_and_replayed_lines, one_line
from flowtap_store.units import counted, format_duration

_NOT_SHOWN_LINE = 170
"""The characters kept for the line that says what did not fit."""
_SET_ASIDE_NAMES = 240
"""The characters for the names of the fields that always vary."""


def render_comparison(comparison: Comparison, characters: int = BRIEF_ANSWER) -> str:
    requests = [_difference_line(difference) for difference in comparison.differences if difference.in_request]
    responses = [_difference_line(difference) for difference in comparison.differences if not difference.in_request]
    changes = [_change_lines(comparison, kind) for kind in ChangeKind]
    closing = [_scope_line(comparison), *_set_aside_lines(comparison), *_limit_lines(comparison)]
    verdict = []
    if requests or not any(comparison.compared):
        closing = _outage_lines(comparison) + closing
    else:
        verdict.append(" ".join(["No request field separates A from B.", *_outage_lines(comparison)]))

    budget = Budget(characters - _NOT_SHOWN_LINE)
    budget.spend(*verdict, *closing)
    lines_per_turn = [1] * len(changes) + [2, 1]  # Request fields are the likeliest causes.
    *shown_changes, shown_requests, shown_responses = budget.take_in_turns(
        [*changes, requests, responses], lines_per_turn
    )

    lines = []
    for shown in shown_changes:
        lines += shown
    lines += [*verdict, *shown_requests, *shown_responses]
    if comparison.change_counts == {}:
        no_change = "No endpoint appeared, vanished, began to fail or slowed down."
        if requests:
            lines.append(no_change)
        else:
            lines.insert(0, no_change)
    closing += _not_shown_lines(comparison, shown_changes, len(shown_requests) + len(shown_responses))
    return "\n".join([*lines, *closing])


def _outage_lines(comparison: Comparison) -> list[str]:
    if comparison.failing_run is None:
        return []
    first, last = comparison.failing_run
    return [f"The failures came in a row, from #{first} to #{last}."]


def _not_shown_lines(comparison: Comparison, shown_changes: list[list[str]], shown_differences: int) -> list[str]:
    counts = comparison.change_counts or {}
    hidden = []
    for kind, shown in zip(ChangeKind, shown_changes, strict=True):
        if counts.get(kind, 0) > len(shown):
            hidden.append(f"{counts[kind] - len(shown)} more that {kind}")
    if comparison.difference_count > shown_differences:
        hidden.append(counted(comparison.difference_count - shown_differences, "weaker difference"))
    if not hidden:
        return []
    return [one_line(f"Not shown: {', '.join(hidden)}.", 130) + " Narrow a and b to see them."]


def _difference_line(difference: Difference) -> str:
    """Say what the field is in A, and then in B."""
    a, b = difference.a, difference.b
    line = f"{one_line(difference.path, 160)} is {one_line(a.state, 130)} in {_fraction(a)} and "
    if a.state == b.state:
        line += f"in {_fraction(b)}{_other_values(difference)}"
    else:
        line += f"{one_line(b.state, 130)} in {_fraction(b)}"
    if difference.endpoint_wide and difference.in_request:
        like_a, like_b = difference.endpoint_wide
        state = "so" if a.state == b.state else one_line(like_a.state, 24)
        line += f"; endpoint-wide, {state} in {_fraction(like_a)} that ended like A, {_fraction(like_b)} like B"
    if len(difference.endpoints) == 1:
        line += f", at {one_line(difference.endpoints[0], 90)}"
    elif difference.endpoints:
        line += f", at {counted(len(difference.endpoints), 'endpoint')}"
    return line


def _fraction(share: Share) -> str:
    return f"{share.count} of {share.total}"


def _other_values(difference: Difference) -> str:
    """Say what the group that has the state less often has in its place."""
    if not difference.instead:
        return ""
    group, share = "A", difference.a
    if difference.b.count / difference.b.total < share.count / share.total:
        group, share = "B", difference.b
    values = one_line(", ".join(difference.instead), 110)
    if share.count:
        return f" ({group} otherwise has {values})"
    return f" ({group} has {values})"


def _change_lines(comparison: Comparison, kind: ChangeKind) -> list[str]:
    return [
        f"{one_line(change.endpoint, 110)} {kind}: {_change_figures(change)}, e.g. #{change.example}"
        for change in comparison.changes
        if change.change == kind
    ]


def _change_figures(change: EndpointChange) -> str:
    before, after = change.before, change.after
    match change.change:
        case ChangeKind.APPEARED:
            return _flows_and_outcomes(after)
        case ChangeKind.VANISHED:
            return _flows_and_outcomes(before)
        case ChangeKind.FAILING | ChangeKind.RECOVERED:
            outcomes = outcome_counts(after.outcomes)
            return f"{before.errors} of {before.count} failed, now {after.errors} of {after.count} ({outcomes})"
        case ChangeKind.SLOWER | ChangeKind.FASTER:
            p50 = f"{format_duration(before.p50_ms)} to {format_duration(after.p50_ms)}"
            p95 = f"{format_duration(before.p95_ms)} to {format_duration(after.p95_ms)}"
            return f"p50 {p50}, p95 {p95}"


def _flows_and_outcomes(activity: Activity) -> str:
    return f"{counted(activity.count, 'flow')} ({outcome_counts(activity.outcomes)})"


def _scope_line(comparison: Comparison) -> str:
    """Say what was compared, and how to read the lines above."""
    sentences = []
    if comparison.differences:
        sentences.append("Each field's line gives A, then B.")
    for name, group in (("A", comparison.a), ("B", comparison.b)):
        sentences.append(f"{name}: {_flows_and_outcomes(group)}, p50 {format_duration(group.p50_ms)}.")
    if comparison.changes and comparison.b_is_earlier:
        sentences.append("Changes run from B, the earlier, to A.")
    elif comparison.changes:
        sentences.append("Changes run from A to B.")
    if comparison.overlap:
        sentences.append(f"The {counted(comparison.overlap, 'flow')} in both count only in the smaller group.")
    sentences.append(_compared_endpoints(comparison))
    if comparison.differences:
        sentences.append(f"The first field shows in #{comparison.differences[0].example}.")
    return " ".join(sentences)


def _compared_endpoints(comparison: Comparison) -> str:
    endpoints = comparison.endpoints
    if not endpoints:
        return "They share no endpoint."
    start = "Compared"
    if comparison.comparable != (comparison.a.count, comparison.b.count):
        in_a, in_b = comparison.comparable
        start += f" {in_a} A and {in_b} B"
    if len(endpoints) == 1:
        return f"{start} within {one_line(endpoints[0], 110)}."
    if len(endpoints) < comparison.shared_endpoints:
        return f"{start} within each of {len(endpoints)} of the {comparison.shared_endpoints} shared endpoints."
    return f"{start} within each of {comparison.shared_endpoints} shared endpoints."


def _set_aside_lines(comparison: Comparison) -> list[str]:
    count = comparison.always_vary_count
    if not count:
        return []
    names = Budget(_SET_ASIDE_NAMES).take(one_line(path, 80) for path in comparison.always_vary)
    verb = "varies" if count == 1 else "vary"
    return [f"Set aside {counted(count, 'field')} that always {verb}: {', '.join(with_ellipsis(names, count))}"]


def _limit_lines(comparison: Comparison) -> list[str]:
    """Say what could make the answer incomplete or misleading."""
    lines = mocked_and_replayed_lines(comparison.a.mocked, comparison.a.replayed, "A")
    lines += mocked_and_replayed_lines(comparison.b.mocked, comparison.b.replayed, "B")
    if comparison.compared != comparison.comparable:
        read_a, read_b = comparison.compared
        all_a, all_b = comparison.comparable
        lines.append(f"Fields were read in a random sample: {read_a} of {all_a} A and {read_b} of {all_b} B.")
    if comparison.partly_read:
        lines.append(f"{counted(comparison.partly_read, 'flow')} had bodies or long lists that were read only in part.")
    lines += unread_message_lines(comparison.messages)
    if comparison.coverage:
        lines.append(coverage_line(comparison.coverage))
    return lines
