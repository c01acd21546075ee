"""Python runs this when it starts as the child of a test with the `recording` marker. See `child_processes`.

The child may be another Python, without flowtap. So the few modules that it needs are loaded by their folder.
"""

import importlib
import os
import sys
import types
from pathlib import Path

_FOLDER = Path(__file__).parent


def _set_up() -> None:
    package = types.ModuleType("_flowtap_testing")
    package.__path__ = [str(_FOLDER.parent)]
    sys.modules[package.__name__] = package
    child_processes = importlib.import_module(f"{package.__name__}.child_processes")
    settings = os.environ.get(child_processes.SETTINGS_VARIABLE)
    if settings:
        child_processes.set_up_this_child(settings)


def _run_hidden_sitecustomize() -> None:
    """Run the module of the same name that the child would have found without this one."""
    sys.path[:] = [entry for entry in sys.path if Path(entry) != _FOLDER]
    this_module = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


if __name__ == "sitecustomize":
    _set_up()
    _run_hidden_sitecustomize()
