import base64
import gzip
import zlib

import brotli
import pytest
import zstandard

from tests.support.recordings import har, har_entry, named


@pytest.fixture
def flow_of(read):
    return lambda *arguments, **fields: read(har(har_entry(*arguments, **fields)))[0]


@pytest.mark.parametrize(
    ("written", "version"),
    [
        *(("h2", "HTTP/2"), ("http/2.0", "HTTP/2"), ("h3-29", "HTTP/3"), ("http/2+quic/46", "HTTP/2")),
        *(("HTTP/1.0", "HTTP/1.0"), ("http/1.1", "HTTP/1.1"), ("", None), ("unknown", None), (None, None)),
    ],
)
def test_versions_are_kept_and_never_guessed(flow_of, written, version):
    assert flow_of(request={"httpVersion": written}).request.version == version


@pytest.mark.parametrize(
    "written",
    [
        "2026-03-01T11:00:00+01:00",
        "2026-03-01 10:00:00",
        "2026-03-01t10:00:00z",
        "2026-03-01T05:00:00-0500",
        1772359200000,
    ],
)
def test_a_start_time_in_any_spelling(flow_of, written):
    assert flow_of(startedDateTime=written).started == 1772359200


@pytest.mark.parametrize(("time", "connect"), [(45, 10), (75, 40)])
def test_phases_do_not_overlap_whichever_way_a_tool_counts_ssl(flow_of, time, connect):
    timings = {"blocked": -1, "connect": 40, "ssl": 30, "wait": 5, "receive": 63604615927841}
    assert flow_of(time=time, timings=timings).timings == {"connect": connect, "ssl": 30, "wait": 5}


@pytest.mark.parametrize(
    ("method", "response", "is_recorded", "size"),
    [
        ("GET", {"content": {"size": 0}}, True, 0),
        ("GET", {"content": {"size": 9, "text": ""}}, False, 9),
        ("GET", {"content": {"size": 9, "_file": "../elsewhere.txt"}}, False, 9),
        ("GET", {"content": {"mimeType": "image/png"}, "bodySize": -1}, False, 0),
        ("GET", {"content": {"size": 0}, "headers": named({"Content-Length": "7"})}, False, 7),
        ("HEAD", {"content": {"size": 0}, "headers": named({"Content-Length": "7"})}, True, 0),
        ("GET", {"status": 304, "content": {"size": 9}}, True, 0),
    ],
)
def test_an_unrecorded_body_is_not_an_empty_one(flow_of, method, response, is_recorded, size):
    body = flow_of(method=method, response=response).response.body
    assert (body.is_recorded, body.size) == (is_recorded, size)


@pytest.mark.parametrize(
    ("encoding", "data"),
    [("gzip", b'{"a":1}'), ("gzip", gzip.compress(b'{"a":1}')), ("zstd", zstandard.compress(b'{"a":1}'))],
    ids=["undone", "gzip", "zstd"],
)
def test_a_base64_body_may_or_may_not_be_compressed_still(flow_of, encoding, data):
    content = {"encoding": "base64", "text": base64.encodebytes(data).decode()}
    flow = flow_of(response={"content": content, "headers": named({"Content-Encoding": encoding})})
    assert (flow["response.body.a"], flow.response.content.problem) == (1, None)


@pytest.mark.parametrize(
    ("content", "data"),
    [
        ({"text": "中文", "mimeType": "text/html; charset=gbk"}, "中文".encode("gbk")),
        ({"text": "Köln", "size": 4}, "Köln".encode()),
        ({"text": "KÃ¶ln", "size": 5}, "Köln".encode()),
        ({"text": "\x00\xff", "size": 2}, b"\x00\xff"),
        ({"text": "a\udcff\ud83d"}, b"a\xff\xef\xbf\xbd"),
    ],
)
def test_text_becomes_the_bytes_that_were_sent(flow_of, content, data):
    assert flow_of(response={"content": content}).response.body.data == data


def test_a_multipart_form_is_rebuilt_from_its_fields(flow_of):
    fields = [{"name": "city", "value": "Köln"}, {"name": "photo", "fileName": "a.png", "contentType": "image/png"}]
    flow = flow_of(method="POST", request={"postData": {"mimeType": "multipart/form-data", "params": fields}})
    assert (flow["request.body.city"], flow["request.body.photo.filename"], flow.truncated) == ("Köln", "a.png", True)


@pytest.mark.parametrize("url", ["shop.test:443", "http://shop.test:443", "https://shop.test:443/"])
def test_a_connect_has_one_spelling(flow_of, url):
    assert flow_of(url, "CONNECT").url == "https://shop.test"


