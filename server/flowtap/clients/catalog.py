"""The table of clients, and where each lists its servers."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from flowtap_store.errors import choose


@dataclass(frozen=True)
class Client:
    name: str
    user_files: tuple[Path, ...]
    """Alternatives. The client reads the first that exists."""
    project_file: str | None = None
    section: str = "mcpServers"
    needs_type: bool = False
    """Its entries say `"type": "stdio"`."""

    @property
    def user_file(self) -> Path:
        present = [file for file in self.user_files if file.exists()]
        possible = [file for file in self.user_files if file.parent.exists()]
        return (present or possible or self.user_files)[0]

    @property
    def files(self) -> list[Path]:
        return [self.user_file, *([Path.cwd() / self.project_file] if self.project_file else [])]

    @property
    def is_present(self) -> bool:
        """Whether it has left a config file, or a folder of its own, on this machine."""
        file = self.user_file
        return file.exists() or (file.parent != Path.home() and file.parent.exists())


def known_clients() -> list[Client]:
    home, apps = Path.home(), platformdirs.user_config_path(roaming=True)

    def folder(variable: str, default: Path) -> Path:
        return Path(os.environ.get(variable) or default).expanduser().absolute()

    # The Windows Store (MSIX) build keeps a private copy of %APPDATA%, and prefers the file there.
    packages = (folder("LOCALAPPDATA", home / "AppData/Local") / "Packages").glob("Claude_*")
    desktop_roots = [*(package / "LocalCache/Roaming" for package in sorted(packages)), apps]
    return [
        Client("claude-desktop", tuple(root / "Claude/claude_desktop_config.json" for root in desktop_roots)),
        Client("claude-code", (folder("CLAUDE_CONFIG_DIR", home) / ".claude.json",), ".mcp.json"),
        Client("cursor", (home / ".cursor/mcp.json",), ".cursor/mcp.json"),
        Client("vscode", (apps / "Code/User/mcp.json",), ".vscode/mcp.json", "servers", needs_type=True),
        Client("copilot", (folder("COPILOT_HOME", home / ".copilot") / "mcp-config.json",), needs_type=True),
        Client("windsurf", (home / ".codeium/windsurf/mcp_config.json",)),
        Client("devin", ((apps if os.name == "nt" else home / ".config") / "devin/mcp_config.json",)),
        Client("codex", (folder("CODEX_HOME", home / ".codex") / "config.toml",), ".codex/config.toml", "mcp_servers"),
        Client("gemini-cli", (folder("GEMINI_CLI_HOME", home) / ".gemini/settings.json",), ".gemini/settings.json"),
        Client("pi", (home / ".pi/agent/mcp.json",), ".pi/mcp.json"),
    ]


_OTHER_SPELLINGS = {"gemini": "gemini-cli", "vs-code": "vscode"}


def client_named(name: str) -> Client:
    """
    Raises:
        UsageError: There is no such client.
    """
    by_name, spelled = {client.name: client for client in known_clients()}, "-".join(name.lower().split())
    return by_name[choose("client", _OTHER_SPELLINGS.get(spelled, spelled), by_name)]


def client_reading(path: Path) -> Client | None:
    """The client that keeps its servers in a file like this one, in any project."""
    for client in known_clients():
        if path in client.user_files or (client.project_file and path.match(client.project_file)):
            return client
    return None
