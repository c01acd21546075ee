"""Anchors: short pieces of secrets, by which a text finds the few stored secrets that it may hold.

An anchor is part of every form in which `KnownValues` searches for a stored secret.
"""

import re
from urllib.parse import unquote

from flowtap_store.secrets.known_values import MIN_LENGTH, decode_any_base64
from flowtap_store.secrets.spans import escape_layers
from flowtap_store.secrets.wrapped_lines import Unwrapped

_RUN = re.compile(rf"[A-Za-z0-9_.~/=-]{{{MIN_LENGTH},}}")
_PERCENT_ESCAPE = re.compile(r"%[0-9a-fA-F]{2}")


def anchor_of(secret: str) -> str | None:
    """Return the anchor of a secret. None means that no text can find it, so that it must always be loaded."""
    if len(secret) < MIN_LENGTH:
        return ""  # It is never searched for.
    runs: list[str] = _RUN.findall(_PERCENT_ESCAPE.sub(" ", secret))
    if not runs or not unquote(secret).isascii():  # Such a secret changes which escapes are undone in every text.
        return None
    return max(runs, key=len)[-MIN_LENGTH:]  # Tokens of one kind tend to start alike.


def anchors_in(text: str, *, ascii_only: bool) -> set[str]:
    """Return the pieces of a text that could be anchors, under every layer of its escapes and in its base64."""
    anchors: set[str] = set()
    for layer in escape_layers(text, ascii_only=ascii_only):
        unwrapped = Unwrapped(layer).text
        for run in _RUN.findall(f"{unwrapped} {decode_any_base64(unwrapped).decode('latin-1')}"):
            anchors.update(run[start : start + MIN_LENGTH] for start in range(len(run) - MIN_LENGTH + 1))
    return anchors
