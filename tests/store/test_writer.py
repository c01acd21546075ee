from contextlib import closing

import pytest

from flowtap_store.bodies.body import Body
from flowtap_store.flow import Source
from flowtap_store.parts import Message, MessageKind
from flowtap_store.writer import Writer
from tests.support.flows import make_flow


@pytest.fixture
def writer(store):
    with closing(Writer(store, Source.TAP, "tap", max_queue=100_000)) as writer:
        assert writer.flush()
        yield writer


def frames(*texts):
    return tuple(Message(sender="server", kind=MessageKind.TEXT, body=Body(text.encode())) for text in texts)


def test_frames_add_up_over_snapshots(api, writer):
    writer.submit(make_flow(key="socket", pending=True, frames=frames("a")))
    writer.flush()
    writer.submit(make_flow(key="socket", pending=True, frames=frames("b", "c")))
    writer.submit(make_flow(key="socket", frames=frames("d")))
    writer.flush()
    assert [flow["messages[*].data"] for flow in api.flows("size:4 -is:pending")] == [["a", "b", "c", "d"]]


def test_under_a_lock_every_flow_is_saved_or_counted(api, store, writer, agent):
    writer.submit(make_flow(key="slow", pending=True))
    writer.flush()
    with store.database.write():
        for _ in range(50):
            writer.submit(make_flow(reply=bytes(10_000)))
        writer.submit(make_flow(key="slow", reply=bytes(50_000)))
    writer.flush()

    assert writer.dropped == api.status().dropped == 51 - api.count() > 0
    slow = api.flow(1)
    assert (slow.pending, slow.response.body) == (False, Body.unrecorded(50_000))
    assert f"Dropped: {writer.dropped} flows" in agent("status")
    assert f"Note: {writer.dropped} flows passed unrecorded" in agent("list_flows")


def test_one_bad_flow_does_not_cost_its_neighbours(api, writer):
    for started in (1.0, float("nan"), 2.0):
        writer.submit(make_flow(started=started))
    writer.flush()
    assert (api.count(), writer.dropped) == (2, 1)


def test_closing_ends_the_capture(api, writer):
    writer.submit(make_flow(pending=True))
    assert [capture.live for capture in api.captures()] == [True]
    writer.close()
    assert [(capture.live, capture.errors) for capture in api.captures()] == [(False, 1)]


def test_a_flow_that_lost_frames_says_so(api, writer):
    writer.submit(make_flow(key="socket", pending=True, frames=frames("a")))
    writer.submit(make_flow(key="socket", pending=True, frames=frames("b" * 200_000)))
    writer.submit(make_flow(key="socket", frames=frames("c")))
    writer.flush()
    [flow] = api.flows("is:truncated")
    assert (flow["messages[*].data"], flow.lost_parts, api.status().dropped_parts) == (["a", "c"], 1, 1)
