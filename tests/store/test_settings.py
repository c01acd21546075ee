import pytest

from flowtap_store.errors import UsageError
from flowtap_store.settings import Settings, config_file


def test_the_environment_beats_the_file_which_beats_the_defaults(monkeypatch):
    config_file().parent.mkdir(parents=True)
    config_file().write_bytes(b'\xef\xbb\xbf[flowtap]\r\nMAX_BODY = "1mb"\r\nsecrets = "raw"\r\n')
    monkeypatch.setenv("FLOWTAP_SECRETS", "Locked")
    loaded = Settings.load()
    assert (loaded.secrets, loaded.max_body, loaded.max_queue) == ("locked", 2**20, 256 * 2**20)


def test_names_are_a_list_in_the_file_and_have_commas_in_the_environment(monkeypatch):
    config_file().parent.mkdir(parents=True)
    config_file().write_text('[flowtap]\nmask_names = ["pin", "a,b"]\nmask_personal = true\n', encoding="utf-8")
    monkeypatch.setenv("FLOWTAP_SPARE_NAMES", " page_token, 7,")
    loaded = Settings.load()
    assert (loaded.mask_names, loaded.spare_names, loaded.mask_personal) == (("pin", "a,b"), ("page_token", "7"), True)


def test_an_invalid_setting_is_named(monkeypatch):
    monkeypatch.setenv("FLOWTAP_SECRETS", "off")
    with pytest.raises(UsageError, match=r"FLOWTAP_SECRETS is invalid: .*'mask', 'reveal', 'raw' or 'locked'"):
        Settings.load()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[flowtap]\nsecret = "hunter2"', "Unknown key 'secret' in [flowtap]. Did you mean 'secrets'?"),
        ('[flowtap]\nFLOWTAP_DB = "hunter2"', "Unknown key 'FLOWTAP_DB' in [flowtap]. Did you mean 'db'?"),
        ('[flowtap]\nmax-body = "hunter2"', "Unknown key 'max-body' in [flowtap]. Did you mean 'max_body'?"),
        ('[flowtap]\nzzz = "hunter2"', "Unknown key 'zzz' in [flowtap]. `flowtap config show` lists the settings."),
        ('[charles]\npassword = "hunter2"', "Unknown key 'password' in [charles]. Did you mean 'pass'?"),
        ('[charles]\nport = "hunter2"', "Unknown key 'port' in [charles]. Did you mean 'proxy_port'?"),
        ('[charles]\nsecrets = "hunter2"', "Unknown key 'secrets' in [charles]. It belongs in [flowtap]."),
        ('secrets = "hunter2"', "The key 'secrets' is outside any table. It belongs in [flowtap]."),
        ('secret = "hunter2"', "The key 'secret' is outside any table. Did you mean 'secrets' in [flowtap]?"),
        ('[Flowtap]\nsecrets = "hunter2"', "Unknown table [Flowtap]. Did you mean [flowtap]?"),
        ('[settings]\nsecrets = "hunter2"', "Unknown table [settings]. The tables are [flowtap] and [charles]."),
        ('charles = "hunter2"', "'charles' must be a table."),
    ],
)
def test_an_entry_that_is_no_setting_is_refused_without_its_value(text, message):
    config_file().parent.mkdir(parents=True)
    config_file().write_text(text, encoding="utf-8")
    with pytest.raises(UsageError) as refusal:
        Settings.load()
    assert str(refusal.value).startswith(message)
    assert str(config_file()) in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_variable_counts_in_any_letter_case_unless_it_is_empty(monkeypatch):
    config_file().parent.mkdir(parents=True)
    config_file().write_text('[flowtap]\nsecrets = "locked"\n', encoding="utf-8")
    monkeypatch.setenv("FLOWTAP_SECRETS", "")
    monkeypatch.setenv("flowtap_Index", "no")
    monkeypatch.setenv("FLOWTAP_NO_SUCH_SETTING", "1")
    loaded = Settings.load()
    assert (loaded.secrets, loaded.index) == ("locked", False)


def test_a_default_has_the_type_of_its_setting():
    assert isinstance(Settings.load().search_seconds, float)
