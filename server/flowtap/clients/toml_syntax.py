"""TOML, as Codex has it.

tomlkit gathers tables that a file has scattered, so it is given only the one section that an edit concerns.
"""

import re
import tomllib
from collections.abc import Callable, Iterator
from functools import reduce
from operator import getitem
from typing import Any

import tomlkit

from flowtap.clients.syntax import Keys, nested, table_at

_BEFORE_HEADER = re.compile(r"^(?=[ \t]*\[)", re.MULTILINE)


class TomlSyntax:
    def read(self, text: str) -> Any:
        return tomllib.loads(text)

    def add(self, text: str, entry: Keys, values: Any) -> str:
        if text:
            text = text.removesuffix("\n") + "\n\n"
        return text + tomlkit.dumps(nested(entry, values))

    def set_command(self, text: str, entry: Keys, words: list[str]) -> str:
        return _edit(text, entry, lambda server: server.update(command=words[0], args=words[1:]))

    # Arrays are rebuilt from their text, since tomlkit's own insertion and deletion do not undo each other.

    def wrap(self, text: str, entry: Keys, launcher: list[str]) -> str:
        def change(server: Any) -> None:
            words = [*(tomlkit.string(word).as_string() for word in launcher[1:]), server["command"].as_string()]
            after_bracket = "]"
            if "args" in server:
                after_bracket = server["args"].as_string().removeprefix("[")
            if server.get("args"):
                old_items = after_bracket.lstrip()
                gap = after_bracket.removesuffix(old_items)  # The new items are laid out like the first old one.
                separator = "," + (gap or " ")
                array = "[" + gap + separator.join([*words, old_items])
            else:
                array = "[" + ", ".join(words) + after_bracket
            server["command"] = launcher[0]
            server["args"] = tomlkit.array(array)

        return _edit(text, entry, change)

    def unwrap(self, text: str, entry: Keys, count: int, *, keep_empty_args: bool) -> str:
        def change(server: Any) -> None:
            args = server["args"]
            words = [word.as_string() for word in args[:count]]
            server["command"] = tomlkit.value(words[-1])
            array = args.as_string()
            words_pattern = r"\s*,\s*".join(map(re.escape, words))
            found = re.match(rf"(\[\s*){words_pattern}(?:\s*,\s*)?", array)
            if len(args) == count and not keep_empty_args:
                del server["args"]
            elif found:
                server["args"] = tomlkit.array(found[1] + array[found.end() :])
            else:  # The user has put comments between them.
                del args[:count]

        return _edit(text, entry, change)


def _edit(text: str, entry: Keys, change: Callable[[Any], None]) -> str:
    """Apply `change` to the entry's table, and leave all other sections as they are."""
    added_newline = ""
    if not text.endswith("\n"):
        added_newline = "\n"  # tomlkit may add one, so it is added here and removed at the end.
    pieces = []
    for section, values in _sections(text + added_newline):
        if "command" in table_at(values, entry):
            document: Any = tomlkit.parse(section)
            change(reduce(getitem, entry, document))
            section = document.as_string()
        pieces.append(section)
    return "".join(pieces).removesuffix(added_newline)


def _sections(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the text from each table header to the next, with its values."""
    section = ""
    for piece in _BEFORE_HEADER.split(text):
        section += piece
        try:
            values = tomllib.loads(section)
        except tomllib.TOMLDecodeError:
            continue  # That bracket was inside a string or an array.
        yield section, values
        section = ""
