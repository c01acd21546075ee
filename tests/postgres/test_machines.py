"""Several machines on one database. Each is a FLOWTAP_MACHINE."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

import flowtap
from flowtap_store.db.writer import Writer
from flowtap_store.errors import StoreBusyError
from flowtap_store.model.flow import Source
from tests.support.charles import run_charles
from tests.support.flows import make_flow
from tests.support.postgres import run_sql


@pytest.fixture
def machine(db, configure):
    with ExitStack() as stack:

        def connect(name):
            configure(machine=name)
            return stack.enter_context(flowtap.open(db))

        yield connect


def test_a_cursor_that_waits_skips_nothing_under_concurrent_writers(machine):
    def write(store):
        capture = store.captures.open(Source.TAP, "tap")
        for batch in range(12):  # Of uneven sizes, so that a later one could overtake an earlier one.
            flows = [make_flow(f"https://{store.machine}.test/{batch}/{n}") for n in range(1 + batch % 3 * 10)]
            store.save(capture, flows)

    reader, seen = machine("reader"), []
    page = reader.page()
    with ThreadPoolExecutor() as pool:
        writing = pool.map(write, [machine(name).store for name in "abcd"])
        while len(seen) < 4 * 132:
            page = reader.page(cursor=page.more or page.changes, limit=25, wait=30)
            assert page.total
            seen += [row.id for row in page.rows]
        list(writing)
    assert sorted(seen) == list(range(1, 4 * 132 + 1))


def test_marks_and_labels_are_shared(machine):
    here, there = machine("here"), machine("there")
    capture = there.store.captures.open(Source.TAP, "tap")
    there.store.save(capture, [make_flow()])
    here.mark("Login")
    there.store.save(capture, [make_flow(headers={"X-Api-Key": "hunter2hunter2"})])

    label = there.masked().flow(2)['request.headers."x-api-key"']
    assert label.startswith("<secret:")
    assert [flow.id for flow in there.flows("since:login")] == [flow.id for flow in here.flows(label)] == [2]


def test_a_mock_applies_only_on_the_machine_that_made_it(machine, start_tap, origin):
    taps = [start_tap(env={"FLOWTAP_MACHINE": name}) for name in ("here", "there")]
    here, there = machine("here"), machine("there")
    assert here.mocks.add("*/echo", status=418).state == "active"
    assert there.mocks.all() == there.reset() == []

    for tap, status in zip(taps, (418, 200), strict=True):
        with tap.client() as app:
            assert app.get(f"{origin.http}/echo").status_code == status
    assert {tap.machine for tap in there.status().taps} == {"here", "there"}


def test_a_change_to_charles_is_undone_only_by_the_machine_that_made_it(machine, tmp_path, monkeypatch):
    with run_charles(tmp_path, monkeypatch) as charles:
        here, there = machine("here"), machine("there")
        here.charles.set_throttling("3G")
        assert (there.reset(), charles.throttling) == ([], True)
        assert (len(here.reset()), charles.throttling) == (1, False)


def test_a_tap_elsewhere_is_judged_by_its_heartbeat_even_under_our_host_name(machine, db):
    here, there = machine("here"), machine("there")
    capture = there.store.captures.open(Source.TAP, "tap", live=True)
    there.store.save(capture, [make_flow(pending=True)])

    run_sql(db, "UPDATE capture SET pid = 2147483647")
    assert (len(here.status().taps), here.count("is:pending")) == (1, 1)
    run_sql(db, "UPDATE capture SET heartbeat = heartbeat - 61000000")
    assert (len(here.status().taps), here.count("is:pending")) == (0, 0)


def test_a_tap_carries_on_after_its_capture_was_pruned_as_abandoned(api, db):
    with closing(Writer(api.store, Source.TAP, "tap")) as writer:
        writer.flush()
        run_sql(db, "DELETE FROM capture")
        writer.submit(make_flow())
    assert [(capture.flows, capture.dropped) for capture in api.captures()] == [(1, 0)]


def test_a_tap_that_was_taken_for_dead_completes_its_flows(machine):
    here, there = machine("here"), machine("there")
    with closing(Writer(there.store, Source.TAP, "tap")) as writer:
        writer.submit(make_flow(key="slow", pending=True))
        writer.flush()
        with here.store.database.write() as connection:
            here.store.captures.end_live(connection, writer.capture_id)
        assert here.count("is:error") == 1
        writer.submit(make_flow(key="slow"))
        writer.flush()
        assert [(capture.live, capture.flows, capture.errors) for capture in here.captures()] == [(True, 1, 0)]


def test_a_writer_that_falls_silent_loses_its_turn_and_may_try_again(machine, monkeypatch):
    here, there = machine("here"), machine("there")
    here.mark("early")
    monkeypatch.setattr("flowtap_store.db.backends.postgres.LOCK_WAIT_SECONDS", 1)
    with pytest.raises(StoreBusyError), there.store.database.write():
        here.mark("late")
    assert [mark.name for mark in there.marks()] == ["late", "early"]
