"""The tools that bring recordings in and take flows out."""

from typing import Annotated

from pydantic import Field

from flowtap.api import Traffic
from flowtap.formats.export_files import export_file, new_export_path
from flowtap.formats.export_masking import withheld_lines
from flowtap.formats.exporting import EXPORT_FORMATS, export_format
from flowtap.render.text import ANSWER_CHARACTERS, printable
from flowtap.render.transfers import render_export, render_import
from flowtap.tools.arguments import FilterText, Reveal
from flowtap.tools.toolset import ADDS, tool


@tool(ADDS)
def import_file(traffic: Traffic, path: str) -> str:
    """Use when the user has a saved recording: adds a HAR or a Charles, mitmproxy, Fiddler, Burp or vcrpy file."""
    return render_import(traffic.import_file(path))


@tool(ADDS)
def export_flows(
    traffic: Traffic,
    filter: FilterText = "",
    format: Annotated[str, Field(json_schema_extra={"enum": list(EXPORT_FORMATS)})] = "har",
    note: str = "",
    reveal: Reveal = False,
) -> str:
    """Use to share flows or repeat them as code. html is for people, and opens with your `note`."""
    traffic = traffic.masked(reveal=reveal)
    chosen = export_format(format)
    path = new_export_path(chosen.suffix)
    withheld: list[int] = []
    left_out: list[str] = []
    with export_file(path) as out:
        count = traffic.export(
            filter, chosen.name, out, reveal=reveal, note=note, on_withheld=withheld.append, on_left_out=left_out.append
        )
    if not count:
        path.unlink()
        return "No flows match, so nothing was exported."
    if chosen.is_text and path.stat().st_size <= ANSWER_CHARACTERS:
        text = path.read_bytes().decode("utf-8")
        if printable(text) == text:  # An answer can carry it unchanged.
            path.unlink()
            return text
    return "\n".join([*withheld_lines(withheld, chosen), *left_out, render_export(count, chosen.name, path)])


TOOLS = [import_file, export_flows]
