import gzip
import io
import json

import pytest

from flowtap_store.model.page_load import PageLoad
from tests.support.recordings import har, har_entry, zipped

PAGES = [
    {"id": "b", "title": "Cart", "startedDateTime": "2026-03-01T10:00:17Z", "pageTimings": {"onLoad": 940}},
    {"id": "a", "title": "Home", "startedDateTime": "2026-03-01T10:00:00Z", "pageTimings": {"onContentLoad": 0}},
]
HOME = PageLoad(1, "Home", 1772359200, content_load_ms=0)
CART = PageLoad(2, "Cart", 1772359217, load_ms=940)
ENTRIES = [har_entry(pageref="a", _initiator="https://shop.test/"), har_entry(pageref="b"), har_entry(pageref="gone")]


def document(**log):
    return json.dumps({"log": log}).encode()


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: zipped({"har.har": data})])
def test_pages_are_found_before_or_after_the_entries(read, pack):
    for data in (document(pages=PAGES, entries=ENTRIES), document(entries=ENTRIES, pages=PAGES)):
        assert [flow.page for flow in read(pack(data))] == [HOME, CART, None]


@pytest.mark.parametrize(
    ("initiator", "url"),
    [
        ({"type": "parser", "url": "https://shop.test/"}, "https://shop.test/"),
        ({"stack": {"callFrames": [{"url": ""}], "parent": {"callFrames": [{"url": "app.js"}]}}}, "app.js"),
        ({"type": "other"}, None),
        (7, None),
    ],
)
def test_an_initiator_is_the_nearest_url(read, initiator, url):
    assert read(har(har_entry(_initiator=initiator)))[0].initiator == url


@pytest.mark.parametrize("format", ["har", "mitm"])
def test_an_export_keeps_the_pages_of_two_captures_apart(api, write, read, export, format):
    api.import_file(write(document(pages=PAGES, entries=ENTRIES)))
    api.import_file(write(document(pages=PAGES[:1], entries=[har_entry("https://other.test/", pageref="b")])))
    flows = read(export(format, *map(api.flow, range(1, 5))))
    assert [flow.page for flow in flows] == [HOME, CART, None, CART._replace(number=3)]
    assert [flow.initiator for flow in flows] == ["https://shop.test/", None, None, None]


@pytest.mark.parametrize("format", ["har", "mitm"])
def test_titles_and_initiators_are_masked(api, write, read, format):
    url = "https://ada:hunter2@shop.test/back?access_token=tok-4f9a1c77e2b04d5f"
    api.import_file(
        write(document(pages=[{"id": "a", "title": url}], entries=[har_entry(pageref="a", _initiator=url)]))
    )
    api.masked().export("", format, out := io.BytesIO())
    [flow] = read(out.getvalue())
    assert flow.page.title == flow.initiator
    assert "shop.test/back?access_token=<secret:" in flow.initiator
    assert b"hunter2" not in out.getvalue()
