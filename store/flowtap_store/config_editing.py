"""Editing the config file. Comments and layout are kept, and the file is backed up before entries are removed."""

from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import ParseError, TOMLKitError

from flowtap_store.atomic_files import write_atomically, write_backup
from flowtap_store.config_keys import UnknownEntry, unknown_entries
from flowtap_store.errors import UsageError
from flowtap_store.settings import config_file, data_folder, known_keys


def read_document() -> tomlkit.TOMLDocument:
    """Read the file as it is, unknown entries included.

    Raises:
        UsageError: It cannot be read, or is not TOML.
    """
    path = config_file()
    try:
        return tomlkit.parse(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return tomlkit.document()
    except ParseError as error:
        problem = f"line {error.line} is not valid TOML"  # Its own message may quote a password.
    except (OSError, ValueError, TOMLKitError) as error:
        problem = str(error)
    raise UsageError(f"Cannot read {path}: {problem}. Mend it, or run `flowtap config reset`.")


def write_document(document: tomlkit.TOMLDocument) -> None:
    """Replace the file in one step, since a running server may be reading it."""
    path = config_file()
    try:
        write_atomically(path, tomlkit.dumps(document).encode())
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Use environment variables instead.") from None


def find_unknown_entries() -> list[UnknownEntry]:
    """Return the entries of the file that are no settings."""
    return unknown_entries(read_document().unwrap(), known_keys())


def remove_entries(entries: list[UnknownEntry]) -> Path:
    """Take entries out of the file, and return the backup."""
    document = read_document()
    for entry in entries:
        table: Any = document
        for name in entry.keys[:-1]:
            table = table[name]
        del table[entry.keys[-1]]
    backup = _back_up()
    write_document(document)
    return backup


def delete_config_file() -> Path:
    """Delete the file, even if it is not TOML, and return the backup."""
    path = config_file()
    backup = _back_up()
    try:
        path.unlink()
    except OSError as error:
        raise UsageError(f"Cannot delete {path}: {error.strerror}. Check its permissions.") from None
    return backup


def _back_up() -> Path:
    """Copy the file into the data folder. It may hold a password, and its own folder may be in a repository."""
    path = config_file()
    try:
        return write_backup(data_folder() / "backups", path.name, path.read_bytes())
    except OSError as error:
        raise UsageError(
            f"{path} was left alone, as it cannot be backed up: {error}. Check the permissions and free space."
        ) from None
