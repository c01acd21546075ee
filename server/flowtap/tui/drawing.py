"""From text to the screen. Only `Text` is ever drawn, so nothing captured can act as markup."""

from rich.style import Style
from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget


def draw_line(widget: Widget, text: Text, style: Style | None = None) -> Strip:
    """Draw one whole line of `widget`, with `style` under the text's own."""
    plain = Text.assemble(text)  # Text.render leaves out a text's own style, unless it is in a span.
    strip = Strip(plain.render(widget.app.console)).adjust_cell_length(widget.size.width)
    return strip.apply_style(widget.rich_style + style)
