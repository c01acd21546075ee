"""Recording files that are kept with the tests."""

import pytest
from mitmproxy.io import FlowWriter
from mitmproxy.test import tflow

from flowtap.formats.exporting import export_flows
from flowtap.testing.owners import Owner
from flowtap.testing.recording_file import FixtureRun, check_recordable, read_recording_file, save_flows
from flowtap.testing.recording_writer import RecordingWriter
from flowtap_store.db.store import Store
from flowtap_store.errors import FlowtapError, RefusedError
from tests.support.flows import make_flow

ONE, TWO = "test_a.py::test_one", "test_a.py::TestB::test_two[0a1b2c]"
FORMATS = ["har", "chlsj", "mitm"]


def statuses(flows):
    return [flow.status for flow in flows]


def fixture_run(run_id, status, tests):
    setup, teardown = [make_flow(status=status)], [make_flow(status=status + 1)]
    return FixtureRun("session::api", run_id, setup, teardown, tests, test_count=len(tests))


@pytest.mark.parametrize("name", ["a.har", "a.chlsj", "a.MITM"])
def test_each_test_gets_its_own_flows_back(tmp_path, name):
    for test, recorded in [(ONE, [200, 203]), (TWO, [202]), (ONE, [201])]:
        save_flows(tmp_path / name, {test: [make_flow(status=status) for status in recorded]}, [])

    file = read_recording_file(tmp_path / name)
    assert (statuses(file.flows_of_test(ONE)), statuses(file.flows_of_test(TWO))) == ([201], [202])
    assert file.flows_of_test("test_a.py::test_new") is None
    assert sorted(statuses(file.flows_for_new_test())) == [201, 202]


@pytest.mark.parametrize("format", FORMATS)
def test_a_fixture_s_run_stays_as_long_as_a_test_needs_it(tmp_path, format):
    path = tmp_path / f"a.{format}"
    save_flows(path, {ONE: [], TWO: []}, [fixture_run("0a", 200, [ONE, TWO])])
    save_flows(path, {ONE: []}, [fixture_run("0b", 400, [ONE])])

    file = read_recording_file(path)
    old, new = file.run_for("session::api", TWO), file.run_for("session::api", ONE)
    assert (statuses(old.setup), statuses(old.teardown), old.test_count) == ([200], [201], 2)
    assert (statuses(new.setup), statuses(new.teardown), new.test_count) == ([400], [401], 1)
    assert file.flows_of_test(ONE) == []

    save_flows(path, {TWO: []}, [])
    assert [run.id for run in read_recording_file(path).runs] == ["0b"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("notes", [(), ("Recorded by the QA team",)])
@pytest.mark.parametrize("has_own_flow", [False, True])
def test_a_file_with_a_foreign_flow_is_never_written_to(tmp_path, format, notes, has_own_flow):
    path = tmp_path / f"a.{format}"
    own = [make_flow(notes=(f"Recorded by {ONE}",))] * has_own_flow
    with path.open("wb") as out:
        export_flows([*own, make_flow(notes=notes)], format, out)
    before = path.read_bytes()

    with pytest.raises(RefusedError, match="holds 1 flow that --flowtap-record did not record"):
        save_flows(path, {ONE: [make_flow()]}, [])
    assert path.read_bytes() == before


def test_a_record_that_is_not_http_is_foreign_too(tmp_path):
    with (tmp_path / "a.mitm").open("wb") as out:
        FlowWriter(out).add(tflow.ttcpflow())
    with pytest.raises(RefusedError, match="did not record"):
        check_recordable(tmp_path / "a.mitm")


@pytest.mark.parametrize(("name", "message"), [("a.chls", "End the name with"), ("a.har", "Cannot read")])
def test_a_file_that_cannot_be_merged_is_left_alone(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"something else")
    with pytest.raises(FlowtapError, match=message):
        save_flows(tmp_path / name, {ONE: []}, [])
    assert (tmp_path / name).read_bytes() == b"something else"


def test_labels_stay_the_same_in_another_run_with_other_secrets(tmp_path):
    for run in ("a", "b"):
        with Store(tmp_path / f"{run}.db") as store:
            flow = make_flow(method="POST", reply={"token": run * 20}, started=1)
            store.save(store.captures.open(flow.source, "test"), [flow])
            RecordingWriter(store).save_test(Owner(ONE, [range(1, 2)]), tmp_path / f"{run}.har")
    assert (tmp_path / "a.har").read_bytes() == (tmp_path / "b.har").read_bytes()
    assert b"<secret:000000000001>" in (tmp_path / "a.har").read_bytes()
