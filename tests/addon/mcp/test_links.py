import pytest

from flowtap_addon.mcp.links import Links
from flowtap_addon.mcp.transcript import Transcript
from flowtap_store.model.body import Body
from tests.support.flows import make_flow
from tests.support.rpc import line, reply, request, tool_call


class Scene:
    def __init__(self):
        self.flows = {}
        self.links = Links(lambda flow: self.flows.update({flow.key: flow}))
        self._transcript = Transcript("server", 2**20, self.links.call)

    def frame(self, time, message):
        self._transcript.add("client" if "method" in message else "server", line(message), time)

    def http(self, time, path, **fields):
        self.links.request(make_flow(f"https://api.test/{path}", key=path, started=time, **fields))

    def parent(self, path):
        key = self.flows[path].parent_key
        return key and self.flows[key]


@pytest.fixture
def scene():
    return Scene()


def test_a_request_belongs_to_the_call_in_flight_when_it_began(scene):
    scene.frame(0, request(0, "subscriptions/listen"))
    scene.http(1, "before")
    scene.frame(2, tool_call(1, "first"))
    scene.http(3, "during", pending=True)
    scene.frame(4, reply(1))
    scene.frame(100, tool_call(2, "second"))
    scene.frame(101, reply(2))
    scene.http(102, "after")
    scene.http(3, "during")
    assert (scene.parent("before"), scene.parent("during").tool, scene.parent("after")) == (None, "first", None)
    assert not any(flow.notes for flow in scene.flows.values())


def test_a_link_is_corrected_when_the_frames_are_read_late(scene):
    scene.frame(1, tool_call(1, "first"))
    scene.http(4, "early")
    scene.frame(2, reply(1))
    scene.frame(3, tool_call(2, "second"))
    assert (scene.parent("early").tool, scene.flows["early"].notes) == ("second", ())


def test_overlap_is_stated_on_both_sides(scene):
    scene.frame(1, tool_call(1, "first", city="São Paulo"))
    scene.frame(2, tool_call(2, "second", city="Oslo"))
    scene.http(3, "?q=S%C3%A3o+Paulo")
    scene.http(3, "health")
    scene.frame(4, reply(1))
    assert (scene.parent("?q=S%C3%A3o+Paulo").tool, scene.parent("health").tool) == ("first", "second")
    assert scene.flows["health"].notes == (
        "Uncertain link: 2 calls overlapped when this request began. It is linked to the latest.",
    )
    assert "uncertain" in scene.parent("?q=S%C3%A3o+Paulo").notes[0]


def test_a_clue_in_a_body_counts_in_later_snapshots_too(scene):
    scene.frame(1, tool_call(1, "first", city="Lima"))
    scene.frame(2, tool_call(2, "second", city="Oslo"))
    scene.http(3, "upload", body=Body(b"city=Lima", growing=True), pending=True)
    scene.http(3, "upload", body=Body(b"&more=1", offset=9))
    assert scene.parent("upload").tool == "first"
