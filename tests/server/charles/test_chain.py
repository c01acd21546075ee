"""Real traffic through the stand-in and a real tap, with every certificate verified."""

import re
import ssl
from pathlib import Path

import certifi
import httpx2
import pytest

from flowtap.charles import diagnosis
from flowtap.charles.chain import via_charles_arguments
from flowtap_store.errors import UsageError
from flowtap_store.model.flow import Source
from tests.support.charles import entry, finish
from tests.support.origin import write_certificate
from tests.support.processes import eventually, free_port
from tests.support.tap import FLOWTAP_TAP, run_tap

pytestmark = pytest.mark.usefixtures("always_due")


def counts(api):
    return [api.count(f"{source} -is:pending") for source in ("", "source:tap", "source:charles")]


def test_app_charles_tap_origin(charles, origin, api, agent, confdir):
    with run_tap(confdir=confdir, origin=origin) as tap, charles.client() as client:
        charles.external_proxy, charles.trusts = tap.port, tap.ca_file
        charles.map_local["/local"] = b"from a file"
        for url in (f"{origin.http}/retry", f"{origin.http}/retry", f"{origin.https}/secure", f"{origin.http}/local"):
            assert client.get(url).status_code == 200
        charles.rewrite = lambda target, headers, body: (f"{target}?debug=1", headers | {"X-Debug": "on"}, body)
        client.post(f"{origin.https}/rewritten", json={"sku": 7})

        eventually(lambda: counts(api) == [5, 4, 5])
        [rewritten] = api.flows("path:/rewritten")
        assert 'request.headers."x-debug": on at tap, absent at charles' in agent("get_flow", id=rewritten.id)
        assert api.status().charles[1:] == []

        charles.bypass_localhost, charles.rewrite = True, None
        client.get(f"{origin.http}/bypass")
        [finding] = eventually(lambda: api.status().charles[1:])
        assert "never reached the tap" in finding
        assert f"both HTTP and HTTPS to 127.0.0.1:{tap.port}" in finding


def test_app_tap_charles_origin(charles, origin, api, confdir):
    charles.trusts, charles.map_local["/local"] = origin.ca_file, b"from a file"
    arguments = ("--via-charles", "--charles-ca", charles.ca_file)
    with run_tap(*arguments, confdir=confdir, command=FLOWTAP_TAP) as tap, tap.client() as client:
        for url in (f"{origin.http}/plain", f"{origin.https}/secure", f"{origin.https}/local"):
            assert client.get(url).status_code == 200
        eventually(lambda: counts(api) == [3, 3, 3])

        charles.ssl_proxying = False  # So the tap meets the origin's certificate, which it does not trust.
        with tap.client() as fresh:
            assert fresh.get(f"{origin.https}/tunnelled").status_code == 502
        eventually(lambda: "--charles-ca" in "".join(api.status().charles))

        charles.close()
        assert "The tap forwards to Charles" in api.status().charles[1]


def test_status_names_a_client_that_rejects_charles_s_certificate(charles, origin, api):
    with charles.client(verify=ssl.create_default_context()) as client, pytest.raises(httpx2.ConnectError):
        client.get(origin.https)

    eventually(lambda: "A client rejects Charles's certificate for 127.0.0.1" in "".join(api.status().charles))


def test_status_names_an_external_proxy_that_is_not_running(charles, origin, api):
    charles.external_proxy = free_port()
    with charles.client() as client:
        assert client.get(origin.http).status_code == 503

    assert "start `flowtap tap`" in api.status().charles[1]


@pytest.mark.parametrize(
    ("method", "status", "error", "finding"),
    [
        ("CONNECT", 200, "No request was made. Possibly the certificate was rejected.", "A client rejects"),
        ("CONNECT", 200, "Remote host terminated the handshake", "A client rejects"),
        ("CONNECT", 200, "SSL handshake with remote server failed", None),
        ("GET", 503, "Connect call failed", "cannot connect"),
        ("GET", 503, None, None),
    ],
)
def test_status_does_not_depend_on_one_wording(charles, api, method, status, error, finding):
    charles.add(failed := entry(method=method))
    finish(failed, status, error=error)

    assert [finding in line for line in api.status().charles[1:]] == ([True] if finding else [])


def test_a_host_s_http_traffic_does_not_hide_its_https_trouble(charles, api):
    charles.add(failed := entry("https://a.test", "CONNECT"), entry("http://a.test/"))
    finish(failed, error="SSL handshake with client failed")

    assert "A client rejects Charles's certificate for a.test." in api.status().charles[1]


def test_status_names_a_tap_that_nothing_has_reached(charles, api, monkeypatch):
    monkeypatch.setattr(diagnosis, "_TAP_WRITE_SECONDS", 0)
    charles.add(entry(started=1e9))
    api.store.captures.open(Source.TAP, "tap", details={"listening": ["127.0.0.1:1"]}, live=True)

    assert "never reached the tap, all from before the tap started: api.shop.test" in api.status().charles[1]


@pytest.mark.parametrize("encoding", ["pem", "der"])
def test_charles_s_ca_is_trusted_beside_the_public_roots(home, tmp_path, encoding):
    pem = write_certificate(tmp_path).read_text(encoding="ascii")
    saved = home / "charles-ssl-proxying-certificate.pem"
    saved.write_bytes(
        b"\xef\xbb\xbf" + pem.replace("\n", "\r\n").encode() if encoding == "pem" else ssl.PEM_cert_to_DER_cert(pem)
    )

    bundle = Path(via_charles_arguments(None)[-1].partition("=")[2]).read_text(encoding="utf-8")

    assert pem in bundle
    public = re.findall(r"-----BEGIN CERTIFICATE-----[^-]+", certifi.contents())
    assert len(public) > 100
    assert all(certificate in bundle for certificate in public)


@pytest.mark.parametrize(("name", "cause"), [(None, "not found"), ("absent", "Cannot read"), ("text", "holds no")])
def test_a_missing_or_wrong_ca_names_the_next_step(tmp_path, name, cause):
    (tmp_path / "text").write_text("no certificate", encoding="utf-8")

    with pytest.raises(UsageError, match=f"{cause}.*Save Charles Root Certificate"):
        via_charles_arguments(name and tmp_path / name)
