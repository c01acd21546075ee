"""Recording files that are kept with the tests."""

import pytest

from flowtap.testing.recordings import flows_for, save_flows
from flowtap_store.errors import FlowtapError
from flowtap_store.store import Store
from tests.support.flows import make_flow


def login(token):
    return make_flow(method="POST", reply={"token": token}, started=1)


@pytest.mark.parametrize("name", ["a.har", "a.chlsj", "a.MITM"])
def test_each_test_gets_its_own_flows_back(store, save, tmp_path, name):
    save(make_flow(status=201), make_flow(status=202))
    for test, filter in [("one", ""), ("two", "status:202"), ("one", "status:201")]:
        save_flows(tmp_path / name, test, store, filter)

    statuses = {test: [flow.status for flow in flows_for(tmp_path / name, test)] for test in ("one", "two", "new")}
    assert statuses == {"one": [201], "two": [202], "new": [201, 202]}


def test_labels_stay_the_same_in_another_run_with_other_secrets(tmp_path):
    for run in ("a", "b"):
        with Store(tmp_path / f"{run}.db") as store:
            flow = login(run * 20)
            store.save(store.captures.open(flow.source, "test"), [flow])
            save_flows(tmp_path / f"{run}.har", "test", store, "")
    assert (tmp_path / "a.har").read_bytes() == (tmp_path / "b.har").read_bytes()


@pytest.mark.parametrize(("name", "message"), [("a.chls", "End the name with"), ("a.har", "Cannot read")])
def test_a_file_that_cannot_be_merged_is_left_alone(store, tmp_path, name, message):
    (tmp_path / name).write_bytes(b"something else")
    with pytest.raises(FlowtapError, match=message):
        save_flows(tmp_path / name, "test", store, "")
    assert (tmp_path / name).read_bytes() == b"something else"
