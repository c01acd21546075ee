"""Hostile bodies and filters, through a real tap and a real server that have 512 MB to grow in."""

import gzip

import brotli
import psutil
import pytest
import zstandard

from flowtap_store.units import MB
from tests.support.processes import eventually

pytestmark = pytest.mark.skipif(not hasattr(psutil, "RLIMIT_DATA"), reason="needs prlimit")

JSON = ("Content-Type", "application/json")


def cap_memory(process):
    cap = process.memory_info().data + 512 * MB
    process.rlimit(psutil.RLIMIT_DATA, (cap, cap))


def bombs():
    """Each is a gigabyte."""
    piece, packer = b"a" * (16 * MB), brotli.Compressor(quality=1)
    return {
        "gzip": gzip.compress(piece) * 64,
        "zstd": zstandard.compress(piece) * 64,
        "br": b"".join(packer.process(piece) for _ in range(64)) + packer.finish(),
    }


def test_bombs_deep_json_and_pathological_regexes_are_answered(api, start_tap, start_server, origin, configure):
    configure(max_decompressed="16MB")  # The default would only take longer.
    tap, agent = start_tap(), start_server()
    [server] = [child for child in psutil.Process().children() if child.cmdline()[-1:] == ["serve"]]
    cap_memory(server)
    cap_memory(psutil.Process(tap.process.pid))

    replies = {f"/bomb/{name}": (bomb, [JSON, ("Content-Encoding", name)]) for name, bomb in bombs().items()}
    replies["/deep"] = (b'{"a":[' * 200_000 + b'"needle"' + b"]}" * 200_000, [JSON])
    replies["/text"] = (b"a" * 100_000 + b"!", [("Content-Type", "text/plain")])
    replies["/wide"] = (gzip.compress(b"[" + b"[]," * 5_000_000 + b"[]]"), [JSON, ("Content-Encoding", "gzip")])
    with tap.client() as app:
        for path, (body, headers) in replies.items():
            origin.routes[path] = lambda handler, body=body, headers=headers: handler.reply(body, headers=headers)
            with app.stream("GET", origin.http + path) as response:
                assert b"".join(response.iter_raw()) == body
    eventually(lambda: api.count("-is:pending") == 6)
    assert (tap.process.poll(), api.status().dropped) == (None, 0)

    for bomb in (1, 2, 3):
        assert "decompressed only up to the limit of 16.0 MB" in agent("get_flow", id=bomb)
    assert "nested deeper than the limit of 200" in agent("get_flow", id=4)
    assert "not decoded: more than 4,000,000 values" in agent("get_flow", id=6)
    found = agent("list_flows", filter="id:1..5 needle")
    assert found.startswith("1 flow.\n#4 ")
    assert "Not fully searched, as a body is cut, unrecorded or undecodable: #3, #2, #1." in found
    assert agent("list_flows", filter='id:5 body:~"(a+)+$"').startswith("0 flows.")
    assert agent("list_flows", filter='id:5 body:~"(a|aa)*!"').startswith("1 flow.")
    assert "regex in the filter is invalid" in agent.error("list_flows", filter='~"((a{1000}){1000}){1000}"')
    assert "/bomb/gzip" in agent("describe_endpoint", filter="id:1")
