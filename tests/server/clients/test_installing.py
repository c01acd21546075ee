import json
import os
import tomllib

import mcp
import pytest

from flowtap.clients.attaching import attach
from flowtap.clients.catalog import client_named
from flowtap.clients.installing import install
from flowtap.clients.launcher import Launcher
from flowtap_store.errors import NotFoundError
from tests.support.agent import connect
from tests.support.processes import run_flowtap

ENTRY = {"command": "/bin/flowtap", "args": ["serve", "--db", "/data/store.db"]}


def test_a_named_client_gets_a_new_file_in_its_own_shape(launcher):
    vscode = client_named("VS Code")
    install(launcher, client=vscode)
    expected = {"servers": {"flowtap": {"type": "stdio"} | ENTRY}}
    assert vscode.user_file.read_text("utf-8") == json.dumps(expected, indent=2) + "\n"


def test_by_default_every_present_client_gets_it_and_a_broken_one_stops_no_other(write, launcher):
    with pytest.raises(NotFoundError, match="No MCP client was found"):
        install(launcher)
    original = '# mine\r\nmodel = "m"\r\n\r\n[mcp_servers.a]\r\ncommand = "a"\r\n'
    codex, broken, empty = (
        write(".codex/config.toml", original),
        write(".claude.json", "{"),
        write(".cursor/mcp.json", ""),
    )
    report = install(launcher)
    assert [outcome.place for outcome in report.outcomes] == [str(empty), str(codex)]
    assert (len(report.problems), broken.read_bytes()) == (1, b"{")
    assert codex.read_bytes().startswith(original.encode())
    assert tomllib.loads(codex.read_text("utf-8"))["mcp_servers"]["flowtap"] == ENTRY
    attach("flowtap", launcher, config=codex)
    assert not any(outcome.changed for outcome in install(launcher).outcomes)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"servers": {"flowtap": {"command": "old", "env": {"KEPT": "1"}}}} // kept'),
        ("a.toml", '[mcp_servers.flowtap]\ncommand = "old" # kept\nenv = { KEPT = "1" }\n'),
    ],
)
def test_a_different_entry_is_replaced_only_on_request(write, launcher, name, text):
    path = write(name, text)
    assert "--replace" in install(launcher, config=path).problems[0]
    assert path.read_text("utf-8") == text
    install(launcher, config=path, replace=True)
    assert all(part in path.read_text("utf-8") for part in ("kept", "KEPT", "/bin/flowtap", "serve"))


@pytest.mark.parametrize(
    "url",
    ["postgresql://me:hunter2@db.test/x?sslmode=require", "postgresql://me@db.test/x?password=hunter2&sslmode=require"],
)
def test_a_stores_password_is_neither_written_nor_printed(write, url):
    path = write("a.json", "{}")
    done = run_flowtap("install", "--config", path, "--db", url)
    assert (
        json.loads(path.read_bytes())["mcpServers"]["flowtap"]["args"][-1]
        == "postgresql://me@db.test/x?sslmode=require"
    )
    assert "hunter2" not in done.stdout + done.stderr
    assert ".pgpass" in done.stderr


def test_the_installed_entry_starts_a_server_from_any_folder(home, project):
    install(Launcher.for_store("relative.db"), client=(cursor := client_named("cursor")))
    entry = json.loads(cursor.user_file.read_bytes())["mcpServers"]["flowtap"]
    assert entry["args"][-1] == str(project / "relative.db")
    with connect(mcp.StdioServerParameters(**entry, cwd=home, env=dict(os.environ))) as agent:
        assert agent("list_flows").startswith("0 flows")


def test_the_commands_say_which_file_changed(write):
    path = write(".cursor/mcp.json", original := '{"mcpServers": {"a": {"command": "npx"}}}')
    assert run_flowtap("attach", "a").stdout.startswith(f"Attached 'a' in {path}\n  Backup: ")
    assert run_flowtap("detach").stdout.startswith(f"Detached 'a' in {path}\n")
    assert path.read_text("utf-8") == original
