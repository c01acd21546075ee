"""The table of clients, and where each lists its servers."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from flowtap_store.errors import choose

_ALIASES = {"gemini": "gemini-cli", "vs-code": "vscode"}


@dataclass(frozen=True)
class Client:
    name: str
    user_files: tuple[Path, ...]
    """Alternatives. The client reads the first that exists."""
    project_file: str | None = None
    section: str = "mcpServers"
    needs_type: bool = False
    """Its entries say `"type": "stdio"`."""
    needs_tools: bool = False
    """Its entries list the `tools` that may be used."""

    @property
    def user_file(self) -> Path:
        existing = [file for file in self.user_files if file.exists()]
        in_existing_folder = [file for file in self.user_files if file.parent.exists()]
        return (existing or in_existing_folder or self.user_files)[0]

    @property
    def files(self) -> list[Path]:
        files = [self.user_file]
        if self.project_file:
            files.append(Path.cwd() / self.project_file)
        return files

    @property
    def is_present(self) -> bool:
        """Whether it has left a config file, or a folder of its own, on this machine."""
        file = self.user_file
        return file.exists() or (file.parent != Path.home() and file.parent.exists())


def known_clients() -> list[Client]:
    home = Path.home()
    apps = _apps_folder()
    vscode = _folder("VSCODE_APPDATA", apps) / "Code"
    if os.environ.get("VSCODE_PORTABLE"):
        vscode = _folder("VSCODE_PORTABLE", apps) / "user-data"
    # Devin follows XDG_CONFIG_HOME on macOS too, if it is started where that is set.
    devin_roots = [_xdg_config_folder(), home / ".config"]
    if sys.platform == "win32":
        devin_roots = [apps]
    copilot = _folder("COPILOT_HOME", home / ".copilot")

    # The Windows Store (MSIX) build keeps a private copy of %APPDATA%, and prefers the file there.
    packages = (_folder("LOCALAPPDATA", home / "AppData/Local") / "Packages").glob("Claude_*")
    desktop_roots = [*(package / "LocalCache/Roaming" for package in sorted(packages)), apps]
    return [
        Client("claude-desktop", tuple(root / "Claude/claude_desktop_config.json" for root in desktop_roots)),
        Client("claude-code", (_folder("CLAUDE_CONFIG_DIR", home) / ".claude.json",), ".mcp.json"),
        Client("cursor", (home / ".cursor/mcp.json",), ".cursor/mcp.json"),
        Client("vscode", (vscode / "User/mcp.json",), ".vscode/mcp.json", "servers", needs_type=True),
        Client("copilot", (copilot / "mcp-config.json",), needs_type=True, needs_tools=True),
        Client("windsurf", (home / ".codeium/windsurf/mcp_config.json",)),
        Client("devin", tuple(root / "devin/mcp_config.json" for root in devin_roots)),
        Client("codex", (_folder("CODEX_HOME", home / ".codex") / "config.toml",), ".codex/config.toml", "mcp_servers"),
        Client("gemini-cli", (_folder("GEMINI_CLI_HOME", home) / ".gemini/settings.json",), ".gemini/settings.json"),
        Client("pi", (_folder("PI_CODING_AGENT_DIR", home / ".pi/agent") / "mcp.json",), ".pi/mcp.json"),
    ]


def _apps_folder() -> Path:
    """Return where Electron apps keep their settings. Unlike platformdirs, they ignore XDG_CONFIG_HOME on macOS."""
    if sys.platform == "win32":
        return platformdirs.user_config_path(roaming=True)
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return _xdg_config_folder()


def _xdg_config_folder() -> Path:
    folder = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    if folder.is_absolute():  # The XDG specification says to ignore a relative path.
        return folder
    return Path.home() / ".config"


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def client_named(name: str) -> Client:
    """Find a client by its name, in any letter case.

    Raises:
        UsageError: There is no such client.
    """
    by_name = {client.name: client for client in known_clients()}
    normalized = "-".join(name.lower().split())
    return by_name[choose("client", _ALIASES.get(normalized, normalized), by_name)]


def client_reading(path: Path) -> Client | None:
    """Return the client that keeps its servers in a file like this one, in any project."""
    for client in known_clients():
        if path in client.user_files or (client.project_file and path.match(client.project_file)):
            return client
    return None
