"""The queue's memory, and its temporary files."""

import random
import sys
from contextlib import closing

import psutil
import pytest

from flowtap_store.db.spill import Spill
from flowtap_store.db.write_queue import QueuedSnapshot, WriteQueue
from tests.support.flows import make_flow
from tests.support.processes import eventually


def test_snapshots_come_back_from_disk_exactly_and_in_order(tmp_path):
    flows = [make_flow(body=b"asked", reply=random.Random(number).randbytes(50_000)) for number in range(30)]
    with closing(WriteQueue(400_000, Spill(tmp_path, 10_000_000))) as queue:
        for flow in flows:
            queue.put(QueuedSnapshot.of(flow))
        eventually(queue.is_short)
        backlog, read = queue.backlog(), []
        while backlog:
            read += queue.read(queue.take(backlog))
    assert read == flows


@pytest.mark.skipif(sys.platform == "win32", reason="Windows shows the files until they are closed")
def test_the_files_are_few_have_no_names_and_go_with_their_last_record(tmp_path):
    spill, before = Spill(tmp_path, 100_000), psutil.Process().num_fds()
    records = [spill.write([[b"%04d" % number, bytes(96)]])[0] for number in range(1000)]
    with pytest.raises(OSError, match="reached their limit"):
        spill.write([[b"one more"]])
    assert psutil.Process().num_fds() <= before + 16
    assert list(tmp_path.iterdir()) == []

    for number, record in enumerate(records):
        assert spill.read(record) == [b"%04d" % number, bytes(96)]
        spill.release(record)
    assert psutil.Process().num_fds() <= before
    with closing(spill):
        assert spill.read(*spill.write([[b"room again"]])) == [b"room again"]


def test_a_disk_that_fails_leaves_the_snapshots_in_memory(tmp_path, caplog):
    flow = make_flow(reply=bytes(200_000))
    with closing(WriteQueue(100_000, Spill(tmp_path / "missing", 10_000_000))) as queue:
        queue.put(QueuedSnapshot.of(flow))
        eventually(lambda: "cannot move to disk" in caplog.text)
        assert not queue.has_room(QueuedSnapshot.of(make_flow()))
        assert queue.read(queue.take(queue.backlog())) == [flow]
