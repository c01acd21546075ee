"""Copies of config files as they were before each edit.

They hold the servers' credentials, so they are private, and are not put beside a file that a project may commit.
"""

import hashlib
import os
from pathlib import Path

from flowtap_store.atomic_files import write_atomically, write_backup
from flowtap_store.settings import data_folder

_PATH_FILE = "origin"
"""The file, in each folder of copies, that holds the config's path."""


def back_up(config: Path, content: bytes) -> Path:
    folder = _folder(config)
    if not (folder / _PATH_FILE).exists():
        write_atomically(folder / _PATH_FILE, os.fsencode(config))
    return write_backup(folder, config.name, content)


def backups_of(config: Path) -> list[Path]:
    """Return the backups of a config file, newest first."""
    return sorted(_folder(config).glob("[0-9]*-*"), reverse=True)


def edited_configs() -> list[Path]:
    """Return every config file that flowtap has edited, in any project."""
    return sorted(Path(os.fsdecode(path_file.read_bytes())) for path_file in _root().glob(f"*/{_PATH_FILE}"))


def _root() -> Path:
    return data_folder() / "backups"


def _folder(config: Path) -> Path:
    return _root() / hashlib.sha256(os.fsencode(os.path.realpath(config))).hexdigest()[:12]
