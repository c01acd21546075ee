"""Importing a HAR into the store, beside mitmproxy's reader loading it into memory."""

import subprocess
import sys
from statistics import median

from benchmarks.resources import run_measured
from benchmarks.traffic import recording
from benchmarks.workshop import FLOWTAP, Rows, Workshop

_READ = "import sys; from mitmproxy.io import FlowReader; list(FlowReader(open(sys.argv[1], 'rb')).stream())"


def beside_mitmproxy(workshop: Workshop) -> Rows:
    small, large = (recording(workshop.scratch, count, "har") for count in (10_000, 50_000))

    def imported(har: object, attempt: int):
        db = workshop.scratch / f"import-{attempt}.db"
        return run_measured([FLOWTAP, "import", har, "--db", db], stdout=subprocess.DEVNULL)

    rounds = [(imported(large, attempt), run_measured([sys.executable, "-c", _READ, large])) for attempt in range(3)]
    ours, theirs = (median(cost.seconds for cost in costs) for costs in zip(*rounds, strict=True))
    yield "HAR import of 50,000 flows ÷ mitmproxy's reader", f"{ours / theirs:.2f}", f"{ours:.1f} s; {theirs:.1f} s"
    peak, their_peak, small_peak = (cost.megabytes for cost in (*rounds[0], imported(small, 3)))
    detail = f"{peak:.0f} MB; {small_peak:.0f} MB; mitmproxy takes {their_peak:.0f} MB"
    yield "Its peak memory, 50,000 ÷ 10,000 flows", f"{peak / small_peak:.2f}", detail
