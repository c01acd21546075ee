"""Exporting flows. They arrive here masked, or revealed on purpose."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import BinaryIO

from flowtap.formats.registry import ALL_FORMATS, Format, one_of
from flowtap_store.errors import UsageError, choose
from flowtap_store.model.flow import Flow

EXPORT_FORMATS = {format.name: format for format in ALL_FORMATS if format.writer}
"""The formats that can be written, by name."""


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
