"""From the checks' findings to problems: fewer, ranked, masked, and each with its filter."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace

from flowtap.analysis.evidence.calls import Endpoint
from flowtap.analysis.problems.call import ASSETS
from flowtap.analysis.problems.check import Check, CheckFinding, Secret
from flowtap.analysis.problems.filters import exact_filter
from flowtap.analysis.problems.result import Problem, Severity
from flowtap.analysis.read_context import ReadContext
from flowtap_store.model.body import Body
from flowtap_store.secrets.masking import Mask
from flowtap_store.units import format_time

MOST_OF_A_KIND = 50
LONGEST_QUOTE = 120


def rank_problems(context: ReadContext, checks: list[Check], asked: str) -> tuple[list[Problem], dict[str, int]]:
    """Return the problems, worst first, and how many of each title were left out.

    When the context's time is up, only the worst of each remaining kind is returned.
    """
    # Also for a caller who sees raw flows: problems end up in test logs.
    context = replace(context, masked=True).starting_now()
    context.catch_up()
    problems = []
    omitted = Counter[str]()
    for check in sorted(checks, key=lambda check: list(Severity).index(check.severity)):
        findings = _folded(check, _unexplained(check, checks))
        findings.sort(key=lambda finding: (-finding.evidence.weight, -len(finding.ids), finding.example.id))
        for rank, finding in enumerate(findings):
            if rank >= MOST_OF_A_KIND or (rank and context.seconds_left == 0):
                omitted[check.title] += 1
            else:
                problems.append(_as_problem(context, check, finding, asked))
    return problems, dict(omitted)


def _unexplained(check: Check, checks: list[Check]) -> dict[tuple[str, Hashable, str, str], CheckFinding]:
    explained: set[int] = set()
    for other in checks:
        if other.kind in check.explained_by and check.findings:
            explained.update(*(finding.ids for finding in other.findings.values()))
    return {key: finding for key, finding in check.findings.items() if not explained.issuperset(finding.ids)}


def _folded(check: Check, findings: dict[tuple[str, Hashable, str, str], CheckFinding]) -> list[CheckFinding]:
    """Make one finding of those that many endpoints of a host have for the same cause."""
    groups: dict[Hashable, list[CheckFinding]] = defaultdict(list)
    for (host, cause, _, _), finding in findings.items():
        groups[host, cause].append(finding)
    folded = []
    for group in groups.values():
        if check.folds_from is None or len(group) < check.folds_from:
            folded += group
            continue
        worst = max(group, key=lambda finding: finding.evidence.weight)
        whole = CheckFinding(worst.evidence, worst.example, endpoints=len(group))
        whole.first_started = min(finding.first_started for finding in group)
        whole.last_started = max(finding.last_started for finding in group)
        for finding in group:
            whole.ids += finding.ids
            whole.buckets |= finding.buckets
        folded.append(whole)
    return folded


def _as_problem(context: ReadContext, check: Check, finding: CheckFinding, asked: str) -> Problem:
    mask = _mask_of_example(context, finding)
    bucket = finding.example.bucket
    endpoint = str(Endpoint.of_bucket(bucket))
    if finding.endpoints > 1:
        endpoint = bucket.host
    quotes = []
    for quote in finding.evidence.quotes:
        if isinstance(quote, Secret):
            quotes.append(context.store.vault.label(str(quote)))
        else:
            quotes.append(_shortened(mask.text(quote)))
    filter, listed = exact_filter(context, finding, asked, mask)
    return Problem(
        kind=check.kind,
        title=check.title,
        severity=check.severity,
        endpoint=mask.text(endpoint),
        count=len(set(finding.ids)),
        evidence=finding.evidence.words.format(*quotes),
        example=finding.example.id,
        filter=filter,
        listed=listed,
        began=format_time(finding.first_started),
        ended=format_time(finding.last_started),
    )


def _mask_of_example(context: ReadContext, finding: CheckFinding) -> Mask:
    """Return the mask that knows the example's secrets. No check quotes a file that loaded, so that is not searched."""
    flow = context.load_with_first_frames([finding.example.id]).get(finding.example.id)
    if flow and flow.response and not flow.failed and finding.example.bucket.resource_class in ASSETS:
        flow = replace(flow, response=replace(flow.response, body=Body()))
    return context.mask(flow)


def _shortened(masked: str) -> str:
    """Cut a text, but not inside a label."""
    if len(masked) <= LONGEST_QUOTE:
        return masked
    start = masked[:LONGEST_QUOTE]
    if start.rfind("<") > start.rfind(">"):
        start = start[: start.rfind("<")]
    return start + "…"
