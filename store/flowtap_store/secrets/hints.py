"""One quick scan that says what a text may hold. Most texts hold nothing, and are then not read at all."""

from functools import cached_property, lru_cache
from typing import Any

import re2

from flowtap_store.secrets.names import name_hint
from flowtap_store.secrets.shapes import shape_hints
from flowtap_store.settings import settings

NAMES = "names"
ESCAPES = "escapes"


class Hints:
    """The hints of all names and shapes, under one choice of settings."""

    def __init__(self, masked: tuple[str, ...], spared: tuple[str, ...], masks_personal: bool) -> None:
        self._patterns = shape_hints(masks_personal) | {
            NAMES: name_hint(masked + spared, masks_personal),
            ESCAPES: r"%[0-7][0-9a-fA-F]|\\|&#?\w{1,6};",
        }
        self._names = list(self._patterns)
        self._set = re2.Set.SearchSet()
        for pattern in self._patterns.values():
            self._set.Add(pattern.encode())
        self._set.Compile()

    @cached_property
    def name_pattern(self) -> Any:
        """Finds the hints of names in UTF-8."""
        return re2.compile(self._patterns[NAMES].encode())

    def in_text(self, text: str) -> list[str]:
        """Return what a text may hold: the names of shapes, `NAMES` and `ESCAPES`."""
        indexes = self._set.Match(text.encode("utf-8", "replace"))
        if not indexes:
            return []
        return [self._names[index] for index in sorted(indexes)]


_cached_hints = lru_cache(maxsize=4)(Hints)


def current_hints() -> Hints:
    """Return the hints under the user's settings. Equal settings give the same object."""
    chosen = settings()
    return _cached_hints(chosen.mask_names, chosen.spare_names, chosen.mask_personal)
