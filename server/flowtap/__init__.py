"""flowtap: whole, small and safe answers about an app's network traffic.

    import flowtap

    with flowtap.open() as traffic:
        for flow in traffic.flows("status:5xx"):
            print(flow.url, flow["response.body"])

Names load on first use, because the pytest plugin and the stdio relay must start without the heavy ones.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowtap.api import Traffic as Traffic
    from flowtap.api import open as open
    from flowtap.api import open_recording as open_recording
    from flowtap_store.errors import FlowtapError as FlowtapError
    from flowtap_store.filter.filter import Filter as Filter
    from flowtap_store.model.flow import Flow as Flow

_DEFINING_MODULES = {
    "Filter": "flowtap_store.filter.filter",
    "Flow": "flowtap_store.model.flow",
    "FlowtapError": "flowtap_store.errors",
    "Traffic": "flowtap.api",
    "open": "flowtap.api",
    "open_recording": "flowtap.api",
}
__all__ = ["Filter", "Flow", "FlowtapError", "Traffic", "open", "open_recording"]


def __getattr__(name: str) -> Any:
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module 'flowtap' has no attribute {name!r}")
    return getattr(import_module(_DEFINING_MODULES[name]), name)
