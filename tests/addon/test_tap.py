"""The tap's life: starting, stopping, reloading, and living beside mitmdump's own features."""

import os
import shutil
import signal
import ssl
import subprocess
import sys

import httpx2
import pytest
from mitmproxy.io import read_flows_from_paths
from sqlalchemy import text

import flowtap
from flowtap_store.db.updates import INTERRUPTED
from flowtap_store.model.error_kind import ErrorKind
from tests.support.processes import eventually
from tests.support.tap import FLOWTAP_TAP, MITMDUMP, SCRIPT

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def test_the_option_names_the_store(start_tap, origin, api, tmp_path):
    with start_tap("--set", f"flowtap_db={tmp_path / 'other.db'}").client() as client:
        client.get(f"{origin.http}/echo")
    with flowtap.open(tmp_path / "other.db") as other:
        eventually(lambda: other.count("path:echo") == 1)
    assert api.count() == 0


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_loses_nothing(start_tap, origin, api, name):
    tap = start_tap(command=FLOWTAP_TAP)
    with tap.client() as client, client.stream("GET", f"{origin.http}/events") as stream:
        chunks = stream.iter_raw()
        next(chunks)
        for number in range(20):
            client.get(f"{origin.http}/echo/{number}")
        tap.process.send_signal(getattr(signal, name))
        assert tap.process.wait(60) == 0

    [unfinished] = api.flows("is:error")
    assert (unfinished.error, unfinished["messages[0].data.n"]) == (INTERRUPTED, 1)
    assert unfinished.error_kind is ErrorKind.INTERRUPTED
    assert api.count("path:echo status:200") == 20
    assert f"flowtap: listening on 127.0.0.1:{tap.port}; storing in {api.store.database}\n" in tap.log


def test_after_a_kill_flows_in_flight_read_as_interrupted(start_tap, origin, api):
    tap = start_tap()
    with tap.client() as client, client.stream("GET", f"{origin.http}/events"):
        eventually(lambda: api.count("is:pending") and api.status().taps)
        tap.process.kill()
        tap.process.wait()

    [flow] = api.flows("is:error -is:pending")
    assert flow.error == INTERRUPTED
    assert api.status().taps == []


def test_a_reload_keeps_the_capture_and_its_flows_in_flight(start_tap, origin, api, tmp_path):
    script = shutil.copy(SCRIPT, tmp_path)
    tap = start_tap(command=(MITMDUMP, "-s", script))
    with tap.client() as client, client.stream("GET", f"{origin.http}/events") as stream:
        os.utime(script, (2**31 - 1, 2**31 - 1))
        eventually(lambda: tap.log.count("Loading script") == 2)
        origin.release.set()
        stream.read()
        client.get(f"{origin.http}/echo")

    eventually(lambda: api.count("-is:pending") == 2)
    events, _ = api.flows()
    assert (events.error, len(events.messages), len(api.captures())) == (None, 3, 1)


def test_mitmdump_writes_whole_flows_and_reads_them_back(start_tap, origin, api, tmp_path, confdir):
    dump = tmp_path / "flows.mitm"
    tap = start_tap("-w", dump, env={"FLOWTAP_MAX_BODY": "1KB"})
    with tap.client() as client:
        client.get(f"{origin.https}/bytes/5000")
    eventually(lambda: api.count("is:truncated -is:pending"))
    tap.stop()
    [written] = read_flows_from_paths([str(dump)])
    assert written.response.content == b"x" * 5000

    subprocess.run([MITMDUMP, "-qn", "--set", f"confdir={confdir}", "-s", SCRIPT, "-r", dump], check=True, timeout=60)
    [read] = api.flows("capture:2")
    assert (read.response.body.data, read.started) == (b"x" * 5000, written.request.timestamp_start)


def test_modify_body_works_and_the_flow_holds_what_the_client_got(start_tap, origin, api):
    with start_tap("--modify-body", "/~s/GET/CHANGED").client() as client:
        assert client.get(f"{origin.http}/echo").json()["method"] == "CHANGED"
    [flow] = eventually(lambda: api.flows("-is:pending"))
    assert flow["response.body.method"] == "CHANGED"


def test_a_pinned_app_is_tunnelled_after_repeated_failures(start_tap, origin, api, agent):
    with start_tap().client(verify=ssl.create_default_context(cafile=origin.ca_file)) as pinned:
        for failures in (1, 2, 3):
            with pytest.raises(httpx2.ConnectError):
                pinned.get(f"{origin.https}/echo")
            eventually(lambda: api.count("is:error class:tunnel handshake") == failures)  # noqa: B023
        assert pinned.get(f"{origin.https}/echo").status_code == 200

    eventually(lambda: api.count('class:tunnel -is:error "not decrypted"'))
    status, host = agent("status"), origin.https.removeprefix("https://")
    assert f"A client rejects the tap's certificate for {host}" in status
    assert f"handshake failures: {host} (" in status


def test_a_store_from_a_newer_version_stops_the_start(store, confdir):
    with store.database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    command = [*FLOWTAP_TAP, "--port", "0", "--set", f"confdir={confdir}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1
    assert "from a newer flowtap" in done.stdout + done.stderr


def test_requests_to_charles_s_interface_pass_unrecorded(start_tap, origin, api):
    tap = start_tap("--mode", f"upstream:{origin.http}")  # The origin stands in for Charles.
    with tap.client() as client:
        assert client.get("http://control.charles/", auth=("admin", "123456")).status_code == 200
        client.get("http://shop.test/")
    eventually(lambda: api.count("-is:pending"))
    assert [flow.url for flow in api.flows()] == ["http://shop.test/"]
