"""A real server, and a Charles whose Web Interface fails while it goes on forwarding."""

import pytest

from tests.support.charles import run_charles
from tests.support.processes import eventually


@pytest.fixture
def charles(tmp_path, monkeypatch):
    monkeypatch.setenv("CHARLES_REQUEST_TIMEOUT", "1")
    with run_charles(tmp_path, monkeypatch) as stand_in:
        yield stand_in


def test_a_failed_export_is_stated_clears_nothing_and_is_made_good(charles, start_server, sender, api):
    agent = start_server()
    for fault, cause in (("hang", "did not answer in time"), ("stall", "did not answer in time"), ("die", "broke off")):
        charles.fault = fault
        sender.send(charles, 10)
        eventually(lambda cause=cause: cause in agent("list_flows").partition("Charles's data may be stale")[2])
        assert cause in agent.error("control_charles", action="clear_session", confirm=True)
        assert len(charles.session) == len(sender.sent)

    charles.fault = None
    eventually(lambda: "stale" not in agent("list_flows"))
    assert sender.stored(api) == sender.sent
    assert agent("list_flows").startswith("30 flows")
