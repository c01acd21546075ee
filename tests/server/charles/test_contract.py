"""What flowtap assumes of Charles. TEST_CHARLES_URL runs this against a real one, and clears its session."""

import os
from urllib.parse import urlsplit

import httpx2
import pytest

from flowtap.charles.errors import CharlesError, RecordingStoppedError
from flowtap.charles.web import WebInterface
from tests.support.charles import PRESETS, TOOLS
from tests.support.origin import serve_origin
from tests.support.processes import eventually

REAL = os.environ.get("TEST_CHARLES_URL")


@pytest.fixture
def control(request, api, monkeypatch):
    if REAL:
        url = urlsplit(REAL)
        parts = {"USER": url.username, "PASS": url.password, "PROXY_HOST": url.hostname, "PROXY_PORT": url.port}
        for name, value in parts.items():
            monkeypatch.setenv(f"CHARLES_{name}", str(value))
    else:
        request.getfixturevalue("charles")
    api.charles.clear_session(confirm=True)
    yield api.charles
    api.reset(confirm=True)


@pytest.fixture
def send(control, tmp_path):
    proxy = f"http://{control.settings.address}"
    with serve_origin(tmp_path) as origin, httpx2.Client(proxy=proxy, base_url=origin.http, trust_env=False) as client:
        yield client.post


def test_traffic_is_exported_whole_and_once(control, send, api):
    for _ in range(2):
        send("/contract?page=2", json={"city": "北京"})

    eventually(lambda: control.sync() and api.count("path:/contract status:200") == 2)

    assert [flow["request.body.city"] for flow in api.flows("path:/contract")] == ["北京"] * 2
    assert not control.sync().suspended


def test_it_offers_the_known_presets_and_tools(control):
    assert (control.presets(), sorted(control.tools())) == (PRESETS, sorted(TOOLS))


def test_switches_are_read_back(control):
    control.set_throttling("16 Mbps ADSL2+")
    control.set_tool("no-caching", enabled=True)
    assert (control.state().throttling, control.tools()["no-caching"]) == (True, True)

    control.set_throttling("off")
    assert not control.state().throttling


def test_a_stopped_recording_exports_nothing_and_starts_again_empty(control, send):
    send("/contract")
    control.stop_recording()
    with pytest.raises(RecordingStoppedError):
        control.sync()

    control.start_recording(confirm=True)

    assert not [entry for entry in WebInterface(control.settings).export() if entry["path"] == "/contract"]


def test_a_wrong_password_is_rejected(control, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("CHARLES_PASS", "not the password")
        with pytest.raises(CharlesError, match="401"):
            control.state()
