"""After `kill -9`, the store opens and holds what was committed."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from flowtap_store.db.updates import INTERRUPTED
from tests.support.processes import eventually

HALTING = """
import itertools, sys, sqlalchemy
from flowtap.__main__ import main

statement, occurrence = sys.argv.pop(1), int(sys.argv.pop(1))
seen = itertools.count(1)

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def halt(connection, cursor, executed, *_):
    if statement in executed and next(seen) == occurrence:
        print("halted", flush=True)
        input()

main()
"""


def kill_after(statement, occurrence, *arguments):
    """Run a flowtap command, and kill it inside the transaction that has just executed this statement."""
    command = [sys.executable, "-c", HALTING, statement, str(occurrence), *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        said = process.stdout.readline()
        process.kill()
    assert said == "halted\n"


def test_a_killed_tap_leaves_its_flows_and_those_in_flight_read_as_interrupted(api, start_tap, sender, origin):
    tap = start_tap()
    sender.send(tap, 20)
    with tap.client() as app, ThreadPoolExecutor() as pool:
        held = pool.submit(app.get, f"{origin.http}/hold")
        eventually(lambda: api.count("path:/hold") and api.count("-is:pending") == 20)
        tap.process.kill()
        assert isinstance(held.exception(), httpx2.TransportError)
    tap.process.wait()

    assert sender.stored(api) == sender.sent
    assert [(flow.request.path, flow.error) for flow in api.flows("is:error,pending")] == [("/hold", INTERRUPTED)]
    assert api.status().taps == []


def test_a_killed_import_keeps_its_whole_batches_and_can_be_finished(api, big_har):
    kill_after("INSERT INTO detail", 3, "import", big_har)
    assert [flow.response.body.data for flow in api.flows()] == [b"body %d" % n for n in range(1000)]
    assert [(capture.flows, capture.details["incomplete"]) for capture in api.captures()] == [(1000, True)]

    assert api.import_file(big_har).added == 2000
    assert [(capture.flows, capture.details["incomplete"]) for capture in api.captures()] == [(3000, False)]


@pytest.mark.new_store
def test_a_killed_migration_leaves_neither_tables_nor_a_lock_behind(api):
    kill_after("CREATE INDEX", 2, "status")
    api.mark("after")
    assert (api.count(), [mark.name for mark in api.marks()]) == (0, ["after"])
