"""Putting the recorder in front of a client's server, and taking it away again.

An attached entry still holds its whole original command line, so detaching needs no record. The backups only show
what the entry cannot: whether there was a BOM, or an empty `args`.
"""

import re
import shutil
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from flowtap.clients.backups import backups_of, edited_configs
from flowtap.clients.catalog import Client, known_clients
from flowtap.clients.changes import EditReport, ServerOutcome, checked_edit
from flowtap.clients.config_file import ConfigFile
from flowtap.clients.launcher import Launcher
from flowtap.clients.servers import FoundServers, Server, find_servers, in_effect, servers_in
from flowtap_store.errors import NotFoundError, RefusedError, UsageError, unknown

_URL_KEYS = {"url", "serverUrl", "httpUrl"}
_BARE_NAME = re.compile(r"[\w.-]+")


def attach(name: str, launcher: Launcher, *, client: Client | None = None, config: Path | None = None) -> EditReport:
    """Have the client start the server called `name` through `flowtap run`.

    Raises:
        NotFoundError: No config has such a server.
        UsageError: Several have.
        RefusedError: The entry cannot be wrapped, or its file cannot be edited.
    """
    found = find_servers(_paths(client, config))
    server, *others = in_effect(_named(name, found))
    if others:
        places = "; ".join(candidate.place for candidate in (server, *others))
        advice = "add --client CLIENT or --config PATH"
        if all(other.file is server.file for other in others):
            advice = "run this in its project's folder"
        raise UsageError(f"{name!r} is in several places: {places}. To choose one, {advice}.")
    if server.recorder:
        return EditReport([ServerOutcome(name, server.place, changed=False)], found.problems)
    file = server.file
    recorder = launcher.recorder_command(name)
    entry = server.entry | {"command": recorder[0], "args": [*recorder[1:], *_command_to_wrap(server)]}
    wrapped = checked_edit(file, server.keys, entry, lambda text: file.syntax.wrap(text, server.keys, recorder))
    backup = file.replace_with(wrapped)
    return EditReport([ServerOutcome(name, server.place, changed=True, backup=backup)], found.problems)


def detach(name: str | None = None, *, client: Client | None = None, config: Path | None = None) -> EditReport:
    """Undo `attach` for one server or for all, wherever it was done.

    Raises:
        NotFoundError: No config has such a server.
    """
    paths = _paths(client, config)
    if not client and not config:
        paths += edited_configs()
    found = find_servers(paths)
    chosen = found.servers
    if name:
        chosen = _named(name, found)
    attached = [server for server in chosen if server.recorder]
    report = EditReport([], list(found.problems))
    for file, group in groupby(attached, lambda server: server.file):
        servers = list(group)
        result = file
        try:
            for server in servers:
                result = _unwrapped(result, server)
            backup = file.replace_with(_with_original_bom(result))
        except RefusedError as error:
            report.problems.append(str(error))
        else:
            for server in servers:
                report.outcomes.append(ServerOutcome(server.name, server.place, changed=True, backup=backup))
    return report


def _paths(client: Client | None, config: Path | None) -> list[Path]:
    if config is not None:
        if not config.exists():
            raise NotFoundError(
                f"There is no file {config}. Check the path, or leave out --config to search the clients."
            )
        return [config]
    if client:
        return client.files
    paths = []
    for known in known_clients():
        paths += known.files
    return paths


def _named(name: str, found: FoundServers) -> list[Server]:
    """Return the servers with this name, or raise an error that explains why there is none."""
    servers = [server for server in found.servers if server.name == name]
    if servers:
        return servers
    if found.servers:
        reason = unknown("server", name, sorted({server.name for server in found.servers}))
    elif found.problems:
        raise RefusedError(" ".join(found.problems))
    else:
        reason = f"Found no MCP server at all, so none called {name!r}."
    raise NotFoundError(" ".join([reason, *found.problems, "If it is in another file, add --config PATH."]))


def _command_to_wrap(server: Server) -> list[str]:
    result = f"so {server.place} was left alone"
    if _URL_KEYS & server.entry.keys() and (server.words is None or server.entry.get("type") in ("http", "sse")):
        raise RefusedError(
            f"{server.name!r} is reached by URL and has no command to wrap, {result}. To record it, run "
            "`flowtap run --http URL --port 6280` with its URL, and point the entry at the address that it prints."
        )
    if server.words is None:
        raise RefusedError(f"{server.name!r} needs a text as `command` and a list as `args`, {result}. Mend the entry.")
    if _has_arguments(server.words[0]):
        raise RefusedError(f"{server.name!r} has arguments inside its `command`, {result}. Move them to `args`.")
    return server.words


def _has_arguments(command: str) -> bool:
    """Whether `command` holds arguments, which only some clients split off. A path with spaces does not count."""
    first, _, rest = command.partition(" ")
    if not rest or shutil.which(command):
        return False
    return bool(_BARE_NAME.fullmatch(first) or shutil.which(first))


def _unwrapped(file: ConfigFile, server: Server) -> ConfigFile:
    count = len(server.recorder)
    command, *args = server.entry["args"][count - 1 :]
    entry = server.entry | {"command": command, "args": args}
    keeps_args = bool(args) or _had_args(server)
    if not keeps_args:
        del entry["args"]
    return checked_edit(
        file, server.keys, entry, lambda text: file.syntax.unwrap(text, server.keys, count, keep_empty_args=keeps_args)
    )


def _earlier_versions(path: Path) -> Iterator[ConfigFile]:
    for backup in backups_of(path):
        with suppress(OSError):
            yield ConfigFile(path, backup.read_bytes())


def _had_args(server: Server) -> bool:
    """Whether the entry had an `args` key before it was attached."""
    for earlier in _earlier_versions(server.file.path):
        with suppress(RefusedError):
            for original in servers_in(earlier):
                if original.keys == server.keys and not original.recorder:
                    return "args" in original.entry
    return False


def _with_original_bom(file: ConfigFile) -> ConfigFile:
    """Return the file with a BOM, if its latest backup with the same text has one."""
    same_text = (file.content, BOM_UTF8 + (file.content or b""))
    for earlier in _earlier_versions(file.path):
        if earlier.content in same_text:
            return earlier
    return file
