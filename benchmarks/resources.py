"""What a process costs."""

import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import psutil


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """Peak resident memory, sampled every 10 ms."""


def measured(pid: int, work: Callable[[], object]) -> Cost:
    process, peak, done = psutil.Process(pid), 0, threading.Event()

    def sample() -> None:
        nonlocal peak
        with suppress(psutil.NoSuchProcess):
            while not done.wait(0.01):
                peak = max(peak, process.memory_info().rss)

    sampler, start = threading.Thread(target=sample), time.perf_counter()
    sampler.start()
    try:
        work()
    finally:
        done.set()
    seconds = time.perf_counter() - start
    sampler.join()
    return Cost(seconds, peak / 2**20)


def run_measured(command: list[object], **options: Any) -> Cost:
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL, **options) as process:
        cost = measured(process.pid, process.wait)
    assert process.returncode == 0, command
    return cost


def cpu_seconds(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])
