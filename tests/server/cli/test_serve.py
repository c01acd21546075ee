"""From an app, through TLS and a real tap, to a real MCP client."""

import json
import os
import ssl
import subprocess
from contextlib import asynccontextmanager
from itertools import takewhile

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from flowtap.tools.http_server import read_token, token_file
from flowtap_store.errors import UsageError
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
def http_entry(db):
    """The entry that a running `serve --http` printed for a client's config."""
    with subprocess.Popen([*FLOWTAP, "serve", "--http", str(free_port())], stdout=subprocess.PIPE) as process:
        try:
            lines = iter(process.stdout.readline, b"")
            config = b"".join(takewhile(lambda line: line.rstrip() != b"}", lines)) + b"}"
            yield json.loads(config)["mcpServers"]["flowtap"]
        finally:
            process.terminate()


@asynccontextmanager
async def transport(url, headers):
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as client,
        streamable_http_client(url, http_client=client) as streams,
    ):
        yield streams


def test_over_http_only_a_local_client_with_the_token_is_served(http_entry):
    url, headers = http_entry["url"], http_entry["headers"]
    with connect(transport(url, headers)) as agent:
        assert agent("list_flows").startswith("0 flows.")
    for wrong in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": headers["Authorization"][:-1]}):
        assert httpx2.post(url, json={}, headers=wrong).status_code == 401
    assert httpx2.post(url, json={}, headers=headers | {"Host": "evil.test"}).status_code == 421
    assert httpx2.post(url, json={}, headers=headers | {"Origin": "https://evil.test"}).status_code == 403
    assert headers == {"Authorization": f"Bearer {read_token()}"}


def test_the_token_is_private_and_lasts_and_is_never_empty():
    assert read_token() == read_token()
    assert os.name == "nt" or token_file().stat().st_mode & 0o077 == 0
    token_file().write_text("\n")
    with pytest.raises(UsageError, match="Delete it"):
        read_token()
