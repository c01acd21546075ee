"""Merging the findings of several endpoints, and putting the likeliest causes first."""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from flowtap.analysis.compare.examining import EndpointGroups, Examination
from flowtap.analysis.compare.findings import Finding
from flowtap.analysis.evidence.calls import ids_of
from flowtap.analysis.evidence.fields import Field

# The outcome comes first among the response's fields. Whoever compares two hosts knows that they differ.
_FIELD_BONUS: dict[Field, float] = {("response", "status"): 1, ("error",): 1, ("request", "host"): -0.5}
_FAILURE_BONUS = 1


@dataclass
class MergedFinding:
    """One clue, such as a missing header, as it was found at one endpoint or several."""

    findings: list[Finding] = field(default_factory=list)
    found_at: list[EndpointGroups] = field(default_factory=list)


def rank_findings(examinations: list[Examination]) -> list[MergedFinding]:
    """Return what the client sent before what it received, and within each the strongest first."""
    merged: dict[Hashable, MergedFinding] = defaultdict(MergedFinding)
    for examination in examinations:
        ids_a = ids_of(examination.groups.a)
        for finding in examination.findings:
            holds_in_a = finding.split.own <= ids_a
            key = (finding.column.field, holds_in_a, finding.clue.statement)
            merged[key].findings.append(finding)
            merged[key].found_at.append(examination.groups)
    return sorted(merged.values(), key=lambda found: (not found.findings[0].is_sent, -_strength(found)))


def _strength(merged: MergedFinding) -> float:
    """Return the best score, plus a little for each finding that luck is unlikely to cause."""
    chances = [finding.wide.chance(finding.clue.flows) for finding in merged.findings]
    evidence = sum(-math.log(max(chance, 1e-9)) for chance in chances)
    strength = max(finding.score for finding in merged.findings) + min(evidence, 20) / 100
    if any(groups.failure_rate_differs for groups in merged.found_at):
        strength += _FAILURE_BONUS
    return strength + _FIELD_BONUS.get(merged.findings[0].column.field, 0)
