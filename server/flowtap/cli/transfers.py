"""The commands that bring recordings in and take flows out."""

import dataclasses
import gc
import glob
import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from flowtap.api import Traffic
from flowtap.cli.options import AsJson, Db, FilterWords, Reveal, join_filter, open_traffic
from flowtap.cli.output import console, print_json, say, warn, warn_of_caveats
from flowtap.formats.entries import RecordingError
from flowtap.formats.export_files import export_file
from flowtap.formats.export_masking import withheld_lines
from flowtap.formats.exporting import EXPORT_FORMATS, export_format, format_for_file
from flowtap.formats.registry import readable_formats
from flowtap.render.text import one_line
from flowtap_store.errors import NotFoundError, UsageError

if TYPE_CHECKING:
    from flowtap.formats.importing import ImportReport

commands = Typer()


@commands.command("import")
def import_files(
    files: Annotated[list[str], Argument(metavar="FILE", help=f"Each is {readable_formats()}.")],
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Import recordings, each as a capture. Example: flowtap import checkout.har"""
    all_whole = True
    gc.set_threshold(50_000)  # An import makes no cycles, and looking for them takes a tenth of its time.
    with open_traffic(db) as traffic:
        for file in _expand_wildcards(files):
            try:
                report = _import_with_progress(traffic, file)
            except (NotFoundError, RecordingError) as error:
                warn(f"flowtap: {error}")
                all_whole = False
            else:
                _print_report(report, as_json=as_json)
                all_whole &= report.is_whole
    if not all_whole:
        raise Exit(1)


def _expand_wildcards(names: list[str]) -> list[str]:
    """Replace each name that holds `*` or `?` with the files that it matches, since Windows shells do not.

    A name stays as it is if a file has that very name, or if nothing matches.
    """
    files = []
    for name in names:
        path = os.path.expanduser(name)  # noqa: PTH111 (pathlib's raises on odd input)
        if os.path.lexists(path):
            files.append(name)
            continue
        pattern = path.replace("[", "[[]")  # Brackets are no wildcards on Windows, and browsers put them into names.
        matches = sorted(glob.glob(pattern))  # noqa: PTH207 (pathlib's takes no absolute pattern)
        files += matches or [name]
    return files


def _import_with_progress(traffic: Traffic, file: str) -> "ImportReport":
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

    terminal = console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=terminal, transient=True, disable=not terminal.is_terminal) as bar:
        task = bar.add_task(one_line(Path(file).name, 40), total=None)
        return traffic.import_file(file, lambda done, total: bar.update(task, completed=done, total=total))


def _print_report(report: "ImportReport", *, as_json: bool) -> None:
    from flowtap.render.transfers import import_lines, problem_lines

    if as_json:
        print_json(dataclasses.asdict(report))
    else:
        say("\n".join(import_lines(report)))
    for line in problem_lines(report):
        warn(line)


@commands.command()
def export(
    filter: FilterWords = None,
    format: Annotated[
        str | None,
        Option(
            "--format", "-f", help=f"{', '.join(EXPORT_FORMATS)}. By default, what FILE's ending says, or else har."
        ),
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write here, not to stdout.")] = None,
    force: Annotated[bool, Option("--force", help="Replace FILE if it exists.")] = False,
    note: Annotated[str, Option(metavar="TEXT", help="The opening paragraph of an html file.")] = "",
    reveal: Reveal = False,
    db: Db = None,
) -> None:
    """Export flows, masked unless --reveal. Example: flowtap export id:12 --format curl"""
    from flowtap.render.transfers import render_export

    chosen = export_format(format or format_for_file(output).name)
    text = join_filter(filter)
    withheld: list[int] = []
    with open_traffic(db, reveal=reveal) as traffic:
        write = partial(
            traffic.export, text, chosen.name, reveal=reveal, note=note, on_withheld=withheld.append, on_left_out=warn
        )
        if output and output != Path("-"):
            with export_file(output, overwrite=force) as out:
                count = write(out)
            say(render_export(count, chosen.name, output))
        elif sys.stdout.isatty() and not chosen.is_text:
            raise UsageError(f"The {chosen.name} format is binary. Add -o FILE, or pipe it to another program.")
        else:
            count = write(sys.stdout.buffer)
            sys.stdout.buffer.flush()
        if not count:
            warn("No flows match.")
        for line in withheld_lines(withheld, chosen):
            warn(line)
        warn_of_caveats(traffic, text)
