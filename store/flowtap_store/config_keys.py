"""Finding the entries of a config file that flowtap would not read.

Messages name keys and tables, but never a value: it may be a password.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowtap_store.errors import closest_match

type KnownKeys = Mapping[str, Sequence[str]]
"""The keys of each table, in lower case."""

_MAX_NAME_LENGTH = 80


@dataclass(frozen=True)
class UnknownEntry:
    """An entry of the config file that is no setting."""

    keys: tuple[str, ...]
    """A table and a key in it, or one name at the top of the file."""
    problem: str
    """What is wrong, and what was probably meant."""

    @property
    def name(self) -> str:
        return ".".join(self.keys)

    def describe(self, file: Path) -> str:
        """Return the problem, and the ways to fix it."""
        name = shlex.quote(self.name[:_MAX_NAME_LENGTH])
        return f"{self.problem} Mend {file}, or remove the entry with `flowtap config reset {name}`."


def unknown_entries(config: Mapping[str, Any], known: KnownKeys) -> list[UnknownEntry]:
    """List the unknown tables, the unknown keys, and the keys that are outside their table."""
    found = []
    for name, value in config.items():
        shown = name[:_MAX_NAME_LENGTH]
        if name in known and isinstance(value, dict):
            for key in value:
                if key.lower() not in known[name]:
                    problem = f"Unknown key {key[:_MAX_NAME_LENGTH]!r} in [{name}]. {_key_advice(key, name, known)}"
                    found.append(UnknownEntry((name, key), problem))
        elif name in known:
            found.append(UnknownEntry((name,), f"{name!r} must be a table. Write [{name}] above its keys."))
        elif isinstance(value, dict):
            found.append(UnknownEntry((name,), f"Unknown table [{shown}]. {_table_advice(name, known)}"))
        else:
            advice = _key_advice(name, None, known)
            found.append(UnknownEntry((name,), f"The key {shown!r} is outside any table. {advice}"))
    return found


def _table_advice(name: str, known: KnownKeys) -> str:
    closest = closest_match(name[:_MAX_NAME_LENGTH].lower(), known)
    if closest:
        return f"Did you mean [{closest}]?"
    tables = " and ".join(f"[{table}]" for table in known)
    return f"The tables are {tables}."


def _key_advice(key: str, table: str | None, known: KnownKeys) -> str:
    table_of: dict[str, str] = {}
    for known_table, keys in known.items():
        table_of |= dict.fromkeys(keys, known_table)
    meant = _closest_key(key, known)
    if meant is None:
        return "`flowtap config show` lists the settings."
    if meant == key.lower():
        return f"It belongs in [{table_of[meant]}]."
    if table_of[meant] == table:
        return f"Did you mean {meant!r}?"
    return f"Did you mean {meant!r} in [{table_of[meant]}]?"


def _closest_key(key: str, known: KnownKeys) -> str | None:
    """Return the key that was meant. It may be written as in the environment or in `flowtap config set`."""
    wanted = re.sub(r"[-. ]", "_", key[:_MAX_NAME_LENGTH].lower())
    choices: list[str] = []
    for table, keys in known.items():
        wanted = wanted.removeprefix(f"{table}_")  # As in CHARLES_PROXY_PORT.
        choices += keys
    for choice in choices:
        if f"_{choice}".endswith(f"_{wanted}"):  # As in `port`, for `proxy_port`.
            return choice
    return closest_match(wanted, choices)
