import os
import ssl
from pathlib import Path

import certifi
import httpx2
import pytest
import truststore

from flowtap.analysis.replay.sending import send
from flowtap_addon.environment import CA_VARIABLES
from flowtap_addon.mcp.reverse import http_relay
from flowtap_addon.trust import client_context, trusted_bundle, trusted_pem, unusable_paths
from tests.support.flows import make_flow


@pytest.fixture(autouse=True)
def no_named_authorities(monkeypatch):
    for name in (*CA_VARIABLES, "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)


def replay(url):
    return send(make_flow(url).request, seconds=60, stream_seconds=60)


@pytest.mark.parametrize("file_name", ["1a2b3c4d.0", "company.pem"])
def test_the_relay_and_replay_trust_each_folder_in_ssl_cert_dir(monkeypatch, tmp_path, store, origin, file_name):
    (tmp_path / file_name).write_bytes(origin.ca_file.read_bytes())
    monkeypatch.setenv("SSL_CERT_DIR", os.pathsep.join([str(tmp_path / "missing"), str(tmp_path)]))
    assert replay(origin.https).status == 200
    with http_relay(f"{origin.https}/mcp", 0, store) as relay:
        assert httpx2.get(relay.url, timeout=60).status_code == 200


def test_neither_trusts_what_nobody_names(store, origin):
    assert isinstance(client_context(), truststore.SSLContext)
    assert replay(origin.https).error.startswith("Bad origin certificate")
    with http_relay(f"{origin.https}/mcp", 0, store) as relay:
        assert httpx2.get(relay.url, timeout=60).status_code == 502


@pytest.mark.parametrize("variable", CA_VARIABLES)
def test_a_named_file_adds_to_the_public_authorities(monkeypatch, origin, variable):
    public = trusted_pem()
    monkeypatch.setenv(variable, str(origin.ca_file))
    pem = trusted_pem()
    assert origin.ca_file.read_bytes() in pem
    assert origin.ca_file.read_bytes() not in public
    assert pem.count(b"BEGIN") > Path(certifi.where()).read_bytes().count(b"BEGIN")


def test_keys_repeats_and_damaged_files_stay_out(monkeypatch, tmp_path, origin):
    certificate = origin.ca_file.read_bytes()
    (tmp_path / "both.pem").write_bytes(origin.ca_file.with_suffix(".key").read_bytes() + certificate)
    (tmp_path / "windows.pem").write_bytes(certificate.replace(b"\n", b"\r\n"))
    (tmp_path / "damaged.pem").write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    (tmp_path / "folder").mkdir()
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    with trusted_bundle(origin.ca_file) as bundle:
        ssl.create_default_context(cafile=bundle)
        assert bundle.read_bytes().count(certificate) == 1
        assert b"PRIVATE" not in bundle.read_bytes()
    assert unusable_paths() == []


def test_replay_names_a_file_that_it_cannot_use(monkeypatch, tmp_path, origin):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "typo.pem"))
    assert f"No certificate can be read from {tmp_path / 'typo.pem'}" in replay(origin.https).error
