"""The help, reports, questions, and the line on which the user types."""

from typing import ClassVar

from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Label, Static

from flowtap.render.text import printable
from flowtap_store.filter.keys import KEYS

EXAMPLE_FILTER = 'host:shop status:5xx -class:image "card declined"'

_KEY_HELP = {
    "↑ ↓ j k": "Select a flow; PgUp and PgDn move by a page",
    "Home End g G": "Go to the oldest or the newest flow",
    "← →": "Overview, request, response, messages",
    "Enter": "Give the flow the whole screen; Esc goes back",
    "Tab": "Move between the table and the flow",
    "+": "Show more of a long body or stream",
    "/": "Filter; Esc clears it",
    "f": "Follow the newest flow",
    "s": "Sort by time, duration or size",
    "m": "Mark this moment, for since:NAME",
    "r": "Reveal the secrets of this flow",
    "c": "Copy the request as curl, masked unless revealed",
    "R": "Replay the request, or send a paused flow on",
    "e": "Edit it in $EDITOR, and send it",
    "A": "Abort a paused flow",
    "M": "Mock: answer such requests with this response",
    "d": "Compare two flows: press it on one, then on the other",
    "n": "Add a note",
    "x": "Export the flows that match the filter, masked",
    "q": "Quit",
}


class HelpDialog(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c,question_mark,q,enter", "dismiss")]

    def compose(self) -> ComposeResult:
        table = Table.grid(padding=(0, 2))
        table.add_column(style="bold cyan", no_wrap=True)
        for keys, effect in _KEY_HELP.items():
            table.add_row(keys, effect)
        table.add_row()
        table.add_row("A filter", EXAMPLE_FILTER)
        table.add_row("Its keys", " ".join(KEYS))
        with VerticalScroll() as box:
            box.border_title = "Help"
            yield Static(table)


class ReportDialog(ModalScreen[bool]):
    """Shows a text until the user closes it."""

    HINT = "Esc closes"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c,q,enter", "dismiss")]

    def __init__(self, title: str, text: str) -> None:
        super().__init__()
        self._title = title
        self._text = text

    def compose(self) -> ComposeResult:
        with VerticalScroll() as box:
            box.border_title = Text(self._title)
            box.border_subtitle = self.HINT
            yield Static(Text(printable(self._text)))


class QuestionDialog(ReportDialog):
    """Asks for a yes, which only `y` gives. Enter declines, so that a key typed ahead agrees to nothing."""

    HINT = "y yes · n no"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "dismiss(True)"), Binding("n", "dismiss")]


class PromptDialog(ModalScreen[str]):
    """Asks for one line. Its result is what was typed, or None after Esc."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "dismiss")]

    def __init__(self, label: str, value: str = "", *, placeholder: str, problem: str = "") -> None:
        super().__init__()
        self._label = label
        self._problem = problem
        self._input = Input(value, placeholder, compact=True, select_on_focus=not problem)

    def compose(self) -> ComposeResult:
        if self._problem:
            yield Static(Text(self._problem), classes="problem")
        with Horizontal():
            yield Label(self._label)
            yield self._input

    def on_mount(self) -> None:
        self.set_focus(self._input)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip())
