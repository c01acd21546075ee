import pytest

import flowtap
from flowtap.charles import syncing
from tests.support.charles import run_charles


@pytest.fixture
def charles(tmp_path, monkeypatch):
    with run_charles(tmp_path, monkeypatch) as stand_in:
        yield stand_in


@pytest.fixture
def always_due(monkeypatch):
    """Every query syncs, so that no test waits out the interval."""
    monkeypatch.setattr(syncing, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(syncing, "PROBE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(syncing, "PROBE_BACKOFF_FACTOR", 0)


@pytest.fixture
def other(db):
    """The same store, as another process has it."""
    with flowtap.open(db) as traffic:
        yield traffic
