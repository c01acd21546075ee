"""Putting the recorder in front of a client's server, and taking it away again.

An attached entry still holds its whole original command line, so detaching needs no record. The backups only settle
what the entry cannot tell: whether there was a BOM, or an empty `args`.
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
from flowtap.clients.changes import Outcome, Report, edited
from flowtap.clients.config_file import ConfigFile
from flowtap.clients.launcher import Launcher
from flowtap.clients.servers import Server, Survey, in_effect, servers_in, survey
from flowtap_store.errors import NotFoundError, RefusedError, UsageError, unknown

_URL_KEYS = {"url", "serverUrl", "httpUrl"}
_BARE_NAME = re.compile(r"[\w.-]+")


def attach(name: str, launcher: Launcher, *, client: Client | None = None, config: Path | None = None) -> Report:
    """Have the client start the server called `name` through `flowtap run`.

    Raises:
        NotFoundError: No config has such a server.
        UsageError: Several have.
        RefusedError: The entry cannot be wrapped, or its file cannot be edited.
    """
    found = survey(_paths(client, config))
    server, *others = in_effect(_named(name, found))
    if others:
        places = "; ".join(one.place for one in (server, *others))
        is_one_file = all(one.file is server.file for one in others)
        way = "run this in its project's folder" if is_one_file else "add --client CLIENT or --config PATH"
        raise UsageError(f"{name!r} is in several places: {places}. To choose one, {way}.")
    if server.recorder:
        return Report([Outcome(name, server.place, changed=False)], found.problems)
    file, recorder = server.file, launcher.recording(name)
    entry = server.entry | {"command": recorder[0], "args": [*recorder[1:], *_wrappable(server)]}
    backup = file.replace_with(
        edited(file, server.keys, entry, lambda text: file.syntax.wrap(text, server.keys, recorder))
    )
    return Report([Outcome(name, server.place, changed=True, backup=backup)], found.problems)


def detach(name: str | None = None, *, client: Client | None = None, config: Path | None = None) -> Report:
    """Undo `attach` for one server or for all, wherever it was done.

    Raises:
        NotFoundError: No config has such a server.
    """
    found = survey([*_paths(client, config), *([] if client or config else edited_configs())])
    attached = [server for server in (_named(name, found) if name else found.servers) if server.recorder]
    report = Report([], list(found.problems))
    for file, group in groupby(attached, lambda server: server.file):
        servers, result = list(group), file
        try:
            for server in servers:
                result = _unwrapped(result, server)
            backup = file.replace_with(_as_once_saved(result))
        except RefusedError as error:
            report.problems.append(str(error))
        else:
            report.outcomes.extend(Outcome(server.name, server.place, True, backup) for server in servers)
    return report


def _paths(client: Client | None, config: Path | None) -> list[Path]:
    if config is None:
        return [path for one in ([client] if client else known_clients()) for path in one.files]
    if not config.exists():
        raise NotFoundError(f"There is no file {config}. Check the path, or leave out --config to search the clients.")
    return [config]


def _named(name: str, found: Survey) -> list[Server]:
    if namesakes := [server for server in found.servers if server.name == name]:
        return namesakes
    if found.problems and not found.servers:
        raise RefusedError(" ".join(found.problems))
    names = sorted({server.name for server in found.servers})
    rejection = unknown("server", name, names) if names else f"Found no MCP server at all, so none called {name!r}."
    raise NotFoundError(" ".join([rejection, *found.problems, "If it is in another file, add --config PATH."]))


def _wrappable(server: Server) -> list[str]:
    left = f"so {server.place} was left alone"
    if _URL_KEYS & server.entry.keys() and (server.words is None or server.entry.get("type") in ("http", "sse")):
        raise RefusedError(
            f"{server.name!r} is reached by URL and has no command to wrap, {left}. To record it, run "
            "`flowtap run --http URL --port 6280` with its URL, and point the entry at the address that it prints."
        )
    if server.words is None:
        raise RefusedError(f"{server.name!r} needs a text as `command` and a list as `args`, {left}. Mend the entry.")
    if _has_arguments(server.words[0]):
        raise RefusedError(f"{server.name!r} has arguments inside its `command`, {left}. Move them to `args`.")
    return server.words


def _has_arguments(command: str) -> bool:
    """Some clients split `command` at its spaces, which the recorder does not. But a path may have spaces too."""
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
    return edited(
        file, server.keys, entry, lambda text: file.syntax.unwrap(text, server.keys, count, keep_empty_args=keeps_args)
    )


def _earlier(path: Path) -> Iterator[ConfigFile]:
    for backup in backups_of(path):
        with suppress(OSError):
            yield ConfigFile(path, backup.read_bytes())


def _had_args(server: Server) -> bool:
    for earlier in _earlier(server.file.path):
        with suppress(RefusedError):
            for original in servers_in(earlier):
                if original.keys == server.keys and not original.recorder:
                    return "args" in original.entry
    return False


def _as_once_saved(file: ConfigFile) -> ConfigFile:
    """The bytes that this very text had before, BOM and all."""
    same = (file.content, BOM_UTF8 + (file.content or b""))
    return next((earlier for earlier in _earlier(file.path) if earlier.content in same), file)
