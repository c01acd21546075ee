"""From an app, through TLS and a real tap, to a real MCP client."""

import os
import ssl
import subprocess

import httpx2
import mcp
import pytest

from tests.support.agent import connect
from tests.support.processes import FLOWTAP, eventually, free_port


def test_an_agent_sees_https_traffic_masked_and_the_tap_ends_with_the_server(api, origin, home, confdir):
    (home / ".mitmproxy").mkdir()
    (home / ".mitmproxy" / "config.yaml").write_text(
        f"ssl_verify_upstream_trusted_ca: {origin.ca_file}\nconfdir: {confdir}"
    )
    arguments = [*FLOWTAP[1:], "serve", "--tap", "--tap-port", "0"]
    with connect(mcp.StdioServerParameters(command=FLOWTAP[0], args=arguments, env=dict(os.environ))) as agent:
        address = eventually(lambda: [tap.listening for tap in api.status().taps if tap.listening])[0]
        assert f"Tap: running on {address}" in agent("status")
        trust = ssl.create_default_context(cafile=confdir / "mitmproxy-ca-cert.pem")
        with httpx2.Client(proxy=f"http://{address}", verify=trust) as app:
            app.get(f"{origin.https}/status/503", headers={"Authorization": "Bearer hunter2"})
        assert "/status/503 503" in agent("list_flows", filter="status:5xx -is:pending", wait=30)
        assert "Authorization: Bearer <secret:" in agent("get_flow", id=1)
    eventually(lambda: not api.status().taps)


@pytest.fixture
def http_server(db):
    port = free_port()
    with subprocess.Popen([*FLOWTAP, "serve", "--http", str(port)]) as process:
        try:
            eventually(lambda: is_up(f"http://127.0.0.1:{port}"))
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.terminate()


def is_up(url):
    try:
        return httpx2.get(url).status_code
    except httpx2.TransportError:
        return None


def test_over_http_foreign_hosts_and_origins_are_refused(http_server):
    with connect(http_server) as agent:
        assert agent("list_flows").startswith("0 flows.")
    assert httpx2.post(http_server, json={}, headers={"Host": "evil.test"}).status_code == 421
    assert httpx2.post(http_server, json={}, headers={"Origin": "https://evil.test"}).status_code == 403
