"""Playwright's zip and side files."""

import json
import sys

import pytest

from flowtap.formats.entries import RecordingError
from flowtap.formats.reading import read_flows
from tests.support.recordings import har, har_entry, zipped

STATE = b'{"state":"OVERHEAT"}'


def naming(name):
    return har(har_entry(response={"content": {"size": -1, "mimeType": "application/json", "_file": name}}))


@pytest.mark.parametrize("packing", ["folder", "zip", "zipped folder"])
def test_bodies_and_messages_come_from_side_files(tmp_path, write, read, packing):
    post = har_entry(
        method="POST",
        request={"postData": {"text": "", "params": [], "_file": "resources/a.dat"}},
        response={"content": {"size": -1, "_file": "empty.dat"}},
    )
    socket = har_entry("wss://kiln.test/", response={"status": 101, "content": {"_file": "b.jsonl"}})
    message = json.dumps({"type": "send", "time": 1772618400500, "opcode": 1, "data": "hi"})
    files = {"resources/a.dat": STATE, "empty.dat": b"", "b.jsonl": f"{message}\n".encode(), "x.HAR": har(post, socket)}
    if packing == "folder":
        (tmp_path / "resources").mkdir()
        flows = list(read_flows([write(data, name) for name, data in files.items()][-1]))
    else:
        prefix = "run/" if packing == "zipped folder" else ""
        flows = read(zipped({prefix + name: data for name, data in files.items()}))
    assert (flows[0].request.body.data, flows[0].response.content.is_empty) == (STATE, True)
    assert [(one.sender, one.data) for one in flows[1].messages] == [("client", "hi")]


@pytest.mark.skipif(sys.platform == "win32", reason="making a link takes a privilege")
@pytest.mark.parametrize(
    "name", ["../out", "sub/../../out", "{}/out", "link", "up/out", ".env", "sub", "a\0b", "x" * 999]
)
def test_no_name_leads_elsewhere(tmp_path, write, name):
    folder = tmp_path / "in"
    (folder / "sub").mkdir(parents=True)
    (folder / "link").symlink_to(write(b"hunter2", "out"))
    (folder / "up").symlink_to(tmp_path)
    write(b"hunter2", "in/.env")
    [flow] = read_flows(write(naming(name.format(tmp_path)), "in/a.har"))
    assert not flow.response.body.is_recorded
    assert "not beside the HAR" in flow.notes[0]


def test_a_zip_never_reads_the_disk(write, read):
    write(STATE, "a.json")
    assert not read(zipped({"har.har": naming("a.json")}))[0].response.body.is_recorded


def test_a_long_side_file_is_cut(write, read, configure):
    configure(max_body=5)
    write(STATE, "a.json")
    body = read(naming("a.json"))[0].response.body
    assert (body.data, body.size, body.is_cut) == (STATE[:5], 20, True)


def test_importing_again_fills_in_a_side_file_and_never_loses_one(api, write):
    path = write(naming("a.json"))
    api.import_file(path)
    side_file = write(STATE, "a.json")
    assert (api.import_file(path).corrected, api.import_file(path).corrected) == (1, 0)
    side_file.unlink()
    assert api.import_file(path).corrected == 0
    assert [(flow.id, flow.response.body.data, flow.notes) for flow in api.flows()] == [(1, STATE, ())]


def test_a_zip_of_several_hars_is_refused(read):
    with pytest.raises(RecordingError, match="zip of 2 HARs"):
        read(zipped({"a.har": har(), "b.har": har(), "__MACOSX/._a.har": b""}))
