import gzip
import json
import sys
from functools import partial
from pathlib import Path

import pytest

from flowtap.formats.reading import read_flows
from flowtap_store.settings import settings
from tests.support.flows import make_flow
from tests.support.recordings import INVENTED, har, har_entry

SECRET = "s3cr3t-0123456789"


def test_an_import_reports_progress_and_answers_questions(agent):
    path, reports = INVENTED / "shop.chlz", []

    async def on_progress(done, total, message):
        reports.append((done, total))

    call = partial(agent.client.call_tool, "import_file", {"path": str(path)}, progress_callback=on_progress)
    [content] = agent.portal.call(call).content
    assert content.text == "Imported 4 flows from shop.chlz (chlz) as capture 1. Filter with capture:1."
    assert reports[-1] == (path.stat().st_size,) * 2
    assert "response.body.note" in agent("list_flows", filter="capture:1 支付成功")
    assert "Nothing was added" in agent("import_file", path=str(path))


def test_an_import_names_its_faults_briefly(agent, tmp_path):
    (path := tmp_path / "a.har").write_bytes(har(har_entry(), *[{}] * 500, har_entry())[:-30])
    lines = agent("import_file", path=str(path)).splitlines()
    assert lines[1] == "Skipped entry 2: it has no request."
    assert lines[-2] == "Skipped 480 more, 500 in all."
    assert "cut short after entry 501" in lines[-1]
    assert "There is no file" in agent.error("import_file", path=str(tmp_path / "absent"))


def test_short_text_comes_inline_and_leaves_no_file(agent, save):
    save(make_flow("https://shop.test/a"))
    assert agent("export_flows", format="curl").startswith("curl https://shop.test/a")
    assert json.loads(agent("export_flows"))["log"]["entries"][0]["request"]["url"] == "https://shop.test/a"
    assert agent("export_flows", filter="status:500", format="mitm") == "No flows match, so nothing was exported."
    assert "Did you mean 'curl'?" in agent.error("export_flows", format="crul")
    assert "Did you mean 'host'?" in agent.error("export_flows", filter="hots:a")
    assert list(settings().exports.iterdir()) == []


@pytest.mark.parametrize("format", ["har", "chlsj", "mitm"])
def test_anything_else_is_a_new_private_file_masked_unless_revealed(agent, save, configure, format):
    configure(secrets="reveal")
    reply = gzip.compress(json.dumps({"access_token": SECRET, "padding": "x" * 9000}).encode())
    save(make_flow(reply=reply, reply_headers={"Content-Encoding": "gzip"}))
    masked, raw = (Path(agent("export_flows", format=format, reveal=one).partition(" to ")[2]) for one in (False, True))
    assert set(settings().exports.iterdir()) == {masked, raw}
    assert next(read_flows(masked))["response.body.access_token"].startswith("<secret:")
    assert next(read_flows(raw))["response.body.access_token"] == SECRET
    assert sys.platform == "win32" or masked.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("format", ["curl", "python"])
def test_code_is_masked_inside_compressed_bodies_too(agent, save, configure, format):
    body = gzip.compress(json.dumps({"password": "hunter2-hunter2"}).encode())
    save(make_flow(method="POST", body=body, headers={"Content-Encoding": "gzip", "X-Api-Key": SECRET}))
    answer = agent("export_flows", format=format)
    assert answer.count("<secret:") == 2
    configure(secrets="reveal")
    assert SECRET in agent("export_flows", format=format, reveal=True)
    configure(secrets="locked")
    assert "locked" in agent.error("export_flows", format=format, reveal=True)
