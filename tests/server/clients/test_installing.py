import json
import os
import sys
import tomllib

import mcp
import pytest
from typer import Exit

import flowtap
from flowtap.cli import clients as cli
from flowtap.clients.attaching import attach
from flowtap.clients.catalog import client_named
from flowtap.clients.installing import install
from flowtap.clients.launcher import Launcher
from flowtap_store.errors import NotFoundError
from tests.support.agent import connect
from tests.support.processes import eventually, run_flowtap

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
def test_a_stores_password_is_neither_written_nor_printed(write, capsys, url):
    path = write("a.json", "{}")
    with pytest.raises(Exit):
        cli.install(config=path, db=url)
    args = json.loads(path.read_bytes())["mcpServers"]["flowtap"]["args"]
    assert args[-1] == "postgresql://me@db.test/x?sslmode=require"
    printed = capsys.readouterr()
    assert "hunter2" not in printed.out + printed.err
    assert ".pgpass" in printed.err


def test_an_installed_and_attached_entry_serves_and_records_from_any_folder(home, project):
    cursor = client_named("cursor")
    install(Launcher.for_store("served.db"), client=cursor)
    installed = cursor.user_file.read_bytes()
    assert json.loads(installed)["mcpServers"]["flowtap"]["args"][-1] == str(project / "served.db")

    attached = run_flowtap("attach", "flowtap", "--db", "calls.db")
    assert attached.stdout.startswith(f"Attached 'flowtap' in {cursor.user_file}\n  Backup: ")
    entry = json.loads(cursor.user_file.read_bytes())["mcpServers"]["flowtap"]
    with (
        connect(mcp.StdioServerParameters(**entry, cwd=home, env=dict(os.environ))) as agent,
        flowtap.open(project / "calls.db") as recorded,
    ):
        assert agent("list_flows").startswith("0 flows")
        eventually(lambda: recorded.count('tool:list_flows "0 flows"') == 1)

    assert run_flowtap("detach").stdout.startswith(f"Detached 'flowtap' in {cursor.user_file}\n")
    assert cursor.user_file.read_bytes() == installed


def test_copilot_gets_its_tools_key_and_keeps_the_user_s_own(write, launcher):
    copilot = client_named("copilot")

    def installed_over(servers):
        path = write(copilot.user_file, json.dumps({"mcpServers": servers}))
        [outcome] = install(launcher, client=copilot).outcomes
        return json.loads(path.read_bytes())["mcpServers"]["flowtap"], outcome.changed

    entry = {"type": "stdio"} | ENTRY
    assert installed_over({}) == (entry | {"tools": ["*"]}, True)
    assert installed_over({"flowtap": entry}) == (entry | {"tools": ["*"]}, True)
    assert installed_over({"flowtap": entry | {"tools": ["status"]}}) == (entry | {"tools": ["status"]}, False)


@pytest.mark.skipif(sys.platform == "win32", reason="The paths are POSIX ones")
@pytest.mark.parametrize(
    ("platform", "client", "variable", "expected"),
    [
        ("darwin", "claude-desktop", None, "Library/Application Support/Claude/claude_desktop_config.json"),
        ("darwin", "vscode", None, "Library/Application Support/Code/User/mcp.json"),
        ("darwin", "devin", None, "xdg/devin/mcp_config.json"),
        ("darwin", "vscode", "VSCODE_APPDATA", "moved/Code/User/mcp.json"),
        ("linux", "claude-desktop", None, "xdg/Claude/claude_desktop_config.json"),
        ("linux", "vscode", None, "xdg/Code/User/mcp.json"),
        ("linux", "vscode", "VSCODE_PORTABLE", "moved/user-data/User/mcp.json"),
        ("linux", "copilot", None, ".copilot/mcp-config.json"),
        ("linux", "cursor", None, ".cursor/mcp.json"),
        ("linux", "pi", "PI_CODING_AGENT_DIR", "moved/mcp.json"),
    ],
)
def test_each_client_s_own_rule_says_where_its_file_is(home, monkeypatch, platform, client, variable, expected):
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "xdg"))
    if variable:
        monkeypatch.setenv(variable, str(home / "moved"))
    assert client_named(client).user_file == home / expected
