"""Pruning on a real, small file system."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import flowtap
from flowtap_store.db.store import Store
from flowtap_store.errors import StoreFullError
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from flowtap_store.model.message import Message, MessageKind
from flowtap_store.units import KB, MB
from tests.support.disks import check_integrity, fill_to, small_disk, turn_auto_vacuum_off
from tests.support.flows import make_flow
from tests.support.processes import eventually, run_flowtap


@pytest.fixture
def db(tmp_path, configure):
    """SQLite, even where the other tests run on PostgreSQL."""
    with small_disk(tmp_path / "disk", 100 * MB) as folder:
        configure(db=folder / "store.db")
        yield folder / "store.db"


def old_flow(number):
    noise = random.Random(number)
    if number == 20:
        frames = (
            Message(sender="server", kind=MessageKind.BINARY, body=Body(noise.randbytes(200))) for _ in range(8000)
        )
        return make_flow(status=101, frames=tuple(frames), started=number)
    size = {10: 3 * MB}.get(number, noise.choice([100, 2000, 50 * KB]))
    return make_flow(reply=noise.randbytes(size), started=number)


@pytest.fixture(scope="module")
def make_store(tmp_path_factory):
    """Put a store of about 20 MB at a path."""
    original = tmp_path_factory.mktemp("original") / "store.db"
    with Store(original) as store:
        store.save(store.captures.open(Source.FILE, "old"), map(old_flow, range(1, 801)))

    def copy_to(path, *, auto_vacuum):
        shutil.copy(original, path)
        if not auto_vacuum:
            turn_auto_vacuum_off(path)

    return copy_to


def check_newest_are_whole(path):
    check_integrity(path)
    with flowtap.open(path) as traffic:
        kept = traffic.flows("capture:1")
    assert [flow.id for flow in kept] == list(range(kept[0].id, 801))
    assert all(flow.response.body.data == old_flow(flow.id).response.body.data for flow in kept)


@pytest.mark.parametrize("auto_vacuum", [True, False])
@pytest.mark.parametrize("fullness", [0.75, 0.99])
def test_prune_gives_the_space_back(db, make_store, auto_vacuum, fullness):
    make_store(db, auto_vacuum=auto_vacuum)
    fill_to(db.parent, fullness)
    with flowtap.open(db) as traffic:
        traffic.prune(traffic.plan_pruning(max_size=12 * MB))
        assert 0.8 * 12 * MB <= shutil.disk_usage(db.parent).used <= 12 * MB
    check_newest_are_whole(db)


@pytest.mark.parametrize("auto_vacuum", [True, False])
def test_a_tap_that_records_meanwhile_loses_nothing(db, make_store, start_tap, sender, auto_vacuum):
    make_store(db, auto_vacuum=auto_vacuum)
    fill_to(db.parent, 0.9)
    tap = start_tap()
    with ThreadPoolExecutor() as pool:
        pruning = pool.submit(run_flowtap, "prune", "--max-size", "12MB", "--yes")
        while not wait([pruning], timeout=0.2).done:
            sender.send(tap, 1)
        assert "Deleted" in pruning.result().stdout
    sender.send(tap, 3)
    with flowtap.open(db) as traffic:
        eventually(lambda: traffic.count("path:/echo -is:pending") == len(sender.sent))
        assert sender.stored(traffic) == sender.sent
    assert tap.stop() == 0
    assert db.stat().st_size < 14 * MB
    check_newest_are_whole(db)


def test_an_idle_server_does_not_keep_the_file_from_shrinking(db, make_store, agent):
    make_store(db, auto_vacuum=False)
    fill_to(db.parent, 0.9)
    assert agent("list_flows").startswith("800 flows")
    run_flowtap("prune", "--max-size", "12MB", "--yes")
    assert db.stat().st_size <= 12 * MB
    assert "#800 GET" in agent("list_flows")


def test_a_store_that_has_filled_its_disk_can_still_be_pruned(db):
    def fill(store):
        capture = store.captures.open(Source.TAP, "tap")
        for number in range(10_000):
            store.save(capture, [make_flow(reply=random.Random(number).randbytes(100 * KB))])

    (db.parent / "other files").write_bytes(bytes(75 * MB))
    with flowtap.open(db) as traffic:
        with pytest.raises(StoreFullError):
            fill(traffic.store)
        assert db.stat().st_size > 24 * MB
        traffic.prune(traffic.plan_pruning(max_size=20 * MB))
        assert 16 * MB <= traffic.store.database.size() <= 20 * MB


def test_a_disk_with_no_room_at_all_is_named_and_nothing_is_lost(db, make_store):
    make_store(db, auto_vacuum=True)
    with flowtap.open(db) as traffic:
        plan = traffic.plan_pruning(max_size=12 * MB)
        fill_to(db.parent, 1)
        with pytest.raises(StoreFullError, match=r"Deleted 0 flows\. .* Free about 20 MB on it"):
            traffic.prune(plan)
        assert traffic.count() == 800
