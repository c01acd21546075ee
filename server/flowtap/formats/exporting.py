"""The formats that flows can be exported in. Flows arrive here masked, or revealed on purpose."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import BinaryIO

from flowtap_store.errors import choose
from flowtap_store.model.flow import Flow


@dataclass(frozen=True)
class ExportFormat:
    name: str
    suffix: str
    writer: str
    """Named and not imported, because some writers are slow to load."""
    is_text: bool = True


FORMATS = {
    one.name: one
    for one in (
        ExportFormat("har", ".har", "har_writing:write_har"),
        ExportFormat("chlsj", ".chlsj", "chlsj:write_chlsj"),
        ExportFormat("mitm", ".mitm", "mitm_writing:write_mitm", is_text=False),
        ExportFormat("curl", ".sh", "curl:write_curl"),
        ExportFormat("python", ".py", "python:write_python"),
        ExportFormat("openapi", ".json", "openapi:write_openapi"),
    )
}


def export_format(name: str) -> ExportFormat:
    """
    Raises:
        UsageError: There is no such format.
    """
    return FORMATS[choose("format", name, FORMATS)]


def export_flows(flows: Iterable[Flow], format: str, out: BinaryIO) -> int:
    """Write flows one at a time, and return how many there were."""
    write: Callable[[Iterable[Flow], BinaryIO], None] = resolve_name(f"{__package__}.{export_format(format).writer}")
    count = 0

    def counting() -> Iterator[Flow]:
        nonlocal count
        for flow in flows:
            count += 1
            yield flow

    write(counting(), out)
    return count
