"""Copies of config files as they were before each edit.

They hold the servers' credentials, so they are private, and are not put beside a file that a project may commit.
"""

import hashlib
import os
import time
from pathlib import Path

from flowtap_store.private_files import create_private_file
from flowtap_store.settings import data_folder

_ORIGIN = "origin"
"""The file, in each folder of copies, that holds the config's path."""


def back_up(config: Path, content: bytes) -> Path:
    folder = _folder(config)
    if not (folder / _ORIGIN).exists():
        with create_private_file(folder / _ORIGIN) as origin:
            origin.write(os.fsencode(config))
    copy = folder / f"{time.time_ns()}-{config.name}"
    with create_private_file(copy) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return copy


def backups_of(config: Path) -> list[Path]:
    """Newest first."""
    return sorted(_folder(config).glob("*-*"), reverse=True)


def edited_configs() -> list[Path]:
    """Every file that was ever edited, in whichever project."""
    return sorted(Path(os.fsdecode(origin.read_bytes())) for origin in _root().glob(f"*/{_ORIGIN}"))


def _root() -> Path:
    return data_folder() / "backups"


def _folder(config: Path) -> Path:
    return _root() / hashlib.sha256(os.fsencode(os.path.realpath(config))).hexdigest()[:12]
