"""Run the benchmarks, and print a Markdown table. Name some to run only those: `make bench ARGS="tap relay"`."""

import argparse
import os
import platform
import sqlite3
import sys
import time
import traceback
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks import (
    analyses,
    answers,
    big_flows,
    importing,
    queries,
    relay,
    scaling,
    searching,
    shared_store,
    startup,
    tap,
    throttling,
    variety,
)
from benchmarks.workshop import Workshop

BENCHMARKS = {
    "search": searching.beside_release,
    "queries": queries.beside_charles_mcp,
    "big": big_flows.beside_release,
    "slugs": variety.slugs,
    "tokens": variety.fresh_tokens,
    "analyses": analyses.with_flow_count,
    "startup": startup.beside_release,
    "tap": tap.cpu,
    "latency": tap.latency_beside_mcp,
    "memory": tap.memory,
    "shared": shared_store.lag,
    "throttling": throttling.accuracy,
    "import": importing.beside_mitmproxy,
    "relay": relay.beside_mcpscope,
    "answers": answers.sizes,
    "million": scaling.with_store_size,
}


def _run(name: str, workshop: Workshop) -> bool:
    """Print a benchmark's rows, and return whether it ran to its end. A failure does not cost the others' figures."""
    start = time.monotonic()
    try:
        for row in BENCHMARKS[name](workshop):
            print(f"| {' | '.join(row)} |", flush=True)
    except Exception:
        print(f"{name} failed:\n{traceback.format_exc()}", file=sys.stderr)
        return False
    print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="reuse the peers, 0.1.0 and the stores from here")
    parser.add_argument("--scale", type=float, default=1, help="shrink all sizes by this factor, such as 0.02")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in BENCHMARKS:
            parser.error(f"there is no benchmark {name}. Choose from {', '.join(BENCHMARKS)}.")
    if not 0 < arguments.scale <= 1:
        parser.error("--scale must be above 0, and at most 1.")
    if arguments.scale < 1:
        print(f"At a scale of {arguments.scale:g}. The targets are meant for full size.")
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB; Python {platform.python_version()}, "
        f"SQLite {sqlite3.sqlite_version}, mitmproxy {version('mitmproxy')}"
        "\n\n| Measure | Result | From | Target |\n|---|---|---|---|"
    )
    with TemporaryDirectory() as scratch, Workshop(Path(scratch), arguments.keep, arguments.scale) as workshop:
        failed = [name for name in arguments.names or BENCHMARKS if not _run(name, workshop)]
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


main()