def test_headers_as_pairs_keep_their_order_and_repeats(flow_of):
    pairs = [("B", "1"), ("A", "2"), ("B", "3")]
    assert list(flow_of(request={"headers": pairs}).request.headers) == pairs


def test_chromes_event_source_messages_become_the_stream(flow_of):
    events = [{"eventName": "price", "eventId": "7", "data": "a\nb"}]
    flow = flow_of(response={"content": {"mimeType": "text/event-stream"}}, _eventSourceMessages=events)
    assert [(one.event, one.event_id, one.data) for one in flow.messages] == [("price", "7", "a\nb")]


def test_what_charles_adds_to_har(read):
    failed, waiting = read(
        har(
            har_entry(response={"_charlesStatus": "EXCEPTION"}, comment="Mapped to a local file"),
            har_entry("http://control.charles/session/export-har"),
            har_entry(response={"_charlesStatus": "RECEIVED_REQUEST_BODY", "status": -1}),
        )
    )
    assert (failed.failed, failed.notes) == (True, ("Mapped to a local file",))
    assert (waiting.pending, waiting.response) == (True, None)


def test_a_body_past_the_limit_is_cut(flow_of, configure):
    configure(max_body=4)
    body = flow_of(response={"content": {"text": "0123456789"}}).response.body
    assert (body.data, body.is_cut, body.size) == (b"0123", True, 10)


def test_a_form_is_rebuilt_in_its_charset(flow_of):
    posted = {"mimeType": "application/x-www-form-urlencoded; charset=GBK", "params": named({"city": "北京"})}
    assert flow_of(request={"postData": posted}).request.body.data == b"city=%B1%B1%BE%A9"


@pytest.mark.parametrize("content", [b"\x89PNG\0\xff", b"iVBORwD/"])
def test_an_upload_is_base64_only_if_the_length_says_so(flow_of, content):
    head = b'--b\r\nContent-Disposition: form-data; name="f"; filename="a.png"\r\nContent-Type: image/png\r\n\r\n'
    sent = head + content + b"\r\n--b--\r\n"
    part = {"name": "f", "fileName": "a.png", "contentType": "image/png", "value": "iVBORwD/"}
    posted = {"mimeType": "multipart/form-data; boundary=b", "params": [part]}
    assert flow_of(request={"postData": posted, "bodySize": len(sent)}).request.body.data == sent


def test_a_query_and_cookies_that_are_only_listed_are_kept(flow_of):
    listed = {"queryString": named({"q": "a b"}), "cookies": named({"a": "1", "b": "2"})}
    flow = flow_of(request=listed)
    assert (flow.url, flow.request.headers) == ("https://shop.test/?q=a+b", (("Cookie", "a=1; b=2"),))
    flow = flow_of("https://shop.test/?q=a%20b", request=listed | {"headers": named({"cookie": "a=1"})})
    assert (flow.url, flow.request.headers) == ("https://shop.test/?q=a%20b", (("cookie", "a=1"),))


def test_the_raw_frames_in_a_har_from_charles_are_messages(flow_of):
    def encoded(frames):
        return {"text": base64.b64encode(frames).decode(), "encoding": "base64"}

    response = {"status": 101, "_charlesStatus": "COMPLETE", "headers": named({"Upgrade": "websocket"})}
    flow = flow_of(
        request={"postData": encoded(b"\x81\x81\x01\x02\x03\x04`")},
        response=response | {"content": encoded(b"\x81\x01b")},
    )
    assert [(one.sender, one.data) for one in flow.messages] == [("client", "a"), ("server", "b")]
    assert flow.request.body.data == flow.response.body.data == b""


def test_a_websocket_error_is_an_error_and_no_message(flow_of):
    flow = flow_of(_webSocketMessages=[{"type": "error", "opcode": -1, "data": "Invalid frame header"}])
    assert (flow.error, flow.messages) == ("Invalid frame header", ())


def test_a_discarded_request_body_is_not_empty(flow_of):
    assert not flow_of(request={"_requestBodyStatus": "discarded:too-large"}).request.body.is_recorded


@pytest.mark.parametrize(("encoding", "compress"), [("deflate", zlib.compress), ("br", brotli.compress)])
def test_a_compressed_body_that_breaks_off_is_still_searched(flow_of, encoding, compress):
    data = compress(b"password=hunter2 " + str(list(range(2000))).encode())[:-20]
    content = {"text": base64.b64encode(data).decode(), "encoding": "base64"}
    flow = flow_of(response={"headers": named({"Content-Encoding": encoding}), "content": content})
    assert flow.response.content.data.startswith(b"password=hunter2")
