"""Running the real command, and waiting without sleeping blindly."""

import socket
import subprocess
import sys
import time

FLOWTAP = [sys.executable, "-m", "flowtap"]


def run_flowtap(*arguments, check=True, **options):
    options = {"input": ""} | options
    done = subprocess.run(
        [*FLOWTAP, *map(str, arguments)], capture_output=True, encoding="utf-8", timeout=120, check=False, **options
    )
    assert not check or done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=60):
    """Return the first truthy result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result
