"""Clients that reject the tap's certificate: real curl and Python, through a real tap."""

import json
import shutil
import socket
import ssl
import subprocess
from contextlib import suppress

import httpx2
import pytest

from tests.support.processes import eventually, free_port
from tests.support.tap import FLOWTAP_TAP, run_tap
from tests.support.tls_origin import TLS_VERSIONS, serve_tls

needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
each_version = pytest.mark.parametrize("version", TLS_VERSIONS, ids=lambda version: version.name)

# Changes the tap while it runs. Tunnels last long, so that a slow machine changes no result.
CONTROL_SCRIPT = """
import json, pathlib
from mitmproxy import ctx
from flowtap_addon.tunnels import pinning

pinning.FIRST_TUNNEL_SECONDS = 200

def client_connected(_):
    file = pathlib.Path(__file__).with_name("settings.json")
    if file.exists():
        settings = json.loads(file.read_text())
        pinning.FIRST_TUNNEL_SECONDS = settings["seconds"]
        ctx.options.block_list = settings["block"].splitlines()
        ctx.master.event_loop.call_soon(file.unlink)
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory, run_shared_tap):
    """A regular tap and a SOCKS one, on one store."""
    script = tmp_path_factory.mktemp("script") / "control.py"
    script.write_text(CONTROL_SCRIPT)
    arguments = ["-s", script, "--ignore-hosts", "^ignored.test:"]
    with (
        run_shared_tap(*arguments, command=FLOWTAP_TAP, env={"PYTHONUNBUFFERED": ""}) as tap,
        run_shared_tap(*arguments, "--mode", f"socks5@{free_port()}", db=tap.db) as socks,
    ):
        tap.settings_file = script.with_name("settings.json")
        yield tap, socks


@pytest.fixture
def tap(running):
    yield running[0]
    control(running[0])


@pytest.fixture
def traffic(tap_traffic):
    return tap_traffic


@pytest.fixture
def site(origin):
    """An origin on a port of its own, which the tap has not met."""
    with serve_tls(origin, ssl.TLSVersion.TLSv1_3) as url:
        yield url


def control(tap, seconds=200, block=""):
    tap.settings_file.write_text(json.dumps({"seconds": seconds, "block": block}))
    with socket.create_connection(("127.0.0.1", tap.port)):
        eventually(lambda: not tap.settings_file.exists())


def host_of(url):
    return url.removeprefix("https://")


def curl(*arguments):
    """Return the status, or 0 if there was no response."""
    command = ["curl", "--silent", "--max-time", "60", "--write-out", "\n%{http_code}", *map(str, arguments)]
    return int(subprocess.run(command, capture_output=True, check=False).stdout.split()[-1])


def pinned_client(tap, origin):
    return tap.client(verify=ssl.create_default_context(cafile=origin.ca_file))


def status_of(client, url):
    try:
        return client.get(url).status_code
    except httpx2.TransportError:
        return 0


def wait_for_failures(traffic, count):
    eventually(lambda: traffic.count('since:test "Client TLS handshake failed"') == count)


def reject_three_times(tap, origin, traffic, url):
    with pinned_client(tap, origin) as pinned:
        assert [status_of(pinned, url) for _ in range(3)] == [0, 0, 0]
    wait_for_failures(traffic, 3)


def finished_connects(traffic, count):
    """Wait for that many CONNECT flows, and return those that were not decrypted."""
    eventually(lambda: traffic.count("since:test method:CONNECT -is:pending") == count)
    return [flow for flow in traffic.flows("since:test method:CONNECT") if not flow.request.body.is_recorded]


def open_tunnel(tap, url):
    raw = socket.create_connection(("127.0.0.1", tap.port), timeout=60)
    raw.sendall(f"CONNECT {host_of(url)} HTTP/1.1\r\n\r\n".encode())
    assert raw.recv(1000).startswith(b"HTTP/1.1 200")
    return raw


def leave_after_the_certificate(tap, url):
    hello = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        tap.trust().wrap_bio(ssl.MemoryBIO(), hello, server_hostname="127.0.0.1").do_handshake()
    with open_tunnel(tap, url) as raw:
        raw.sendall(hello.read())
        raw.recv(65536)


@needs_curl
@each_version
def test_curl_is_decrypted_once_it_fails_in_the_tunnel_too(tap, origin, traffic, version):
    with serve_tls(origin, version) as url:
        assert [curl("--proxy", tap.url, url) for _ in range(3)] == [0, 0, 0]
        eventually(lambda: f"flowtap tunnels {host_of(url)} for 200 s" in tap.log)
        corrected = ["--proxy", tap.url, "--cacert", tap.ca_file, f"{url}/status/503"]
        assert [curl(*corrected) for _ in range(2)] == [0, 503]
    assert f"flowtap stops tunnelling {host_of(url)}" in tap.log
    [tunnel] = finished_connects(traffic, 4)
    assert tunnel.error.startswith("TLS handshake failed in the tunnel too")
    eventually(lambda: traffic.count("since:test status:503 is:error"))


@each_version
def test_a_pinned_app_works_until_another_client_fails_in_the_tunnel(tap, origin, traffic, version):
    with serve_tls(origin, version) as url:
        reject_three_times(tap, origin, traffic, url)
        for _ in range(3):
            with pinned_client(tap, origin) as pinned:
                assert status_of(pinned, url) == 200
        eventually(lambda: any(host_of(url) in running.tunnelled for running in traffic.status().taps))
        with tap.client() as trusting:
            assert [status_of(trusting, url) for _ in range(2)] == [0, 200]
    assert sorted(flow.failed for flow in finished_connects(traffic, 7)) == [False, False, False, True]
    eventually(lambda: not any(host_of(url) in running.tunnelled for running in traffic.status().taps))


@each_version
def test_a_client_that_just_closes_ends_the_tunnel(tap, origin, traffic, version):
    with serve_tls(origin, version) as url:
        reject_three_times(tap, origin, traffic, url)
        leave_after_the_certificate(tap, url)
        eventually(lambda: f"flowtap stops tunnelling {host_of(url)}" in tap.log)
        with tap.client() as trusting:
            assert status_of(trusting, url) == 200


@each_version
def test_a_connection_that_is_opened_and_never_used_does_not(tap, origin, traffic, version):
    with serve_tls(origin, version) as url:
        reject_three_times(tap, origin, traffic, url)
        open_tunnel(tap, url).close()
        context = ssl.create_default_context(cafile=origin.ca_file)
        context.wrap_socket(open_tunnel(tap, url), server_hostname="127.0.0.1").close()
        assert [flow.error for flow in finished_connects(traffic, 5)] == [None]
        with pinned_client(tap, origin) as pinned:
            assert status_of(pinned, url) == 200


def test_a_client_that_checks_after_a_tls_1_2_handshake_ends_the_tunnel(tap, origin, traffic):
    """Node behaves like this."""
    with serve_tls(origin, ssl.TLSVersion.TLSv1_2) as url:
        for _ in range(3):
            leave_after_the_certificate(tap, url)
        wait_for_failures(traffic, 3)
        context = ssl.create_default_context(cafile=origin.ca_file)
        context.wrap_socket(open_tunnel(tap, url), server_hostname="127.0.0.1").close()
        assert [flow.failed for flow in finished_connects(traffic, 4)] == [True]
        with tap.client() as trusting:
            assert status_of(trusting, url) == 200


def test_a_tunnel_ends_by_itself(tap, origin, traffic, site):
    control(tap, seconds=0.2)
    reject_three_times(tap, origin, traffic, site)
    eventually(lambda: f"flowtap stops tunnelling {host_of(site)}" in tap.log)
    with pinned_client(tap, origin) as pinned:
        assert status_of(pinned, site) == 0
    eventually(lambda: f"flowtap tunnels {host_of(site)} for 0.4 s" in tap.log)


@pytest.mark.parametrize("block", ["|~d 127.0.0.1|403", "|~u /admin|403", "|~m GET|403"])
def test_a_host_that_may_be_blocked_is_never_tunnelled(tap, origin, traffic, site, block):
    control(tap, block=block)
    with pinned_client(tap, origin) as pinned, tap.client() as trusting:
        assert [status_of(pinned, f"{site}/admin") for _ in range(5)] == [0] * 5
        assert status_of(trusting, f"{site}/admin") == 403
    assert origin.received == []
    assert f"flowtap does not tunnel {host_of(site)}" in tap.log


def test_a_host_that_a_script_may_block_is_never_tunnelled(origin, site, confdir, tmp_path):
    script = tmp_path / "block.py"
    script.write_text("from mitmproxy import http\ndef request(flow): flow.response = http.Response.make(403)")
    with run_tap("-s", script, command=FLOWTAP_TAP, confdir=confdir, origin=origin, db=tmp_path / "own.db") as tap:
        with pinned_client(tap, origin) as pinned, tap.client() as trusting:
            assert [status_of(pinned, site) for _ in range(5)] == [0] * 5
            assert status_of(trusting, site) == 403
        eventually(lambda: "a script's request hook may apply" in tap.log)
    assert origin.received == []


def test_a_new_block_closes_the_open_tunnels_of_its_host_alone(tap, origin, traffic, site):
    control(tap, block="|~d ads.invalid|403")
    reject_three_times(tap, origin, traffic, site)
    with pinned_client(tap, origin) as pinned:
        assert status_of(pinned, site) == 200
        control(tap, block="|~d spam.invalid|403")
        assert status_of(pinned, site) == 200
        control(tap, block="|~u /admin|403")
        assert [status_of(pinned, f"{site}/admin") for _ in range(2)] == [0, 0]
    assert [received.target for received in origin.received] == ["/", "/"]
    eventually(lambda: traffic.count('since:test "The tap closed this tunnel, since block_list"') == 1)


@needs_curl
def test_socks_mode(running, origin, traffic, site):
    socks = running[1]
    url = site.replace("127.0.0.1", "localhost")
    proxy = ["--socks5", f"127.0.0.1:{socks.port}", "--ipv4"]  # curl sends the address, not the name.
    pinned = [*proxy, "--cacert", origin.ca_file, url]
    assert [curl(*pinned) for _ in range(3)] == [0, 0, 0]
    wait_for_failures(traffic, 3)
    assert curl(*pinned) == 200
    assert [curl(*proxy, "--cacert", socks.ca_file, url) for _ in range(2)] == [0, 200]
    assert [flow.url for flow in finished_connects(traffic, 5)] == [url, url]


@needs_curl
def test_an_ignored_host_leaves_a_flow_in_socks_mode(running, traffic, site):
    url = site.replace("127.0.0.1", "ignored.test")
    route = ["--socks5", f"127.0.0.1:{running[1].port}", "--connect-to", f"::{host_of(site)}"]
    assert curl(*route, "--insecure", url) == 200
    assert [(flow.url, flow.error) for flow in finished_connects(traffic, 1)] == [(url, None)]


@pytest.mark.parametrize(("scheme", "fourth_status", "tunnels"), [("https", 200, 1), ("http", 0, 0)])
def test_reverse_mode_tunnels_only_to_an_origin_with_tls(start_tap, api, origin, scheme, fourth_status, tunnels):
    api.mark("test")
    tap = start_tap("--mode", f"reverse:{getattr(origin, scheme)}")
    socket.create_connection(("127.0.0.1", tap.port)).close()  # An idle connection leaves no flow.
    url = f"https://127.0.0.1:{tap.port}"
    with httpx2.Client(verify=ssl.create_default_context(cafile=origin.ca_file), timeout=60) as pinned:
        assert [status_of(pinned, url) for _ in range(4)] == [0, 0, 0, fourth_status]
    assert [flow.url for flow in finished_connects(api, 4)] == [origin.https] * tunnels


def test_upstream_mode(tap, start_tap, api, origin, site, traffic):
    reject_three_times(tap, origin, traffic, site)  # So the next hop only tunnels.
    api.mark("test")
    front = start_tap("--mode", f"upstream:{tap.url}")
    reject_three_times(front, origin, api, site)
    with pinned_client(front, origin) as pinned, front.client() as trusting:
        assert status_of(pinned, site) == 200
        assert status_of(trusting, site) == 0
    assert sorted(flow.failed for flow in finished_connects(api, 5)) == [False, True]
