"""The pane that shows the selected flow. A thread reads and wraps it; only the lines in view are highlighted."""

import asyncio
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, chain, pairwise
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

from flowtap.analysis.listing import Row
from flowtap.api import Traffic
from flowtap.render.listing import match_lines
from flowtap.render.text import one_line
from flowtap.tui.detail_text import ROOM, Line, Tab, sheet
from flowtap.tui.drawing import strip_of
from flowtap_store.errors import FlowtapError

_LONGEST_HIGHLIGHTED = 4000
_PATIENCE_SECONDS = 0.2


class _Piece(NamedTuple):
    """The part of a line that fills one row of the screen."""

    line: Line
    start: int
    end: int

    def text(self) -> Text:
        if len(self.line.text) > _LONGEST_HIGHLIGHTED:
            return Text(self.line.text[self.start : self.end], self.line.style)
        return self.line.highlighted()[self.start : self.end]


def _wrapped(lines: Iterable[Line], width: int) -> list[_Piece]:
    pieces = []
    for line in lines:
        ends = accumulate(map(len, chop_cells(line.text, width) or [""]), initial=0)
        pieces += [_Piece(line, start, end) for start, end in pairwise(ends)]
    return pieces


class SheetView(ScrollView, can_focus=True, inherit_bindings=False):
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
        self._pieces: list[_Piece] = []

    def show(self, pieces: list[_Piece], *, from_top: bool) -> None:
        self._pieces, self.virtual_size = pieces, Size(0, len(pieces))
        if from_top:
            self.scroll_to(y=0, animate=False)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y
        return strip_of(self, self._pieces[index].text() if index < len(self._pieces) else Text())


@dataclass(frozen=True)
class _Wish:
    row: Row | None = None
    reveal: bool = False
    tab: Tab = Tab.OVERVIEW
    room: int = ROOM
    width: int = 80

    @property
    def subject(self) -> tuple[int | None, Tab]:
        return self.row.id if self.row else None, self.tab

    def shows_the_same(self, other: Self) -> bool:
        return (self.subject, self.reveal) == (other.subject, other.reveal)


class Inspector(Vertical):
    def __init__(self, traffic: Traffic) -> None:
        super().__init__()
        # A flow that has changed has another row, so the cache is never stale.
        self._detail = lru_cache(maxsize=1)(lambda row, reveal: traffic.masked(reveal=reveal).detail(row.id))
        self._readers = ThreadPoolExecutor(max_workers=2)
        self._labels = {tab: TabLabel(tab.title(), id=tab) for tab in Tab}
        self._tabs = Tabs(*self._labels.values())
        self._tabs.can_focus = False
        self._view = SheetView()
        self._wish = self._shown = _Wish()
        self._wished = asyncio.Event()

    @property
    def is_revealing(self) -> bool:
        return self._wish.reveal

    def is_showing(self, row: Row | None) -> bool:
        return self._shown == self._wish and self._shown.row == row

    def compose(self) -> ComposeResult:
        yield self._tabs
        yield self._view

    def on_mount(self) -> None:
        self._keep_showing()

    def on_unmount(self) -> None:
        self._readers.shutdown(wait=False, cancel_futures=True)

    def on_resize(self) -> None:
        self._ask(replace(self._wish, width=max(self._view.scrollable_content_region.width, 2)))

    def on_tabs_tab_activated(self, event: Tabs.TabActivated) -> None:
        self._ask(replace(self._wish, tab=Tab(event.tab.id or ""), room=ROOM))

    def inspect(self, row: Row | None) -> None:
        """Revealing, and extra room, end with the flow for which they were asked."""
        wish = replace(self._wish, row=row)
        self._ask(wish if wish.subject == self._wish.subject else replace(wish, reveal=False, room=ROOM))

    def turn_tab(self, step: int) -> None:
        tabs = list(Tab)
        self._tabs.active = tabs[(tabs.index(Tab(self._tabs.active)) + step) % len(tabs)]

    def toggle_revealing(self) -> None:
        if self._wish.row:
            self._ask(replace(self._wish, reveal=not self._wish.reveal))

    def show_more(self) -> None:
        self._ask(replace(self._wish, room=self._wish.room * 4))

    def _ask(self, wish: _Wish) -> None:
        if wish != self._wish:
            self._wish = wish
            self._wished.set()

    @work
    async def _keep_showing(self) -> None:
        """One flow is read at a time, so that a held arrow key skips those in between. A slow one is left behind."""
        while await self._wished.wait():
            self._wished.clear()
            wish = self._wish
            reading = asyncio.wrap_future(self._readers.submit(self._read, wish))
            while not reading.done() and wish.shows_the_same(self._wish):
                await asyncio.wait([reading], timeout=_PATIENCE_SECONDS)
                if not reading.done() and not wish.shows_the_same(self._shown):
                    self._view.show(_wrapped([Line("Reading…", "dim")], wish.width), from_top=True)
                    self._shown = _Wish()
            if reading.cancel() or wish.reveal != self._wish.reveal:
                continue
            pieces, messages = reading.result()
            self._view.show(pieces, from_top=wish.subject != self._shown.subject)
            self._labels[Tab.MESSAGES].label = f"Messages ({messages})" if messages else "Messages"
            self._shown = wish

    def _read(self, wish: _Wish) -> tuple[list[_Piece], int]:
        if wish.row is None:
            return [], 0
        try:
            detail = self._detail(wish.row, wish.reveal)
        except FlowtapError as error:
            return _wrapped([Line(one_line(str(error)), "red")], wish.width), 0
        matches = [Line(line.strip(), "yellow") for line in match_lines(wish.row) if wish.tab == Tab.OVERVIEW]
        return _wrapped(chain(matches, sheet(detail, wish.tab, wish.room)), wish.width), len(detail.flow.messages)
