"""Finding the entries of a config file that flowtap would not read.

Messages name keys and tables, but never a value: it may be a password.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

type KnownKeys = Mapping[str, Sequence[str]]
"""The keys of each table, in lower case."""

_LONGEST_NAME = 80


@dataclass(frozen=True)
class UnknownEntry:
    keys: tuple[str, ...]
    """A table and a key in it, or one name at the top of the file."""
    problem: str
    """What is wrong, and what was probably meant."""

    @property
    def name(self) -> str:
        return ".".join(self.keys)

    def describe(self, file: Path) -> str:
        """The problem, and the ways to mend it."""
        name = shlex.quote(self.name[:_LONGEST_NAME])
        return f"{self.problem} Mend {file}, or remove the entry with `flowtap config reset {name}`."


def unknown_entries(config: Mapping[str, Any], known: KnownKeys) -> list[UnknownEntry]:
    """List the unknown tables, the unknown keys, and the keys that are outside their table."""
    found = []
    for name, value in config.items():
        shown = name[:_LONGEST_NAME]
        if name in known and isinstance(value, dict):
            for key in value:
                if key.lower() not in known[name]:
                    problem = f"Unknown key {key[:_LONGEST_NAME]!r} in [{name}]. {_key_advice(key, name, known)}"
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
    closest = get_close_matches(name[:_LONGEST_NAME].lower(), known, n=1)
    if closest:
        return f"Did you mean [{closest[0]}]?"
    return f"The tables are {' and '.join(f'[{table}]' for table in known)}."


def _key_advice(key: str, table: str | None, known: KnownKeys) -> str:
    table_of = {known_key: known_table for known_table, keys in known.items() for known_key in keys}
    meant = _closest_key(key, known)
    if meant is None:
        return "`flowtap config show` lists the settings."
    if meant == key.lower():
        return f"It belongs in [{table_of[meant]}]."
    if table_of[meant] == table:
        return f"Did you mean {meant!r}?"
    return f"Did you mean {meant!r} in [{table_of[meant]}]?"


def _closest_key(key: str, known: KnownKeys) -> str | None:
    """Allow for the spellings of the environment and of `flowtap config set`: CHARLES_PROXY_PORT, and port."""
    wanted = re.sub(r"[-. ]", "_", key[:_LONGEST_NAME].lower())
    for table in known:
        wanted = wanted.removeprefix(f"{table}_")
    choices = [choice for keys in known.values() for choice in keys]
    same_ending = [choice for choice in choices if f"_{choice}".endswith(f"_{wanted}")]
    closest = same_ending or get_close_matches(wanted, choices, n=1)
    return closest[0] if closest else None
