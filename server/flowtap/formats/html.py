"""The viewer as one HTML file, which holds its flows and opens offline.

The data is JSON lines under gzip and base64, so no captured text is ever part of the document. Each line is a flow,
and the last one is the report.
"""

import base64
import gzip
import io
import json
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import BinaryIO

from flowtap.analysis.problems import find_problems
from flowtap.analysis.problems.result import Problems
from flowtap.analysis.read_context import ReadContext
from flowtap.formats.curl import curl_command
from flowtap.formats.export_masking import mask_for_export, name_flows
from flowtap.formats.exporting import Export
from flowtap.viewer.field_tree import FieldTrees
from flowtap.viewer.page import viewer_page
from flowtap.viewer.records import flow_record, problems_record
from flowtap.viewer.table import Record, row_record
from flowtap_store.db.loading import in_batches
from flowtap_store.db.queries import FlowEntry, Order, Query
from flowtap_store.errors import UsageError
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import Filter
from flowtap_store.model.flow import Flow
from flowtap_store.units import KB, MB, counted, format_size

MOST_FLOWS = 10_000
LARGEST_BODY = 256 * KB
LARGEST_DATA = 14 * MB
"""Under gzip. In base64, the file then stays below the 20 MB that mail servers commonly take."""
_LARGEST_UNPACKED_DATA = 100 * MB
_SHARE_WITH_BODIES = 0.7
"""The rest of the space is for flows that keep only the start of each body."""
_START_OF_A_BODY = 200
_FLOWS_IN_TRIAL = 500
_SHARE_TO_PLAN_WITH = 0.6
"""The rest of the time is for ranking the problems, and for flows that are slower than the trial's."""
_LONGEST_NOTE = 20_000
_NAMED_FLOW = re.compile(r"\B#([0-9]{1,18})\b")


@dataclass
class Report:
    """What a file says beside its flows."""

    note: str = ""
    filter: str = ""
    masked: bool = False
    matches: int = 0
    problems: Record | None = None
    caveats: list[str] = field(default_factory=list)
    withheld: list[int] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """Sentences on what the file lacks. Writing it adds them."""


def export_html(export: Export) -> int:
    """Write the matches that fit, with their problems. Return how many the file has."""
    context, masking, filter, note = export.context, export.masking, export.filter, export.note
    if len(note) > _LONGEST_NOTE:
        raise UsageError(f"A note has at most {_LONGEST_NOTE:,} characters. Shorten it.")
    timed = context.starting_now()
    context = replace(context, seconds=None)
    query = context.query(filter, Order.NEWEST)
    matches = list(context.entries(query))
    problems = _check_newest(timed.with_time_divided_by(2).starting_now(), filter, matches)
    weights = _choose_flows(query, matches, _flows_named_in(note), problems)
    masking.catch_up()
    mask = masking.mask()
    report = Report(mask.text(note), masked=masking.masked, matches=len(matches), caveats=export.caveats())
    if isinstance(filter, str):
        report.filter = mask.text(filter)
    report.problems = problems_record(replace(problems, coverage=None))
    unchecked = _describe_unchecked(problems, len(matches))
    report.problems["limits"] = unchecked + report.problems["limits"]
    for problem in report.problems["problems"]:
        listed = context.entries(context.query(problem["filter"]).with_copies())
        problem["ids"] = [entry.id for entry in listed if entry.id in weights]

    def load() -> Iterator[Flow]:
        for ids in in_batches(weights, weights.__getitem__):
            for flow in context.store.load(ids).values():
                yield flow
                if timed.seconds_left == 0:
                    return

    count = write_html(mask_for_export(masking, load(), report.withheld.append), export.out, report)
    for flow_id in report.withheld:
        export.on_withheld(flow_id)
    for sentence in report.left_out + unchecked:
        export.on_left_out(sentence)
    return count


