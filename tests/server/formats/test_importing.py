import gzip
import io
import json
import zipfile
import zlib
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mitmproxy.io import tnetstring
from mitmproxy.test import tflow

from flowtap.formats.entries import RecordingError
from flowtap.formats.reading import read_flows
from flowtap.render.transfers import render_import
from flowtap_store.db.store import Store
from flowtap_store.errors import FlowtapError, NotFoundError
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from tests.support.flows import make_flow
from tests.support.recordings import INVENTED, har, har_entry

SHOP = ["shop.chlsj", "shop.chlsx", "shop.chlz"]
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=30),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


def dump(*flows, **changes):
    return b"".join(tnetstring.dumps(flow.get_state() | changes) for flow in flows)


def other_zip():
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as zipped:
        zipped.writestr("hunter2.txt", "hunter2")
    return out.getvalue()


def test_importing_again_adds_nothing_and_equal_entries_stay_apart(api, write):
    data = har(har_entry(), har_entry())
    first, again = api.import_file(write(data)), api.import_file(write(data, "renamed.har"))
    assert (first.added, again.added, again.flows, again.capture, api.count()) == (2, 0, 2, first.capture, 2)


def test_importing_again_completes_an_interrupted_import(api, write):
    def interrupt(done, total):
        if api.count():
            raise KeyboardInterrupt

    path = write(har(*[har_entry(comment="x" * 3000)] * 1100))
    with pytest.raises(KeyboardInterrupt):
        api.import_file(path, interrupt)
    kept = api.count()
    assert 0 < kept < 1100
    assert api.captures()[0].details["incomplete"]
    assert api.import_file(path).added == 1100 - kept
    assert [(capture.flows, capture.details["incomplete"]) for capture in api.captures()] == [(1100, False)]


def test_others_can_write_between_the_batches_of_an_import(api, db, write):
    def record(done, total):
        if 0 < api.count("source:file") < 1100:
            other.save(other.captures.open(Source.TAP, "tap", key="tap"), [make_flow()])

    with Store(db) as other:
        assert api.import_file(write(har(*[har_entry(comment="x" * 3000)] * 1100)), record).added == 1100
    assert api.count("source:tap") > 0


def test_a_damaged_part_is_reported_and_not_dropped(api, write):
    report = api.import_file(
        write(har(har_entry() | {"response": "?"}, har_entry(request={"headers": 7}), har_entry()))
    )
    assert [one.cause for one in report.problems] == ["its response is not an object", "its headers are not a list"]


def test_progress_rises_to_the_size_of_the_file(api, write):
    path, reports = write(har(*[har_entry(comment="x" * 200_000)] * 12)), []
    api.import_file(path, lambda *report: reports.append(report))
    assert len(reports) > 1
    assert reports == sorted(set(reports))
    assert reports[-1] == (path.stat().st_size,) * 2


def test_an_unreadable_entry_costs_only_itself(api, write, configure):
    configure(max_body=100, max_decompressed="1MB")
    entries = [
        7,
        har_entry(startedDateTime="hunter2"),
        "DEEP",
        "BROKEN",
        har_entry(comment="x" * 4_000_000),
        har_entry(),
    ]
    data = har(*entries).replace(b'"DEEP"', b"[" * 20_000 + b"]" * 20_000).replace(b'"BROKEN"', b'{"a]": hunter2}')
    report = api.import_file(write(data))
    assert (report.flows, report.skipped, report.broke, report.is_whole) == (1, 5, None, False)
    assert list(map(str, report.problems)) == [
        "entry 1: it has no request",
        "entry 2: its start time is not in ISO 8601",
        "entry 3: it is nested deeper than the limit of 200",
        f"entry 4: it is not valid JSON at character {data.index(b'hunter2}')}",
        "entry 5: a text in it that is no body is longer than the limit (FLOWTAP_MAX_BODY)",
    ]
    assert api.import_file(write(data)).problems == report.problems


