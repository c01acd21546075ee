import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.processes import FLOWTAP

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
THROTTLE = {"name": "set_throttling", "arguments": {"preset": "3G"}}
POSIX = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signal")


@contextmanager
def throttling_server(charles):
    command = [*FLOWTAP, "serve"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as server:
        try:
            send(server, id=1, method="initialize", params=HELLO)
            send(server, method="notifications/initialized")
            send(server, id=2, method="tools/call", params=THROTTLE)
            assert charles.throttling
            yield server
        finally:
            server.kill()


def send(server, **message):
    print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
    return json.loads(server.stdout.readline()) if "id" in message else None


@contextmanager
def inherited(number, disposition):
    """What a child process finds a signal set to."""
    before = signal.signal(number, disposition)
    try:
        yield
    finally:
        signal.signal(number, before)


def test_a_server_undoes_its_throttling_when_its_client_leaves(charles, db):
    with throttling_server(charles) as server:
        server.stdin.close()
        server.wait(60)

    assert not charles.throttling


@POSIX
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1"])
def test_a_server_undoes_its_throttling_on_a_signal_that_comes_twice(charles, db, name):
    number = getattr(signal, name)
    with inherited(number, signal.SIG_DFL), throttling_server(charles) as server:
        server.send_signal(number)
        server.send_signal(number)
        server.wait(60)

    assert not charles.throttling


@POSIX
def test_a_server_under_nohup_outlives_a_hangup(charles, db):
    with inherited(signal.SIGHUP, signal.SIG_IGN), throttling_server(charles) as server:
        server.send_signal(signal.SIGHUP)

        assert send(server, id=3, method="ping")["id"] == 3
        assert charles.throttling
