"""The server entries of config files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from flowtap.clients.catalog import known_clients
from flowtap.clients.config_file import ConfigFile
from flowtap.clients.launcher import recorder_length
from flowtap.clients.syntax import Keys, table_at
from flowtap_store.errors import RefusedError

_PROJECTS = "projects"
"""Where Claude Code keeps each project's own servers, under the project's path."""
_IN_SETTINGS = ("mcp", "servers")
"""Where VS Code's settings.json and workspace files may still have them."""


@dataclass(frozen=True)
class Server:
    file: ConfigFile
    keys: Keys
    entry: dict[str, Any] = field(repr=False)

    @property
    def name(self) -> str:
        return self.keys[-1]

    @property
    def project(self) -> str | None:
        return self.keys[1] if self.keys[0] == _PROJECTS else None

    @property
    def place(self) -> str:
        return f"{self.file.path} (project {self.project})" if self.project else str(self.file.path)

    @property
    def words(self) -> list[str] | None:
        """Its command line, if it has a well-formed one."""
        command, args = self.entry.get("command"), self.entry.get("args", [])
        return [command, *args] if command and isinstance(command, str) and isinstance(args, list) else None

    @property
    def recorder(self) -> list[str]:
        """The words that `attach` has put in front of its command line."""
        return self.words[: recorder_length(self.words)] if self.words else []


@dataclass(frozen=True)
class Survey:
    servers: list[Server]
    problems: list[str]
    """One for each file that could not be read."""


def survey(paths: Iterable[Path]) -> Survey:
    servers: list[Server] = []
    problems, seen = [], set()
    for path in paths:
        try:
            file = ConfigFile.load(path)
            if (real := path.resolve()) not in seen:  # Clients may share one file through links.
                seen.add(real)
                servers += servers_in(file)
        except RefusedError as error:
            problems.append(str(error))
    return Survey(servers, problems)


def servers_in(file: ConfigFile) -> Iterator[Server]:
    sections: list[Keys] = [(name,) for name in dict.fromkeys(client.section for client in known_clients())]
    sections.append(_IN_SETTINGS)
    sections += [(_PROJECTS, project, "mcpServers") for project in table_at(file.values, (_PROJECTS,))]
    for section in sections:
        for name, entry in table_at(file.values, section).items():
            if isinstance(entry, dict):
                yield Server(file, (*section, name), entry)


def in_effect(namesakes: list[Server]) -> list[Server]:
    """Of each file's entries, the current project's beats the user's, which beats those of other projects."""
    chosen = []
    for file, group in groupby(namesakes, lambda server: server.file):
        servers, current = list(group), _current_project(file)
        local = [server for server in servers if server.project and Path(server.project) == current]
        users = [server for server in servers if not server.project]
        chosen += local or users or servers
    return chosen


def _current_project(file: ConfigFile) -> Path | None:
    here, projects = Path.cwd(), {Path(project) for project in table_at(file.values, (_PROJECTS,))}
    return next((folder for folder in (here, *here.parents) if folder in projects), None)
