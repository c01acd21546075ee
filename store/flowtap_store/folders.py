"""Choosing flowtap's data folder and config folder, so that all of a user's processes choose the same.

MCP clients start the server without the XDG_* variables, so those cannot decide. The folders are the platform's
defaults, with one exception: flowtap 0.1.0 obeyed the variables, and may have left its files where they point.

- The first process that sees such files chooses between their folder and the default one.
- It records the choice in the default data folder, where every process can find it.
- The choice holds for as long as the chosen folder exists. No file is ever moved or deleted.
"""

import json
import os
import sys
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from flowtap_store.atomic_files import write_atomically
from flowtap_store.db.backends.sqlite_files import may_hold_flows

STORE_NAME = "flowtap.db"
CONFIG_NAME = "config.toml"


@dataclass(frozen=True)
class FolderChoice:
    """The folder that flowtap uses."""

    used: Path
    unused: Path | None = None
    """The other folder, if there were two to choose from."""


def choose_data_folder() -> FolderChoice:
    """Return the XDG folder if it exists, unless only the default one holds flows.

    It need not hold a store yet: `flowtap install` may have written its path into a client's config.
    """
    xdg = _xdg_folder("XDG_DATA_HOME")
    if xdg and not os.path.isdir(xdg):  # noqa: PTH112 (pathlib's raises where it may not look)
        xdg = None
    return _choose("data", _default_folder(".local/share"), xdg, must_be_kept=_holds_flows)


def choose_config_folder() -> FolderChoice:
    """Return the XDG folder if it holds a config file, unless only the default one locks the secrets."""
    xdg = _xdg_folder("XDG_CONFIG_HOME")
    if xdg and not os.path.isfile(xdg / CONFIG_NAME):  # noqa: PTH113 (pathlib's raises where it may not look)
        xdg = None
    return _choose("config", _default_folder(".config"), xdg, must_be_kept=_locks_secrets)


def second_store_notes(open_store: Path | None) -> list[str]:
    """Name the other folder's store, if it holds flows and `open_store` is in one of the two folders."""
    choice = choose_data_folder()
    if choice.unused is None:
        return []
    used = choice.used / STORE_NAME
    unused = choice.unused / STORE_NAME
    if open_store == used and _holds_flows(choice.unused):
        return [f"The flows in a second store were not searched: {unused}. Query it with --db, or move it away."]
    if open_store == unused and _holds_flows(choice.used):
        return [f"The flows in the default store were not searched: {used}. To use it, restart without --db."]
    return []


def second_config_notes() -> list[str]:
    """Name the config file that is not read, if there is one."""
    choice = choose_config_folder()
    if choice.unused is None or not (choice.unused / CONFIG_NAME).exists():
        return []
    used = choice.used / CONFIG_NAME
    unused = choice.unused / CONFIG_NAME
    return [f"A second config file is not read: {unused}. Copy what you need into {used}, and delete it."]


def _choose(kind: str, default: Path, xdg: Path | None, must_be_kept: Callable[[Path], bool]) -> FolderChoice:
    record = _default_folder(".local/share") / f"{kind}-folder.json"
    recorded = _read_choice(record)
    if recorded:
        return recorded
    if xdg is None or xdg.resolve() == default.resolve():
        return FolderChoice(default)
    if must_be_kept(default) and not must_be_kept(xdg):
        choice = FolderChoice(used=default, unused=xdg)
    else:
        choice = FolderChoice(used=xdg, unused=default)
    with suppress(OSError):  # In a read-only home, this process still finds its files.
        write_atomically(record, json.dumps({"used": str(choice.used), "unused": str(choice.unused)}).encode())
    return choice


def _read_choice(record: Path) -> FolderChoice | None:
    """Return the recorded choice. None if there is no record, it is damaged, or its folder is gone."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        folders = json.loads(record.read_bytes())
        choice = FolderChoice(Path(folders["used"]), Path(folders["unused"]))
        if choice.used.is_dir():
            return choice
    return None


def _default_folder(on_linux: str) -> Path:
    """Return the platform's folder. platformdirs cannot be told to ignore XDG_*, so it is asked only on Windows."""
    if sys.platform == "win32":
        import platformdirs

        return platformdirs.user_data_path("flowtap", appauthor=False)
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/flowtap"
    return Path.home() / on_linux / "flowtap"


def _xdg_folder(variable: str) -> Path | None:
    base = Path(os.environ.get(variable, ""))
    if sys.platform == "win32" or not base.is_absolute():  # The XDG specification says to ignore a relative path.
        return None
    return base / "flowtap"


def _holds_flows(folder: Path) -> bool:
    return may_hold_flows(folder / STORE_NAME)


def _locks_secrets(folder: Path) -> bool:
    try:
        table = tomllib.loads((folder / CONFIG_NAME).read_text(encoding="utf-8-sig")).get("flowtap")
    except (OSError, ValueError):
        return False
    if not isinstance(table, dict):
        return False
    return any(key.lower() == "secrets" and str(value).lower() == "locked" for key, value in table.items())
