"""The tools that bring recordings in and take flows out."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from flowtap.api import Traffic
from flowtap.formats.export_files import export_file, new_export_path
from flowtap.formats.exporting import FORMATS, export_format
from flowtap.render.text import ROOM, printable
from flowtap.render.transfers import render_export, render_import
from flowtap.tools.arguments import Filter, Reveal
from flowtap.tools.toolset import ADDS, tool


@tool(ADDS)
def import_file(traffic: Traffic, path: str) -> str:
    """Use when the user has a saved recording: adds a HAR, a Charles session or a mitmproxy dump as a capture."""
    return render_import(traffic.import_file(path))


@tool(ADDS)
def export_flows(
    traffic: Traffic,
    filter: Filter = "",
    format: Annotated[str, Field(json_schema_extra={"enum": list(FORMATS)})] = "har",
    reveal: Reveal = False,
) -> str:
    """Use to share flows or repeat them as code. Short text comes inline, anything else as a new file."""
    traffic, chosen = traffic.masked(reveal=reveal), export_format(format)
    path = new_export_path(chosen.suffix)
    with export_file(path) as out:
        count = traffic.export(filter, chosen.name, out)
    text = _short_text(path) if chosen.is_text else None
    if count and text is None:
        return render_export(count, chosen.name, path)
    path.unlink()
    return text if count and text else "No flows match, so nothing was exported."


def _short_text(path: Path) -> str | None:
    """The file's text, if an answer can carry it unchanged."""
    if path.stat().st_size > ROOM:
        return None
    text = path.read_bytes().decode("utf-8")
    return text if printable(text) == text else None


TOOLS = [import_file, export_flows]
