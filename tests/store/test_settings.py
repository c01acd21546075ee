import pytest

from flowtap_store.errors import UsageError
from flowtap_store.settings import Settings, config_file


def test_the_environment_beats_the_file_which_beats_the_defaults(monkeypatch):
    config_file().parent.mkdir(parents=True)
    config_file().write_bytes(b'\xef\xbb\xbf[flowtap]\r\nMAX_BODY = "1mb"\r\nsecrets = "raw"\r\n')
    monkeypatch.setenv("FLOWTAP_SECRETS", "Locked")
    loaded = Settings.load()
    assert (loaded.secrets, loaded.max_body, loaded.max_queue) == ("locked", 2**20, 256 * 2**20)


def test_an_invalid_setting_is_named(monkeypatch):
    monkeypatch.setenv("FLOWTAP_SECRETS", "off")
    with pytest.raises(UsageError, match=r"FLOWTAP_SECRETS is invalid: .*'mask', 'raw' or 'locked'"):
        Settings.load()
