"""Printing. Captured text never reaches the terminal as an escape sequence or as Rich markup."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from flowtap.api import Traffic
from flowtap.render.text import one_line, printable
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


def warn_of_caveats(traffic: Traffic) -> None:
    for caveat in traffic.caveats():
        warn(f"Note: {caveat}")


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
