import pytest

from flowtap_addon.mcp.links import CallLinker
from flowtap_addon.mcp.transcript import Transcript
from flowtap_store.model.body import Body
from tests.support.flows import make_flow
from tests.support.rpc import line, reply, request, tool_call


class LinkedSession:
    def __init__(self):
        self.flows = {}
        self.linker = CallLinker(lambda flow: self.flows.update({flow.key: flow}))
        self._transcript = Transcript("server", 2**20, self.linker.add_call)

    def frame(self, time, message):
        self._transcript.add("client" if "method" in message else "server", line(message), time)

    def http(self, time, path, **fields):
        self.linker.add_request(make_flow(f"https://api.test/{path}", key=path, started=time, **fields))

    def parent(self, path):
        key = self.flows[path].parent_key
        return key and self.flows[key]


@pytest.fixture
def session():
    return LinkedSession()


def test_a_request_belongs_to_the_call_in_flight_when_it_began(session):
    session.frame(0, request(0, "subscriptions/listen"))
    session.http(1, "before")
    session.frame(2, tool_call(1, "first"))
    session.http(3, "during", pending=True)
    session.frame(4, reply(1))
    session.frame(100, tool_call(2, "second"))
    session.frame(101, reply(2))
    session.http(102, "after")
    session.http(3, "during")
    assert (session.parent("before"), session.parent("during").tool, session.parent("after")) == (None, "first", None)
    assert not any(flow.notes for flow in session.flows.values())


def test_a_link_is_corrected_when_the_frames_are_read_late(session):
    session.frame(1, tool_call(1, "first"))
    session.http(4, "early")
    session.frame(2, reply(1))
    session.frame(3, tool_call(2, "second"))
    assert (session.parent("early").tool, session.flows["early"].notes) == ("second", ())


def test_overlap_is_stated_on_both_sides(session):
    session.frame(1, tool_call(1, "first", city="São Paulo"))
    session.frame(2, tool_call(2, "second", city="Oslo"))
    session.http(3, "?q=S%C3%A3o+Paulo")
    session.http(3, "health")
    session.frame(4, reply(1))
    assert (session.parent("?q=S%C3%A3o+Paulo").tool, session.parent("health").tool) == ("first", "second")
    assert session.flows["health"].notes == (
        "Uncertain link: 2 calls overlapped when this request began. It is linked to the latest.",
    )
    assert "uncertain" in session.parent("?q=S%C3%A3o+Paulo").notes[0]


def test_a_clue_in_a_body_counts_in_later_snapshots_too(session):
    session.frame(1, tool_call(1, "first", city="Lima"))
    session.frame(2, tool_call(2, "second", city="Oslo"))
    session.http(3, "upload", body=Body(b"city=Lima", growing=True), pending=True)
    session.http(3, "upload", body=Body(b"&more=1", offset=9))
    assert session.parent("upload").tool == "first"
