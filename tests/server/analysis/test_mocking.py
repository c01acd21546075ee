import json
import time

import pytest

from flowtap.analysis import rules
from flowtap.analysis.rules import RuleState
from flowtap_store.db.rules import WAIT_FOR_TAP_SECONDS
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from tests.support.commands import call_flowtap
from tests.support.flows import make_flow
from tests.support.processes import run_flowtap


def test_without_a_tap_a_rule_is_for_the_next_run_alone(agent, api, store):
    assert "No tap is running, so it is not in force" in agent("mock", action="add", url="*/cart", status=503)
    assert "mock 1 (0 hits, waiting for a tap to start): any */cart → 503, 0 B" in agent("status")
    first = store.captures.open(Source.TAP, "tap", live=True)
    store.captures.open(Source.TAP, "tap", live=True)
    assert [rule.state for rule in api.mocks.all()] == [RuleState.UNCONFIRMED]
    store.captures.end(first)
    assert agent("mock", action="list") == "No mocks."
    assert "a mock ends with its tap" in agent.error("mock", action="remove", id=1)


def test_a_rule_does_not_wait_for_ever(api, monkeypatch):
    api.mocks.add("*/cart", drop=True)
    later = time.time() + WAIT_FOR_TAP_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    assert api.mocks.all() == []


def test_a_body_of_null_is_no_body(agent):
    assert "→ the origin's own answer after" in agent("mock", url="*/cart", body=None, delay=1)


def test_a_tap_that_does_not_confirm_is_reported(agent, store, monkeypatch):
    monkeypatch.setattr(rules, "_CONFIRMATION_SECONDS", 0)
    store.captures.open(Source.TAP, "tap", live=True)
    assert "may still reach the origin" in agent("mock", action="add", url="*", delay=1)


def test_a_rule_is_shown_masked_and_reset_removes_it(api):
    mocks = api.masked().mocks
    assert "hunter2" not in str(mocks.add("https://a.test/login?password=hunter2hunter2", status=401))
    assert len(mocks.reset()) == 1
    assert mocks.all() == mocks.reset() == []
    assert mocks.add("*", status=500).id == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"url": None, "status": 500}, "Give the url"),
        ({}, "Say what the mock does"),
        ({"status": 99}, "200 to 599"),
        ({"status": 500, "drop": True}, "has no response"),
        ({"delay": 500}, "in seconds"),
        ({"status": 500, "times": 0}, "at least 1"),
        ({"status": 500, "method": "GET,POST"}, "one method"),
        ({"status": 200, "headers": {"X": "1\r\nY: 2"}}, "no line breaks"),
        ({"status": 200, "set": {"body.a": 1}}, "Name its flow"),
        ({"flow": 9}, "no flow #9"),
        ({"flow": 1}, "not fully recorded"),
        ({"flow": 2}, "no HTTP response"),
        ({"body": "x" * 2000}, "over the limit of 1.0 KB"),
    ],
)
def test_a_bad_rule_names_its_cause(agent, api, save, configure, arguments, cause):
    configure(max_body="1KB")
    save(make_flow(reply=Body.capped(b"12345", 2)), make_flow(status=None))
    assert cause in agent.error("mock", **{"action": "add", "url": "*"} | arguments)
    assert api.mocks.all() == []


def test_the_commands(db):
    added = run_flowtap("mock", "add", "*/cart", "--body", "{}", "--header", "X-A: 1", "--delay", "500ms", "--times", 2)
    assert "any */cart → 200, 2 B after 500ms" in added.stdout
    assert [rule["times"] for rule in json.loads(call_flowtap("mock", "list", "--json").stdout)] == [2]
    assert call_flowtap("mock", "remove", "*/cart").stdout.startswith("Removed mock 1")
