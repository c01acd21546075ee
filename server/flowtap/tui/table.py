"""The live table. It draws a `RowWindow`, and has a thread keep that up to date."""

import asyncio
import sys
from typing import ClassVar

from rich.text import Text
from textual import events, work
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from flowtap.analysis.listing import ListedFlow
from flowtap.analysis.positions import BEFORE_ALL, Order, Position
from flowtap.api import Traffic
from flowtap.tui.cells import table_line
from flowtap.tui.drawing import draw_line
from flowtap.tui.row_window import RowWindow
from flowtap_store.errors import FlowtapError
from flowtap_store.filter.filter import Filter

_POLL_SECONDS = 0.4
_WHEEL_ROWS = 3
_BOTTOM = sys.maxsize
_NEXT_RANKING = {None: Order.DURATION, Order.DURATION: Order.SIZE, Order.SIZE: None}


class LiveTable(Widget, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"live-table--selected"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "turn_page(-1)", show=False),
        Binding("pagedown", "turn_page(1)", show=False),
        Binding("home,g", "oldest", show=False),
        Binding("end,G", "newest", show=False),
    ]

    class Changed(Message):
        """The rows, the selection or the state are no longer the same."""

    class Rejected(Message):
        """A filter is wrong, so the table keeps the one that it had."""

        def __init__(self, filter: str, reason: str) -> None:
            super().__init__()
            self.filter = filter
            self.reason = reason

    def __init__(self, traffic: Traffic, filter: str, *, scope: Filter, follow: bool) -> None:
        super().__init__()
        self.filter = filter
        self.scope = scope
        self.following = follow
        self.ranking: Order | None = None
        """What the rows are sorted by, highest first. None stands for their time."""
        self.window: RowWindow | None = None
        self.is_opening = True
        self.problem: str | None = None
        """Why the store cannot be read just now."""
        self._traffic = traffic
        self._position: Position | None = None
        """Of the selected row. None stands for the newest."""
        self._selected_line = 0
        """The line on which the selection was last drawn. It stays there while rows come and go."""
        self._moved = asyncio.Event()

    @property
    def index(self) -> int:
        if self.window is None:
            return 0
        return self.window.index(self._position)

    @property
    def selected(self) -> ListedFlow | None:
        if not self._rows:
            return None
        return self._rows[self.index]

    @property
    def is_loading_more(self) -> bool:
        return self.window is not None and self.window.needs_rows(self._position) and not self.problem

    @property
    def _rows(self) -> tuple[ListedFlow, ...]:
        if self.window is None:
            return ()
        return self.window.rows

    @property
    def _height(self) -> int:
        return max(1, self.size.height - 1)

    @property
    def _top(self) -> int:
        """The index of the first row in view."""
        rows_above_selection = min(self._selected_line, self._height - 1)
        return max(0, min(self.index - rows_above_selection, len(self._rows) - self._height))

    def on_mount(self) -> None:
        self.action_newest()

    def apply_filter(self, filter: str) -> None:
        self._open(filter)

    def toggle_following(self) -> None:
        self.following = not self.following
        if self.following:
            self.ranking = None
            self.action_newest()
        else:
            self._select(self.index)

    def switch_order(self) -> None:
        self.following = False
        self.ranking = _NEXT_RANKING[self.ranking]
        self._open(self.filter)

    def action_newest(self) -> None:
        if self.ranking:  # It is read from the top, so this goes as far as it has been read.
            self._select(len(self._rows))
        else:
            self._open(self.filter)

    def action_oldest(self) -> None:
        self.following = False
        self._open(self.filter, at_oldest=True)

    def action_move(self, rows: int) -> None:
        if rows < 0:
            self.following = False
        self._select(self.index + rows)

    def action_turn_page(self, pages: int) -> None:
        self.action_move(pages * self._height)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and offset.y:
            self.action_move(self._top + offset.y - 1 - self.index)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(_WHEEL_ROWS)

    def render_line(self, y: int) -> Strip:
        rows = self._rows
        index = self._top + y - 1  # The first line holds the titles.
        if not rows or index >= len(rows):
            return draw_line(self, Text())
        highest_id = max(row.id for row in rows)
        if y == 0:
            return draw_line(self, table_line(None, self.size.width, highest_id))
        line = table_line(rows[index], self.size.width, highest_id)
        if index == self.index:
            return draw_line(self, line, self.get_component_rich_style("live-table--selected"))
        return draw_line(self, line)

    def _select(self, index: int) -> None:
        if self.window and self.window.rows and not self.following:
            index = max(0, min(index, len(self.window.rows) - 1))
            self._selected_line = max(0, index - self._top)
            self._position = self.window.positions[index]
            self._moved.set()
        self._redraw()

    def _select_newest(self) -> None:
        self._position = None
        self._selected_line = _BOTTOM

    def _redraw(self) -> None:
        self.refresh()
        self.post_message(self.Changed())

    @work(exclusive=True)
    async def _open(self, filter: str, *, at_oldest: bool = False) -> None:
        """Start a new window, or keep the old one if the filter is wrong. Then keep it current."""
        at_oldest = at_oldest or self.ranking is not None
        self.is_opening = True
        self._redraw()
        try:
            window = await asyncio.to_thread(self._read_window, filter, at_oldest=at_oldest)
        except FlowtapError as error:
            self.post_message(self.Rejected(filter, str(error)))
        else:
            self.filter = filter
            if at_oldest:
                self._position = BEFORE_ALL
                self._selected_line = 0
            else:
                self._select_newest()
            self._show(window)
        self.is_opening = False
        self._redraw()
        while self.window:
            await self._update(self.window)

    def _read_window(self, text: str, *, at_oldest: bool) -> RowWindow:
        filter = self.scope & self._traffic.parse_filter(text)
        if at_oldest:
            return RowWindow.at_oldest(self._traffic, filter, self.ranking)
        return RowWindow.at_newest(self._traffic, filter)

    async def _update(self, window: RowWindow) -> None:
        """Wait until more rows are needed or it is time to poll, and then read the next window."""
        while not self.is_loading_more:
            self._moved.clear()
            try:
                await asyncio.wait_for(self._moved.wait(), _POLL_SECONDS)
            except TimeoutError:
                break
        try:
            advanced = await asyncio.to_thread(window.advanced, self._position)
        except FlowtapError as error:
            self.problem = str(error)
            self._redraw()
        else:
            self._show(advanced)

    def _show(self, window: RowWindow) -> None:
        if self.following:
            self._select_newest()
        elif window.rows:
            self._position = window.positions[window.index(self._position)]
        window = window.trimmed(self._position)
        if window != self.window or self.problem:
            self.window = window
            self.problem = None
            self._redraw()
