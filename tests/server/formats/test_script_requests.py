"""Exported curl and Python, run against a loopback origin."""

import gzip
import shutil
import subprocess
import sys

import pytest

from flowtap.formats.curl import curl_command
from flowtap_store.model.body import Body
from tests.support.flows import make_flow

HOSTILE = '\'; touch pwned; \'$(touch pwned)`touch pwned`"""\\ %s'
NO_SHELL = pytest.mark.skipif(not (shutil.which("sh") and shutil.which("curl")), reason="needs sh and curl")


@pytest.fixture(params=[pytest.param("curl", marks=NO_SHELL), "python"])
def repeat(request, export, write, origin):
    def run(*flows):
        script = write(export(request.param, *flows))
        assert script.read_text("utf-8").replace("\n", "").isprintable()
        program = "sh" if request.param == "curl" else sys.executable
        subprocess.run([program, script], cwd=script.parent, capture_output=True, check=True, timeout=60)
        assert list(script.parent.iterdir()) == [script]
        return origin.received

    return run


def own_headers(received):
    return [pair for pair in received.headers if pair[0] not in ("Host", "Content-Length")]


def test_requests_arrive_as_they_were_recorded(repeat, origin):
    headers = [("B", "1"), ("a", ""), ("B", "2"), ("Accept-Encoding", "gzip")]
    bodies = [bytes(range(256)) * 600, "@Köln\n\n".encode(), b"-\r\n", b""]
    flows = [make_flow(f"{origin.http}/a/../b?c[]={{1,2}}", "PUT", headers=headers, body=body) for body in bodies]
    flows += [make_flow(f"{origin.http}/", "HEAD"), make_flow(f"{origin.http}/?", "GET", body=b"query")]
    received = repeat(*flows)
    assert [(one.method, one.target, own_headers(one), one.body) for one in received] == [
        (flow.method, flow.request.target, list(flow.request.headers), flow.request.body.data) for flow in flows
    ]


def test_hostile_text_stays_text(repeat, origin):
    headers = [("A", HOSTILE), ("B", "\x1b[2J"), ("C", "x\r\nInjected: 1"), ("@recording", ""), ("\n#", "x")]
    [received] = repeat(
        make_flow(f"{origin.http}/{HOSTILE}\n", "POST", headers=headers, body=HOSTILE),
        make_flow(origin.http, f"GET\n{HOSTILE}"),
        make_flow("file://localhost/recording"),
        make_flow(origin.http, "CONNECT"),
    )
    assert received.target == "/" + HOSTILE.replace(" ", "%20") + "%0A"
    assert own_headers(received) == [("A", HOSTILE), ("B", "\x1b[2J"), ("C", "x Injected: 1")]
    assert received.body == HOSTILE.encode()


def test_headers_agree_with_the_body_that_is_sent(repeat, origin):
    headers = {":path": "/", "Host": "shop.test", "Content-Encoding": "gzip", "Content-Length": "999"}
    bodies = [Body(gzip.compress(b"plain")), Body(b"plain", decompressed=True)]
    exact, plain = repeat(*(make_flow(origin.http, "POST", headers=headers, body=body) for body in bodies))
    assert (exact.body, own_headers(exact)) == (bodies[0].data, [("Content-Encoding", "gzip")])
    assert (plain.body, own_headers(plain), dict(plain.headers)["Host"]) == (b"plain", [], "shop.test")


def test_a_command_says_how_it_differs_from_what_was_sent():
    flow = make_flow("https://shop.test/?key=<secret:0123456789ab>", "POST", body=Body.unrecorded(9))
    assert curl_command(flow).splitlines()[:3] == [
        "# The body was not recorded, so it is missing here.",
        "# Secrets are masked. Put in their values, or export with reveal.",
        "curl 'https://shop.test/?key=<secret:0123456789ab>' \\",
    ]
