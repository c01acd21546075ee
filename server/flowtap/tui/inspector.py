"""The pane that shows the selected flow. A thread reads and wraps it; only the lines in view are highlighted."""

import asyncio
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import ClassVar, NamedTuple, Self

from rich.cells import chop_cells
from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Tab as TabLabel
from textual.widgets import Tabs

from flowtap.analysis.listing import ListedFlow
from flowtap.api import Traffic
from flowtap.render.listing import match_lines
from flowtap.render.text import one_line
from flowtap.tui.detail_text import FIRST_MAX_LENGTH, StyledLine, Tab, tab_lines
from flowtap.tui.drawing import draw_line
from flowtap_store.errors import FlowtapError

_MAX_HIGHLIGHTED_LENGTH = 4000
_SLOW_READ_SECONDS = 0.2


class _ScreenRow(NamedTuple):
    """The part of a line that fills one row of the screen."""

    line: StyledLine
    start: int
    end: int

    def text(self) -> Text:
        if len(self.line.text) > _MAX_HIGHLIGHTED_LENGTH:
            return Text(self.line.text[self.start : self.end], self.line.style)
        return self.line.highlighted()[self.start : self.end]


def _wrap(lines: Iterable[StyledLine], width: int) -> list[_ScreenRow]:
    rows = []
    for line in lines:
        ends = accumulate(map(len, chop_cells(line.text, width) or [""]), initial=0)
        rows += [_ScreenRow(line, start, end) for start, end in pairwise(ends)]
    return rows


class DetailView(ScrollView, can_focus=True, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "scroll_up", show=False),
        Binding("down,j", "scroll_down", show=False),
        Binding("pageup", "page_up", show=False),
        Binding("pagedown", "page_down", show=False),
        Binding("home,g", "scroll_home", show=False),
        Binding("end,G", "scroll_end", show=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._rows: list[_ScreenRow] = []

    def show(self, rows: list[_ScreenRow], *, from_top: bool) -> None:
        self._rows = rows
        self.virtual_size = Size(0, len(rows))
        if from_top:
            self.scroll_to(y=0, animate=False)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y
        if index >= len(self._rows):
            return draw_line(self, Text())
        return draw_line(self, self._rows[index].text())


@dataclass(frozen=True)
class _ViewOptions:
    """Everything that decides what the pane shows."""

    row: ListedFlow | None = None
    reveal: bool = False
    tab: Tab = Tab.OVERVIEW
    max_length: int = FIRST_MAX_LENGTH
    width: int = 80

    @property
    def flow_and_tab(self) -> tuple[int | None, Tab]:
        if self.row is None:
            return None, self.tab
        return self.row.id, self.tab

    def has_same_content(self, other: Self) -> bool:
        return (self.flow_and_tab, self.reveal) == (other.flow_and_tab, other.reveal)


class Inspector(Vertical):
    def __init__(self, traffic: Traffic) -> None:
        super().__init__()
        # A flow that has changed has another row, so the cache is never stale.
        self._detail = lru_cache(maxsize=1)(lambda row, reveal: traffic.masked(reveal=reveal).detail(row.id))
        self._readers = ThreadPoolExecutor(max_workers=2)
        self._labels = {tab: TabLabel(tab.title(), id=tab) for tab in Tab}
        self._tabs = Tabs(*self._labels.values())
        self._tabs.can_focus = False
        self._view = DetailView()
        self._wanted = _ViewOptions()
        self._shown = _ViewOptions()
        self._wanted_changed = asyncio.Event()

    @property
    def is_revealing(self) -> bool:
        return self._wanted.reveal

    def is_showing(self, row: ListedFlow | None) -> bool:
        return self._shown == self._wanted and self._shown.row == row

    def compose(self) -> ComposeResult:
        yield self._tabs
        yield self._view

    def on_mount(self) -> None:
        self._show_requested_flows()

    def on_unmount(self) -> None:
        self._readers.shutdown(wait=False, cancel_futures=True)

    def on_resize(self) -> None:
        self._request(replace(self._wanted, width=max(self._view.scrollable_content_region.width, 2)))

    def on_tabs_tab_activated(self, event: Tabs.TabActivated) -> None:
        self._request(replace(self._wanted, tab=Tab(event.tab.id or ""), max_length=FIRST_MAX_LENGTH))

    def inspect(self, row: ListedFlow | None) -> None:
        """Show this row's flow. If it is another flow, secrets are masked and long bodies are cut again."""
        options = replace(self._wanted, row=row)
        if options.flow_and_tab != self._wanted.flow_and_tab:
            options = replace(options, reveal=False, max_length=FIRST_MAX_LENGTH)
        self._request(options)

    def switch_tab(self, step: int) -> None:
        tabs = list(Tab)
        index = tabs.index(Tab(self._tabs.active))
        self._tabs.active = tabs[(index + step) % len(tabs)]

    def toggle_revealing(self) -> None:
        if self._wanted.row:
            self._request(replace(self._wanted, reveal=not self._wanted.reveal))

    def show_more(self) -> None:
        self._request(replace(self._wanted, max_length=self._wanted.max_length * 4))

    def _request(self, options: _ViewOptions) -> None:
        if options != self._wanted:
            self._wanted = options
            self._wanted_changed.set()

    @work
    async def _show_requested_flows(self) -> None:
        """Read and show the latest request, one at a time, so that a held arrow key skips the flows in between.

        If the user moves on during a slow read, its result is dropped.
        """
        while await self._wanted_changed.wait():
            self._wanted_changed.clear()
            options = self._wanted
            reading = asyncio.wrap_future(self._readers.submit(self._read, options))
            while not reading.done() and options.has_same_content(self._wanted):
                await asyncio.wait([reading], timeout=_SLOW_READ_SECONDS)
                if not reading.done() and not options.has_same_content(self._shown):
                    self._view.show(_wrap([StyledLine("Reading…", "dim")], options.width), from_top=True)
                    self._shown = _ViewOptions()
            if reading.cancel() or options.reveal != self._wanted.reveal:
                continue
            rows, message_count = reading.result()
            self._view.show(rows, from_top=options.flow_and_tab != self._shown.flow_and_tab)
            self._labels[Tab.MESSAGES].label = f"Messages ({message_count})" if message_count else "Messages"
            self._shown = options

    def _read(self, options: _ViewOptions) -> tuple[list[_ScreenRow], int]:
        """Return the rows to draw, and how many messages the flow has."""
        if options.row is None:
            return [], 0
        try:
            detail = self._detail(options.row, options.reveal)
        except FlowtapError as error:
            return _wrap([StyledLine(one_line(str(error)), "red")], options.width), 0
        lines = []
        if options.tab == Tab.OVERVIEW:
            lines = [StyledLine(line.strip(), "yellow") for line in match_lines(options.row)]
        lines += tab_lines(detail, options.tab, options.max_length)
        return _wrap(lines, options.width), len(detail.flow.messages)
