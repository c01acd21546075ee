"""The live table. It draws a `Window`, and has a thread keep that up to date."""

import asyncio
import sys
from collections.abc import Callable
from typing import ClassVar

from rich.text import Text
from textual import events, work
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from flowtap.analysis.listing import Row
from flowtap.api import Traffic
from flowtap.tui.cells import table_line
from flowtap.tui.drawing import strip_of
from flowtap.tui.window import Window
from flowtap_store.db.queries import Position
from flowtap_store.errors import FlowtapError

_POLL_SECONDS = 0.4
_WHEEL_ROWS = 3
_START = Position(-(2**62), 0)
_BOTTOM = sys.maxsize


class FlowTable(Widget, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"flow-table--selected"}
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
        def __init__(self, filter: str, reason: str) -> None:
            super().__init__()
            self.filter, self.reason = filter, reason

    def __init__(self, traffic: Traffic, filter: str, *, scope: str, follow: bool) -> None:
        super().__init__()
        self.filter = filter
        self.scope = scope
        self.following = follow
        self.window: Window | None = None
        self.is_opening = True
        self.problem: str | None = None
        """Why the store cannot be read just now."""
        self._traffic = traffic
        self._place: Position | None = None
        self._line = 0
        """The line on which the selection was last drawn. It stays there while rows come and go."""
        self._moved = asyncio.Event()

    @property
    def index(self) -> int:
        return self.window.index(self._place) if self.window else 0

    @property
    def selected(self) -> Row | None:
        return self.window.rows[self.index] if self.window and self.window.rows else None

    @property
    def is_reading_on(self) -> bool:
        return self.window is not None and self.window.is_short(self._place) and not self.problem

    @property
    def _height(self) -> int:
        return max(1, self.size.height - 1)

    @property
    def _top(self) -> int:
        """The index of the first row in view."""
        count = len(self.window.rows) if self.window else 0
        return max(0, min(self.index - min(self._line, self._height - 1), count - self._height))

    def on_mount(self) -> None:
        self.action_newest()

    def apply_filter(self, filter: str) -> None:
        self._open(Window.at_newest, filter)

    def toggle_following(self) -> None:
        self.following = not self.following
        if self.following:
            self.action_newest()
        else:
            self._select(self.index)

    def action_newest(self) -> None:
        self._open(Window.at_newest, self.filter)

    def action_oldest(self) -> None:
        self.following = False
        self._open(Window.at_oldest, self.filter)

    def action_move(self, rows: int) -> None:
        if rows < 0:
            self.following = False
        self._select(self.index + rows)

    def action_turn_page(self, pages: int) -> None:
        self.action_move(pages * self._height)

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and offset.y:
            self.action_move(self._top + offset.y - 1 - self.index)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(_WHEEL_ROWS)

    def render_line(self, y: int) -> Strip:
        rows = self.window.rows if self.window else ()
        index = self._top + y - 1  # The first line holds the titles.
        if not rows or index >= len(rows):
            return strip_of(self, Text())
        line = table_line(rows[index] if y else None, self.size.width, max(row.id for row in rows))
        is_selected = y > 0 and index == self.index
        return strip_of(self, line, self.get_component_rich_style("flow-table--selected") if is_selected else None)

    def _select(self, index: int) -> None:
        if self.window and self.window.rows and not self.following:
            index = max(0, min(index, len(self.window.rows) - 1))
            self._line, self._place = max(0, index - self._top), self.window.positions[index]
            self._moved.set()
        self._redraw()

    def _redraw(self) -> None:
        self.refresh()
        self.post_message(self.Changed())

    @work(exclusive=True)
    async def _open(self, start: Callable[[Traffic, str], Window], filter: str) -> None:
        """Start a new window, or keep the old one if the filter is wrong. Then keep it current."""
        self.is_opening = True
        self._redraw()
        try:
            window = await asyncio.to_thread(start, self._traffic, f"{self.scope} {filter}".strip())
        except FlowtapError as error:
            self.post_message(self.Rejected(filter, str(error)))
        else:
            self.filter = filter
            self._place, self._line = (_START, 0) if start == Window.at_oldest else (None, _BOTTOM)
            self._show(window)
        self.is_opening = False
        self._redraw()
        while self.window:
            await self._advance(self.window)

    async def _advance(self, window: Window) -> None:
        while not self.is_reading_on:
            self._moved.clear()
            try:
                await asyncio.wait_for(self._moved.wait(), _POLL_SECONDS)
            except TimeoutError:
                break
        try:
            advanced = await asyncio.to_thread(window.advanced, self._place)
        except FlowtapError as error:
            self.problem = str(error)
            self._redraw()
        else:
            self._show(advanced)

    def _show(self, window: Window) -> None:
        if self.following:
            self._place, self._line = None, _BOTTOM
        elif window.rows:
            self._place = window.positions[window.index(self._place)]
        window = window.trimmed(self._place)
        if window != self.window or self.problem:
            self.window, self.problem = window, None
            self._redraw()
