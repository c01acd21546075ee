"""The terminal UI: a live table of flows beside the selected one."""

import asyncio
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import ClassVar

import pyperclip
from rich.text import Text
from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.widgets import Footer, Static

from flowtap.analysis.positions import Order
from flowtap.api import Traffic
from flowtap.formats.curl import curl_command
from flowtap.formats.script_requests import script_request
from flowtap.render.captures import render_mark
from flowtap.render.text import one_line, printable
from flowtap.tui.actions import FlowActions
from flowtap.tui.dialogs import EXAMPLE_FILTER, HelpDialog, PromptDialog
from flowtap.tui.inspector import DetailView, Inspector
from flowtap.tui.table import LiveTable
from flowtap_store.errors import FlowtapError, RefusedError, UsageError
from flowtap_store.filter.filter import EVERYTHING, Filter
from flowtap_store.filter.terms import filter_text
from flowtap_store.model.text import LABEL
from flowtap_store.units import counted

_SEARCH_SECONDS = 1.0
"""A search goes on in steps of this length, so that its first matches show early and a new filter can replace it."""
_PROMPTING_ACTIONS = ("filter", "mark", "mock", "note", "export")
_RANKING_NAMES = {Order.DURATION: "slowest first", Order.SIZE: "largest first"}


def run_ui(traffic: Traffic, *, filter: str = "", scope: Filter = EVERYTHING, follow: bool = False) -> None:
    """Browse until the user quits. Secrets are masked, whether or not `traffic` is.

    `scope` always applies, whichever filter the user types. It must consist of terms, since the UI shows its text.

    Raises:
        FlowtapError: There is no terminal, the store cannot be read, or the filter is wrong.
    """
    # Try the filter before taking the screen, so that an error is a plain line.
    quick = traffic.within(0.001)
    quick.page(scope & quick.parse_filter(filter), limit=0)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("The UI needs a terminal. In a script or a pipe, use `flowtap flows --follow`.")
    app = TerminalApp(traffic, filter=filter, scope=scope, follow=follow)
    app.run()
    if app.return_code:
        sys.exit(app.return_code)


