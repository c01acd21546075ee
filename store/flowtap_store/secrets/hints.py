"""One quick scan that says what a text may hold. Most texts hold nothing, and are then not read at all."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import re2

from flowtap_store.secrets.names import name_hints
from flowtap_store.secrets.shapes import COMMAND, shape_hints
from flowtap_store.settings import settings

NAMES = "names"
ESCAPES = "escapes"
_SHORT_TEXT = 60
"""Such texts, as a method or a field's name, come again and again."""


class Hints:
    """The hints of all names and shapes, under one choice of settings."""

    def __init__(self, masked: tuple[str, ...], spared: tuple[str, ...], masks_personal: bool) -> None:
        self._sure_hint, name_hint = name_hints(masked + spared, masks_personal)
        self._patterns = shape_hints(masks_personal) | {
            NAMES: f"{self._sure_hint}|{name_hint}",
            ESCAPES: r"%[0-7][0-9a-fA-F]|\\|&#?\w{1,6};",
        }
        self._names = list(self._patterns)
        self._set = re2.Set.SearchSet()
        for pattern in self._patterns.values():
            self._set.Add(pattern.encode())
        self._set.Compile()
        self._scan_short = lru_cache(maxsize=1024)(self._scan)

    @cached_property
    def name_pattern(self) -> Any:
        """Finds the hints of names in UTF-8."""
        return re2.compile(self._patterns[NAMES].encode())

    @property
    def within_strings(self) -> str:
        """One pattern for all names and shapes, but for commands, whose hint may run over a whole line."""
        return "|".join(f"(?:{hint})" for name, hint in self._patterns.items() if name not in (ESCAPES, COMMAND))

    @cached_property
    def is_sure(self) -> Callable[[bytes], bool]:
        """Says whether a match of `name_pattern` is worth a look, whatever the name around it.

        A group in that pattern could tell too, but finding where a group is takes a far slower engine.
        """
        pattern = re2.compile(self._sure_hint.encode())
        return lru_cache(maxsize=1024)(lambda hint: pattern.fullmatch(hint) is not None)

    def in_text(self, text: str) -> tuple[str, ...]:
        """Return what a text may hold: the names of shapes, `NAMES` and `ESCAPES`."""
        if len(text) > _SHORT_TEXT:
            return self._scan(text)
        return self._scan_short(text)

    def _scan(self, text: str) -> tuple[str, ...]:
        indexes = self._set.Match(text.encode("utf-8", "replace"))
        if not indexes:
            return ()
        return tuple(self._names[index] for index in sorted(indexes))


_cached_hints = lru_cache(maxsize=4)(Hints)


def current_hints() -> Hints:
    """Return the hints under the user's settings. Equal settings give the same object."""
    chosen = settings()
    return _cached_hints(chosen.mask_names, chosen.spare_names, chosen.mask_personal)
