"""Writing a short filter that lists exactly the flows of a finding. One that is no list of ids is run, to be sure."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from flowtap.analysis.evidence.calls import Endpoint
from flowtap.analysis.problems.check import CheckFinding
from flowtap.analysis.read_context import ReadContext
from flowtap_store.errors import FlowtapError
from flowtap_store.filter.parser import quote
from flowtap_store.secrets.masking import Mask

FEW_RANGES = 4
"""So few ranges of ids are shorter than any other filter."""
MOST_RANGES = 200
"""A filter has at most 250 values, and the caller may add some."""


def exact_filter(context: ReadContext, finding: CheckFinding, asked: str, mask: Mask) -> tuple[str, int]:
    """Return a filter that holds with or without the one that was `asked`, and how many of the flows it lists."""
    ids = sorted(set(finding.ids))
    ranges = _ranges(ids)
    if len(ranges) <= FEW_RANGES:
        return _id_term(ranges), len(ids)
    best = None
    most_exceptions = min(len(ranges), MOST_RANGES) - 1
    for terms in _candidates(finding, asked, mask):
        if context.seconds_left == 0:
            break
        others = _other_matches(context, terms, ids)
        if others is None:
            continue
        if not others:
            return terms, len(ids)
        between = _ranges(sorted(other for other in others if ids[0] < other < ids[-1]))
        if len(between) <= most_exceptions:
            best = f"{terms} id:{ids[0]}..{ids[-1]}"
            if not between:
                return best, len(ids)
            best += f" -{_id_term(between)}"
            most_exceptions = len(between) - 1
    listing = _id_term(ranges[:MOST_RANGES])
    if best and (len(best) < len(listing) or len(ranges) > MOST_RANGES):
        return best, len(ids)
    return listing, sum(last - first + 1 for first, last in ranges[:MOST_RANGES])


def _candidates(finding: CheckFinding, asked: str, mask: Mask) -> Iterator[str]:
    """Yield ever narrower filters, made of what all the flows have in common."""
    buckets = finding.buckets
    place = _shared("endpoint", {str(Endpoint.of_bucket(bucket)) for bucket in buckets}, mask)
    terms = [place or _shared("host", {bucket.host for bucket in buckets}, mask)]
    outcome = _shared("status", {str(bucket.status or "") for bucket in buckets}, mask)
    if not outcome and all(bucket.failed for bucket in buckets):
        outcome = "is:error"
    if outcome == "is:error" or finding.example.bucket.failed:
        terms.append(outcome)
    yield " ".join(filter(None, terms))
    narrower = [
        outcome,
        _shared("capture", {str(bucket.capture_id) for bucket in buckets}, mask),
        _shared("client", {bucket.client for bucket in buckets}, mask),
    ]
    for more in ([mask.text(finding.evidence.hint)], narrower, [mask.text(asked)]):
        added = [term for term in more if term and term not in terms]
        if added:
            terms += added
            yield " ".join(filter(None, terms))


def _shared(key: str, values: set[str], mask: Mask) -> str:
    """Return the term for a value that all flows have, or nothing."""
    if len(values) != 1:
        return ""
    [value] = values
    if not value or not value.isprintable():  # An answer would show escapes, which the filter does not read.
        return ""
    return f"{key}:{quote(mask.text(value))}"


def _other_matches(context: ReadContext, terms: str, ids: list[int]) -> Sequence[int] | None:
    """Return the flows that a filter lists beside `ids`. None if it misses one of those, or cannot be tried in time."""
    if not terms:
        return None
    try:
        entries = context.entries(context.query(terms))
    except FlowtapError:  # Captured text may make a filter too long, or hold something that looks like a label.
        return None
    found = 0
    others = array("q")
    for entry in entries:
        position = bisect_left(ids, entry.id)
        if position < len(ids) and ids[position] == entry.id:
            found += 1
        else:
            others.append(entry.id)
    if entries.coverage or found < len(ids):
        return None
    return others


def _ranges(ids: list[int]) -> list[tuple[int, int]]:
    """Join sorted ids into ranges. It stops when there are more than any filter can hold."""
    ranges: list[tuple[int, int]] = []
    for flow_id in ids:
        if ranges and ranges[-1][1] == flow_id - 1:
            ranges[-1] = (ranges[-1][0], flow_id)
        elif len(ranges) > MOST_RANGES:
            break
        else:
            ranges.append((flow_id, flow_id))
    return ranges


def _id_term(ranges: list[tuple[int, int]]) -> str:
    return "id:" + ",".join(str(first) if first == last else f"{first}..{last}" for first, last in ranges)
