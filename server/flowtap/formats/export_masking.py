"""Masking the flows of an export. It leaves out the bodies that masking cannot look into, and says so."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from flowtap.analysis.read_context import ReadContext
from flowtap.formats.registry import Format
from flowtap_store.model.body import Body
from flowtap_store.model.field_path import format_path
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path as FieldPath
from flowtap_store.secrets.opaque import is_opaque
from flowtap_store.units import first_few

_MOST_NAMED = 5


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
