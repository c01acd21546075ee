"""The command lines with which a client starts flowtap. Clients have their own PATH and folder, so all is absolute."""

import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Self

from flowtap_store.db.database import Database
from flowtap_store.db.public_url import remove_passwords
from flowtap_store.settings import settings

_AS_MODULE = ["-P", "-m", "flowtap"]
_OPTIONS_WITH_VALUE = ("--db", "--name")


@dataclass(frozen=True)
class Launcher:
    program: list[str]
    store: str
    lacks_password: bool
    """The store's URL had one. It is left out, since other users can read a command line."""

    @classmethod
    def for_store(cls, db: str | None) -> Self:
        script = shutil.which("flowtap", path=sysconfig.get_path("scripts"))
        program = [sys.executable, *_AS_MODULE]
        if script:
            program = [script]
        location = db or settings().db
        path = Database(location).path
        if path:
            return cls(program, str(path), lacks_password=False)
        url, had_password = remove_passwords(location)
        return cls(program, url, lacks_password=had_password)

    def create_store(self) -> None:
        """Create the store's file, unless it is the default one. The server would refuse a missing file as a typo."""
        database = Database(self.store)
        if database.path and self.store != settings().db:
            database.open()
            database.close()

    def server_command(self) -> list[str]:
        return [*self.program, "serve", "--db", self.store]

    def recorder_command(self, name: str) -> list[str]:
        """Return the words to put in front of a server's own command line."""
        return [*self.program, "run", "--db", self.store, "--name", name, "--"]


def recorder_length(words: list[str]) -> int:
    """Count the words of a `flowtap run … --` in front of a server's command line. 0 if there is none.

    Users write such lines by hand too, in other forms than `Launcher` does.
    """
    start = _program_length(words)
    if not start:
        return 0
    commands: list[str] = []
    rest = enumerate(words[start:-1], start + 1)
    for length, word in rest:
        if word == "--":
            return length if commands == ["run"] else 0
        if word in _OPTIONS_WITH_VALUE:
            next(rest, None)
        elif not str(word).startswith("-"):
            commands.append(word)
    return 0


def _program_length(words: list[str]) -> int:
    """Count the words that start flowtap. 0 if they start something else."""
    program = PureWindowsPath(words[0]).stem.lower()
    if program == "flowtap":
        return 1
    if program == "uvx" and words[1:2] == ["--from"] and words[3:4] == ["flowtap"]:
        return 4
    for ending in (_AS_MODULE, _AS_MODULE[1:]):
        if words[1 : len(ending) + 1] == ending:
            return len(ending) + 1
    return 0
