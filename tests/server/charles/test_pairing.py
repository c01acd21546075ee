import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtap.analysis.charles_diff import twin_differences
from flowtap.charles import syncing
from flowtap.charles.pairing import find_pairs
from flowtap.charles.pairing_key import PairingKey
from flowtap_store.model.flow import Source
from tests.support.charles import entry, finish
from tests.support.flows import make_flow

URL = "https://api.shop.test/cart"


def pairs(tap, charles):
    """Each side is a list of `make_flow` arguments. Pairs are positions in the two lists."""
    sides = []
    for first_id, source, side in ((0, Source.TAP, tap), (1000, Source.CHARLES, charles)):
        defaults = {"url": URL, "started": 100, "source": source}
        flows = [make_flow(**defaults | flow, id=first_id + position) for position, flow in enumerate(side)]
        sides.append([PairingKey.from_flow(flow) for flow in flows])
    return sorted((ours, theirs - 1000) for ours, theirs in find_pairs(*sides))


@pytest.mark.parametrize(
    ("tap", "charles"),
    [
        ({"headers": {"X-Added": "1"}}, {}),
        ({"body": "rewritten"}, {"body": "original"}),
        ({"reply": "original"}, {"reply": "rewritten", "status": 500}),
        ({"url": f"{URL}?debug=1"}, {}),
        ({"url": "https://staging.shop.test/cart"}, {}),
        ({"url": "https://staging.shop.test/v2"}, {"notes": ("Mapped from remote URL",)}),
        ({"url": "wss://api.shop.test/cart"}, {}),
        ({"started": 104}, {"duration_ms": 5000}),
        ({"started": 101}, {}),
        ({"started": 101, "reply": "original"}, {"reply": "rewritten", "notes": ("Rewrite Tool: body changed",)}),
        ({"started": 101, "url": "https://staging.shop.test/v2"}, {"notes": ("Mapped from remote URL",)}),
        ({}, {"status": None, "pending": True}),
        ({"method": "CONNECT"}, {"method": "CONNECT", "reply": "ciphertext"}),
        ({"reply": "local"}, {"reply": "local", "notes": ("Mapped to local file",)}),
    ],
)
def test_two_views_of_one_exchange_are_paired(tap, charles):
    assert pairs([tap], [charles]) == [(0, 0)]


@pytest.mark.parametrize(
    ("tap", "charles"),
    [
        ({"started": 110}, {}),
        ({"started": 101, "reply": "later"}, {}),
        ({"method": "POST"}, {}),
        ({"url": "https://other.test/else"}, {}),
        ({"url": "https://api.shop.test/else", "reply": "else"}, {}),
        ({"reply": "real"}, {"reply": "local", "notes": ("Mapped to local file",)}),
    ],
)
def test_different_exchanges_are_not(tap, charles):
    assert pairs([tap], [charles]) == []


def test_only_charles_s_own_notes_say_that_it_changed_an_exchange():
    key = PairingKey.from_flow(make_flow(URL, notes=("Delayed by mock 1 for */rewrite/blocked",)))

    assert (key.rewritten, key.answered_locally) == (False, False)


def test_clocks_that_disagree_do_not_mix_up_users():
    ann, bob = ({"headers": {"Authorization": name}} for name in ("ann", "bob"))

    assert pairs([ann | {"started": 101}, bob | {"started": 101}], [bob, ann]) == [(0, 1), (1, 0)]


def test_a_long_body_is_shown_where_it_differs():
    tap, charles = (make_flow(URL, reply="x" * 500 + end, source=end) for end in (Source.TAP, Source.CHARLES))
    lead = "…" + "x" * 30

    assert twin_differences(tap, charles) == [f"response.body: {lead}tap at tap, {lead}charles at charles"]


def test_a_retry_that_only_one_side_saw_stays_single():
    assert pairs([{"started": 100.1}, {"started": 100.2}], [{"started": 100 + n / 10} for n in range(3)]) == [
        (0, 1),
        (1, 2),
    ]


@given(st.permutations(range(8)))
def test_concurrent_requests_pair_by_content_in_any_order(order):
    tap = [{"body": str(n), "started": 100.001 + place / 1000} for place, n in enumerate(order)]
    charles = [{"body": str(n), "duration_ms": 50} for n in range(8)]

    assert pairs(tap, charles) == list(enumerate(order))


def test_the_tap_s_view_may_be_stored_after_the_sync(charles, api, other, save, monkeypatch):
    monkeypatch.setattr(syncing, "INTERVAL_SECONDS", 3600)
    charles.add(entry(URL, started=(now := time.time())))
    assert api.count() == 1

    save(make_flow(URL, started=now + 0.002, duration_ms=5))

    assert [other.count(filter) for filter in ("", "source:tap", "source:charles")] == [1, 1, 1]
    assert charles.exports == 1


def test_twins_stay_paired_as_they_finish_and_show_throttled_timing(charles, agent, save, always_due):
    now = int(time.time()) - 5  # Charles cuts times to milliseconds.
    [flow_id] = save(make_flow(URL, started=now + 0.002))
    charles.add(pending := entry(URL, status=None, started=now))
    assert agent("list_flows").startswith("1 flow")

    finish(pending, ended=now + 2)

    assert "duration: 10ms at tap, 2000ms at charles" in agent("get_flow", id=flow_id)
    assert agent("list_flows").startswith("1 flow")


@pytest.mark.parametrize(("source", "count"), [(Source.MCP, 1), (Source.FILE, 2)])
def test_mcp_calls_over_http_are_paired_but_imports_are_not(charles, api, save, source, count):
    charles.add(entry(URL, started=(now := time.time())))
    save(make_flow(URL, started=now, source=source))

    assert api.count() == count
