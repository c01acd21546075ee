"""Origins that ask for a client certificate, through a real tap and in replay."""

import socket
import ssl
from contextlib import suppress
from dataclasses import replace

import httpx2
import pytest

from flowtap.analysis.replay.sending import send
from flowtap_addon.environment import CA_VARIABLES
from flowtap_addon.trust import client_context
from tests.support.flows import make_flow
from tests.support.origin import write_certificate
from tests.support.processes import eventually
from tests.support.tls_origin import TLS_VERSIONS, serve_tls

each_version = pytest.mark.parametrize("version", TLS_VERSIONS, ids=lambda version: version.name)
each_protocol = pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])


@pytest.fixture(scope="module", params=["eager", "lazy"])
def tap(request, tmp_path_factory, run_shared_tap):
    certificates = tmp_path_factory.mktemp("certificates")
    options = ["--set", f"connection_strategy={request.param}", "--set", f"client_certs={certificates}"]
    with run_shared_tap(*options) as running:
        running.certificates = certificates
        yield running


@pytest.fixture
def through_tap(tap, tap_traffic):
    """Send a request through the tap, and return its flow."""

    def fetch(url, http2=False, *, timeout=60, tolerated=httpx2.RemoteProtocolError):
        with tap.client(http2=http2, timeout=timeout) as client, suppress(tolerated):
            client.get(url)
        [flow] = eventually(lambda: tap_traffic.flows(f"host:{httpx2.URL(url).netloc.decode()} -is:pending"))
        return flow

    return fetch


@pytest.fixture
def give_certificate(tap):
    """Have the tap present this certificate to `localhost`."""
    file = tap.certificates / "localhost.pem"
    yield lambda certificate: file.write_bytes(certificate.read_bytes() + certificate.with_suffix(".key").read_bytes())
    file.unlink()


@pytest.fixture
def replay(monkeypatch, origin):
    monkeypatch.setenv("SSL_CERT_FILE", str(origin.ca_file))

    def fetch(url, http2=False):
        request = replace(make_flow(url).request, version="HTTP/2" if http2 else "HTTP/1.1")
        return send(request, seconds=60, stream_seconds=60)

    return fetch


def check_required(fetch, origin, version, http2, alerts):
    with serve_tls(origin, version, http2=http2, client_certificate=ssl.CERT_REQUIRED, alerts=alerts) as url:
        flow = fetch(f"{url}/echo", http2)
    assert flow.error.startswith("Client certificate required")
    assert "--set client_certs=FILE" in flow.error


@each_version
@each_protocol
@pytest.mark.parametrize("alerts", [True, False], ids=["alert", "silent"])
def test_the_tap_names_a_required_certificate(tap, through_tap, origin, version, http2, alerts):
    check_required(through_tap, origin, version, http2, alerts)
    assert "Traceback" not in tap.log


@each_version
@each_protocol
@pytest.mark.parametrize("alerts", [True, False], ids=["alert", "silent"])
def test_replay_names_a_required_certificate(replay, origin, version, http2, alerts):
    check_required(replay, origin, version, http2, alerts)


@each_version
@each_protocol
def test_an_optional_certificate_is_no_error(through_tap, replay, origin, version, http2):
    with serve_tls(origin, version, http2=http2, client_certificate=ssl.CERT_OPTIONAL) as url:
        flows = [fetch(f"{url}/echo", http2) for fetch in (through_tap, replay)]
    assert [(flow.status, flow.error) for flow in flows] == [(200, None)] * 2


@each_version
@pytest.mark.parametrize(("path", "tickets"), [("/hang-up", 2), ("/broken", 0)])
def test_other_failures_of_an_origin_that_only_asks_keep_their_cause(
    through_tap, replay, origin, version, path, tickets
):
    origin.routes["/hang-up"] = lambda handler: handler.connection.shutdown(socket.SHUT_RDWR)
    with serve_tls(origin, version, client_certificate=ssl.CERT_OPTIONAL, tickets=tickets) as url:
        for fetch in (through_tap, replay):
            assert "certificate" not in fetch(url + path).error


def test_a_client_that_gives_up_is_not_a_refusal(through_tap, origin):
    with serve_tls(origin, ssl.TLSVersion.TLSv1_3, client_certificate=ssl.CERT_OPTIONAL, tickets=0) as url:
        flow = through_tap(f"{url}/hold", timeout=httpx2.Timeout(60, read=2), tolerated=httpx2.TimeoutException)
    assert "certificate" not in (flow.error or "")


@each_version
def test_a_bad_origin_certificate_comes_first(monkeypatch, replay, origin, version):
    monkeypatch.delenv("SSL_CERT_FILE")
    with serve_tls(origin, version, client_certificate=ssl.CERT_REQUIRED) as url:
        assert replay(url).error.startswith("Bad origin certificate")


def test_replay_follows_the_handshake_under_truststore(monkeypatch, replay, origin):
    for name in (*CA_VARIABLES, "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    context = client_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # No system trusts the test's origin.
    monkeypatch.setattr("flowtap.analysis.replay.tls.client_context", lambda: context)
    check_required(replay, origin, ssl.TLSVersion.TLSv1_2, http2=False, alerts=True)


@each_version
def test_client_certs_is_the_fix(through_tap, give_certificate, origin, version):
    give_certificate(origin.ca_file)
    with serve_tls(origin, version, client_certificate=ssl.CERT_REQUIRED) as url:
        assert through_tap(url.replace("127.0.0.1", "localhost")).status == 200


@each_version
def test_a_rejected_certificate_is_named(start_tap, api, origin, version, tmp_path):
    stranger = write_certificate(tmp_path)
    (tmp_path / "client.pem").write_bytes(stranger.read_bytes() + stranger.with_suffix(".key").read_bytes())
    tap = start_tap("--set", f"client_certs={tmp_path / 'client.pem'}")
    with serve_tls(origin, version, client_certificate=ssl.CERT_REQUIRED) as url:
        with tap.client() as client:
            assert client.get(url).status_code == 502
        [flow] = eventually(lambda: api.flows("-is:pending"))
    assert flow.error.startswith("Client certificate rejected")
