"""Printing. Captured text never reaches the terminal as an escape sequence or as Rich markup."""

import dataclasses
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from flowtap.api import Traffic
from flowtap.render.text import one_line, printable
from flowtap_store.db.loading import BATCH_FLOWS
from flowtap_store.filter.filter import Filter
from flowtap_store.units import format_time

_PIPE_WIDTH = 240
_TIMES = ("started", "ended", "time", "expires")


def console(*, stderr: bool = False) -> Console:
    found = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not found.is_terminal:
        found.width = _PIPE_WIDTH
    return found


def say(text: str) -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    console(stderr=True).print(one_line(text), style="yellow", soft_wrap=True)


def warn_of_caveats(traffic: Traffic, *filters: str | Filter) -> None:
    for caveat in traffic.caveats(*filters):
        warn(f"Note: {caveat}")


def show_update_progress(done: int, total: int) -> None:
    """Show how far a large store has been brought up to date, on one line of a terminal or at each tenth."""
    if total <= BATCH_FLOWS:
        return
    line = f"flowtap: Updating the store for this version: {done:,} of {total:,} flows."
    if sys.stderr.isatty():
        print(line, end="\n" if done == total else "\r", file=sys.stderr)
    elif done == total or done * 10 // total > (done - BATCH_FLOWS) * 10 // total:
        print(line, file=sys.stderr)


def print_json(value: Any) -> None:
    """One value on one line, in ASCII. The times in our own results are ISO 8601."""

    def fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: format_time(item) if name in _TIMES and isinstance(item, float) else item for name, item in pairs}

    def plain(item: Any) -> Any:
        is_result = dataclasses.is_dataclass(item) and not isinstance(item, type)
        return dataclasses.asdict(item, dict_factory=fields) if is_result else str(item)

    print(json.dumps(value, default=plain), flush=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str | Text]], *, wide: str) -> None:
    """The `wide` column gives way in a narrow terminal, by wrapping. The others stay whole."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        table.add_column(Text(column), no_wrap=column != wide, overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(one_line(cell)) for cell in row))
    if table.row_count:
        console().print(table)
