"""Making an edit, and reporting it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tomlkit.exceptions import TOMLKitError

from flowtap.clients.config_file import ConfigFile
from flowtap.clients.syntax import Keys
from flowtap_store.errors import RefusedError


@dataclass(frozen=True)
class ServerOutcome:
    server: str
    place: str
    changed: bool
    backup: Path | None = None


@dataclass(frozen=True)
class EditReport:
    outcomes: list[ServerOutcome]
    problems: list[str] = field(default_factory=list)
    """Why other files were left alone."""


def checked_edit(file: ConfigFile, keys: Keys, entry: dict[str, Any], edit: Callable[[str], str]) -> ConfigFile:
    """Apply an edit that should leave `entry` at `keys`, and check that it did that and nothing else.

    Raises:
        RefusedError: The result would not mean what was intended.
    """
    intended = _with_entry(file.values, keys, entry)
    with suppress(TOMLKitError, RefusedError, ValueError):
        result = file.with_text(edit(file.text))
        if result.values == intended:
            return result
    raise RefusedError(f"{file.path} cannot be edited without harm, so it was left alone. Edit {keys[-1]!r} by hand.")


def _with_entry(table: dict[str, Any], keys: Keys, entry: dict[str, Any]) -> dict[str, Any]:
    if not keys:
        return entry
    return table | {keys[0]: _with_entry(table.get(keys[0], {}), keys[1:], entry)}
