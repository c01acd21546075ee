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
        separator = "" if not text else "\n" if text.endswith("\n") else "\n\n"
        return text + separator + tomlkit.dumps(nested(entry, values))

    def set_command(self, text: str, entry: Keys, words: list[str]) -> str:
        return _edit(text, entry, lambda server: server.update(command=words[0], args=words[1:]))

    # Arrays are rebuilt from their text, since tomlkit's own insertion and deletion do not undo each other.

    def wrap(self, text: str, entry: Keys, launcher: list[str]) -> str:
        def change(server: Any) -> None:
            words = [*(tomlkit.string(word).as_string() for word in launcher[1:]), server["command"].as_string()]
            inside = server["args"].as_string()[1:] if "args" in server else "]"
            if server.get("args"):
                gap = inside.removesuffix(inside.lstrip())
                array = "[" + gap + f",{gap or ' '}".join([*words, inside.lstrip()])
            else:
                array = f"[{', '.join(words)}{inside}"
            server["command"], server["args"] = launcher[0], tomlkit.array(array)

        return _edit(text, entry, change)

    def unwrap(self, text: str, entry: Keys, count: int, *, keep_empty_args: bool) -> str:
        def change(server: Any) -> None:
            args = server["args"]
            words = [word.as_string() for word in args[:count]]
            server["command"] = tomlkit.value(words[-1])
            ours = re.compile(r"(\[\s*)" + r"\s*,\s*".join(map(re.escape, words)) + r"(?:\s*,\s*)?")
            if len(args) == count and not keep_empty_args:
                del server["args"]
            elif found := ours.match(array := args.as_string()):
                server["args"] = tomlkit.array(found[1] + array[found.end() :])
            else:  # The user has put comments between them.
                del args[:count]

        return _edit(text, entry, change)


def _edit(text: str, entry: Keys, change: Callable[[Any], None]) -> str:
    ending = "" if text.endswith("\n") else "\n"  # tomlkit may add one, and it has to go again.
    pieces = []
    for section, values in _sections(text + ending):
        if "command" in table_at(values, entry):
            document: Any = tomlkit.parse(section)
            change(reduce(getitem, entry, document))
            section = document.as_string()
        pieces.append(section)
    return "".join(pieces).removesuffix(ending)


def _sections(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The text from each table header to the next, with its values."""
    section = ""
    for piece in _BEFORE_HEADER.split(text):
        section += piece
        try:
            values = tomllib.loads(section)
        except tomllib.TOMLDecodeError:
            continue  # That bracket was inside a string or an array.
        yield section, values
        section = ""
