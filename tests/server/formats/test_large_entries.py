"""An entry of any size is imported, with its bodies cut at the limit."""

import base64
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mitmproxy.io import tnetstring
from mitmproxy.test import tflow

from flowtap.formats import json_stream
from flowtap.formats.entries import RecordingError
from tests.support.recordings import charles_entry, har, har_entry

SIZE = 4_500_000
BINARY = bytes(range(250)) * (SIZE // 250)
ENCODED = base64.b64encode(BINARY).decode()


@pytest.fixture(autouse=True)
def small_limits(configure):
    configure(max_body=1000, max_decompressed="1MB")


def large_har():
    return har(har_entry(response={"content": {"text": ENCODED, "encoding": "base64"}}), har_entry())


def large_chlsj():
    response = {"status": 200, "sizes": {"body": SIZE}, "body": {"encoded": ENCODED}}
    return json.dumps([charles_entry(response=response), charles_entry()]).encode()


def large_chlsx():
    response = f'<response status="200" body="{SIZE}"><body encoding="base64"><![CDATA[{ENCODED}]]></body></response>'
    transactions = f'<transaction host="a.test">{response}</transaction><transaction host="b.test"/>'
    return f"<charles-session>{transactions}</charles-session>".encode()


def large_dump():
    flow = tflow.tflow(resp=True)
    flow.response.raw_content = BINARY
    return tnetstring.dumps(flow.get_state()) + tnetstring.dumps(tflow.tflow().get_state())


@pytest.mark.parametrize("recording", [large_har, large_chlsj, large_chlsx, large_dump])
def test_a_body_longer_than_any_limit_is_cut(api, read, write, recording):
    large, after = read(recording())
    assert (large.response.body.data, large.response.body.size) == (BINARY[:1000], SIZE)
    assert (large.truncated, after.truncated) == (True, False)
    whole = recording()
    with pytest.raises(RecordingError, match="cut short after entry 0"):
        api.import_file(write(whole[: len(whole) // 2]))


def test_long_texts_and_messages_are_cut(read):
    text = "😀" + "x" * SIZE
    [flow] = read(
        har(har_entry(request={"postData": {"text": text}, "bodySize": SIZE + 4}, _webSocketMessages=[{"data": text}]))
    )
    for body in (flow.request.body, flow.frames[0].body):
        assert (body.data, body.is_cut) == (text.encode()[:1000], True)
    assert flow.request.body.size == SIZE + 4


def test_a_fault_in_a_large_entry_costs_only_that_entry(api, write):
    long = {"content": {"text": "x" * SIZE + "FAULT"}}
    entries = [har_entry(response=long), har_entry(response=long, time="FAULT"), har_entry(ids=["x" * 999] * 4000)]
    data = har(*entries, har_entry()).replace(b"FAULT", rb"\q", 1).replace(b'"FAULT"', b"?")
    report = api.import_file(write(data))
    assert (report.flows, report.broke) == (1, None)
    assert [problem.cause for problem in report.problems] == [
        f"it is not valid JSON at character {data.index(rb'\q')}",
        f"it is not valid JSON at character {data.index(b'?')}",
        "it is larger than the limit of 1.0 MB (FLOWTAP_MAX_DECOMPRESSED)",
    ]


texts = st.text('a"\\\n\0é😀u', max_size=40)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(values, max_size=4), st.integers(1, 9), st.integers(20, 60), st.booleans(), st.sampled_from([None, 1]))
def test_json_reads_the_same_in_any_window(monkeypatch, items, window, large, escaped, indent):
    monkeypatch.setattr(json_stream, "_READ_SIZE", window)
    monkeypatch.setattr(json_stream, "_LARGE_VALUE_SIZE", large)
    written = json.dumps({"a": items, "b": items, "c": items}, ensure_ascii=escaped, indent=indent)
    file = io.BufferedReader(io.BytesIO(written.encode()))
    assert [item for _, item in json_stream.array_items(file, "b")] == items
