import ssl

import httpx2

import flowtap
from flowtap_addon.launch import start_tap


def test_a_child_tap_gives_its_address_and_has_saved_everything_once_it_stops(origin, confdir, tmp_path, capfd):
    db = tmp_path / "child.db"
    arguments = ["--port", "0", "--set", f"confdir={confdir}"]
    arguments += ["--set", f"ssl_verify_upstream_trusted_ca={origin.ca_file}"]
    with start_tap(arguments, db=str(db)) as tap:
        trust = ssl.create_default_context(cafile=tap.address.ca_file)
        proxy = f"http://127.0.0.1:{tap.address.port}"
        assert httpx2.get(f"{origin.https}/echo", proxy=proxy, verify=trust, timeout=60).status_code == 200

    with flowtap.open(db) as traffic:
        assert [flow.status for flow in traffic.flows()] == [200]
    assert capfd.readouterr().out == ""


def test_a_child_tap_that_cannot_listen_has_no_address_and_says_why(origin, confdir, db, capfd):
    taken_port = origin.http.rpartition(":")[2]
    with start_tap(["--port", taken_port, "--set", f"confdir={confdir}"]) as tap:
        assert tap.address is None
    assert taken_port in capfd.readouterr().err
