"""A comparison: what separates the groups, then what was compared."""

from flowtap.analysis.compare import Comparison
from flowtap.analysis.compare.differences import Difference, Share
from flowtap.analysis.compare.endpoints import Activity, Change, EndpointChange
from flowtap.answers.findings import BRIEF, outcome_counts, size_of, taking_turns
from flowtap.answers.text import coverage_line, one_line
from flowtap_store.units import counted, format_duration

_SET_ASIDE_NAMED = 240


def render_comparison(comparison: Comparison, room: int = BRIEF) -> str:
    requests = [_difference(one) for one in comparison.differences if one.in_request]
    responses = [_difference(one) for one in comparison.differences if not one.in_request]
    changes = [[_change(one) for one in comparison.changes if one.change == change] for change in Change]
    closing = [*_scope(comparison), *_set_aside(comparison), *_limits(comparison)]
    verdict = [] if requests or not any(comparison.compared) else ["No request field separates A from B."]
    sections = [*changes, requests, responses]
    kept = taking_turns(sections, room - size_of([*verdict, *closing]) - 170, shares=[*[1] * len(changes), 2, 1])
    *shown_changes, shown_requests, shown_responses = kept
    lines = [line for section in shown_changes for line in section]
    counts = comparison.change_counts or {}
    hidden = [
        f"{counts[change] - len(shown)} more that {change}"
        for change, shown in zip(Change, shown_changes, strict=True)
        if counts.get(change, 0) > len(shown)
    ]
    if weaker := comparison.difference_count - len(shown_requests) - len(shown_responses):
        hidden.append(counted(weaker, "weaker difference"))
    lines += [*verdict, *shown_requests, *shown_responses]
    if comparison.change_counts == {}:
        lines.insert(len(lines) if requests else 0, "No endpoint appeared, vanished, began to fail or slowed down.")
    cut = [one_line(f"Not shown: {', '.join(hidden)}.", 130) + " Narrow a and b to see them."] * bool(hidden)
    return "\n".join([*lines, *closing, *cut])


def _share(share: Share, group: str) -> str:
    return f"{share.count} of {share.total} {group}"


def _difference(difference: Difference) -> str:
    sides = [(difference.a, "A"), (difference.b, "B")]
    if difference.a.state != difference.b.state:
        told = " and ".join(f"{one_line(share.state, 130)} in {_share(share, group)}" for share, group in sides)
    else:
        (more, here), (less, there) = sorted(sides, key=lambda side: -side[0].count / side[0].total)
        instead = one_line(", ".join(difference.instead), 110)
        told = f"{one_line(more.state, 130)} in {_share(more, here)} but {_share(less, there)}"
        told += f" ({there} {'otherwise ' * bool(less.count)}has {instead})" * bool(instead)
    if difference.endpoint_wide and difference.in_request:
        like_a, like_b = difference.endpoint_wide
        subject = "so" if difference.a.state == difference.b.state else f"{one_line(like_a.state, 24)}"
        told += f"; endpoint-wide, {subject} in {_share(like_a, 'ending like A')}, {_share(like_b, 'like B')}"
    if places := difference.endpoints:
        told += f", at {one_line(places[0], 90) if len(places) == 1 else counted(len(places), 'endpoint')}"
    return f"{one_line(difference.path, 160)} is {told}"


def _change(change: EndpointChange) -> str:
    before, after = change.before, change.after
    if change.change in (Change.APPEARED, Change.VANISHED):
        evidence = _activity(after if after.count else before)
    elif change.change in (Change.FAILING, Change.RECOVERED):
        evidence = f"{before.errors} of {before.count} failed, now {after.errors} of {after.count}"
        evidence += f" ({outcome_counts(after.outcomes)})"
    else:
        times = [format_duration(ms) for ms in (before.p50_ms, after.p50_ms, before.p95_ms, after.p95_ms)]
        evidence = "p50 {} to {}, p95 {} to {}".format(*times)
    return f"{one_line(change.endpoint, 110)} {change.change}: {evidence}, e.g. #{change.example}"


def _activity(activity: Activity) -> str:
    return f"{counted(activity.count, 'flow')} ({outcome_counts(activity.outcomes)})"


def _scope(comparison: Comparison) -> list[str]:
    a, b = (f"{_activity(one)}, p50 {format_duration(one.p50_ms)}" for one in (comparison.a, comparison.b))
    parts = [f"A: {a}. B: {b}."]
    if comparison.changes:
        parts.append(
            "Changes run from B, the earlier, to A." if comparison.b_is_earlier else "Changes run from A to B."
        )
    if comparison.overlap:
        parts.append(f"The {counted(comparison.overlap, 'flow')} in both count only in the smaller group.")
    endpoints, shared = comparison.endpoints, comparison.shared_endpoints
    is_all = comparison.comparable == (comparison.a.count, comparison.b.count)
    which = "" if is_all else "{} A and {} B ".format(*comparison.comparable)
    if len(endpoints) == 1:
        parts.append(f"Compared {which}within {one_line(endpoints[0], 110)}.")
    elif endpoints:
        some = f"{len(endpoints)} of the " * (len(endpoints) < shared)
        parts.append(f"Compared {which}within each of {some}{shared} shared endpoints.")
    else:
        parts.append("They share no endpoint.")
    if comparison.differences:
        parts.append(f"The first field shows in #{comparison.differences[0].example}.")
    return [" ".join(parts)]


def _set_aside(comparison: Comparison) -> list[str]:
    if not (count := comparison.always_vary_count):
        return []
    [named] = taking_turns([[one_line(path, 80) for path in comparison.always_vary]], _SET_ASIDE_NAMED)
    vary = "varies" if count == 1 else "vary"
    return [
        f"Set aside {counted(count, 'field')} that always {vary}: {', '.join(named + ['…'] * (count > len(named)))}"
    ]


def _limits(comparison: Comparison) -> list[str]:
    lines = []
    if comparison.compared != comparison.comparable:
        a, b = (f"{read} of {all_}" for read, all_ in zip(comparison.compared, comparison.comparable, strict=True))
        lines.append(f"Fields were read in a random sample: {a} A and {b} B.")
    if comparison.partly_read:
        lines.append(f"{counted(comparison.partly_read, 'flow')} had bodies or long lists that were read only in part.")
    if comparison.coverage:
        lines.append(coverage_line(comparison.coverage))
    return lines
