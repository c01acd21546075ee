"""The query commands and `prune`."""

import json
import subprocess
import time

import pytest

from flowtap_store.settings import settings
from tests.support.commands import call_flowtap
from tests.support.flows import make_flow
from tests.support.processes import FLOWTAP, run_flowtap


def test_flows_prints_one_masked_object_a_line(save):
    save(
        *(make_flow(f"https://a.test/{n}?token=hunter2", reply="card declined") for n in range(40)),
        make_flow("https://a.test/a.png", reply="card declined"),
        make_flow(reply="declined card"),
    )
    rows = [
        json.loads(line)
        for line in run_flowtap("flows", "-class:image", "card declined", "--all", "--json").stdout.splitlines()
    ]
    assert [row["id"] for row in rows] == list(range(40, 0, -1))
    assert (
        rows[0].items() >= {"source": "tap", "method": "GET", "status": 200, "duration_ms": 10, "error": None}.items()
    )
    assert rows[0]["url"].startswith("https://a.test/39?token=<secret:")


def test_captured_text_cannot_drive_the_terminal(save, monkeypatch):
    hostile = "[bold red]x[/nope]\x1b]0;title\x07\x9b2J"
    save(make_flow(f"https://a.test/{hostile}", headers={"X-A": hostile}, reply=f"a long enough body {hostile}"))
    for arguments in (["flows"], ["summary"], ["show", "1"]):
        printed = call_flowtap(*arguments).stdout
        assert r"[bold red]x[/nope]\u001b]0;title\u0007\u009b2J" in printed
        assert not {"\x1b", "\x07", "\x9b"} & set(printed)


def test_follow_prints_flows_as_they_arrive(save):
    save(make_flow("https://a.test/old"))
    with subprocess.Popen([*FLOWTAP, "flows", "--follow", "status:200"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith("#1 GET a.test/old")
            save(make_flow(status=404), make_flow("https://a.test/new"))
            assert process.stdout.readline().startswith("#3 GET a.test/new")
        finally:
            process.kill()


def test_show_prints_one_whole_value(save, db):
    save(make_flow(reply={"long": "x" * 50_000}))
    assert call_flowtap("--db", db, "show", "#1", "response.body.long").stdout == "x" * 50_000 + "\n"


def test_a_failure_is_one_line_and_a_non_zero_exit(db):
    done = run_flowtap("show", "7", check=False)
    assert (done.returncode, done.stderr) == (1, "flowtap: There is no flow #7. List the flows to see their ids.\n")


def test_prune_asks_first(api, save):
    save(make_flow(started=time.time() - 8 * 86400), make_flow())
    assert run_flowtap("prune", "--older-than", "7d", check=False).returncode == 1
    assert api.count() == 2
    assert "Deleted 1 flow" in run_flowtap("prune", "--older-than", "7d", input="y\n").stdout
    assert [flow.id for flow in api.flows()] == [2]


def test_a_usage_error_is_one_line_too(db):
    done = call_flowtap("captures", "--jsno", check=False)
    assert (done.returncode, done.stderr) == (2, "flowtap: No such option: --jsno (Possible options: --json)\n")


def test_a_bad_setting_is_named_and_does_not_break_the_help(db, configure):
    configure(secrets="lock")
    assert "FLOWTAP_SECRETS is invalid" in run_flowtap("flows", check=False).stderr
    assert "Usage: flowtap" in run_flowtap("--help").stdout


@pytest.mark.parametrize(
    "command", [["flows"], ["summary"], ["status"], ["export"], ["show", "1"], ["prune", "--capture", "1"]]
)
def test_reading_creates_no_store_that_db_names(command, tmp_path):
    named = ["--db", tmp_path / "new" / "typo.db"]
    for arguments in ([*command, *named], [*named, *command]):
        done = call_flowtap(*arguments, check=False)
        assert (done.returncode, done.stdout) == (1, "")
        assert "There is no store at" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_write_creates_the_store_that_db_names(tmp_path):
    call_flowtap("mark", "start", "--db", tmp_path / "new.db")
    assert call_flowtap("flows", "--db", tmp_path / "new.db").stdout.startswith("0 flows")


def test_the_usual_store_needs_no_set_up_when_db_names_it():
    assert call_flowtap("flows", "--db", settings().db).stdout.startswith("0 flows")
