"""The command lines with which a client starts flowtap. Clients have their own PATH and folder, so all is absolute."""

import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Self

from sqlalchemy import make_url

from flowtap_store.db.database import Database
from flowtap_store.settings import settings

_AS_MODULE = ["-P", "-m", "flowtap"]
_OPTIONS_WITH_VALUE = ("--db", "--name")
_PASSWORD_PARAMETERS = ("password", "sslpassword")


@dataclass(frozen=True)
class Launcher:
    program: list[str]
    store: str
    lacks_password: bool
    """The store's URL had one. It is left out, since other users can read a command line."""

    @classmethod
    def for_store(cls, db: str | None) -> Self:
        script = shutil.which("flowtap", path=sysconfig.get_path("scripts"))
        program = [script] if script else [sys.executable, *_AS_MODULE]
        location = db or settings().db
        if path := Database(location).path:
            return cls(program, str(path), lacks_password=False)
        url = make_url(location)
        public = url._replace(password=None).difference_update_query(_PASSWORD_PARAMETERS)
        return cls(program, public.render_as_string(), lacks_password=public != url)

    def create_store(self) -> None:
        """Create a file other than the usual store, since the server takes one that is missing for a typo."""
        database = Database(self.store)
        if database.path and self.store != settings().db:
            database.open()
            database.close()

    def serving(self) -> list[str]:
        return [*self.program, "serve", "--db", self.store]

    def recording(self, name: str) -> list[str]:
        """The server's own command line goes after this."""
        return [*self.program, "run", "--db", self.store, "--name", name, "--"]


def recorder_length(words: list[str]) -> int:
    """How many words of a command line are a `flowtap run … --` in front of a server. 0 if there is none.

    Users write such lines by hand too, in other spellings than `Launcher`'s.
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
    """How many words it takes to start flowtap. 0 if they start something else."""
    program = PureWindowsPath(words[0]).stem.lower()
    if program == "flowtap":
        return 1
    if program == "uvx" and words[1:2] == ["--from"] and words[3:4] == ["flowtap"]:
        return 4
    for ending in (_AS_MODULE, _AS_MODULE[1:]):
        if words[1 : len(ending) + 1] == ending:
            return len(ending) + 1
    return 0
