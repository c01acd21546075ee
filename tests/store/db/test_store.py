from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import func, select

from flowtap_store.db.tables import BODY
from flowtap_store.errors import NotFoundError, UsageError
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from flowtap_store.model.message import Message, MessageKind
from flowtap_store.model.text import to_text
from tests.support.flows import make_flow

wire_text = st.binary(max_size=20).map(to_text) | st.text(max_size=20)
headers = st.lists(st.tuples(wire_text, wire_text), max_size=4)
bodies = st.builds(Body.capped, st.binary(), st.integers(1, 10)) | st.builds(Body.unrecorded, st.none() | st.just(0))
frames = st.builds(Message, sender=st.just("client"), kind=st.sampled_from(MessageKind), body=bodies)
flows = st.builds(
    make_flow,
    wire_text,
    wire_text,
    st.none() | st.integers(0, 999),
    headers=headers,
    body=bodies,
    reply_headers=headers,
    reply=bodies,
    frames=st.lists(frames, max_size=2).map(tuple),
    error=st.none() | wire_text.filter(bool),
    duration_ms=st.none() | st.floats(0, 1e9),
    pending=st.booleans(),
)


def stored_bodies(store):
    with store.database.read() as connection:
        return connection.execute(select(func.count()).select_from(BODY)).scalar_one()


@given(flow=flows)
def test_a_flow_comes_back_exactly(store, save, flow):
    [flow_id] = save(flow)
    assert store.get(flow_id) == replace(flow, id=flow_id, capture=1)


def test_an_update_keeps_the_id_and_leaves_no_old_body(api, store, save):
    [first] = save(make_flow(key="poll", reply="par", pending=True))
    save(make_flow(key="poll", reply="parti", pending=True))
    assert save(make_flow(key="poll", status=500, reply="partial")) == [first]
    assert (api.count(), api.count("is:pending"), api.count("status:500")) == (1, 0, 1)
    assert (store.get(first)["response.body"], stored_bodies(store)) == ("partial", 1)


def test_equal_bodies_are_stored_once(store, save):
    save(make_flow(body="same", reply="same"), make_flow(reply="same"))
    assert stored_bodies(store) == 1


def test_twins_count_once_and_match_both_sources(api, store, save):
    charles = store.captures.open(Source.CHARLES, "session")
    [at_tap] = save(make_flow(key="pay", client="127.0.0.1", pending=True))
    [at_charles] = store.save(charles, [make_flow(source=Source.CHARLES, client="10.0.0.7")])
    store.pair([(at_tap, at_charles)])
    save(make_flow(key="pay", client="127.0.0.1"))

    for text in ("", "source:tap", "source:charles", f"capture:{charles}", "client:10.0.0.7"):
        assert [(flow.id, flow.twin) for flow in api.flows(text)] == [(at_tap, at_charles)]

    api.prune(api.plan_pruning(captures=[store.get(at_tap).capture]))
    assert [(flow.id, flow.twin) for flow in api.flows()] == [(at_charles, None)]


def test_ids_are_never_reused(api, store, save):
    [first] = save(make_flow())
    api.prune(api.plan_pruning(captures=[1]))
    assert save(make_flow()) == [first + 1]
    with pytest.raises(NotFoundError, match="no flow #1"):
        store.get(first)


@pytest.mark.parametrize("name", ["", "30s", "2026-01-01", 'a"b', "x" * 81, "a\nb"])
def test_a_mark_needs_a_name_that_a_filter_can_use(api, name):
    with pytest.raises(UsageError):
        api.mark(name)


def test_a_memo_is_unchanged_by_an_edit_that_fails(store):
    with store.memos.edit("journal") as memo:
        memo["kept"] = 1
    with pytest.raises(KeyError), store.memos.edit("journal") as memo:  # noqa: PT012
        memo["lost"] = 2
        raise KeyError
    assert store.memos.read("journal") == {"kept": 1}
