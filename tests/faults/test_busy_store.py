"""A store that is shared, or locked. Traffic passes, and what is stored and what is counted add up to what was sent."""

import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import flowtap
from flowtap_store.db.writer import Writer
from flowtap_store.model.flow import Source
from tests.support.flows import make_flow
from tests.support.processes import FLOWTAP, eventually

stops_gracefully = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")


@pytest.mark.new_store
def test_four_taps_an_import_and_two_servers_share_a_new_store(api, start_tap, start_server, sender, big_har):
    with ThreadPoolExecutor(8) as pool:
        starting = [pool.submit(start_tap) for _ in range(4)]
        agents = [start_server(), start_server()]
        taps = [tap.result() for tap in starting]
        with subprocess.Popen([*FLOWTAP, "import", big_har], stdout=subprocess.DEVNULL) as importing:
            eventually(lambda: importing.poll() is not None or api.count("source:file"))
            sending = [pool.submit(sender.send, tap, 25) for tap in taps]
            while not all(app.done() for app in sending):
                for agent in agents:
                    agent("mark", name="now")
                    agent("summarize_flows")
        assert [app.result() for app in sending] == [None] * 4

    eventually(lambda: api.count("source:tap -is:pending") == 100)
    assert (importing.returncode, sender.stored(api)) == (0, sender.sent)
    assert sorted(capture.flows for capture in api.captures()) == [25, 25, 25, 25, 3000]
    for agent in agents:
        assert "Store: 3100 flows (0 errors, 0 pending)" in agent("status")
        assert "Dropped: 0." in agent("status")
    for tap in taps:  # Together, since one by one takes four times as long.
        tap.process.terminate()


@stops_gracefully
def test_a_lock_of_ten_seconds_costs_no_flow_whether_a_tap_runs_starts_or_stops(api, start_tap, sender, agent):
    with ThreadPoolExecutor() as pool:
        running, stopping = pool.map(lambda _: start_tap(), range(2))
    sender.send(running, 5)
    eventually(lambda: api.count("-is:pending") == 5)

    with api.store.database.write():
        release_at = time.monotonic() + 10
        sender.send(stopping, 10)
        stopping.process.terminate()
        starting = start_tap()
        sender.send(starting, 10)
        while time.monotonic() < release_at:
            sender.send(running, 1)
            assert agent("list_flows").startswith("5 flows")
            time.sleep(0.2)

    for tap in (running, starting):
        tap.process.terminate()
    assert [tap.process.wait(90) for tap in (running, starting, stopping)] == [0, 0, 0]
    assert (sender.stored(api), api.count("is:error"), api.status().dropped) == (sender.sent, 0, 0)
    for capture in api.captures():  # Or `since:tap` would miss what passed during the lock.
        assert capture.started <= api.flows(f"capture:{capture.id}")[0].started


@stops_gracefully
def test_a_tap_forwards_at_once_while_its_store_cannot_even_be_read(tmp_path, start_tap, sender):
    with closing(sqlite3.connect(path := tmp_path / "new.db")) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        tap = start_tap(db=path)
        sender.send(tap, 5)
    assert tap.stop() == 0
    with flowtap.open(path) as traffic:
        assert sender.stored(traffic) == sender.sent


@stops_gracefully
def test_what_overruns_the_queue_waits_on_disk(api, start_tap, sender):
    tap = start_tap(env={"FLOWTAP_MAX_QUEUE": "500KB"})
    with api.store.database.write():
        sender.send(tap, 40, size=30_000)
    assert tap.stop() == 0
    assert (sender.stored(api), api.count("is:truncated"), api.status().dropped) == (sender.sent, 0, 0)


def test_a_lock_that_outlasts_the_writer_leaves_every_flow_stored_or_counted(api):
    writer = Writer(api.store, Source.TAP, "tap")
    writer.submit(make_flow(key="in flight", pending=True))
    writer.flush()
    with api.store.database.write():
        writer.submit(make_flow(key="in flight"))
        for _ in range(2000):
            writer.submit(make_flow())
        writer.close(timeout=0)
    status = api.status()
    assert (status.flows, status.dropped, status.dropped_parts) == (1, 2000, 1)
    assert (api.store.captures.drop_notes.all(), api.status().dropped) == ([], 2000)
