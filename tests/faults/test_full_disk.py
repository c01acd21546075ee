"""A limit on the size of a process's files stands in for the disk."""

import subprocess

import psutil
import pytest

from tests.support.processes import FLOWTAP, eventually
from tests.support.tap import FLOWTAP_TAP

pytestmark = pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs prlimit")

ROOM = 64 * 1024


@pytest.fixture
def db(home, configure):
    """SQLite, even where the other tests run on PostgreSQL."""
    configure(db=home / "store.db")
    return home / "store.db"


def limit_files(process, size):
    psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))


def test_a_tap_catches_up_once_there_is_room_and_counts_its_loss_if_it_stops_first(api, start_tap, sender, agent):
    tap = start_tap(command=FLOWTAP_TAP)
    eventually(api.captures)
    limit_files(tap.process, ROOM)
    sender.send(tap, 10, size=ROOM)
    eventually(lambda: "Make room on its disk" in tap.log)
    limit_files(tap.process, psutil.RLIM_INFINITY)
    eventually(lambda: api.count("-is:pending") == 10)

    limit_files(tap.process, ROOM)
    sender.send(tap, 7, size=ROOM)
    assert tap.stop() == 0
    assert "flowtap: 7 flows and 0 messages or bodies passed unrecorded." in tap.log
    with api.store.database.write():  # The count shows even before the store can take it.
        assert "Dropped: 7 flows" in agent("status")
    assert "Note: 7 flows passed unrecorded" in agent("list_flows")
    assert sender.stored(api) == sender.sent[:10]
    assert [(capture.flows, capture.dropped) for capture in api.captures()] == [(10, 7)]


def test_an_import_says_that_the_disk_is_full_and_can_be_repeated(api, big_har):
    api.count()
    with subprocess.Popen([*FLOWTAP, "import", big_har], stderr=subprocess.PIPE, encoding="utf-8") as importing:
        limit_files(importing, 2**20)
        [complaint] = importing.stderr.readlines()
    assert (importing.returncode, "Make room on its disk" in complaint) == (1, True)

    kept = api.count()
    assert (api.import_file(big_har).added, api.count()) == (3000 - kept, 3000)
