"""Exporting flows. A masked export also leaves out the bodies that masking cannot look into."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, BinaryIO

from flowtap.analysis.read_context import ReadContext
from flowtap.formats.registry import ALL_FORMATS, Format, one_of
from flowtap_store.db.queries import Order
from flowtap_store.errors import UsageError, choose
from flowtap_store.filter.filter import Filter
from flowtap_store.model.body import Body
from flowtap_store.model.field_path import format_path
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path as FieldPath
from flowtap_store.secrets.opaque import is_opaque
from flowtap_store.units import first_few

_MOST_NAMED = 5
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


def mask_for_export(context: ReadContext, flows: Iterable[Flow], on_withheld: Callable[[int], None]) -> Iterator[Flow]:
    """Mask raw flows as the context says. `on_withheld` receives the id of each flow that loses a body."""
    context.catch_up()
    for flow in flows:
        masked = context.mask(flow).flow()
        paths = []
        if context.masked:
            paths = opaque_paths(flow)
        if paths:
            on_withheld(flow.id)
            masked = _without_bodies(masked, paths)
        if context.masked and flow.original and masked.original:
            masked = masked.with_original(_without_bodies(masked.original, opaque_paths(flow.original)))
        yield masked


def opaque_paths(flow: Flow) -> list[FieldPath]:
    """Return the paths of the bodies and frames that cannot be decoded, and so may hold secrets that nothing finds."""
    paths: list[FieldPath] = []
    for path, content in flow.contents.items():
        if is_opaque(content):
            if path[0] == "messages" and not flow.frames:  # It is a part of a body.
                path = (content.side or "response", "body")
            paths.append(path)
    return list(dict.fromkeys(paths))


def name_paths(paths: Sequence[FieldPath]) -> str:
    return first_few(paths, _MOST_NAMED, format_path)


def name_flows(flow_ids: Sequence[int]) -> str:
    return first_few(flow_ids, _MOST_NAMED, lambda flow_id: f"#{flow_id}")


def replace_bodies(flow: Flow, bodies: Mapping[FieldPath, Body], note: str) -> Flow:
    """Return the flow with other bodies at some paths, and with a note that says why."""
    sides: dict[str, Any] = {
        name: replace(side, body=bodies.get((name, "body"), side.body)) for name, side in flow.sides.items()
    }
    frames = tuple(
        replace(frame, body=bodies.get(("messages", index, "data"), frame.body))
        for index, frame in enumerate(flow.frames)
    )
    return replace(flow, **sides, frames=frames, notes=(*flow.notes, note))


def _without_bodies(flow: Flow, paths: list[FieldPath]) -> Flow:
    contents = flow.contents
    bodies = {path: replace(Body.unrecorded(contents[path].body.size), fields="[withheld]") for path in paths}
    return replace_bodies(flow, bodies, f"Withheld, as masking cannot decode it: {name_paths(paths)}.")


def withheld_lines(flow_ids: Sequence[int], format: Format) -> list[str]:
    """Say which flows of an export lost a body. A script or a page says that itself."""
    if not flow_ids or not format.reader:
        return []
    ids = name_flows(flow_ids)
    return [f"Bodies of {ids} are withheld: masking cannot decode them. To keep them, export with reveal."]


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
