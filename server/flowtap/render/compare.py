"""A comparison: what separates the groups, then what was compared."""

from flowtap.analysis.compare import Comparison
from flowtap.analysis.compare.differences import Difference, Share
from flowtap.analysis.compare.endpoints import Activity, Change, EndpointChange
from flowtap.render.findings import BRIEF, outcome_counts, size_of, taking_turns, unread_message_lines, with_ellipsis
from flowtap.render.text import coverage_line, mocked_and_replayed_lines, one_line
from flowtap_store.units import counted, format_duration

_SET_ASIDE_NAMED = 240


def render_comparison(comparison: Comparison, room: int = BRIEF) -> str:
    requests = [_difference(one) for one in comparison.differences if one.in_request]
    responses = [_difference(one) for one in comparison.differences if not one.in_request]
    changes = [[_change(one) for one in comparison.changes if one.change == change] for change in Change]
    closing = [*_scope(comparison), *_set_aside(comparison), *_limits(comparison)]
    verdict = [] if requests or not any(comparison.compared) else ["No request field separates A from B."]
    if run := comparison.failing_run:
        outage = f"The failures came in a row, from #{run[0]} to #{run[1]}."
        if verdict:
            verdict[0] += f" {outage}"
        else:
            closing.insert(0, outage)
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
    if hidden:
        closing.append(one_line(f"Not shown: {', '.join(hidden)}.", 130) + " Narrow a and b to see them.")
    return "\n".join([*lines, *closing])


def _count(share: Share) -> str:
    return f"{share.count} of {share.total}"


def _difference(difference: Difference) -> str:
    """A always comes before B."""
    a, b = difference.a, difference.b
    told = f"{one_line(a.state, 130)} in {_count(a)} and "
    if a.state != b.state:
        told += f"{one_line(b.state, 130)} in {_count(b)}"
    else:
        told += f"in {_count(b)}{_instead(difference)}"
    if difference.endpoint_wide and difference.in_request:
        like_a, like_b = difference.endpoint_wide
        subject = "so" if a.state == b.state else one_line(like_a.state, 24)
        told += f"; endpoint-wide, {subject} in {_count(like_a)} that ended like A, {_count(like_b)} like B"
    if places := difference.endpoints:
        told += f", at {one_line(places[0], 90) if len(places) == 1 else counted(len(places), 'endpoint')}"
    return f"{one_line(difference.path, 160)} is {told}"


def _instead(difference: Difference) -> str:
    if not difference.instead:
        return ""
    group, share = min(("A", difference.a), ("B", difference.b), key=lambda side: side[1].count / side[1].total)
    verb = "otherwise has" if share.count else "has"
    return f" ({group} {verb} {one_line(', '.join(difference.instead), 110)})"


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
    if comparison.differences:
        parts.insert(0, "Each field's line gives A, then B.")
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
        some = f"{len(endpoints)} of the " if len(endpoints) < shared else ""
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
    return [f"Set aside {counted(count, 'field')} that always {vary}: {', '.join(with_ellipsis(named, count))}"]


def _limits(comparison: Comparison) -> list[str]:
    lines = mocked_and_replayed_lines(comparison.a.mocked, comparison.a.replayed, "A")
    lines += mocked_and_replayed_lines(comparison.b.mocked, comparison.b.replayed, "B")
    if comparison.compared != comparison.comparable:
        a, b = (f"{read} of {all_}" for read, all_ in zip(comparison.compared, comparison.comparable, strict=True))
        lines.append(f"Fields were read in a random sample: {a} A and {b} B.")
    if comparison.partly_read:
        lines.append(f"{counted(comparison.partly_read, 'flow')} had bodies or long lists that were read only in part.")
    lines += unread_message_lines(comparison.messages)
    if comparison.coverage:
        lines.append(coverage_line(comparison.coverage))
    return lines
