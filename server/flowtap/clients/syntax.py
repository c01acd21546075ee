"""What a config file's syntax must offer. Every edit leaves all other text as it was."""

from typing import Any, Protocol

type Keys = tuple[str, ...]
"""The keys that lead from the top of a file to one of its values."""


class Syntax(Protocol):
    def read(self, text: str) -> Any:
        """Parse the text.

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


def table_at(values: dict[str, Any], keys: Keys) -> dict[str, Any]:
    """Return the table that the keys lead to, or an empty one if they lead to no table."""
    for key in keys:
        child = values.get(key)
        if not isinstance(child, dict):
            return {}
        values = child
    return values


def nested(keys: Keys, value: Any) -> Any:
    """Wrap a value in one table for each key: `{"a": {"b": value}}`."""
    for key in reversed(keys):
        value = {key: value}
    return value
