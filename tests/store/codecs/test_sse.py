import pytest

from tests.support.flows import make_flow


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("ending", ["", "\n", "\n\n"])
def test_events_are_read_with_any_line_ending(newline, ending):
    stream = f'\ufeff: hello\n\nevent: price\nid: 7\ndata: {{"n":\ndata:1}}\n\nretry: 5\n\ndata: last{ending}'
    flow = make_flow(reply=stream.replace("\n", newline), reply_headers={"Content-Type": "text/event-stream"})
    assert flow["messages"] == [
        {"from": "server", "type": "event", "event": "price", "id": "7", "data": {"n": 1}},
        {"from": "server", "type": "event", "data": "last"},
    ]