@pytest.mark.parametrize("name", ["quirks.har", *SHOP, "dump"])
def test_a_file_cut_short_keeps_its_whole_entries(api, write, name):
    data = dump(*[tflow.tflow(resp=True)] * 4) if name == "dump" else (INVENTED / name).read_bytes()
    report = api.import_file(write(data[: len(data) * 2 // 3]))
    assert 0 < report.flows == api.count()
    assert report.broke.startswith(f"it is cut short after entry {report.flows}, ")
    with pytest.raises(RecordingError, match="cut short"):
        list(read_flows(report.path))


@pytest.mark.parametrize(
    "data",
    [
        *(b"", b"hunter2", b'{"password": "hunter2"}', b'{"log": hunter2}', b'["hunter2"]', b"[hunter2]\nkey=1"),
        *(b"<hunter2/>", b"<hunter2", b"9:7:hunter2]", b"999999999999:7:hunter2", gzip.compress(b"hunter2")),
        *(other_zip(), b"[" * 100_000, b'{"a":' * 100_000),
    ],
    ids=range(14),
)
def test_what_is_no_recording_changes_nothing_and_is_not_echoed(api, write, data):
    with pytest.raises(RecordingError) as raised:
        api.import_file(write(data))
    assert "hunter2" not in str(raised.value)
    assert api.captures() == []


def test_a_missing_file_and_a_folder_are_named(api, tmp_path):
    with pytest.raises(NotFoundError, match=r"absent\.har"):
        api.import_file(tmp_path / "absent.har")
    with pytest.raises(RecordingError, match="not a regular file"):
        api.import_file(tmp_path)


def test_an_empty_session_is_no_fault(api, write):
    for data in (b"[]", har(), b"<charles-session/>", b"PK\x05\x06" + bytes(18)):
        report = api.import_file(write(data))
        assert (report.capture, report.is_whole) == (None, True)


@pytest.mark.parametrize("name", ["quirks.har", "shop.chlsj", "shop.chlsx"])
def test_a_file_reads_the_same_however_it_was_saved(read, name):
    data = (INVENTED / name).read_bytes()
    saved = [b"\xef\xbb\xbf" + data, b"\r\n " + data.replace(b"\n", b"\r\n"), data.decode().encode("utf-16")]
    for variant in (*saved, zlib.compress(data), gzip.compress(data)):
        assert read(variant) == read(data)


def test_a_compressed_file_may_not_expand_without_limit(read, configure):
    configure(max_decompressed="1MB")
    with pytest.raises(RecordingError, match="expands more than 500-fold"):
        read(zlib.compress(b"[" + b" " * 20_000_000))


def test_a_dump_names_its_other_records_and_newer_formats(api, write):
    data = (
        dump(tflow.ttcpflow(), tflow.tflow(resp=True)) + dump(tflow.tflow(), version=99) + dump(tflow.twebsocketflow())
    )
    report = api.import_file(write(data))
    assert (report.flows, report.ignored) == (2, {"TCP record": 1})
    assert "entry 3: a newer mitmproxy wrote it, in flow format 99" in str(report.problems[0])
    assert len(api.flows("is:websocket")[0].messages) == 3


def test_an_old_dump_gives_one_flow_for_a_websocket(read):
    handshake, whole = tflow.twebsocketflow(), tflow.twebsocketflow()
    handshake.websocket, whole.id = None, handshake.id
    assert [len(flow.messages) for flow in read(dump(handshake, whole, metadata={"websocket": True}))] == [3]


@given(st.sampled_from(["quirks.har", *SHOP, "dump"]), st.floats(0, 1), st.integers(0, 20), st.binary(max_size=4))
def test_damaged_bytes_give_a_report_or_a_clear_error(api, write, name, place, removed, inserted):
    data = dump(tflow.twebsocketflow(), id="1") if name == "dump" else (INVENTED / name).read_bytes()
    at = int(place * len(data))
    try:
        assert api.import_file(write(data[:at] + inserted + data[at + removed :])).format
    except FlowtapError as error:
        assert "Cannot read" in str(error)  # noqa: PT017


@given(st.sampled_from(["quirks.har", "shop.chlsj"]), st.data())
def test_a_field_of_any_type_never_stops_an_import(api, write, name, data):
    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    document = json.loads((INVENTED / name).read_bytes())
    entries = document["log"]["entries"] if name == "quirks.har" else document
    everywhere = list(places(entries[1:]))
    for _ in range(12):
        parent, key = everywhere[data.draw(st.integers(0, len(everywhere) - 1))]
        parent[key] = data.draw(json_values)
    report = api.import_file(write(json.dumps(document).encode()))
    assert report.flows + report.skipped == len(entries)


def test_importing_again_corrects_what_an_older_reader_stored(api, write):
    path = write(har(har_entry(), har_entry(response={"content": {"text": "7b7d", "_isBinary": True}})))
    capture = api.import_file(path).capture
    right = api.flow(2)
    api.store.save(capture, [replace(right, response=replace(right.response, body=Body(b"7b7d")))])
    report = api.import_file(path)
    assert (report.added, report.corrected, api.flow(2), api.count()) == (0, 1, right, 2)
    assert "Corrected 1 flow" in render_import(report)


@pytest.mark.parametrize("name", ["quirks.har", *SHOP])
def test_importing_again_writes_no_flow_that_is_right(api, name):
    api.import_file(INVENTED / name)
    assert api.import_file(INVENTED / name).corrected == 0
