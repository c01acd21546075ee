import random
import time

import pytest
from sqlalchemy import func, insert, select

import flowtap
from flowtap_store.db.retention import pruning
from flowtap_store.db.retention.deleting import Deleter
from flowtap_store.db.tables import BODY, CHUNK, FRAME, SECRET
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from flowtap_store.model.message import Message, MessageKind
from flowtap_store.units import KB, MB
from tests.support.commands import call_flowtap
from tests.support.flows import make_flow

noise = random.Random(1)
ASSET = noise.randbytes(300 * KB)


def frames(count, size=100):
    return tuple(
        Message(sender="server", kind=MessageKind.BINARY, body=Body(noise.randbytes(size))) for _ in range(count)
    )


def bodies(count, size):
    return [{"reply": noise.randbytes(size)} for _ in range(count)]


def shared(count):
    return [{"reply": ASSET}] * count


def sockets(count, frame_count):
    return [{"status": 101, "frames": frames(frame_count)} for _ in range(count)]


def tokens(count):
    return [{"headers": {"Authorization": f"Bearer {noise.randbytes(1500).hex()}"}} for _ in range(count)]


def endpoints(count):
    return [{"url": f"https://h{n}.test/{'long-path/' * 30}"} for n in range(count)]


def shuffled(flows):
    return noise.sample(flows, len(flows))


def in_order(flows):
    return [make_flow(started=1_700_000_000 + n, **flow) for n, flow in enumerate(flows)]


def rows_in(store, table):
    with store.database.read() as connection:
        return connection.execute(select(func.count()).select_from(table)).scalar_one()


def prune(api, **conditions):
    return pruning.prune(api.store.database, api.plan_pruning(**conditions))


MIXES = {
    "shared newest": lambda: bodies(60, 100 * KB) + shared(100),
    "shared oldest": lambda: shared(100) + bodies(60, 100 * KB),
    "small, then large": lambda: bodies(1500, 300) + bodies(25, 150 * KB),
    "large, then half a page each": lambda: bodies(20, 150 * KB) + bodies(1000, 2100),
    "frames, then bodies": lambda: sockets(30, 500) + bodies(30, 100 * KB),
    "secrets, then bodies": lambda: tokens(400) + bodies(10, 50 * KB),
    "bodies, then secrets": lambda: bodies(10, 50 * KB) + tokens(400),
    "all at once": lambda: shuffled(bodies(30, 90 * KB) + shared(30) + sockets(10, 400) + tokens(15) + endpoints(400)),
}


@pytest.mark.parametrize("mix", MIXES)
def test_pruning_by_size_keeps_the_newest_and_lands_within_a_fifth(api, save, mix):
    ids = save(*in_order(MIXES[mix]()))
    size = api.store.database.used_size()
    for share in (0.75, 0.3):
        report = prune(api, max_size=round(share * size))
        assert 0.8 * share * size <= report.size_after <= share * size
        kept = [flow.id for flow in api.flows()]
        assert kept == ids[-len(kept) :]


@pytest.mark.parametrize("max_size", [3 * MB, 4.2 * MB, 4.3 * MB, 4.45 * MB, 4.6 * MB])
def test_a_large_flow_that_does_not_fit_does_not_take_all_older_ones_with_it(api, save, max_size):
    ids = save(*in_order(bodies(300, 10 * KB) + bodies(1, 3 * MB) + bodies(100, 10 * KB)))
    assert 0.8 * max_size <= prune(api, max_size=round(max_size)).size_after <= max_size
    assert [flow.id for flow in api.flows()][-100:] == ids[-100:]


def test_a_store_that_fits_loses_nothing(api, save):
    save(*in_order(bodies(10, 100 * KB)))
    assert prune(api, max_size=api.store.database.used_size()).flows == 0
    assert api.count() == 10


def test_what_goes_by_capture_counts_towards_the_size(api, store, save):
    ids = save(*in_order(bodies(20, 100 * KB)))
    newer = store.captures.open(Source.FILE, "newer")
    store.save(newer, [make_flow(**flow) for flow in bodies(20, 100 * KB)])
    prune(api, max_size=3 * MB, captures=[newer])
    assert [flow.id for flow in api.flows()] == ids


def test_flows_saved_after_the_plan_stay_even_if_the_size_is_missed(api, save):
    save(*in_order(bodies(10, 100 * KB)))
    plan = api.plan_pruning(max_size=800 * KB)
    later = save(*in_order(bodies(10, 100 * KB)))
    assert not pruning.prune(api.store.database, plan).fits
    assert [flow.id for flow in api.flows()] == later


