import json
import os
import stat
import sys
import tomllib
from codecs import BOM_UTF8

import pytest

from flowtap.clients.attaching import attach, detach
from flowtap.clients.catalog import client_named, known_clients
from flowtap.clients.config_file import ConfigFile
from flowtap_store.errors import NotFoundError, RefusedError, UsageError

CURSOR = ".cursor/mcp.json"
COMMENTED = """{
  // my servers
  "mcpServers": {
    "files": {
      "command": "npx", /* pinned */
      "args": [
        "-y", // yes
        "${env:ROOT}",
      ],
      "env": {"DOCS": "https://docs.test/a//b"},
    },
    "bare": {"command": "bare-server"},
    "empty": {"command": "empty-server", "args": []},
    "remote": {"url": "https://mcp.test/?key=hunter2hunter2"},
  },
}
"""
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes and links")


def servers(*names, command="npx"):
    return {"mcpServers": {name: {"command": command} for name in names}}


def entry(path, name):
    return ConfigFile.load(path).values["mcpServers"][name]


def recorded(name, *words):
    return {"command": "/bin/flowtap", "args": ["run", "--db", "/data/store.db", "--name", name, "--", *words]}


def test_attach_only_adds_the_recorder(write, launcher):
    path = write(CURSOR, COMMENTED)
    [outcome] = attach("files", launcher).outcomes
    words = "".join(f"{json.dumps(word)},\n        " for word in recorded("files", "npx")["args"])
    assert path.read_text("utf-8") == COMMENTED.replace('"npx"', '"/bin/flowtap"').replace('"-y"', f'{words}"-y"')
    assert (outcome.place, outcome.backup.read_text("utf-8")) == (str(path), COMMENTED)


def test_every_clients_files_are_found(write, launcher):
    for client in known_clients():
        for path in client.files:
            is_toml = path.suffix == ".toml"
            text = json.dumps({client.section: {"a": {"command": "npx"}}})
            text = '[mcp_servers.a]\ncommand = "npx"\n' if is_toml else text
            write(path, text)
            attach("a", launcher)
            values = (tomllib if is_toml else json).loads(path.read_text("utf-8"))
            assert values == {client.section: {"a": recorded("a", "npx")}}
            detach()
            assert path.read_text("utf-8") == text
            path.unlink()


def test_attaching_twice_changes_nothing(write, launcher):
    path = write(CURSOR, COMMENTED)
    attach("files", launcher)
    once = path.read_bytes()
    [outcome] = attach("files", launcher).outcomes
    assert (path.read_bytes(), outcome.changed, outcome.backup) == (once, False, None)


@pytest.mark.parametrize("order", [("files", "bare", "empty"), ("empty", "bare", "files"), (None,)])
def test_bom_and_crlf_come_back_whatever_the_order_of_detaching(write, launcher, order):
    original = BOM_UTF8 + COMMENTED.replace("\n", "\r\n").encode()
    path = write(CURSOR, original)
    for name in ("files", "bare", "empty"):
        attach(name, launcher)
    attached = path.read_bytes()
    assert attached.startswith(b"{")
    assert attached.count(b"\n") == attached.count(b"\r\n")
    for name in order:
        detach(name)
    assert path.read_bytes() == original


def test_detach_keeps_later_edits(write, launcher):
    def edit(text):
        return text.replace('"${env:ROOT}",', '"${env:ROOT}", "--new",').replace("my servers", "ours")

    path = write(CURSOR, BOM_UTF8 + COMMENTED.encode())
    for name in ("files", "bare", "empty"):
        attach(name, launcher)
    write(CURSOR, edit(path.read_text("utf-8")))
    detach()
    assert path.read_bytes() == edit(COMMENTED).encode()


def test_detach_needs_no_record_of_the_original(write):
    path = write(CURSOR, json.dumps({"mcpServers": {"a": recorded("a", "npx", "--", "x"), "b": recorded("b", "b")}}))
    detach()
    expected = {"a": {"command": "npx", "args": ["--", "x"]}, "b": {"command": "b"}}
    assert path.read_text("utf-8") == json.dumps({"mcpServers": expected})


@pytest.mark.parametrize(
    ("line", "is_attached"),
    [
        ("flowtap --db run run -q --name -- -- npx", True),
        ("python3 -m flowtap run --with-http -- npx", True),
        ("uvx --from source flowtap run -- npx", True),
        ("flowtap run npx -- argument", False),
        ("ssh host flowtap run -- npx", False),
    ],
)
def test_a_recorder_written_by_hand_is_recognised(write, launcher, line, is_attached):
    command, *args = line.split()
    original = {"command": command, "args": args}
    path = write(CURSOR, json.dumps({"mcpServers": {"a": original}}))
    assert attach("a", launcher).outcomes[0].changed != is_attached
    detach()
    assert entry(path, "a") == ({"command": "npx"} if is_attached else original)


def test_a_program_in_a_folder_with_a_space_is_one_word(write, launcher):
    path = write(CURSOR, json.dumps(servers("a", command="/opt/My Tools/server")))
    attach("a", launcher)
    assert entry(path, "a") == recorded("a", "/opt/My Tools/server")


