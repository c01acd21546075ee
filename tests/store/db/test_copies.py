"""Exports of one browser session, which share flows."""

import json
from dataclasses import replace

import pytest

from flowtap_store.model.flow import Source


def entry(number, *, started="2026-03-01T10:00:0{}.250Z", reply="ok", header="1"):
    return {
        "startedDateTime": started.format(number),
        "time": 5,
        "request": {"method": "GET", "url": f"https://a.test/p{number}", "headers": [{"name": "X", "value": header}]},
        "response": {"status": 500 if number == 2 else 200, "headers": [], "content": {"text": reply}},
    }


@pytest.fixture
def export(tmp_path, agent):
    """Import a HAR of these entries, and return what the tool says."""

    def import_entries(*entries):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.har"
        path.write_text(json.dumps({"log": {"comment": path.name, "entries": entries}}))
        return agent("import_file", path=str(path))

    return import_entries


def counts(api, *filters):
    found = [api.count(filter) for filter in filters]
    assert found == [len(api.flows(filter)) for filter in filters]
    assert found == [api.summarize(filter).total.count for filter in filters]
    return found


def test_common_flows_count_once_and_each_capture_stays_whole(api, export):
    assert "also in" not in export(entry(1), entry(2), entry(3))
    assert "2 flows also in capture 1; across captures, each counts once." in export(entry(2), entry(3), entry(4))
    assert "2 flows also in capture 1, capture 2" in export(entry(3), entry(4), entry(5))
    assert counts(api, "", "is:error", "ok", "path:p3", "source:file") == [5, 1, 5, 1, 5]
    assert counts(api, "capture:1", "capture:2", "capture:3", "capture:2,3", "-capture:1", "#4") == [3, 3, 3, 4, 4, 1]

    api.prune(api.plan_pruning(captures=[1]))
    assert counts(api, "", "capture:2", "capture:3", "is:error") == [4, 3, 3, 1]
    export(entry(2), entry(3))
    assert counts(api, "", "capture:4") == [4, 2]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (entry(1), entry(1, reply="other")),
        (entry(1), entry(1, header="2")),
        (entry(1), entry(1, started="2026-03-01T10:00:0{}.251Z")),
        (entry(1, started=""), entry(1, started="")),
    ],
    ids=["response", "request", "start", "undated"],
)
def test_flows_that_differ_or_have_no_date_are_no_copies(api, export, first, second):
    export(first)
    assert "also in" not in export(second)
    assert counts(api, "") == [2]


def test_a_request_that_was_made_twice_at_once_counts_twice(api, export):
    export(entry(1), entry(1))
    assert counts(api, "") == [2]
    export(entry(1), entry(1), entry(1))
    assert counts(api, "", "capture:2") == [3, 3]


def test_an_export_of_the_store_s_own_flows_adds_nothing(api, store, export, tmp_path):
    export(entry(1))
    [flow] = api.flows()
    store.save(store.captures.open(Source.TAP, "tap"), [replace(flow, source=Source.TAP, started=flow.started + 9)])
    with (tmp_path / "tap.har").open("wb") as out:
        api.export("source:tap", "har", out)
    assert api.import_file(tmp_path / "tap.har").shared == 1
    assert counts(api, "", "source:file", "source:tap") == [2, 2, 1]


@pytest.mark.parametrize("filter", ["", "ok"])
def test_a_summary_by_capture_keeps_each_capture_whole(api, agent, export, filter):
    export(entry(1), entry(2))
    export(entry(2), entry(3))
    export(entry(1), entry(2), entry(3))
    summary = api.summarize(filter, by="capture")
    assert (summary.total.count, {group.key[0]: group.count for group in summary.groups}) == (
        3,
        {"1": 2, "2": 2, "3": 3},
    )
    assert "These captures share flows" in agent("summarize_flows", filter=filter, by="capture")
