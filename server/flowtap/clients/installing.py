"""Adding flowtap's own server to clients."""

from pathlib import Path

from flowtap.clients.catalog import Client, client_named, client_reading, known_clients
from flowtap.clients.changes import Outcome, Report, edited
from flowtap.clients.config_file import ConfigFile
from flowtap.clients.launcher import Launcher, recorder_length
from flowtap.clients.servers import Server
from flowtap.clients.syntax import Keys, table_at
from flowtap_store.errors import NotFoundError, RefusedError

_NAME = "flowtap"


def install(
    launcher: Launcher, *, client: Client | None = None, config: Path | None = None, replace: bool = False
) -> Report:
    """Add the server to one file, to one client or, by default, to every client on this machine.

    Raises:
        NotFoundError: No client was named, and none is present.
    """
    if config:
        targets = [(config, client or client_reading(config))]
    else:
        clients = [client] if client else [one for one in known_clients() if one.is_present]
        targets = [(one.user_file, one) for one in clients]
    if not targets:
        names = ", ".join(one.name for one in known_clients())
        raise NotFoundError(f"No MCP client was found. Name one ({names}), or add --config PATH.")
    launcher.create_store()
    report = Report([])
    for path, reader in targets:
        try:
            file = ConfigFile.load(path)
            report.outcomes.append(_install(file, reader or _likely_reader(file), launcher, replace=replace))
        except RefusedError as error:
            report.problems.append(str(error))
    return report


def _likely_reader(file: ConfigFile) -> Client:
    usual = client_named("codex" if file.is_toml else "claude-desktop")
    return next((client for client in (usual, *known_clients()) if client.section in file.values), usual)


def _install(file: ConfigFile, client: Client, launcher: Launcher, *, replace: bool) -> Outcome:
    section, keys, words = file.values.get(client.section, {}), (client.section, _NAME), launcher.serving()
    if not isinstance(section, dict) or not isinstance(present := section.get(_NAME, {}), dict):
        raise RefusedError(f"`{client.section}` in {file.path} is no table of servers, so it was left alone. Mend it.")
    present_words = Server(file, keys, present).words
    has_our_command = bool(present_words and present_words[recorder_length(present_words) :] == words)
    if present and not has_our_command and not (replace and present_words):
        way = "Add --replace to set its command and arguments." if present_words else "Remove it, and try again."
        raise RefusedError(f"{file.path} has a different {_NAME!r} server, so it was left alone. {way}")

    fields = {"command": words[0], "args": words[1:]}
    result = file
    if not present:
        entry = {"type": "stdio", **fields} if client.needs_type else fields
        result = edited(file, keys, entry, lambda text: file.syntax.add(text, keys, entry))
    elif not has_our_command:
        result = edited(file, keys, present | fields, lambda text: file.syntax.set_command(text, keys, words))
    if client.needs_tools:
        result = _with_tools(result, keys)
    if result == file:
        return Outcome(_NAME, str(file.path), changed=False)
    return Outcome(_NAME, str(file.path), changed=True, backup=file.replace_with(result))


def _with_tools(file: ConfigFile, keys: Keys) -> ConfigFile:
    """Enable every tool of the entry, unless the user has listed some."""
    entry = table_at(file.values, keys)
    if "tools" in entry:
        return file
    return edited(file, keys, entry | {"tools": ["*"]}, lambda text: file.syntax.add(text, (*keys, "tools"), ["*"]))
