import pytest

from tests.support.charles import run_charles


@pytest.fixture
def charles(tmp_path, monkeypatch):
    with run_charles(tmp_path, monkeypatch) as stand_in:
        yield stand_in
