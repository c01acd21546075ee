"""What an exported page holds. tests/server/web/test_page.py opens it."""

import base64
import io
import random
import time
from pathlib import Path

import pytest
from typer.testing import CliRunner

from flowtap.analysis.problems.call import CheckedCall
from flowtap.cli.app import app
from flowtap.formats import html
from flowtap_store.errors import UsageError
from tests.support import model_streams
from tests.support.flows import make_flow
from tests.support.frames import make_socket
from tests.support.viewer import unpack, unpacked_text

SECRET = "k7Qw9zRt2LmX4vB8nC5d"


def exported(api, filter="", **options):
    out = io.BytesIO()
    api.export(filter, "html", out, **options)
    return out.getvalue()


def test_everything_is_masked_unless_revealed(api, save):
    flow = make_flow(
        f"https://a.test/?api_key={SECRET}",
        "POST",
        500,
        headers={"Authorization": f"Bearer {SECRET}"},
        body={"password": SECRET},
        reply=f"bad key {SECRET}",
        notes=(f"sent {SECRET}",),
    )
    opaque = make_flow(reply=b"\xff\x00\xfe\x01" * 8 + random.Random(1).randbytes(60), headers={"X": SECRET})
    save(flow.with_original(make_flow(flow.url, "POST", body={"was": SECRET})), opaque)
    page = exported(api, SECRET, note=f"It sends {SECRET}.")
    flows, report = unpack(page)
    assert SECRET not in page.decode() + unpacked_text(page)
    assert report["note"].startswith("It sends <secret:")
    assert flows[1]["rewrite"]["changes"]
    assert report["left_out"] == ["Bodies that masking cannot decode are withheld: #2."]
    flows, report = unpack(exported(api, reveal=True))
    assert SECRET in flows[1]["curl"]
    assert (report["masked"], report["left_out"]) == (False, [])


def test_secrets_are_masked_in_images_frames_and_streams(api, save):
    save(
        make_flow(headers={"Authorization": f"Bearer {SECRET}"}),
        make_flow(reply=b"\x89PNG\r\n\x1a\n\xff\0tEXt " + SECRET.encode(), reply_headers={"Content-Type": "image/png"}),
        make_socket(SECRET.encode(), b"\xff\0" + SECRET.encode()),
        model_streams.streamed(model_streams.chat_chunks([SECRET[:9], SECRET[9:]]), body={"model": SECRET}),
    )
    page = exported(api)
    assert SECRET[:9] not in unpacked_text(page)
    assert SECRET.encode() not in base64.b64decode(unpack(page)[0][2]["response"]["body"].get("image", ""))


def test_a_big_body_is_capped_and_named(api, save):
    save(make_flow(reply="word " * 100_000), make_flow(reply={"items": [{"n": "x" * 50}] * 10_000, "last": 1}))
    said = []
    flows, report = unpack(exported(api, on_left_out=said.append))
    text = flows[1]["response"]["body"]["value"]
    assert (len(text["text"]), text["size"]) == (html.LARGEST_BODY, 500_000)
    (_, items), last = flows[2]["response"]["body"]["value"]["children"]
    assert (len(items["children"]), items["size"], last) == (1000, 10_000, ["last", {"number": "1"}])
    assert said == report["left_out"] == ["Big bodies are left out in part, to keep about 256.0 KB of each: #1, #2."]


def test_a_full_file_keeps_the_evidence_and_the_newest_flows(api, save, monkeypatch):
    monkeypatch.setattr(html, "MOST_FLOWS", 4)
    save(make_flow("https://a.test/old", status=500), *(make_flow(f"https://a.test/?n={n}") for n in range(9)))
    flows, report = unpack(exported(api))
    assert {1, 9, 10} <= set(flows)
    assert report["problems"]["problems"][0]["ids"] == [1]
    assert report["left_out"][0].startswith("6 flows of 10 did not fit")
    flows, report = unpack(exported(api.within(0)))
    assert list(flows) == [1]
    assert report["left_out"][0].startswith("9 flows of 10 did not fit into the file or the time limit.")


