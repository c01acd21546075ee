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
        if self.keys[0] == _PROJECTS:
            return self.keys[1]
        return None

    @property
    def place(self) -> str:
        if self.project:
            return f"{self.file.path} (project {self.project})"
        return str(self.file.path)

    @property
    def words(self) -> list[str] | None:
        """Its command line, if it has a well-formed one."""
        command = self.entry.get("command")
        args = self.entry.get("args", [])
        if command and isinstance(command, str) and isinstance(args, list):
            return [command, *args]
        return None

    @property
    def recorder(self) -> list[str]:
        """The words that `attach` has put in front of its command line."""
        if not self.words:
            return []
        return self.words[: recorder_length(self.words)]


@dataclass(frozen=True)
class FoundServers:
    servers: list[Server]
    problems: list[str]
    """One for each file that could not be read."""


def find_servers(paths: Iterable[Path]) -> FoundServers:
    servers: list[Server] = []
    problems = []
    seen = set()
    for path in paths:
        try:
            file = ConfigFile.load(path)
            real_path = path.resolve()
            if real_path not in seen:  # Clients may share one file through links.
                seen.add(real_path)
                servers += servers_in(file)
        except RefusedError as error:
            problems.append(str(error))
    return FoundServers(servers, problems)


def servers_in(file: ConfigFile) -> Iterator[Server]:
    sections: list[Keys] = [(name,) for name in dict.fromkeys(client.section for client in known_clients())]
    sections.append(_IN_SETTINGS)
    sections += [(_PROJECTS, project, "mcpServers") for project in table_at(file.values, (_PROJECTS,))]
    for section in sections:
        for name, entry in table_at(file.values, section).items():
            if isinstance(entry, dict):
                yield Server(file, (*section, name), entry)


def in_effect(same_name: list[Server]) -> list[Server]:
    """Choose the entries that apply in each file: the current project's, else the user's, else other projects'."""
    chosen = []
    for file, group in groupby(same_name, lambda server: server.file):
        servers = list(group)
        current = _current_project(file)
        of_project = [server for server in servers if server.project and Path(server.project) == current]
        of_user = [server for server in servers if not server.project]
        chosen += of_project or of_user or servers
    return chosen


def _current_project(file: ConfigFile) -> Path | None:
    here = Path.cwd()
    projects = {Path(project) for project in table_at(file.values, (_PROJECTS,))}
    return next((folder for folder in (here, *here.parents) if folder in projects), None)
