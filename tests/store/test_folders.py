"""A shell has the XDG variables, and an MCP server has not. Both must use the same store and config file."""

import shutil
import sys
from contextlib import contextmanager

import mcp
import pytest

from flowtap_store.db.store import Store
from flowtap_store.folders import second_config_notes, second_store_notes
from flowtap_store.model.flow import Source
from flowtap_store.settings import Settings, config_file, data_folder
from tests.support.agent import connect
from tests.support.flows import make_flow
from tests.support.processes import FLOWTAP, run_flowtap

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no XDG folders")

DEFAULTS = {
    "linux": (".local/share/flowtap", ".config/flowtap"),
    "darwin": ("Library/Application Support/flowtap", "Library/Application Support/flowtap"),
}


class Machine:
    def __init__(self, home, platform):
        self.home, self.platform = home, platform
        self.default_store = home / DEFAULTS[platform][0] / "flowtap.db"
        self.default_config = home / DEFAULTS[platform][1] / "config.toml"
        self.xdg_store = home / "xdg data?/flowtap/flowtap.db"
        self.xdg_config = home / "xdg config/flowtap/config.toml"

    @contextmanager
    def server(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "platform", self.platform)
            yield patch

    @contextmanager
    def shell(self):
        with self.server() as patch:
            patch.setenv("XDG_DATA_HOME", str(self.xdg_store.parents[1]))
            patch.setenv("XDG_CONFIG_HOME", str(self.xdg_config.parents[1]))
            yield

    def agreed_files(self):
        """The store and the config file, which the shell, and then the server, must both find."""
        with self.shell():
            in_shell = (data_folder() / "flowtap.db", config_file())
        with self.server():
            assert (data_folder() / "flowtap.db", config_file()) == in_shell
        return in_shell


@pytest.fixture(params=DEFAULTS)
def machine(request, home):
    return Machine(home, request.param)


def make_store(path, flows):
    with Store(path) as store:
        store.save(store.captures.open(Source.TAP, "test", key="test"), [make_flow() for _ in range(flows)])


def make_config(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"[flowtap]\n{text}\n", encoding="utf-8")


def test_a_new_user_gets_the_default_folders_and_nothing_is_created(machine):
    assert machine.agreed_files() == (machine.default_store, machine.default_config)
    assert list(machine.home.iterdir()) == []


def test_files_at_the_default_place_are_found_from_the_shell(machine):
    make_store(machine.default_store, 1)
    make_config(machine.default_config, "")
    assert machine.agreed_files() == (machine.default_store, machine.default_config)


def test_files_under_xdg_are_found_by_the_server_once_a_shell_has_seen_them(machine):
    make_store(machine.xdg_store, 1)
    make_config(machine.xdg_config, "")
    assert machine.agreed_files() == (machine.xdg_store, machine.xdg_config)
    with machine.server():
        assert second_store_notes(machine.xdg_store) + second_config_notes() == []


def test_an_empty_store_loses_to_one_with_flows(machine):
    make_store(machine.xdg_store, 0)
    make_store(machine.default_store, 1)
    assert machine.agreed_files()[0] == machine.default_store
    with machine.server():
        assert second_store_notes(machine.default_store) == []


def test_a_server_that_started_first_is_told_of_the_shell_s_store(machine):
    make_store(machine.xdg_store, 1)
    make_store(machine.default_store, 0)
    assert machine.agreed_files()[0] == machine.xdg_store
    with machine.server():
        assert second_store_notes(machine.xdg_store) == []
        [note] = second_store_notes(machine.default_store)
    assert str(machine.xdg_store) in note


def test_of_two_stores_with_flows_the_shell_s_is_used_and_the_other_is_named(machine):
    make_store(machine.xdg_store, 1)
    make_store(machine.default_store, 1)
    before = machine.default_store.read_bytes()

    assert machine.agreed_files()[0] == machine.xdg_store

    with machine.server():
        [note] = second_store_notes(machine.xdg_store)
        assert second_store_notes(machine.home / "another.db") == []
    assert str(machine.default_store) in note
    assert machine.default_store.read_bytes() == before


def test_the_choice_holds_until_its_folder_is_gone(machine):
    make_store(machine.xdg_store, 0)
    assert machine.agreed_files()[0] == machine.xdg_store
    make_store(machine.default_store, 1)
    assert machine.agreed_files()[0] == machine.xdg_store
    shutil.rmtree(machine.xdg_store.parent)
    assert machine.agreed_files()[0] == machine.default_store


@pytest.mark.parametrize(("default_text", "secrets"), [("max_body = 9", "raw"), ('SECRETS = "Locked"', "locked")])
def test_of_two_config_files_the_shell_s_is_used_unless_that_unlocks_the_secrets(machine, default_text, secrets):
    make_config(machine.xdg_config, 'secrets = "raw"')
    make_config(machine.default_config, default_text)
    [unread] = {machine.xdg_config, machine.default_config} - {machine.agreed_files()[1]}
    with machine.server():
        assert Settings.load().secrets == secrets
        assert f"is not read: {unread}" in second_config_notes()[0]


def test_a_damaged_record_is_made_again(machine):
    make_store(machine.xdg_store, 1)
    machine.agreed_files()
    (machine.default_store.parent / "data-folder.json").write_text("[]", encoding="utf-8")
    assert machine.agreed_files()[0] == machine.xdg_store


def test_a_real_server_without_the_variables_has_the_shell_s_flows_and_settings(home, closed_port):
    machine = Machine(home, sys.platform)
    make_store(machine.xdg_store, 2)
    make_store(machine.default_store, 1)
    make_config(machine.xdg_config, 'secrets = "locked"')
    with machine.shell():
        assert run_flowtap("flows").stdout.startswith("2 flows")

    environment = {"HOME": str(home), "CHARLES_PROXY_PORT": str(closed_port)}
    with connect(mcp.StdioServerParameters(command=FLOWTAP[0], args=[*FLOWTAP[1:], "serve"], env=environment)) as agent:
        listed = agent("list_flows")
        assert listed.startswith("2 flows")
        assert str(machine.default_store) in listed
        assert "locked" in agent.error("get_flow", id=1, reveal=True)
