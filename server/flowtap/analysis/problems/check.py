"""What a check is. It is given each flow once, in the order of their start, and keeps only a window of them.

A check reads raw flows. Captured text reaches its evidence only as the `quotes` of an `Evidence`, which are masked.
"""

import math
from array import array
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from flowtap.analysis.problems.call import CheckedCall, Seen
from flowtap.analysis.problems.result import Severity
from flowtap.analysis.read_context import ReadContext
from flowtap_store.db.buckets import Bucket


class Secret(str):
    """A quote that is shown only as its label."""


class Evidence:
    """Our own words, with a `{}` for each piece of captured text."""

    def __init__(self, words: str, *quotes: str, weight: float = 0, hint: str = "") -> None:
        self.words = words
        self.quotes = quotes
        self.weight = weight
        """How bad it is, among the problems of its kind. The heaviest evidence is the one that is shown."""
        self.hint = hint
        """Filter terms that may tell these flows from the others of their endpoint."""


@dataclass
class CheckFinding:
    """The flows that have one problem. It is a `Problem` before masking, and without a filter."""

    evidence: Evidence
    example: Seen
    ids: array[int] = field(default_factory=lambda: array("q"))
    buckets: set[Bucket] = field(default_factory=set)
    endpoints: int = 1
    """How many endpoints' findings were folded into this one."""
    first_started: float = math.inf
    last_started: float = 0


class Check:
    """Looks for one kind of problem."""

    kind: ClassVar[str]
    title: ClassVar[str]
    subject: ClassVar[str]
    """What a clean answer says was checked. Related checks share it."""
    severity: ClassVar[Severity]
    folds_from: ClassVar[int | None] = None
    """From this many endpoints of a host with the same cause on, they make one problem."""
    explained_by: ClassVar[tuple[str, ...]] = ()
    """Other kinds. A finding is dropped if those report all its flows."""

    def __init__(self, context: ReadContext) -> None:
        self.context = context
        self.ran_out_of_time = False
        self.findings: dict[tuple[str, Hashable, str, str], CheckFinding] = {}
        """By host, cause, method and endpoint."""

    def add(self, call: CheckedCall) -> None:
        """Take the next flow."""
        raise NotImplementedError

    def finish(self) -> None:
        """Judge what is still held, since no more flows will come."""

    def has_time_to_search(self) -> bool:
        """Whether the store may still be asked about other flows. If not, the answer says that it is incomplete."""
        self.ran_out_of_time = self.context.seconds_left == 0
        return not self.ran_out_of_time

    def report(self, flows: Sequence[Seen], evidence: Evidence, cause: Hashable = None) -> None:
        """Add flows to the finding for the endpoint of the first, which is their example."""
        first = flows[0]
        key = (first.bucket.host, cause, first.bucket.method, first.bucket.endpoint)
        finding = self.findings.get(key)
        if finding is None:
            finding = self.findings[key] = CheckFinding(evidence, first)
        elif evidence.weight > finding.evidence.weight:
            finding.evidence = evidence
            finding.example = first
        for flow in flows:
            finding.ids.append(flow.id)
            finding.buckets.add(flow.bucket)
            finding.first_started = min(finding.first_started, flow.started)
            finding.last_started = max(finding.last_started, flow.started)
