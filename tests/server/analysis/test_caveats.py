import time

import pytest

from flowtap_store.model.body import Body
from tests.support.flows import make_flow

NOTE = "Not decrypted, so their requests are missing here: 2 connections to pinned.test (is:undecrypted)."


@pytest.fixture(autouse=True)
def flows(save):
    tunnel = {"method": "CONNECT", "body": Body.unrecorded(), "started": time.time() - 600}
    save(
        make_flow("https://pinned.test", **tunnel),
        make_flow("https://pinned.test", **tunnel),
        make_flow("https://idle.test", "CONNECT"),
        make_flow("https://plain.test/cart"),
    )


@pytest.mark.parametrize("filter", ["", "is:error", "host:pinned status:503", "host:~^pin", "path:/pay", "declined"])
def test_an_answer_names_the_tunnels_that_may_hide_its_flows(agent, filter):
    assert agent("summarize_flows", filter=filter).endswith(NOTE)
    assert agent("list_flows", filter=filter).endswith(NOTE)
    assert agent("trace_value", value="abc", filter=filter).endswith(NOTE)


@pytest.mark.parametrize("filter", ["host:plain", "-host:pinned", "since:1m", "#4", "source:file", "is:undecrypted"])
def test_an_answer_that_they_cannot_affect_says_nothing(agent, filter):
    assert "Not decrypted, so" not in agent("summarize_flows", filter=filter)


def test_a_tunnel_that_is_still_open_affects_later_times(agent, save):
    save(make_flow("https://old.test", "CONNECT", body=Body.unrecorded(), started=time.time() - 600, pending=True))
    assert "1 connection to old.test" in agent("list_flows", filter="since:1m")


def test_no_match_comes_with_the_note_too(agent):
    assert agent.error("describe_endpoint", filter="host:pinned path:/pay").endswith(NOTE)
    assert "Not decrypted" not in agent("describe_endpoint", filter="4")
