import json

import pytest
from typer.testing import CliRunner

from flowtap.cli.app import app
from flowtap.formats.reading import read_flows
from flowtap_store.errors import RefusedError, UsageError
from tests.support.commands import call_flowtap
from tests.support.flows import make_flow
from tests.support.recordings import INVENTED, har, har_entry


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_one_bad_file_fails_the_command_but_not_the_others(api, tmp_path):
    done = call_flowtap("import", tmp_path / "absent.har", INVENTED / "shop.chlsj", check=False)
    assert done.returncode == 1
    assert done.stderr.startswith(f"flowtap: There is no file {tmp_path / 'absent.har'}.")
    assert done.stdout == "Imported 4 flows from shop.chlsj (chlsj) as capture 1. Filter with capture:1.\n"


def test_a_skipped_entry_fails_the_command(db, tmp_path):
    (path := tmp_path / "a.har").write_bytes(har({}, har_entry()))
    done = invoke("import", path, "--json")
    assert (done.exit_code, done.stderr) == (1, "Skipped entry 1: it has no request.\n")
    assert json.loads(done.stdout)["problems"] == [{"position": 1, "cause": "it has no request"}]
    assert invoke("import", INVENTED / "quirks.har").exit_code == 0


def test_export_prints_masked_unless_revealed(save):
    save(make_flow(headers={"X-Api-Key": "s3cr3t-0123456789"}), make_flow(status=500))
    masked = invoke("export", "-status:500", "--format", "curl").stdout
    assert (masked.count("curl "), masked.count("<secret:")) == (1, 1)
    assert "s3cr3t-0123456789" in invoke("export", "--reveal").stdout


def test_export_replaces_a_file_only_by_force_and_only_when_it_succeeds(save, tmp_path):
    save(make_flow())
    (path := tmp_path / "out.mitm").write_bytes(b"precious")
    with pytest.raises(RefusedError, match="--force"):
        invoke("export", "-o", path)
    with pytest.raises(UsageError):
        invoke("export", "hots:a", "-o", path, "--force")
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"precious", [path])
    assert invoke("export", "-o", path, "--force").stdout.startswith("Exported 1 flow as mitm")
    assert [flow.url for flow in read_flows(path)] == ["https://api.shop.test/"]


def test_import_expands_wildcards_as_a_windows_shell_does_not(db, tmp_path):
    folder = tmp_path / "logs [old]"
    folder.mkdir()
    for name in ("b.har", "a [1].har", "c.txt"):
        (folder / name).write_bytes(har(har_entry()))

    done = invoke("import", folder / "*.har", folder / "?.txt", "--json")

    paths = [json.loads(line)["path"] for line in done.stdout.splitlines()]
    assert (done.exit_code, paths) == (0, [str(folder / name) for name in ("a [1].har", "b.har", "c.txt")])


def test_a_wildcard_that_matches_nothing_fails(db, tmp_path):
    done = invoke("import", tmp_path / "*.chlsj")
    assert done.exit_code == 1
    assert f"There is no file {tmp_path / '*.chlsj'}" in done.stderr
