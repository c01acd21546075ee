import random

import psycopg
import pytest

from flowtap_store.db.backends import postgres as postgres_backend
from flowtap_store.errors import StoreBusyError
from flowtap_store.units import KB, MB
from tests.support.flows import make_flow


@pytest.mark.parametrize(
    ("options", "statement"),
    [
        ({}, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1"),
        ({"dbname": "postgres"}, "SELECT txid_current()"),
    ],
    ids=["a reader here", "a writer in another database"],
)
def test_rows_that_an_old_snapshot_keeps_on_disk_cost_no_further_flows(db, api, save, monkeypatch, options, statement):
    save(*(make_flow(reply=random.Random(n).randbytes(100 * KB)) for n in range(40)))
    plan = api.plan_pruning(max_size=3 * MB)
    with psycopg.connect(db, **options) as other, monkeypatch.context() as patch:
        patch.setattr(postgres_backend, "LOCK_WAIT_SECONDS", 1)
        other.execute(statement)
        with pytest.raises(StoreBusyError, match=rf"Deleted {len(plan.flow_ids)} flows\. A long transaction"):
            api.prune(plan)
    api.prune(api.plan_pruning(max_size=3 * MB))
    assert 0.8 * 3 * MB <= api.store.database.size() <= 3 * MB
