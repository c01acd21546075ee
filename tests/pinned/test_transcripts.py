"""What the tools and the commands print, compared with the files in `transcripts`.

After a change that is meant, rewrite the files and read the diff: `UPDATE_PINS=1 pytest tests/pinned`.
To pin one more call, add its line to a file and do the same. `transcript.py` describes the format.

These tests use only the CLI, MCP and `flowtap.open`, so they hold while the code behind those moves.
"""

import difflib
import json
import os
import re
import secrets
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import flowtap
from tests.pinned.caller import Caller
from tests.pinned.transcript import replay_transcript
from tests.support.charles import run_charles
from tests.support.recordings import INVENTED
from tests.upgrade.restoring import restore_old_store

HERE = Path(__file__).parent
RECORDINGS = [
    HERE.parent / "recordings" / "protocols.mitm",  # flows 1-7
    HERE.parent / "recordings" / "shop.mitm",  # 8-74
    INVENTED / "quirks.har",  # 75-82
    INVENTED / "shop.chlsj",  # 83-86
    INVENTED / "shop.chlsx",  # 87-90
    INVENTED / "shop.chlz",  # 91-94
    HERE / "bodies.har",  # from 95
]


def made_stable(recording):
    """Change what would make a recording's output depend on the day, or on the free ports that this run gets."""
    # A listing shows a flow's time on the day it was recorded, and its date after that.
    recording = recording.replace(b"1798714", b"1773130")  # Epoch seconds: from 2026-12-31 to 2026-03-10.
    for port in (38015, 33347, 34651):
        recording = recording.replace(b"%d" % port, b"%d" % (port - 20000))
    return recording


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the recordings, the store that they are imported into once, and a folder for each test."""
    return tmp_path_factory.mktemp("pinned").resolve()


@pytest.fixture
def workplace(folder, request, monkeypatch, configure):
    """Move into a folder of this test's own, with an empty store."""
    workplace = folder / request.node.originalname
    workplace.mkdir()
    monkeypatch.chdir(workplace)
    configure(db=workplace / "store.db", exports=workplace / "exports", machine="laptop")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    # A new store draws the key for its labels here.
    monkeypatch.setattr(secrets, "token_hex", lambda size: "5a" * size)
    return workplace


@pytest.fixture
def ports():
    """The ports that differ from run to run, by the name that stands for each in a transcript."""
    return {}


@pytest.fixture
def recordings(folder, workplace, ports, closed_port):
    """Fill the test's store with RECORDINGS."""
    ports["Charles"] = closed_port
    imported = folder / "imported.db"
    if not imported.exists():
        with flowtap.open(imported) as traffic:
            for recording in RECORDINGS:
                copy = folder / recording.name
                copy.write_bytes(made_stable(recording.read_bytes()))
                traffic.import_file(copy)
    shutil.copy(imported, workplace / "store.db")


@pytest.fixture
def charles(workplace, ports, monkeypatch):
    """A stand-in whose session is the invented one."""
    with run_charles(workplace, monkeypatch) as stand_in:
        stand_in.add(*json.loads((INVENTED / "shop.chlsj").read_bytes()))
        ports["Charles"] = stand_in.port
        yield stand_in


@pytest.fixture
def own_recording(workplace, ports, origin):
    """Write own.har: bodies.har with the test's own origin as its host. Nothing else is ever replayed."""
    recording = (HERE / "bodies.har").read_bytes()
    (workplace / "own.har").write_bytes(recording.replace(b"https://api.bank.test", origin.http.encode()))
    ports["origin"] = urlsplit(origin.http).port


@pytest.fixture
def check(folder, workplace, ports, capsys, monkeypatch):
    """Make the calls of a transcript, and compare. `adjust` changes each call's output first."""

    def check_transcript(name, adjust=lambda output: output):
        file = HERE / "transcripts" / name
        expected = file.read_text(encoding="utf-8")
        with Caller(capsys, monkeypatch, folder=folder, ports=ports) as caller:
            actual = replay_transcript(expected, lambda call: adjust(caller.run(call)))
        if os.environ.get("UPDATE_PINS"):
            file.write_text(actual, encoding="utf-8", newline="\n")
        elif actual != expected:
            diff = difflib.unified_diff(expected.split("\n"), actual.split("\n"), name, "printed", lineterm="")
            pytest.fail("\n".join(["If this change is meant, run again with UPDATE_PINS=1.", *diff]), pytrace=False)

    return check_transcript


def test_commands(recordings, check):
    check("commands.txt")


def test_filters(recordings, check):
    check("filters.txt")


def test_field_paths(recordings, check):
    check("field-paths.txt")


def test_investigation(recordings, check):
    check("investigation.txt")


def test_import_and_export(recordings, check):
    check("import-and-export.txt")


def test_mocks(recordings, check):
    check("mocks.txt")


def test_replay(own_recording, check):
    check("replay.txt")


def test_charles_commands(charles, check):
    check("charles-commands.txt")


def test_live_traffic(check):
    restore_old_store()
    check("live-traffic.txt", adjust=without_times)


def test_default_tools(recordings, own_recording, check):
    check("default-tools.txt")


def test_charles_mcp_tools(recordings, charles, check):
    check("charles-mcp-tools.txt")


def test_pi_charles_tools(recordings, charles, check):
    check("pi-charles-tools.txt")


def without_times(output):
    """That store's flows show a time or a date, depending on the day. The two differ in width, so drop padding too."""
    output = re.sub(r"<now>|\d{4}-\d\d-\d\d(T[\d:.]+Z)?|\d\d:\d\d:[\d.]+Z", "<time>", output)
    return re.sub(r" {3,}", "  ", output)
