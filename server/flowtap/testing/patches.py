"""Temporary wrappers around functions of the standard library.

Child processes load this module too, so it keeps to the standard library of Python 3.9.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

_INHERITED = object()


class Patches:
    """A set of wrappers. Unlike pytest's `MonkeyPatch`, undoing it keeps the patches that others made later."""

    def __init__(self) -> None:
        self._undone = False
        self._made: list[tuple[Any, str, Any, Any]] = []

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Have `owner.name(...)` call `wrapper(original, ...)`."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            if self._undone:  # Another patch still refers to this one.
                return original(*arguments, **options)
            return wrapper(original, *arguments, **options)

        if isinstance(owner, ModuleType):
            replacement.__module__ = owner.__name__  # So that pickle finds it, as for `pool.map(os.system, ...)`.
        self._made.append((owner, name, vars(owner).get(name, _INHERITED), replacement))
        setattr(owner, name, replacement)

    def undo(self) -> None:
        self._undone = True
        for owner, name, before, replacement in reversed(self._made):
            if vars(owner).get(name) is not replacement:
                continue
            if before is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, before)