@pytest.mark.parametrize(("seconds", "is_whole"), [(8, False), (40, False), (1000, True)])
def test_under_a_time_limit_the_problems_are_of_the_newest_flows(api, save, monkeypatch, seconds, is_whole):
    """On this clock, time passes only while a flow is checked."""
    flows = [make_flow(f"https://a.test/?n={n}", started=1_700_000_100 + n) for n in range(60)]
    save(make_flow("https://a.test/new", status=500, started=1_700_000_200), *flows)
    save(make_flow("https://a.test/old", status=500, started=1_700_000_000))
    now = [time.monotonic()]

    def slow_call(*arguments):
        now[0] += 0.5
        return CheckedCall(*arguments)

    monkeypatch.setattr(html, "_FLOWS_IN_TRIAL", 5)
    monkeypatch.setattr("flowtap.analysis.problems.CheckedCall", slow_call)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    said = []
    found = unpack(exported(api.within(seconds), "host:a.test", on_left_out=said.append))[1]["problems"]
    failures = {problem["endpoint"]: problem["ids"] for problem in found["problems"] if problem["kind"] == "failure"}
    assert failures["GET a.test/new"] == [1]
    assert ("GET a.test/old" in failures) == is_whole
    assert said == found["limits"]
    assert any("of 62 flows were checked" in sentence for sentence in said) != is_whole


def test_the_flows_that_the_note_names_come_first(api, save, monkeypatch):
    monkeypatch.setattr(html, "MOST_FLOWS", 2)
    save(*(make_flow(f"https://a.test/?n={n}") for n in range(6)))
    flows, report = unpack(exported(api, "-id:3", note="#2 differs from #3, see docs#4."))
    assert 2 in flows
    assert report["left_out"][-1] == "The note names flows that are not in the file: #3."


def test_a_flow_without_an_answer_is_not_called_fine(api, save):
    save(make_flow(status=None, pending=True))
    assert unpack(exported(api))[1]["problems"]["limits"] == ["Still without an answer, so judged in part: 1 flow."]


def test_the_size_of_a_file_is_capped(api, save, monkeypatch):
    monkeypatch.setattr(html, "LARGEST_DATA", 300_000)
    chance = random.Random(1)
    save(*(make_flow(reply=" ".join(str(chance.random()) for _ in range(3000))) for _ in range(20)))
    page = exported(api)
    flows, report = unpack(page)
    assert len(page) < 500_000
    assert len(flows) == 20
    assert report["left_out"][0].startswith("The file is full, so it has only the start of the bodies: #")
    assert len(flows[2]["response"]["body"]["value"]["text"]) == 200
    assert len(flows[20]["response"]["body"]["value"]) > 50_000


@pytest.mark.parametrize(
    ("chunks", "asked"),
    [
        (
            model_streams.chat_chunks,
            {
                "messages": [
                    {"role": "system", "content": "Be brief"},
                    {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
                    {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": "{}"}}]},
                    {"role": "tool", "content": "found"},
                ]
            },
        ),
        (
            model_streams.responses_chunks,
            {
                "instructions": "Be brief",
                "input": [
                    {"role": "user", "content": "Hi"},
                    {"type": "function_call", "name": "look", "arguments": "{}"},
                    {"type": "function_call_output", "output": "found"},
                ],
            },
        ),
        (
            model_streams.anthropic_chunks,
            {
                "system": [{"type": "text", "text": "Be brief"}],
                "messages": [
                    {"role": "user", "content": "Hi"},
                    {"role": "assistant", "content": [{"type": "tool_use", "name": "look", "input": {"a": 1}}]},
                    {"role": "user", "content": [{"type": "tool_result", "content": "found"}]},
                ],
            },
        ),
        (
            model_streams.gemini_chunks,
            {
                "systemInstruction": {"parts": [{"text": "Be brief"}]},
                "contents": [
                    {"role": "user", "parts": [{"text": "Hi"}]},
                    {"role": "model", "parts": [{"functionCall": {"name": "look", "args": {"a": 1}}}]},
                    {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": "found"}}]},
                ],
            },
        ),
    ],
)
def test_each_provider_s_call_is_a_conversation(api, save, chunks, asked):
    save(model_streams.streamed(chunks(), body={"model": "m"} | asked))
    blocks = unpack(exported(api))[0][1]["conversation"]["blocks"]
    assert [block["role"] for block in blocks[:5]] == ["system", "user", "assistant", "tool", "reply"]
    assert [blocks[index]["value"] for index in (0, 1, 3, -2)] == ["Be brief", "Hi", "found", "Winter coat"]
    assert (blocks[2]["title"], blocks[-1]["title"]) == ("calls look", "calls order")


def test_the_command_and_the_tool_take_a_note(api, save, agent, tmp_path):
    save(make_flow())
    path = tmp_path / "finding.html"
    CliRunner().invoke(app, ["export", "-o", str(path), "--note", "Look"], catch_exceptions=False)
    assert unpack(path.read_bytes())[1]["note"] == "Look"
    answer = agent("export_flows", format="html", note="Here")
    assert unpack(Path(answer.rpartition(" to ")[2]).read_bytes())[1]["note"] == "Here"
    assert "Only the html format has a note" in agent.error("export_flows", note="Here")
    with pytest.raises(UsageError, match="at most 20,000 characters"):
        exported(api, note="x" * 20_001)
