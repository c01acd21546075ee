import ast
import io
import shlex
from dataclasses import replace

import pytest

import flowtap
from flowtap_store.errors import FlowtapError
from flowtap_store.model.flow import Source
from tests.support.flows import make_flow

TOKEN = "k7Qw9zRt2LmX4vB8nC5d"


def exported(api, format):
    out = io.BytesIO()
    api.export("", format, out)
    return out.getvalue()


def test_a_note_is_found_shown_masked_and_removed(api, save, agent):
    save(make_flow(headers={"Authorization": f"Bearer {TOKEN}"}, notes=("Answered by mock 1.",)), make_flow())
    cursor = api.page().changes
    api.note(1, f"charged twice \x1b[31m{TOKEN}\n\nask Zoë")
    assert [row.id for row in api.page(cursor=cursor).rows] == [1]
    listings = [agent("list_flows", filter="twice"), agent("list_flows"), agent("timeline", filter="id:1")]
    for answer in (*listings, agent("get_flow", id=1)):
        assert "note: charged twice \\u001b[31m" in answer
        assert TOKEN not in answer
    assert api.flow(1).notes[1:] == ("ask Zoë", "Answered by mock 1.")
    assert api.note(1, "", replace=True).notes == ("Answered by mock 1.",)
    assert api.count("twice") == 0


@pytest.mark.parametrize(
    ("id", "text", "cause"), [(9, "x", "no flow #9"), (1, " ", "empty"), (1, "x" * 10_001, "most")]
)
def test_a_wrong_note_is_refused(api, save, id, text, cause):
    save(make_flow())
    with pytest.raises(FlowtapError, match=cause):
        api.note(id, text)


def test_a_note_outlasts_later_snapshots_and_pairing(api, store, save):
    flow = make_flow(status=None, pending=True)
    save(flow)
    api.note(1, "early")
    save(replace(make_flow(notes=("Late.",)), key=flow.key))
    assert api.flow(1).notes == ("early", "Late.")
    store.save(store.captures.open(Source.CHARLES, "Charles"), [make_flow(source=Source.CHARLES)])
    api.note(2, "seen in Charles")
    store.pair([(1, 2)])
    assert api.note(2, "paired").id == 1
    assert [flow.user_notes for flow in api.flows("paired")] == [("early", "seen in Charles", "paired")]


@pytest.mark.parametrize("format", ["har", "mitm", "chlsj"])
def test_notes_come_back_from_an_export(api, save, tmp_path, format):
    save(make_flow(notes=("Replay of #7.",)))
    api.note(1, "first ✓\nsecond")
    path = tmp_path / f"flows.{format}"
    path.write_bytes(exported(api, format))
    with flowtap.open_recording(path) as imported:
        assert imported.flow(1).notes == ("first ✓", "second", "Replay of #7.")
        if format != "chlsj":  # It has no place to say whose they are.
            assert imported.note(1, "third", replace=True).notes == ("third", "Replay of #7.")


def test_notes_on_a_copy_are_found(api, save, tmp_path):
    save(make_flow())
    (tmp_path / "plain.har").write_bytes(exported(api, "har"))
    api.note(1, "from a colleague")
    (tmp_path / "noted.har").write_bytes(exported(api, "har"))
    with flowtap.open_recording(tmp_path / "plain.har") as traffic:
        traffic.import_file(tmp_path / "noted.har")
        assert traffic.note(2, "mine").id == 2
        assert [flow.user_notes for flow in traffic.flows("colleague mine")] == [("from a colleague", "mine")]
        traffic.note(1, "", replace=True)
        assert traffic.count("capture:2 mine") == 0


def test_notes_stay_comments_in_scripts(api, save):
    save(make_flow())
    plain = {format: exported(api, format).decode() for format in ("curl", "python")}
    api.note(1, "it's $(odd) \\\r\x1b\u202eprint(1) ✓")
    curl, python = (exported(api, format).decode() for format in plain)
    assert "# Note: \\x1b\\u202eprint(1) ✓" in python
    assert ast.dump(ast.parse(python)) == ast.dump(ast.parse(plain["python"]))
    assert curl.split("\n", 2)[2] == plain["curl"]
    assert shlex.split(curl.split("\n")[0]) == ["#", "Note:", "it's $(odd) \\"]
