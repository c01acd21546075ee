import json
import sys

import pytest
from typer.testing import CliRunner

from flowtap.charles.settings import CharlesSettings
from flowtap.cli.app import app
from flowtap.configuring import SETTINGS
from flowtap_store.errors import RefusedError, UsageError
from flowtap_store.settings import Settings, config_file, data_folder, known_keys
from tests.support.processes import run_flowtap


def config(*arguments, **options):
    return CliRunner().invoke(app, ["config", *arguments], catch_exceptions=False, **options).output


def shown():
    return {one["name"]: (one["value"], one["source"]) for one in json.loads(config("show", "--json"))["settings"]}


def write(text):
    config_file().parent.mkdir(parents=True)
    config_file().write_bytes(text.encode())


def test_the_environment_beats_the_file_which_beats_the_defaults(monkeypatch):
    assert shown()["CHARLES_USER"] == ("admin", "default")
    config("set", "user", "ada")
    assert (shown()["CHARLES_USER"], CharlesSettings.load().user) == (("ada", "file"), "ada")

    monkeypatch.setenv("CHARLES_USER", "bob")

    assert "still bob" in config("set", "user", "cy")
    assert (shown()["CHARLES_USER"], CharlesSettings.load().user) == (("bob", "environment"), "bob")


@pytest.mark.parametrize("name", ["CHARLES_PASS", "charles.pass", "pass", "Password"])
def test_a_password_is_saved_privately_and_never_printed(name):
    printed = config("set", name, "-0042 hunter2") + config("show") + config("show", "--json")

    assert "hunter2" not in printed
    assert CharlesSettings.load().password == "-0042 hunter2"
    assert sys.platform == "win32" or config_file().stat().st_mode & 0o077 == 0


def test_a_password_may_be_typed_at_a_prompt():
    assert "hunter2" not in config("set", "pass", input="hunter2\n")
    assert CharlesSettings.load().password == "hunter2"


@pytest.mark.parametrize("url", ["postgresql://me:hun@ter2@db.test/x", "postgresql://db.test/x?password=hunter2"])
def test_a_database_s_password_is_never_printed(url):
    assert "ter2" not in config("set", "db", url) + config("show") + config("show", "--json")
    assert Settings.load().db == url


def test_a_file_edited_by_hand_keeps_its_comments_and_can_be_mended():
    write('\ufeff# Mine\r\n[charles]\r\nPASS = 4711 # secret\r\nRequest_Timeout = "soon"\r\n')
    assert "CHARLES_REQUEST_TIMEOUT is invalid" in config("show")

    config("set", "timeout", "2.5")
    config("set", "max-body", "2MB")

    assert "# Mine" in config_file().read_text(encoding="utf-8")
    loaded = CharlesSettings.load()
    assert (loaded.password, loaded.request_timeout, Settings.load().max_body) == ("4711", 2.5, 2 * 2**20)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("port", "70000", "CHARLES_PROXY_PORT is invalid"),
        ("host", "http://charles.test:8888", "CHARLES_PROXY_HOST is invalid: .*without"),
        ("usr", "ada", "Did you mean 'user'"),
    ],
)
def test_a_wrong_name_or_value_is_not_saved(name, value, message):
    with pytest.raises(UsageError, match=message):
        config("set", name, value)
    assert not config_file().exists()


def test_reset_forgets_one_setting_or_a_whole_broken_file():
    write('[charles]\nuser = "ada"\nmanage_lifecycle = true\n')
    config("reset", "user")
    assert (shown()["CHARLES_USER"], shown()["CHARLES_MANAGE_LIFECYCLE"]) == (("admin", "default"), (True, "file"))

    config_file().write_text("[[[", encoding="utf-8")
    config("reset", "--yes")
    assert not CharlesSettings.load().manage_lifecycle


def test_a_running_server_picks_up_a_change(charles, agent):
    charles.login = ("admin", "new")
    assert "401" in agent.error("set_throttling", preset="3G")

    config("set", "pass", "new")

    assert config("test").startswith(f"OK: connected to Charles at 127.0.0.1:{charles.port}; recording.")
    assert agent("set_throttling", preset="3G").startswith("Throttling is on")


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_reset_deletes_nothing_without_a_yes(answer):
    write('[charles]\nuser = "ada"\n')
    with pytest.raises(RefusedError, match="--yes"):
        config("reset", input=answer)
    assert CharlesSettings.load().user == "ada"


def test_reset_keeps_a_private_backup():
    write('[charles]\npass = "hunter2"\n')

    printed = config("reset", input="y\n")

    [backup] = (data_folder() / "backups").iterdir()
    assert (config_file().exists(), backup.read_bytes()) == (False, b'[charles]\npass = "hunter2"\n')
    assert str(backup) in printed
    assert sys.platform == "win32" or backup.stat().st_mode & 0o077 == 0
    assert config("reset").startswith("Nothing to reset")


def test_reset_deletes_nothing_that_it_cannot_back_up():
    write("# Mine\n")
    data_folder().mkdir(parents=True, exist_ok=True)
    (data_folder() / "backups").write_text("in the way", encoding="utf-8")
    with pytest.raises(UsageError, match="cannot be backed up"):
        config("reset", "--yes")
    assert config_file().exists()


def test_the_known_keys_are_exactly_those_that_set_writes():
    known = {(table, key) for table, keys in known_keys().items() for key in keys}
    assert known == {(setting.group.table, setting.key) for setting in SETTINGS}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('[flowtap]\nsecret = "hunter2"\n', "secret"),
        ('[flowtap]\nsecret = "hunter2"\n', "flowtap.secret"),
        ('flowtap.secret = "hunter2"\n', "flowtap.secret"),
        ('flowtap = {secret = "hunter2", max_body = 9}\n', "secret"),
        ('[flowtap]\nuser = "hunter2"\n', "user"),
        ('user = "hunter2"\n', "user"),
        ('[charls]\npass = "hunter2"\n', "charls"),
        ('[flowtap.extra]\npass = "hunter2"\n', "flowtap.extra"),
        ('[[flowtap]]\npass = "hunter2"\n', "flowtap"),
    ],
)
def test_reset_removes_an_unknown_entry_and_nothing_else(text, name):
    write(f'{text}[charles]\nuser = "ada" # Mine\n')

    assert "hunter2" not in config("reset", name)

    assert CharlesSettings.load().user == "ada"
    assert "# Mine" in config_file().read_text(encoding="utf-8")
    [backup] = (data_folder() / "backups").iterdir()
    assert b"hunter2" in backup.read_bytes()


def test_an_unknown_key_stops_a_query_but_not_show_or_set(db):
    write('[flowtap]\nsecret = "hunter2"\n')
    refused = run_flowtap("flows", check=False)
    assert (refused.returncode, refused.stdout) == (1, "")

    for printed in (refused.stderr, config("show"), config("show", "--json"), config("set", "secrets", "locked")):
        assert "Did you mean 'secrets'?" in printed
        assert "hunter2" not in printed

    config("reset", "flowtap.secret")
    assert Settings.load().secrets == "locked"


@pytest.mark.parametrize("arguments", [["show"], ["set", "user", "ada"], ["reset", "user"], ["test"]])
def test_a_line_that_is_not_toml_is_named_but_not_printed(arguments):
    write('[charles]\npass hunter2 = ""\n')
    with pytest.raises(UsageError, match="line 2") as refusal:
        config(*arguments)
    assert "hunter2" not in str(refusal.value)
