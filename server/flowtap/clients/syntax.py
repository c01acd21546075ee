"""What a config file's syntax must offer. Every edit leaves all other text as it was."""

from typing import Any, Protocol

type Keys = tuple[str, ...]
"""The way from the top of a file to one of its values."""


class Syntax(Protocol):
    def read(self, text: str) -> Any:
        """
        Raises:
            ValueError: The text is malformed, or repeats a key. The message says where.
        """

    def add(self, text: str, entry: Keys, values: Any) -> str:
        """Add an entry or a key of one, and the tables that lead to it."""

    def set_command(self, text: str, entry: Keys, words: list[str]) -> str:
        """Replace an entry's `command` and `args`."""

    def wrap(self, text: str, entry: Keys, launcher: list[str]) -> str:
        """Put words in front of an entry's `command` and `args`."""

    def unwrap(self, text: str, entry: Keys, count: int, *, keep_empty_args: bool) -> str:
        """Take away the first `count` words: the exact inverse of `wrap`."""


def table_at(values: Any, keys: Keys) -> dict[str, Any]:
    """Empty if the keys lead nowhere, or to something else."""
    for key in keys:
        values = values.get(key) if isinstance(values, dict) else None
    return values if isinstance(values, dict) else {}


def nested(keys: Keys, value: Any) -> Any:
    return {keys[0]: nested(keys[1:], value)} if keys else value
