import pytest

from flowtap.clients.launcher import Launcher


@pytest.fixture(autouse=True)
def project(home, monkeypatch):
    """The current folder. Nothing in the environment leads to a real client's config."""
    for name in ("VSCODE_APPDATA", "VSCODE_PORTABLE", "PI_CODING_AGENT_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WIN_PD_OVERRIDE_APPDATA", str(home))
    folder = home / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def launcher():
    return Launcher(["/bin/flowtap"], "/data/store.db", lacks_password=False)


@pytest.fixture
def write(home):
    """Write a file below the home folder, byte for byte, and return its path."""

    def write_file(path, content):
        path = home / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file
