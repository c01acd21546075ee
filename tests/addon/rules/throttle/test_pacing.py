"""Links and pipes, on an event loop whose clock jumps to the next timer."""

import asyncio
import selectors

import pytest

from flowtap_addon.rules.throttle.link import Lane, NetworkLink
from flowtap_addon.rules.throttle.pipe import Pipe
from flowtap_store.model.actions import Throttle


class FakeClock(selectors.DefaultSelector):
    def __init__(self, lateness):
        super().__init__()
        self.now, self.lateness = 1000.0, lateness

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and no timer is set"
        if timeout:
            self.now += timeout + self.lateness
        return []


def run(work, lateness=1e-9):
    """Return the seconds that the work took. Each timer fires late by `lateness`."""
    clock = FakeClock(lateness)
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner:
        runner.get_loop().time = lambda: clock.now
        runner.get_loop().set_task_factory(asyncio.eager_task_factory)
        runner.run(work())
    return clock.now - 1000


class Transfer:
    """Feeds a pipe as mitmproxy's reading does."""

    def __init__(self, lane):
        self.lane, self.received, self.times, self.most_queued = lane, bytearray(), [], 0
        self.pipe = Pipe(lambda: self.lane, self.deliver)

    async def deliver(self, data):
        self.received += data
        self.times.append(asyncio.get_running_loop().time() - 1000)

    async def send(self, data, chunk=65535):
        for start in range(0, len(data), chunk):
            self.pipe.add(data[start : start + chunk])
            self.most_queued = max(self.most_queued, self.pipe.added_bytes - len(self.received))
            await self.pipe.wait_for_room()
        await self.pipe.wait_until_empty()
        assert self.received == data
        return self


@pytest.mark.parametrize("lateness", [1e-9, 0.016], ids=["exact timers", "Windows's timers"])
@pytest.mark.parametrize(("rate", "latency"), [(1, 0), (40.32, 250), (4096, 120), (102_400, 4), (16_384, 1000)])
def test_a_transfer_takes_one_latency_and_its_size_over_the_rate(rate, latency, lateness):
    data = bytes(range(125)) * int(rate * 2)

    async def work():
        transfer = await Transfer(Lane(rate, latency)).send(data)
        assert transfer.times[0] == pytest.approx(latency / 1000, abs=0.05)
        assert transfer.most_queued <= rate * 125 * (latency / 1000 + 0.1) + 65535

    assert run(work, lateness) == pytest.approx(2 + latency / 1000, rel=0.02)


def test_connections_share_a_lane_fairly():
    async def work():
        lane = Lane(800)
        sizes = (200_000, 200_000, 2000)
        first, second, small = await asyncio.gather(*(Transfer(lane).send(bytes(size)) for size in sizes))
        assert [first.times[-1], second.times[-1]] == pytest.approx([4, 4], abs=0.05)
        assert small.times[-1] < 0.1

    run(work)


def test_an_idle_lane_saves_up_no_time():
    async def work():
        lane = Lane(800)
        await Transfer(lane).send(bytes(1000))
        await asyncio.sleep(10)
        await Transfer(lane).send(bytes(5000))

    assert run(work) == pytest.approx(10.06)


def test_jitter_varies_the_latency_and_keeps_the_order():
    lane = Lane(None, 100, 50)
    delays = [lane.next_delay() for _ in range(200)]
    assert 0.05 <= min(delays) < 0.06 < 0.14 < max(delays) <= 0.15
    assert min(Lane(None, 10, 500).next_delay() for _ in range(20)) >= 0

    async def work():
        await Transfer(lane).send(bytes(range(200)), chunk=1)

    assert run(work) <= 0.151


@pytest.mark.parametrize("figures", [(1, 0), (None, 60_000)], ids=["rate", "latency"])
def test_what_waits_is_let_go_when_the_lane_is_removed(figures):
    async def work():
        transfer = Transfer(Lane(*figures))
        sending = asyncio.ensure_future(transfer.send(bytes(200_000)))
        await asyncio.sleep(1)
        transfer.lane = None
        await sending

    assert 1 <= run(work) <= 1.11


def test_a_closed_pipe_hands_back_the_rest_and_delivers_no_more():
    async def work():
        transfer = Transfer(Lane(8))
        transfer.pipe.add(bytes(range(200)) * 10)
        await asyncio.sleep(1)
        rest = transfer.pipe.close()
        assert not await transfer.pipe.wait_for(2000)
        await asyncio.sleep(5)
        assert transfer.received + rest == bytes(range(200)) * 10
        assert 950 <= len(transfer.received) <= 1000

    run(work)


@pytest.mark.parametrize("share", [0, 0.05, 0.3, 0.5, 1])
def test_the_count_of_failures_stays_within_one_of_the_share(share):
    link, failures = NetworkLink(Throttle(latency=1, fail=share)), 0
    for requests in range(1, 500):
        failures += link.breaks_next()
        assert abs(failures - share * requests) < 1


def test_failures_do_not_keep_to_one_of_two_alternating_requests():
    link = NetworkLink(Throttle(fail=0.5))
    outcomes = [link.breaks_next() for _ in range(40)]
    assert set(outcomes[::2]) == set(outcomes[1::2]) == {True, False}
