"""Importing without the garbage collector and pydantic's search for plugins. Both would slow down every start."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_NO_PLUGINS = "PYDANTIC_DISABLE_PLUGINS"


@contextmanager
def quick_imports() -> Iterator[None]:
    """Pause the collector for a block of imports. Modules last until the exit, so it also skips them from then on.

    The models that the block defines get no plugins. Looking for those reads every installed package's metadata.
    """
    sets_variable = _NO_PLUGINS not in os.environ
    gc.disable()
    if sets_variable:
        os.environ[_NO_PLUGINS] = "__all__"
    try:
        yield
    finally:
        if sets_variable:
            del os.environ[_NO_PLUGINS]  # A captured program must not inherit it.
        gc.freeze()
        gc.enable()