def test_a_secret_that_only_a_pruned_flow_carried_stays_masked_in_the_others(api, store, save):
    in_text, in_binary = noise.randbytes(20).hex(), noise.randbytes(20).hex()
    carriers = [{"headers": {"Authorization": f"Bearer {secret}"}} for secret in (in_text, in_binary)]
    echoes = [
        {"reply": f"saw {in_text}"},
        {"reply": bytes(40) + in_binary.encode(), "reply_headers": {"Content-Type": "image/png"}},
    ]
    save(*in_order(carriers + tokens(400) + echoes))
    prune(api, max_size=MB)
    assert rows_in(store, SECRET) == api.count() < 200
    with flowtap.open() as reopened:
        text, binary = (flow.response.body.data for flow in reopened.masked().flows()[-2:])
    assert text.startswith(b"saw <secret:")
    assert binary == bytes(40) + b"*" * 40


@pytest.mark.parametrize("conditions", [{"older_than": 60}, {"max_size": 1}, {"captures": [1]}])
def test_flows_in_flight_are_left_whole(api, save, conditions):
    [socket, _] = save(*in_order([{"status": 101, "frames": frames(181), "pending": True}, *bodies(1, KB)]))
    report = prune(api, **conditions)
    assert (report.flows, report.in_flight) == (1, 1)
    assert [(flow.id, len(flow.frames)) for flow in api.flows()] == [(socket, 181)]


def test_a_flow_that_is_in_flight_again_by_the_time_of_deleting_is_left(api, save):
    save(make_flow(key="socket", started=1))
    plan = api.plan_pruning(older_than=60)
    save(make_flow(key="socket", started=1, pending=True))
    report = pruning.prune(api.store.database, plan)
    assert (report.flows, report.in_flight, api.count()) == (0, 1, 1)


def test_a_flow_in_flight_that_would_have_stayed_anyway_is_not_reported(api, save):
    save(*in_order(bodies(20, 100 * KB)), make_flow(pending=True))
    assert prune(api, max_size=MB).in_flight == prune(api, older_than=3600).in_flight == 0


def test_a_pending_flow_from_a_file_is_not_in_flight(api, store):
    store.save(store.captures.open(Source.FILE, "old.har"), in_order([{"pending": True}]))
    assert (prune(api, older_than=60).flows, api.captures()) == (1, [])


def test_chunks_are_counted_and_deleted(api, store, save):
    ids = save(*in_order([{}] * 20))
    chunks = [
        {"flow_id": flow_id, "side": "response", "position": n, "data": noise.randbytes(20 * KB), "arrivals": b""}
        for flow_id in ids
        for n in range(10)
    ]
    with store.database.write() as connection:
        connection.execute(insert(CHUNK), chunks)
    plan = api.plan_pruning(max_size=2 * MB)
    assert 10 <= len(plan.flow_ids) <= 12
    pruning.prune(store.database, plan)
    assert rows_in(store, CHUNK) == 10 * api.count()


def test_the_next_prune_finishes_an_interrupted_one(api, store, save):
    Deleter(store.database).delete_flows(save(*in_order(bodies(20, 100 * KB) + sockets(1, 10))))
    report = prune(api, older_than=60)
    assert (report.flows, rows_in(store, BODY), rows_in(store, FRAME)) == (0, 0, 0)
    assert report.size_after < 500 * KB


def test_a_body_that_a_new_flow_takes_up_while_bodies_are_deleted_stays(api, store, save, monkeypatch):
    deleter = Deleter(store.database)
    deleter.delete_flows(save(make_flow(reply=ASSET)))
    write = store.database.write_to_free_space

    def write_after_a_tap():
        save(make_flow(reply=ASSET))
        return write()

    monkeypatch.setattr(store.database, "write_to_free_space", write_after_a_tap)
    deleter.delete_leftovers()
    assert [flow.response.body.data for flow in api.flows()] == [ASSET]


def test_the_command_says_what_it_left(api, save):
    save(make_flow(started=time.time() - 3600, pending=True), make_flow(started=time.time() - 3600))
    said = call_flowtap("prune", "--max-size", "1KB", input="y\n").stdout
    assert "until the store fits in 1.0 KB (at least 1 flow of 1 capture)?" in said
    assert "Deleted 1 flow of 1 capture." in said
    assert "Left 1 flow in flight; prune again once finished. It is still over 1.0 KB" in said