class TerminalApp(App[None]):
    TITLE = "flowtap"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "LiveTable, VerticalScroll"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (130, "-wide")]  # noqa: RUF012 (Textual does not declare it a ClassVar)
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "switch_tab(-1)", show=False),
        Binding("right,l", "switch_tab(1)", show=False),
        Binding("enter", "zoom", "Open"),
        Binding("escape", "escape", show=False),
        Binding("plus", "show_more", show=False),
        # With priority, a prompt opens before the next key is read, so fast typing is not taken for commands.
        Binding("slash", "filter", "Filter", priority=True),
        Binding("m", "mark", show=False, priority=True),
        Binding("n", "note", show=False, priority=True),
        Binding("x", "export", show=False, priority=True),
        Binding("f", "follow", "Follow"),
        Binding("s", "sort", "Sort"),
        Binding("R", "send", "Replay"),
        Binding("e", "edit", "Edit"),
        Binding("M", "mock", "Mock", priority=True),
        # The footer must fit into 80 columns, so only the help has these.
        Binding("A", "abort", show=False),
        Binding("d", "compare", show=False),
        Binding("r", "reveal", show=False),
        Binding("c", "copy_curl", show=False),
        Binding("question_mark", "help", "Help"),
        Binding("q,ctrl+c", "quit", "Quit"),
    ]

    def __init__(self, traffic: Traffic, *, filter: str = "", scope: Filter = EVERYTHING, follow: bool = False) -> None:
        super().__init__()
        self.animation_level = "none"
        self._traffic = traffic.masked()
        self._table = LiveTable(self._traffic.within(_SEARCH_SECONDS), filter, scope=scope, follow=follow)
        self._inspector = Inspector(self._traffic)
        self._flow_actions = FlowActions(self, self._traffic)
        self._compared_id: int | None = None
        """The first of two flows to compare."""
        self._state = Static(id="state")
        self._notice = Static(id="notice")

    @property
    def is_busy(self) -> bool:
        """Whether something is still being read for the screen."""
        return self._table.is_opening or not self._inspector.is_showing(self._table.selected)

    def compose(self) -> ComposeResult:
        yield self._state
        yield self._notice
        yield Container(self._table, self._inspector, id="panes")
        yield Footer()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Turn the keys with priority off while a dialog is open. Otherwise no `/` could be typed into a filter."""
        return action not in _PROMPTING_ACTIONS or not self.screen.is_modal

    def on_live_table_changed(self) -> None:
        self._inspector.inspect(self._table.selected)
        self._show_state()

    async def on_live_table_rejected(self, event: LiveTable.Rejected) -> None:
        await self._ask_for_filter(event.filter, problem=one_line(event.reason))

    def action_switch_tab(self, step: int) -> None:
        self._inspector.switch_tab(step)

    def action_zoom(self) -> None:
        if self.screen.has_class("-zoomed"):
            self._unzoom()
        elif self._table.selected:
            if self._table.following:  # The next flow would replace the one being read.
                self._table.toggle_following()
            self.screen.add_class("-zoomed")
            self.query_one(DetailView).focus()

    def action_escape(self) -> None:
        if self._compared_id:
            self._compared_id = None
            self._show_state()
        elif not self._table.has_focus:
            self._unzoom()
        elif self._table.filter:
            self._table.apply_filter("")

    def action_show_more(self) -> None:
        self._inspector.show_more()

    async def action_filter(self) -> None:
        self._unzoom()
        await self._ask_for_filter(self._table.filter)

    def action_follow(self) -> None:
        self._table.toggle_following()

    async def action_mark(self) -> None:
        default = f"mark-{datetime.now(UTC):%H%M%S}"
        await self._prompt("Mark", default, lambda typed: self._mark(typed or default))

    def action_sort(self) -> None:
        self._table.switch_order()

    def action_send(self) -> None:
        self._act_on_selected(self._flow_actions.send)

    def action_edit(self) -> None:
        self._act_on_selected(self._flow_actions.edit_and_send)

    def action_abort(self) -> None:
        self._act_on_selected(self._flow_actions.abort)

    async def action_mock(self) -> None:
        row = self._table.selected
        if row:
            hint = "Enter answers with its response. Or give another status"
            await self._prompt(f"Mock #{row.id}", hint, partial(self._flow_actions.mock, row.id))

    async def action_note(self) -> None:
        row = self._table.selected
        if row:
            hint = "Its text, or - to remove this flow's notes"
            await self._prompt(f"Note on #{row.id}", hint, partial(self._flow_actions.note, row.id))

    async def action_export(self) -> None:
        default = f"flows-{datetime.now(UTC):%Y%m%d-%H%M%S}.har"
        export = partial(self._flow_actions.export, self._table.scope, self._table.filter)
        await self._prompt("Export to", default, lambda typed: export(typed or default))

    def action_compare(self) -> None:
        row = self._table.selected
        first_id = self._compared_id
        self._compared_id = None
        if row and first_id is None:
            self._compared_id = row.id
        elif row and first_id and first_id != row.id:
            self._run(partial(self._flow_actions.compare, first_id, row.id))
        self._show_state()

    def action_reveal(self) -> None:
        with self._showing_errors():
            self._traffic.masked(reveal=True)  # Refused while secrets are locked.
            self._inspector.toggle_revealing()
            self._show_state()

    def action_copy_curl(self) -> None:
        row = self._table.selected
        if row:
            self._copy_curl(row.id, reveal=self._inspector.is_revealing)

    def action_help(self) -> None:
        self.push_screen(HelpDialog())

    def _unzoom(self) -> None:
        self.screen.remove_class("-zoomed")
        self._table.focus()

    async def _ask_for_filter(self, filter: str, problem: str = "") -> None:
        def apply(typed: str | None) -> None:
            if typed is not None:
                self._table.apply_filter(typed)

        await self.push_screen(PromptDialog("Filter", filter, placeholder=EXAMPLE_FILTER, problem=problem), apply)

    async def _prompt(self, label: str, placeholder: str, act: Callable[[str], Awaitable[None]]) -> None:
        def submit(typed: str | None) -> None:
            if typed is not None:
                self._run(partial(act, typed))

        await self.push_screen(PromptDialog(label, placeholder=placeholder), submit)

    def _act_on_selected(self, act: Callable[[int], Awaitable[None]]) -> None:
        if self._table.selected:
            self._run(partial(act, self._table.selected.id))

    @work
    async def _run(self, act: Callable[[], Awaitable[None]]) -> None:
        with self._showing_errors():
            await act()

    async def _mark(self, name: str) -> None:
        mark = await asyncio.to_thread(self._traffic.mark, name)
        self.notify(render_mark(mark), markup=False)

    @work
    async def _copy_curl(self, flow_id: int, *, reveal: bool) -> None:
        with self._showing_errors():
            command = await asyncio.to_thread(_curl, self._traffic.masked(reveal=reveal), flow_id)
            self.copy_to_clipboard(command)  # Through the terminal, which works over SSH but not in macOS Terminal.
            with suppress(pyperclip.PyperclipException):
                await asyncio.to_thread(pyperclip.copy, command)
            message = f"Copied #{flow_id} as curl."
            if LABEL.search(command):
                message += " Its secrets are masked; press r first to include them."
            self.notify(message)

    @contextmanager
    def _showing_errors(self) -> Iterator[None]:
        try:
            yield
        except FlowtapError as error:
            self.notify(one_line(str(error)), severity="error", markup=False)

    def _show_state(self) -> None:
        table = self._table
        states = [Text(_position_text(table), "bold")]
        if table.following:
            states.append(Text("following", "green"))
        if table.ranking:
            states.append(Text(_RANKING_NAMES[table.ranking], "green"))
        if self._compared_id:
            states.append(Text(f"d compares another flow with #{self._compared_id}", "yellow"))
        if self._inspector.is_revealing:
            states.append(Text("secrets revealed", "bold red"))
        states += [Text(one_line(terms), "cyan") for terms in (filter_text(table.scope), table.filter) if terms]
        self._state.update(Text(" · ").join(states))
        notices = _notices(table)
        self._notice.update(Text(one_line(" ".join(notices))))
        self._notice.display = bool(notices)

    def _fatal_error(self) -> None:
        # Textual's own report prints local variables, which hold raw traffic.
        self.panic(Text(printable(traceback.format_exc())))


def _curl(traffic: Traffic, flow_id: int) -> str:
    flow = traffic.flow(flow_id)
    try:
        script_request(flow)
    except RefusedError:
        raise RefusedError(f"#{flow_id} is no HTTP request that curl could send.") from None
    return curl_command(flow)


def _notices(table: LiveTable) -> list[str]:
    window = table.window
    if table.problem:
        return [table.problem]
    if window is None:
        return []
    if not window.stored:
        return [*window.caveats, "Nothing is recorded yet. Start `flowtap tap` or `flowtap run`, or import a file."]
    if table.filter and window.is_counted and not window.total:
        return ["No flow matches. / changes the filter, and Esc clears it.", *window.caveats]
    return window.caveats


def _position_text(table: LiveTable) -> str:
    window = table.window
    if window is None or table.is_opening:
        return "Loading…"
    total = counted(window.total, "flow")
    if not window.is_counted and table.is_loading_more:
        return f"At least {total}; searching…"
    if not window.is_counted:
        return f"At least {total}; scroll to search on"
    if not window.rows:
        return total
    return f"{window.passed + table.index + 1} of {total}"
