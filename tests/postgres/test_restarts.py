from contextlib import closing

from websockets.sync.client import connect

from flowtap_store.db.writer import Writer
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from flowtap_store.model.message import Message, MessageKind
from tests.support.flows import make_flow
from tests.support.postgres import PASSWORD, run_sql
from tests.support.processes import eventually
from tests.support.sender import Sender


def test_taps_and_a_server_ride_out_a_restart(postgres, start_tap, origin, api, agent):
    early = start_tap()
    sender, texts = Sender(origin), [f"frame {n}" for n in range(30)]
    with connect(origin.http.replace("http", "ws") + "/socket", proxy=early.url) as socket:

        def talk(part):
            sender.send(early, 10)
            for text in part:
                socket.send(text)
                assert socket.recv(60) == text

        talk(texts[:10])
        eventually(lambda: api.count('message:"frame 9"'))
        postgres.stop()
        try:
            talk(texts[10:20])
            late = start_tap()
            sender.send(late, 10)
            refusal = agent.error("list_flows")
        finally:
            postgres.start()
        talk(texts[20:])

    eventually(lambda: api.count("-is:pending") == 41)
    assert sender.stored(api) == sender.sent
    assert api.flows("is:websocket")[0]["messages[*].data"] == [text for text in texts for _ in ("out", "back")]
    assert "Dropped: 0." in agent("status")
    assert "is unavailable" in refusal
    assert PASSWORD not in refusal + early.log + late.log


def test_a_commit_whose_answer_was_lost_is_not_repeated(postgres, api):
    def snapshot(text, **flow):
        frame = Message(sender="server", kind=MessageKind.TEXT, body=Body(text.encode()))
        return make_flow(key="socket", frames=(frame,), **flow)

    with closing(Writer(api.store, Source.TAP, "tap")) as writer:
        writer.flush()
        postgres.stop()
        writer.submit(snapshot("a", pending=True))
        postgres.start(synchronous_standby_names="absent")  # It commits, but then waits instead of answering.
        try:
            eventually(lambda: run_sql(postgres.url(), "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
        finally:
            postgres.stop(crash=True)
            postgres.start()
        writer.submit(snapshot("b"))
    assert [flow["messages[*].data"] for flow in api.flows()] == [["a", "b"]]
