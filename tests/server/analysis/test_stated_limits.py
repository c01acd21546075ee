"""An answer says how many of its flows were mocked or replayed, and how many messages it did not read."""

import io
import json

import pytest

from flowtap.analysis.describe import sample
from flowtap.analysis.evidence.calls import MessageCount
from tests.support.apps import DAWN, App, frame
from tests.support.commands import call_flowtap


@pytest.fixture
def app():
    return App("https://api.test")


def operation(api):
    out = io.BytesIO()
    api.export("", "openapi", out)
    [methods] = json.loads(out.getvalue())["paths"].values()
    [described] = methods.values()
    return described


def socket(app, count, sender="client", **flow):
    frames = tuple(frame(sender, {"n": n}, app.now + 1 + n / 10_000) for n in range(count))
    return app.call("/live", status=101, frames=frames, **flow)


def test_mocked_and_replayed_flows_are_counted(api, agent, save, app):
    save(*(app.call("/pay") for _ in range(4)), app.call("/pay", replayed=True))
    save(*(app.call("/pay", status=503, mocked=True) for _ in range(3)))
    line = "This includes 3 mocked flows and 1 replayed flow (is:mocked,replayed)."
    assert line in agent("summarize_flows").splitlines()
    assert line in agent("summarize_flows", limit=0).splitlines()
    assert line in call_flowtap("summary").stdout.splitlines()
    assert line in agent("describe_endpoint", filter="path:/pay").splitlines()
    assert [(group.mocked, group.replayed) for group in api.summarize(by="status").groups] == [(0, 1), (3, 0)]
    assert operation(api)["description"] == "Seen in 8 flows. 3 mocked. 1 replayed."

    lines = agent("compare_flows", a="is:error", b="path:/pay").splitlines()
    assert "The group of 3 failing includes 3 mocked flows (is:mocked)." in lines
    assert "The group of 5 passing includes 1 replayed flow (is:replayed)." in lines

    assert api.count("-is:mocked,replayed") == 4
    assert "includes" not in agent("summarize_flows", filter="-is:mocked,replayed")
    assert "includes" not in agent("describe_endpoint", filter="-is:mocked,replayed")
    assert "includes" not in agent("compare_flows", a="1", b="2")


def test_mocked_flows_are_no_evidence_for_a_comparison_of_others(api, save, app):
    save(app.post("/pay", {"country": "UK"}, 500), app.post("/pay", {"country": "GB"}))
    save(*(app.post("/pay", {"country": "UK"}, 500, mocked=True) for _ in range(3)))
    assert api.compare("1", "2").differences[0].endpoint_wide is None


@pytest.mark.parametrize(("count", "read"), [(1000, 1000), (1001, 1000)])
def test_describe_says_how_many_frames_it_read(api, agent, save, app, count, read):
    save(socket(app, count))
    assert api.describe("1").messages == MessageCount(read, count)
    said = [line for line in agent("describe_endpoint", filter="1").splitlines() if " only " in line]
    assert said == [f"Read only 1000 of {count} messages, from the start of each flow."] * (read < count)
    assert operation(api)["description"] == f"Seen in 1 flow. Not described: {count} messages."


def test_describe_counts_the_frames_that_did_not_fit(api, save, app, monkeypatch):
    monkeypatch.setattr(sample, "_TABLE_CAPACITY", 100)
    save(socket(app, 80))
    assert api.describe("1").messages == MessageCount(50, 80)


@pytest.mark.parametrize(("started", "is_said"), [(DAWN + 60, True), (DAWN + 1.05, False)])
def test_describe_says_when_a_source_may_be_in_an_unread_frame(agent, save, app, started, is_said):
    save(socket(app, 1200, "server"), app.post("/order", {"offer": app.uuid()}, started=started))
    lines = agent("describe_endpoint", filter="path:/order").splitlines()
    assert ("Copied values were sought in only 1000 of 1200 earlier messages." in lines) == is_said


def test_compare_says_how_many_frames_and_events_it_read(agent, save, app):
    events = {"reply": "data: 1\n\n" * 70, "reply_headers": {"Content-Type": "text/event-stream"}}
    save(socket(app, 1200), socket(app, 50), socket(app, 30), app.call("/live", **events))
    assert "Read only 100 of 1250 messages" in agent("compare_flows", a="1", b="2")
    assert "Read only 80 of 100 messages" in agent("compare_flows", a="3", b="4")
    assert "Read only" not in agent("compare_flows", a="2", b="3")


def test_grpc_messages_are_counted_too(api, save, app):
    def messages(count, field=1):
        return (b"\0\0\0\0\2" + bytes([field << 3, 1])) * count

    grpc = {"Content-Type": "application/grpc"}
    reply = messages(1) + messages(1, field=2) + messages(1100)
    save(*(app.post("/a.B/C", messages(300), headers=grpc, reply=reply, reply_headers=grpc) for _ in range(2)))
    assert api.compare("1", "2").messages == MessageCount(2 * (300 + 50), 2 * (300 + 1102))
    description = api.describe("1")
    assert description.messages == MessageCount(2 * (200 + 1102), 2 * (300 + 1102))
    assert list(description.schemas["response 200 application/grpc"]["items"]["properties"]) == ["1", "2"]