def _check_newest(context: ReadContext, filter: str | Filter, matches: list[FlowEntry]) -> Problems:
    """Find the problems of as many of the newest matches as the time allows.

    The checks read from the oldest flow on, so a pass that runs out of time misses the flows that the file holds.
    A trial on a few flows shows how many a pass can finish.
    """

    def check(context: ReadContext, count: int) -> Problems:
        if count >= len(matches):
            return find_problems(context, filter)
        newest = attributes.STARTED.between(low=matches[count - 1].started)
        return find_problems(context, context.store.parse(filter) & newest)

    if context.seconds is None:
        return check(context, len(matches))
    began = time.monotonic()
    trial = check(context.with_time_divided_by(2), _FLOWS_IN_TRIAL)
    pace = _flows_read(trial) / max(time.monotonic() - began, 0.001)
    affordable = int(pace * (context.seconds_left or 0) * _SHARE_TO_PLAN_WITH)
    if trial.coverage:
        return check(context, max(1, affordable))
    if _flows_read(trial) < min(affordable, len(matches)):
        problems = check(context, affordable)
        if not problems.coverage:
            return problems
    return trial


def _flows_read(problems: Problems) -> int:
    return problems.flows + problems.replayed


def _describe_unchecked(problems: Problems, matches: int) -> list[str]:
    """Return a sentence on what the time limit kept from being checked, if anything."""
    read = _flows_read(problems)
    if read < matches:
        return [f"In the time limit, only {read:,} of {matches:,} flows were checked for problems, among the newest."]
    if problems.coverage:
        return ["The time limit ended some of the checks for problems early."]
    return []


def _flows_named_in(note: str) -> set[int]:
    return set(map(int, _NAMED_FLOW.findall(note)))


def _choose_flows(query: Query, matches: list[FlowEntry], named_ids: set[int], problems: Problems) -> dict[int, int]:
    """Return the weights of the flows to write, by id.

    The file may fill up, so the evidence comes first: the note's flows, the problems' examples, failures, the newest.
    """
    failed_buckets = {bucket_id for bucket_id, bucket in query.buckets().items() if bucket.failed}
    example_ids = {problem.example for problem in problems}
    named: dict[int, int] = {}
    examples: dict[int, int] = {}
    failures: dict[int, int] = {}
    others: dict[int, int] = {}
    for entry in matches:
        if entry.id in named_ids:
            named[entry.id] = entry.weight
        elif entry.id in example_ids:
            examples[entry.id] = entry.weight
        elif entry.bucket_id in failed_buckets and len(failures) < MOST_FLOWS // 2:
            failures[entry.id] = entry.weight
        elif len(others) < MOST_FLOWS:
            others[entry.id] = entry.weight
    return dict(islice((named | examples | failures | others).items(), MOST_FLOWS))


def write_html(flows: Iterable[Flow], out: BinaryIO, report: Report | None = None) -> int:
    """Write flows until the file is full, and return how many it has."""
    report = report or Report()
    packed = io.BytesIO()
    written: set[int] = set()
    capped = []
    shortened = []
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as lines:
        for flow in flows:
            used = max(packed.tell() / LARGEST_DATA, lines.tell() / _LARGEST_UNPACKED_DATA)
            if used >= 1:
                break
            has_space = used < _SHARE_WITH_BODIES
            trees = FieldTrees(LARGEST_BODY if has_space else _START_OF_A_BODY)
            lines.write(_line(_flow_line(flow, trees)))
            written.add(flow.id)
            if trees.has_cut and has_space:
                capped.append(flow.id)
            elif trees.has_cut:
                shortened.append(flow.id)
        count = len(written)
        if count < report.matches:
            report.left_out.append(
                f"{counted(report.matches - count, 'flow')} of {report.matches} did not fit into the file or the time "
                "limit. It has the problems' examples, failures and the newest flows. Narrow the filter to get others."
            )
        for ids, reason in (
            (capped, f"Big bodies are left out in part, to keep about {format_size(LARGEST_BODY)} of each"),
            (shortened, "The file is full, so it has only the start of the bodies"),
            (report.withheld, "Bodies that masking cannot decode are withheld"),
            (_flows_named_in(report.note) - written, "The note names flows that are not in the file"),
        ):
            if ids:
                report.left_out.append(f"{reason}: {name_flows(sorted(ids))}.")
        lines.write(_line({**vars(report), "made": time.time() * 1000}))
    out.write(viewer_page(base64.b64encode(packed.getvalue()).decode()).html.encode())
    return count


def _flow_line(flow: Flow, trees: FieldTrees) -> Record:
    record = flow_record(flow, trees, largest_image=trees.characters)
    curl = None
    if len(flow.request.content.data) <= trees.characters:
        curl = curl_command(flow)
    return {**record, "row": row_record(flow), "curl": curl}


def _line(record: Record) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"
