import json
import signal
import subprocess
import sys

import pytest

from tests.support.processes import FLOWTAP

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
THROTTLE = {"name": "set_throttling", "arguments": {"preset": "3G"}}
POSIX = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signal")


@pytest.mark.parametrize("how", ["EOF", pytest.param("SIGINT", marks=POSIX), pytest.param("SIGTERM", marks=POSIX)])
def test_a_server_undoes_its_throttling_when_it_exits(charles, db, how):
    with subprocess.Popen(
        [*FLOWTAP, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as server:
        try:
            for message in (
                {"id": 1, "method": "initialize", "params": HELLO},
                {"method": "notifications/initialized"},
                {"id": 2, "method": "tools/call", "params": THROTTLE},
            ):
                print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
                if "id" in message:
                    server.stdout.readline()
            assert charles.throttling

            server.stdin.close() if how == "EOF" else server.send_signal(getattr(signal, how))
            server.wait(20)
        finally:
            server.kill()

    assert not charles.throttling
