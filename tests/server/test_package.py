import pytest

import flowtap
from tests.support.flows import make_flow


def test_the_public_names():
    assert {name: getattr(flowtap, name).__name__ for name in flowtap.__all__} == {
        name: name for name in ("Filter", "Flow", "FlowtapError", "Traffic", "open", "open_recording")
    }


def test_a_recording_opens_in_a_store_that_closing_deletes(api, save, tmp_path):
    save(make_flow(headers={"Authorization": "Bearer hunter2"}), make_flow(status=500))
    with (tmp_path / "two.har").open("wb") as file:
        assert api.export("", "har", file, reveal=True) == 2
    with flowtap.open_recording(tmp_path / "two.har") as traffic:
        assert [flow["request.headers.authorization"] for flow in traffic.flows("status:200")] == ["Bearer hunter2"]
    assert not traffic.store.database.path.parent.exists()

    (tmp_path / "cut.har").write_bytes((tmp_path / "two.har").read_bytes()[:-100])
    with pytest.raises(flowtap.FlowtapError, match=r"cut\.har is damaged"):
        flowtap.open_recording(tmp_path / "cut.har")
