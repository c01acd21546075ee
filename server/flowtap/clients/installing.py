"""Adding flowtap's own server to clients."""

from pathlib import Path

from flowtap.clients.catalog import Client, client_named, client_reading, known_clients
from flowtap.clients.changes import EditReport, ServerOutcome, checked_edit
from flowtap.clients.config_file import ConfigFile
from flowtap.clients.launcher import Launcher
from flowtap.clients.servers import Server
from flowtap.clients.syntax import Keys, table_at
from flowtap_store.errors import NotFoundError, RefusedError

_NAME = "flowtap"


def install(
    launcher: Launcher, *, client: Client | None = None, config: Path | None = None, replace: bool = False
) -> EditReport:
    """Add the server to one file, to one client or, by default, to every client on this machine.

    Raises:
        NotFoundError: No client was named, and none is present.
    """
    if config:
        targets = [(config, client or client_reading(config))]
    elif client:
        targets = [(client.user_file, client)]
    else:
        targets = [(known.user_file, known) for known in known_clients() if known.is_present]
    if not targets:
        names = ", ".join(known.name for known in known_clients())
        raise NotFoundError(f"No MCP client was found. Name one ({names}), or add --config PATH.")
    launcher.create_store()
    report = EditReport([])
    for path, reader in targets:
        try:
            file = ConfigFile.load(path)
            report.outcomes.append(_install(file, reader or _likely_reader(file), launcher, replace=replace))
        except RefusedError as error:
            report.problems.append(str(error))
    return report


def _likely_reader(file: ConfigFile) -> Client:
    """Guess which client reads a file, from its syntax and its sections."""
    default = client_named("codex" if file.is_toml else "claude-desktop")
    for client in (default, *known_clients()):
        if client.section in file.values:
            return client
    return default


def _install(file: ConfigFile, client: Client, launcher: Launcher, *, replace: bool) -> ServerOutcome:
    keys = (client.section, _NAME)
    section = file.values.get(client.section, {})
    if not isinstance(section, dict) or not isinstance(section.get(_NAME, {}), dict):
        raise RefusedError(f"`{client.section}` in {file.path} is no table of servers, so it was left alone. Mend it.")
    existing = Server(file, keys, section.get(_NAME, {}))
    words = launcher.server_command()
    entry = {"command": words[0], "args": words[1:]}
    refusal = f"{file.path} has a different {_NAME!r} server, so it was left alone."
    if not existing.entry:
        if client.needs_type:
            entry = {"type": "stdio", **entry}
        result = checked_edit(file, keys, entry, lambda text: file.syntax.add(text, keys, entry))
    elif not existing.words:
        raise RefusedError(f"{refusal} Remove it, and try again.")
    elif existing.words[len(existing.recorder) :] == words:
        result = file
    elif replace:
        result = checked_edit(
            file, keys, existing.entry | entry, lambda text: file.syntax.set_command(text, keys, words)
        )
    else:
        raise RefusedError(f"{refusal} Add --replace to set its command and arguments.")
    if client.needs_tools:
        result = _with_tools(result, keys)
    if result == file:
        return ServerOutcome(_NAME, str(file.path), changed=False)
    return ServerOutcome(_NAME, str(file.path), changed=True, backup=file.replace_with(result))


def _with_tools(file: ConfigFile, keys: Keys) -> ConfigFile:
    """Enable every tool of the entry, unless the user has listed some."""
    entry = table_at(file.values, keys)
    if "tools" in entry:
        return file
    return checked_edit(
        file, keys, entry | {"tools": ["*"]}, lambda text: file.syntax.add(text, (*keys, "tools"), ["*"])
    )