def test_servers_in_vs_codes_settings_are_found(write, launcher):
    path = write("settings.json", '{"mcp": {"servers": {"a": {"command": "npx"}}}}')
    attach("a", launcher, config=path)
    assert json.loads(path.read_bytes()) == {"mcp": {"servers": {"a": recorded("a", "npx")}}}


def test_detach_remembers_files_in_unusual_places(write, launcher):
    path = write("elsewhere/servers.json", COMMENTED)
    attach("files", launcher, config=path)
    assert [outcome.place for outcome in detach().outcomes] == [str(path)]
    assert detach().outcomes == detach("files").outcomes == []


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ('{"mcpServers": {"a": {"command": "x"}', "a", "does not parse.*line 1"),
        ('{"mcpServers": {"a": {"command": "x"},\n"a": {"command": "y"}}}', "a", "Duplicate key 'a': line 2"),
        ("[]", "a", "not an object"),
        (COMMENTED.encode("utf-16"), "files", "Save it as UTF-8"),
        (COMMENTED, "remote", "flowtap run --http URL"),
        ('{"mcpServers": {"a": {"command": "x", "args": "-y"}}}', "a", "a list as `args`"),
        ('{"mcpServers": {"a": {"command": "npx -y server"}}}', "a", "Move them to `args`"),
        (json.dumps(servers("a", command=f"{sys.executable} server.py")), "a", "Move them to `args`"),
        ('{"mcpServers": {"a": {"type": "http", "command": "x", "url": "http://a.test"}}}', "a", "reached by URL"),
        ('{"mcpServers": {"a": {"command": "x"}}, "n": [NaN]}', "a", "does not parse.*line 1"),
    ],
)
def test_what_cannot_be_wrapped_is_left_untouched(write, launcher, content, name, message):
    path = write(CURSOR, content)
    before = path.read_bytes()
    with pytest.raises(RefusedError, match=message) as refusal:
        attach(name, launcher)
    assert path.read_bytes() == before
    assert str(path) in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_an_unknown_name_gets_a_suggestion_and_hears_of_broken_files(write, launcher):
    with pytest.raises(NotFoundError, match="Found no MCP server at all"):
        attach("file", launcher)
    write(CURSOR, COMMENTED)
    write(".codex/config.toml", "[oops")
    with pytest.raises(NotFoundError, match=r"Did you mean 'files'.*config\.toml does not parse"):
        attach("file", launcher)
    assert len(attach("files", launcher).problems) == 1


def test_a_name_in_several_clients_needs_a_choice(write, launcher):
    cursor, gemini = write(CURSOR, COMMENTED), write(".gemini/settings.json", COMMENTED)
    with pytest.raises(UsageError, match=r"mcp\.json; .*settings\.json.*--config"):
        attach("files", launcher)
    attach("files", launcher, client=client_named("Gemini"))
    assert (entry(cursor, "files")["command"], entry(gemini, "files")["command"]) == ("npx", "/bin/flowtap")


def test_claude_code_prefers_the_current_project_then_the_user(write, launcher, project):
    projects = {"/other": servers("a", "b", "c", "d"), "/third": servers("d"), str(project): servers("a")}
    path = write(".claude.json", json.dumps(servers("a", "b") | {"projects": projects}))
    places = [attach(name, launcher).outcomes[0].place for name in "abc"]
    assert places == [f"{path} (project {project})", str(path), f"{path} (project /other)"]
    with pytest.raises(UsageError, match="its project's folder"):
        attach("d", launcher)
    assert len(detach().outcomes) == 3


def test_the_msix_file_wins_over_the_documented_one(write, launcher):
    documented = write(client_named("claude-desktop").user_file, COMMENTED)
    msix = write("Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming/Claude/claude_desktop_config.json", COMMENTED)
    assert attach("files", launcher).outcomes[0].place == str(msix)
    assert documented.read_text("utf-8") == COMMENTED


@posix_only
def test_links_and_modes_survive_and_the_backup_is_private(write, launcher, project):
    real = write("dotfiles/mcp.json", COMMENTED)
    real.chmod(0o640)
    link = project / ".mcp.json"
    link.symlink_to(real)
    [outcome] = attach("bare", launcher).outcomes
    assert link.is_symlink()
    assert entry(real, "bare") == recorded("bare", "bare-server")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (real, outcome.backup)] == [0o640, 0o600]
    assert list(real.parent.iterdir()) == [real]


@posix_only
def test_a_read_only_file_is_left_alone(write, launcher):
    path = write(CURSOR, COMMENTED)
    path.chmod(0o444)
    if os.access(path, os.W_OK):
        pytest.skip("root may write to any file")
    with pytest.raises(RefusedError, match="read-only"):
        attach("files", launcher)


def test_a_file_that_its_client_rewrote_meanwhile_is_not_overwritten(write):
    file = ConfigFile.load(write(CURSOR, "{}"))
    write(CURSOR, '{"new": 1}')
    with pytest.raises(RefusedError, match="changed meanwhile"):
        file.replace_with(file.with_text('{"ours": 1}'))
    assert [path.read_text("utf-8") for path in file.path.parent.iterdir()] == ['{"new": 1}']
