"""Printing. Captured text never reaches the terminal as an escape sequence or as Rich markup.

Rich colours and wraps text for a terminal. A pipe gets neither, and so does not wait for Rich to load.
"""

import dataclasses
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, TextIO

from flowtap.api import Traffic
from flowtap.render.text import one_line, printable
from flowtap_store.filter.filter import Filter
from flowtap_store.model.json_values import to_json
from flowtap_store.units import format_time

if TYPE_CHECKING:
    from rich.console import Console

type StyledText = list[tuple[str, str]]
"""Pieces of text, each with its Rich style. The caller has escaped them."""
type Cell = str | StyledText

_WIDEST_PADDING = 160
_COLUMN_GAP = "  "
_TIME_FIELDS = ("started", "ended", "time", "expires")


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() or bool(os.environ.get("FORCE_COLOR"))


def say(text: str) -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    if sys.stderr is None:  # It was closed before the start.
        return
    if _is_terminal(sys.stderr):
        console(stderr=True).print(one_line(text), style="yellow", soft_wrap=True)
    else:
        print(one_line(text), file=sys.stderr, flush=True)


def warn_of_caveats(traffic: Traffic, *filters: str | Filter) -> None:
    for caveat in traffic.caveats(*filters):
        warn(f"Note: {caveat}")


def tell(line: str) -> None:
    """Print a line of ours beside another program's output, if there is still a stderr."""
    if sys.stderr:  # Without one, `print` would write to stdout.
        with suppress(OSError):  # The terminal has closed.
            print(f"flowtap: {one_line(line)}", file=sys.stderr, flush=True)


class UpdateProgress:
    """Shows how far a large store has been brought up to date: on one line of a terminal, or else at each tenth."""

    def __init__(self) -> None:
        self._done = 0

    def __call__(self, done: int, total: int) -> None:
        done_before = self._done
        self._done = done
        if not done_before and done == total:  # It took one step, so nobody had to wait.
            return
        line = f"flowtap: Updating the store for this version: {done:,} of {total:,} flows."
        if sys.stderr.isatty() and done < total:
            print(line, end="\r", file=sys.stderr)
        elif done * 10 // total > done_before * 10 // total:
            print(line, file=sys.stderr)


def print_json(value: Any) -> None:
    """Print one value on one line, in ASCII. Captured numbers keep their digits, and our own times are ISO 8601."""
    print(to_json(value, ascii_only=True, spaced=True, convert=_as_json_value), flush=True)


def _as_json_value(value: Any) -> Any:
    if not dataclasses.is_dataclass(value):
        return str(value)
    fields = {}
    for field in dataclasses.fields(value):
        item = getattr(value, field.name)
        if field.name in _TIME_FIELDS and isinstance(item, float):
            item = format_time(item)
        fields[field.name] = item
    return fields


def print_result(value: object, text: str, *, as_json: bool) -> None:
    """Print `value` as JSON if that was asked for, and otherwise `text`."""
    if as_json:
        print_json(value)
    else:
        say(text)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Cell]], *, wrap: str = "") -> None:
    """Print a table, unless it has no rows. In a narrow terminal, only the column named by `wrap` is wrapped."""
    styled_rows = [list(map(_as_styled_text, row)) for row in rows]
    if not styled_rows:
        return
    if sys.stdout and _is_terminal(sys.stdout):
        _print_rich_table(columns, styled_rows, wrap)
    else:
        _print_plain_table(columns, styled_rows)


def _as_styled_text(cell: Cell) -> StyledText:
    if isinstance(cell, str):
        return [(one_line(cell), "")]
    return cell


def _print_plain_table(columns: Sequence[str], rows: list[list[StyledText]]) -> None:
    lines = [columns]
    for row in rows:
        texts = ["".join(text for text, _ in cell) for cell in row]
        lines += zip_longest(*(text.split("\n") for text in texts), fillvalue="")
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*lines, strict=True)]
    print("\n".join(_COLUMN_GAP.join(map(str.ljust, line, widths)).rstrip() for line in lines), flush=True)


def _print_rich_table(columns: Sequence[str], rows: list[list[StyledText]], wrap: str) -> None:
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        table.add_column(Text(column), no_wrap=column != wrap, overflow="fold")
    for row in rows:
        table.add_row(*(Text.assemble(*cell) for cell in row))
    console().print(table)
