"""A store that release 0.1.0 wrote opens whole, and goes on working. `make_stores.py` says what is in it.

With TEST_POSTGRES_URL set, these tests use the PostgreSQL store in place of the SQLite one.
"""

import json
import time

import pytest

import flowtap
from tests.support.charles import run_charles
from tests.support.processes import eventually
from tests.support.recordings import har, har_entry
from tests.upgrade.reading import read_store, read_tool_state, run_sql
from tests.upgrade.restoring import STORES, restore_old_store

COPIES = (25, 26)


@pytest.fixture
def expected(db, configure):
    """Put the old store at `db`, still unopened, and give what 0.1.0 read from it."""
    configure(machine="laptop")
    expected = restore_old_store()
    # 0.1.0 listed the flows that the two imports share twice. Only their own capture still lists the second ones.
    filters = expected["store"]["filters"]
    for text in filters.keys() - {"capture:second.har"}:
        filters[text] = [flow_id for flow_id in filters[text] if flow_id not in COPIES]
    return expected


@pytest.fixture
def waiting_mock(expected):
    """Date the mock that waits for a tap now, because it waits for ten minutes only."""
    memo = json.loads(read_memos()["mocks"])
    [rule] = memo["rules"]
    rule["created"] = time.time()
    run_sql("UPDATE memo SET value = ? WHERE name = 'mocks'", json.dumps(memo))


@pytest.fixture
def charles(expected, tmp_path, monkeypatch):
    """A stand-in in the state in which 0.1.0 left Charles. The store's memos are given its port."""
    with run_charles(tmp_path, monkeypatch) as stand_in:
        stand_in.add(*expected["charles"]["session"])
        stand_in.throttling = stand_in.tools["no-caching"] = True
        old, new = f"127.0.0.1:{expected['charles']['port']}", f"127.0.0.1:{stand_in.port}"
        for name, value in read_memos().items():
            statement = "UPDATE memo SET name = ?, value = ? WHERE name = ?"
            run_sql(statement, name.replace(old, new), value.replace(old, new), name)
        yield stand_in


def read_memos():
    """This reads a table of 0.1.0, so it works only before the store is first opened."""
    return dict(run_sql("SELECT name, CAST(value AS TEXT) FROM memo"))


def assert_same(found, expected):
    """Compare piece by piece, so that a failure names the flow or the filter."""
    assert found.keys() == expected.keys()
    for part, pieces in expected.items():
        assert len(found[part]) == len(pieces), part
        for key in pieces if isinstance(pieces, dict) else range(len(pieces)):
            assert found[part][key] == pieces[key], (part, key)


def test_it_opens_whole_and_stays_so(expected):
    assert_same(read_store(), expected["store"])
    assert_same(read_store(), expected["store"])


def test_the_first_question_brings_every_flow_up_to_date(expected):
    with flowtap.open() as traffic:
        traffic.count()
        assert traffic.store.derivation.count_outdated() == 0


def test_checkpoints_and_saved_recordings_keep_their_flows(expected):
    assert read_tool_state() == expected["tools"]


def test_new_flows_get_ids_that_were_never_used(expected, tmp_path):
    (tmp_path / "new.har").write_bytes(har(har_entry("https://shop.test/new")))
    with flowtap.open() as traffic:
        traffic.import_file(tmp_path / "new.har")
        [new] = traffic.flows("path:/new")
    assert new.id > expected["last"]["id"] > expected["store"]["flows"][-1]["id"]
    assert new.capture > expected["last"]["capture"]


def test_a_file_that_was_imported_is_known(expected):
    [capture] = [one for one in expected["store"]["captures"] if one["name"] == "second.har"]
    with flowtap.open() as traffic:
        assert traffic.import_file(STORES / "second.har").capture == capture["id"]
        assert [flow.id for flow in traffic.flows()] == expected["store"]["filters"][""]


def test_charles_s_session_is_known(expected, charles):
    with flowtap.open() as traffic:
        traffic.charles.sync()
        assert charles.exports > 0
        assert [flow.id for flow in traffic.flows()] == expected["store"]["filters"][""]
        assert len(traffic.captures()) == len(expected["store"]["captures"])


def test_a_reset_undoes_the_changes_in_the_journal(charles):
    charles.tools["rewrite"] = True  # The user's own change.
    with flowtap.open() as traffic:
        traffic.reset()
        assert traffic.reset() == []
    assert not charles.throttling
    assert [name for name, enabled in charles.tools.items() if enabled] == ["rewrite"]


def test_the_waiting_mock_is_listed(waiting_mock):
    with flowtap.open() as traffic:
        assert [(mock.id, mock.url, mock.hits) for mock in traffic.mocks.all()] == [(3, "*/waiting", 0)]
        assert traffic.mocks.add("*/new", status=500).id == 4


def test_a_tap_writes_to_it_and_takes_the_waiting_mock(expected, waiting_mock, start_tap, origin):
    old = expected["store"]
    [login] = [flow for flow in old["flows"] if flow["url"].endswith("/login")]
    tap = start_tap()  # It starts on the unopened store, as it often will after an upgrade.
    with flowtap.open() as traffic, tap.client() as app:
        eventually(lambda: [mock.state for mock in traffic.mocks.all()] == ["active"])
        answer = app.get(f"{origin.http}/waiting")
        assert (answer.status_code, answer.headers["Retry-After"], answer.text) == (503, "5", "later")
        token = traffic.flow(login["id"])["response.body.access_token"]
        app.post(f"{origin.http}/again", json={"greeting": token})
        tap.stop()

        mocked, sent = traffic.masked().flows(f"id:>{expected['last']['id']}")
    assert (mocked.status, sent.status) == (503, 200)
    assert sent["request.body.greeting"] == old["labels"][str(login["id"])]["response.body"]
    assert read_store()["flows"][: len(old["flows"])] == old["flows"]


def test_every_kind_of_mock_becomes_a_rule(expected):
    memo = json.loads(read_memos()["mocks"])
    base = memo["rules"][0] | {"created": time.time(), "response": None}
    memo["rules"] = [
        base | {"id": 6, "url": '~a,b "c" \\*', "method": "~ODD", "drop": True},
        base | {"id": 7, "url": "*/slow", "method": None, "delay": 1.5, "times": 3},
    ]
    run_sql("UPDATE memo SET value = ? WHERE name = 'mocks'", json.dumps(memo | {"last_id": 9}))
    with flowtap.open() as traffic:
        assert [(mock.id, mock.method, mock.url, mock.effect, mock.times) for mock in traffic.mocks.all()] == [
            (6, "~ODD", '~a,b "c" \\*', "dropped connection", base["times"]),
            (7, None, "*/slow", "the origin's own answer after 1500ms", 3),
        ]
        assert traffic.mocks.add("*/new", status=204).id == 10


@pytest.mark.parametrize("is_running", [True, False])
def test_only_a_running_tap_keeps_the_memo_of_its_mocks(expected, is_running):
    if is_running:
        run_sql("UPDATE capture SET ended = NULL WHERE source = 'tap'")
    else:
        run_sql("UPDATE capture SET ended = started")
    with flowtap.open() as traffic:
        assert bool(traffic.store.memos.read("mocks")) == is_running
