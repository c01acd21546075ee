"""Choosing the format of an export, and writing it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import BinaryIO

from flowtap.analysis.read_context import ReadContext
from flowtap.formats.export_masking import mask_for_export
from flowtap.formats.registry import ALL_FORMATS, Format, one_of
from flowtap_store.db.queries import Order
from flowtap_store.errors import UsageError, choose
from flowtap_store.filter.filter import Filter
from flowtap_store.model.flow import Flow

EXPORT_FORMATS = {format.name: format for format in ALL_FORMATS if format.writer}
"""The formats that can be written, by name."""


@dataclass(frozen=True, kw_only=True)
class Export:
    """One call of `Traffic.export`, which explains the rest of these fields."""

    context: ReadContext
    """Finds the flows."""
    masking: ReadContext
    """Masks them."""
    filter: str | Filter
    format: str
    out: BinaryIO
    note: str
    caveats: Callable[[], list[str]]
    on_withheld: Callable[[int], None]
    on_left_out: Callable[[str], None]

    def write(self) -> int:
        """Write the matches in the format's own way, and return how many the file has."""
        exporter: Callable[[Export], int] = resolve_name(export_format(self.format).exporter)
        replace(self.masking, seconds=None).learn_from_decoders()  # A file cannot be masked again later.
        return exporter(self)


def export_every_match(export: Export) -> int:
    """Write all the matches, oldest first."""
    if export.note:
        raise UsageError("Only the html format has a note. Choose that format, or leave the note out.")
    flows = (flow for _, flow in export.context.query(export.filter, Order.OLDEST).scan())
    return export_flows(mask_for_export(export.masking, flows, export.on_withheld), export.format, export.out)


def export_format(name: str) -> Format:
    """Return the writable format with this name.

    Raises:
        UsageError: There is none.
    """
    return EXPORT_FORMATS[choose("format", name, EXPORT_FORMATS)]


def format_for_file(path: Path | None) -> Format:
    """Return the format that the ending of a file's name asks for, or else HAR.

    Raises:
        UsageError: The ending belongs to files that flowtap only reads.
    """
    if path is None or path.suffix.lower() == ".json":  # That does not say which JSON format is meant.
        return EXPORT_FORMATS["har"]
    suffix = path.suffix.lower()
    for format in EXPORT_FORMATS.values():
        if format.suffix == suffix:
            return format
    if any(suffix in format.suffixes for format in ALL_FORMATS):
        importable = one_of([format.suffix for format in EXPORT_FORMATS.values() if format.reader])
        raise UsageError(f"flowtap reads {path.suffix} but does not write it. Name the file {importable}.")
    return EXPORT_FORMATS["har"]


def export_flows(flows: Iterable[Flow], format: str, out: BinaryIO) -> int:
    """Write flows one at a time, and return how many there were."""
    writer = export_format(format).writer
    assert writer, "every export format has one"
    count = 0

    def counted_flows() -> Iterator[Flow]:
        nonlocal count
        for flow in flows:
            count += 1
            yield flow

    write = resolve_name(writer)
    write(counted_flows(), out)
    return count
