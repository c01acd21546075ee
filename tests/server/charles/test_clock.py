"""Pairing while Charles's clock is off. `at` is in seconds after a moment in the past, by the tap's clock."""

import time
from email.utils import formatdate

import pytest

from tests.support.charles import entry
from tests.support.flows import make_flow
from tests.support.processes import eventually
from tests.support.tap import run_tap

pytestmark = pytest.mark.usefixtures("always_due")

OFFSETS = [3, -3, 47.5, -600, 3600, -9 * 3600]


class Proxies:
    def __init__(self, charles, save):
        self.offset, self.dated = 0, False
        self.start = int(time.time()) - 1000
        self._charles, self._save = charles, save

    def send(self, path, at, *, via=("tap", "charles"), dated_at=None, hold=0.02, **at_tap):
        url, started = f"https://api.shop.test{path}", self.start + at
        date = formatdate(self.start + (at if dated_at is None else dated_at), usegmt=True)
        reply = {"reply": "ok", "reply_headers": {"Date": date} if self.dated else {}}
        if "charles" in via:
            skewed = started + self.offset
            self._charles.add(entry(url, started=skewed, ended=skewed + hold + 0.015, **reply))
        if "tap" in via:
            self._save(make_flow(url, started=started + hold, **reply | at_tap))


@pytest.fixture
def proxies(charles, save):
    return Proxies(charles, save)


def counts(api):
    """All flows, and those that both saw."""
    return api.count(), api.count("source:tap source:charles")


@pytest.mark.parametrize("offset", [0, *OFFSETS])
@pytest.mark.parametrize("dated", [False, True])
def test_polls_pair_with_their_own_views_and_what_one_proxy_saw_stays_single(proxies, api, offset, dated):
    proxies.offset, proxies.dated = offset, dated
    proxies.send("/login", 0.3)
    proxies.send("/cart", 0.7)
    for second in range(10):
        proxies.send("/poll", second, via={4: ["tap"], 5: ["charles"]}.get(second, ["tap", "charles"]))

    assert counts(api) == (12, 10)
    for flow in api.flows("source:tap source:charles"):
        assert api.flow(flow.twin).started - flow.started == pytest.approx(offset, abs=0.1)


@pytest.mark.parametrize("offset", OFFSETS)
def test_one_exchange_is_enough_if_the_origin_dates_it(proxies, api, offset):
    proxies.offset, proxies.dated = offset, True
    proxies.send("/cart", 0)

    assert counts(api) == (1, 1)


@pytest.mark.parametrize("offset", [3, -3])
@pytest.mark.parametrize("polls", [1, 10])
def test_a_few_seconds_need_no_more_evidence(proxies, api, offset, polls):
    proxies.offset = offset
    for second in range(polls):
        proxies.send("/poll", second)

    assert counts(api) == (polls, polls)


@pytest.mark.parametrize("offset", [3600, -3600])
def test_an_entry_that_comes_too_early_or_too_late_shows_the_offset(proxies, api, offset):
    api.count()
    proxies.offset, proxies.start = offset, time.time() - 0.1
    proxies.send("/poll", 0)

    assert counts(api) == (1, 1)


@pytest.mark.parametrize(("dated", "gap"), [(True, 1), (True, 3), (True, 600), (False, 30), (False, 600)])
def test_equal_polls_through_one_proxy_and_then_the_other_stay_apart(proxies, api, dated, gap):
    proxies.dated = dated
    for second in range(5):
        proxies.send("/poll", second, via=["charles"])
        proxies.send("/poll", 4 + gap + second, via=["tap"])

    assert counts(api) == (10, 0)


@pytest.mark.parametrize("played_back", [False, True])
def test_a_script_that_is_run_through_each_proxy_in_turn_is_no_offset(proxies, api, played_back):
    proxies.dated = True
    for step in range(5):
        proxies.send(f"/{step}", step, via=["charles"])
        proxies.send(f"/{step}", step + 300, via=["tap"], dated_at=step if played_back else None, mocked=played_back)

    assert counts(api) == (10, 0)


def test_what_the_tap_saw_after_the_sync_is_not_in_it(proxies, api):
    for step in range(3):
        proxies.send(f"/{step}", step / 100, via=["charles"])
    api.count()
    proxies.start = time.time() + 0.1
    for step in range(3):
        proxies.send(f"/{step}", step / 100, via=["tap"])
    eventually(lambda: time.time() > proxies.start + 0.1)

    assert counts(api) == (6, 0)


def test_the_offset_is_remembered_and_also_pairs_what_came_before_it_was_known(proxies, api, other):
    proxies.offset = -600
    proxies.send("/rewritten", 0, reply="changed")
    assert counts(api) == (2, 0)
    proxies.send("/login", 300)
    proxies.send("/cart", 301)
    assert counts(api) == (3, 3)

    proxies.send("/rewritten", 600, reply="changed", via=["charles"])
    other.count()
    proxies.send("/rewritten", 600, reply="changed", via=["tap"])

    assert counts(other) == (4, 4)


def test_an_offset_from_slow_exchanges_also_pairs_quick_ones(proxies, api):
    proxies.offset = 60
    proxies.send("/login", 0, hold=1)
    proxies.send("/cart", 5, hold=1)
    api.count()
    proxies.send("/quick", 10, hold=0.001)

    assert counts(api) == (3, 3)


def test_clocks_that_were_seen_to_agree_keep_a_later_repeat_apart(proxies, api):
    proxies.send("/login", 0)
    api.count()
    proxies.send("/cart", 10, via=["charles"])
    proxies.send("/cart", 13, via=["tap"])

    assert counts(api) == (3, 1)


@pytest.mark.parametrize("gap", [1, 3, 60])
def test_two_leftover_polls_do_not_move_a_known_offset(proxies, api, gap):
    proxies.offset = 3
    proxies.send("/login", 0)
    api.count()
    proxies.send("/poll", 10, via=["charles"])
    proxies.send("/poll", 10 + gap, via=["tap"])

    assert counts(api) == (3, 1)


def test_a_clock_that_is_set_anew_is_followed(proxies, api):
    proxies.dated = True
    for number, proxies.offset in enumerate([0, 3600, -30, 0], 1):
        proxies.send("/cart", 100 * number)

        assert counts(api) == (number, number)


def test_a_real_chain_with_charles_an_hour_behind(charles, origin, api, confdir):
    charles.clock_offset = -3600
    with run_tap(confdir=confdir, origin=origin) as tap, charles.client() as client:
        charles.external_proxy, charles.trusts = tap.port, tap.ca_file
        for url in (f"{origin.https}/login", f"{origin.http}/cart", *[f"{origin.http}/poll"] * 5):
            client.get(url)

        eventually(lambda: counts(api) == (7, 7))
