"""Fiddler's archives, Burp's XML and vcrpy's cassettes."""

import base64
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtap.formats.entries import RecordingError
from flowtap.formats.reading import read_flows
from tests.support.recordings import har, har_entry, zipped

TEN = 1772618400  # 2026-03-04T10:00:00Z
STATE = '{"state":"窑炉"}'.encode()
PACKED = gzip.compress(STATE, mtime=0)
GET = b"GET /a HTTP/1.1\r\nHost: kiln.test\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"
METADATA = """\ufeff<?xml version="1.0" encoding="utf-8"?>
<Session SID="1" BitFlags="51"><SessionTimers ClientConnected="2026-03-04T10:59:00.0000000+01:00"
 ClientBeginRequest="2026-03-04T11:00:00.0000000+01:00" DNSTime="2" TCPConnectTime="0"
 ServerDoneResponse="0001-01-01T00:00:00"
 ServerGotRequest="2026-03-04T11:00:00.0200000+01:00" ServerBeginResponse="2026-03-04T11:00:00.1200000+01:00"
 ClientDoneResponse="2026-03-04T11:00:00.2500000+01:00" /><PipeInfo /><SessionFlags>
<SessionFlag N="x-clientip" V="::ffff:192.0.2.7" /><SessionFlag N="ui-comments" V="a &amp; b" />
</SessionFlags></Session>
"""
CASSETTE = f"""interactions:
- request:
    body: !!python/object/new:_io.BytesIO
      state: !!python/tuple [!!binary "//4=", 0, null]
    headers: &id001
      Accept: [a, 'no']
    method: POST
    uri: https://kiln.test/a
  response:
    body:
      string: !!binary |
        {base64.b64encode(PACKED).decode()}
    headers:
      Content-Encoding: [gzip]
      Date: ['Wed, 04 Mar 2026 10:00:00 GMT']
    status: {{code: 201, message: Created}}
- request:
    body: !!python/object/apply:builtins.iter {{args: [[!!binary "YQ==", b]], state: 0}}
    headers: *id001
    method: PUT
    uri: !!python/unicode https://kiln.test/b
  response:
    content: "{{\\"state\\":\\"\\u7A91\\u7089\\"}}"
    headers: {{Content-Encoding: gzip, Date: 'Tue, 03 Mar 2026 10:00:00 GMT'}}
    http_version: HTTP/2
    status_code: 200
version: 1
""".encode()


def saz(request=GET, response=OK, metadata='<Session SID="1"/>', **more):
    members = {"raw/01_c.txt": request, "raw/01_s.txt": response, "raw/01_m.xml": metadata}
    return zipped(members | {f"raw/01_{role}.txt": data for role, data in more.items()})


def burp(request=GET, response=OK, time="Wed Mar 04 10:00:00 UTC 2026", encode=True):
    def element(tag, data):
        text = base64.b64encode(data) if encode else data
        return b'<%s base64="%s"><![CDATA[%s]]></%s>' % (tag, str(encode).lower().encode(), text, tag)

    return (
        b'<?xml version="1.1"?>\n<!-- NOTE -->\n<!DOCTYPE items [\n<!ELEMENT items (item*)>\n]>\n'
        b'<items burpVersion="1">'
        b'<item><time>%s</time><url>https://kiln.test:8443/a</url><host ip="192.0.2.1">kiln.test</host>%s%s'
        b"<comment>a &amp; b</comment></item></items>"
    ) % (time.encode(), element(b"request", request), element(b"response", response))


def json_cassette(body=None):
    response = {"status": {"code": 200, "message": "OK"}, "headers": {}, "body": {"string": STATE.decode()}}
    request = {"method": "POST", "uri": "https://kiln.test/a", "body": body, "headers": {}}
    return json.dumps({"version": 1, "interactions": [{"request": request, "response": response}]}, indent=4).encode()


def test_a_fiddler_session_has_its_times_and_flags(read):
    [flow] = read(saz(metadata=METADATA))
    assert (flow.url, flow.status, flow.response.body.data) == ("https://kiln.test/a", 200, b"{}")
    assert (flow.started, flow.duration_ms, flow.timings) == (TEN, 250, {"dns": 2, "wait": 100})
    assert (flow.client, flow.notes) == ("192.0.2.7", ("a & b",))


def test_fiddlers_tunnels_and_dropped_bodies(read):
    connect = b"CONNECT kiln.test:443 HTTP/1.1\r\n\r\nA ClientHello was found."
    for bits, is_undecrypted in [("1100", True), ("2100", False)]:
        [flow] = read(saz(connect, OK, f'<Session BitFlags="{bits}"/>'))
        assert (flow.url, flow.is_undecrypted, flow.response.body.data) == ("https://kiln.test", is_undecrypted, b"")
    assert not read(saz(metadata='<Session BitFlags="20000"/>'))[0].response.body.is_recorded


def test_fiddlers_websocket_messages_keep_their_order(read):
    frames = [(b"Response", b"\x01\x01a"), (b"Request", b"\x82\x81\x01\0\0\0c"), (b"Response", b"\x80\x01b")]
    log = b"\r\n"
    for second, (side, frame) in enumerate(frames):
        head = b"%s-Length: %d\r\nID: 1\r\nDoneRead: 2026-03-04T10:00:0%d.0000000Z\r\n\r\n" % (side, len(frame), second)
        log += head + frame + b"\r\n"
    [flow] = read(saz(response=b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n", w=log))
    assert [(one.sender, one.body.data, one.time - TEN) for one in flow.messages] == [
        ("client", b"b", 1),
        ("server", b"ab", 2),
    ]


@pytest.mark.parametrize("pack", [saz, burp, lambda *sides: burp(*sides, encode=False)])
@given(chunks=st.lists(st.binary(min_size=1, max_size=9).filter(lambda data: b"]" not in data), max_size=3))
def test_any_bytes_come_through_with_or_without_chunks(read, pack, chunks):
    data = b"".join(chunks)
    framed = b"".join(b"%x;x=1\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks) + b"0\r\nSum: 1\r\n\r\n"
    request = b"PUT /a HTTP/2\r\n:authority: kiln.test\r\nContent-Length: %d\r\n\r\n%s" % (len(data), data)
    [flow] = read(
        pack(request, b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\r\nTransfer-Encoding: chunked\r\n\r\n" + framed)
    )
    assert (flow.request.host, flow.request.version, flow.status) == ("kiln.test", "HTTP/2", 200)
    assert (flow.request.body.data, flow.response.body.data, flow.response.trailers.get("sum")) == (data, data, "1")
    assert not flow.truncated


@pytest.mark.parametrize("pack", [saz, burp])
def test_a_body_is_decoded_cut_or_absent_as_the_file_has_it(read, configure, pack):
    def response(rest):
        return read(pack(GET, rest and b"HTTP/1.1 200 OK\r\n" + rest))[0].response

    for data in (PACKED, STATE):
        assert response(b"Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n" + data).content.data == STATE
    assert response(b"Transfer-Encoding: chunked\r\n\r\n9\r\nabc").body.is_cut
    assert response(b"Content-Length: 9\r\n\r\nabc").body.is_cut
    assert response(b"") is None
    configure(max_body=300)
    body = response(b"\r\n" + b"x" * 2_000_000).body
    assert (len(body.data), body.size, body.is_cut) == (300, pytest.approx(2_000_000, abs=3), True)


def test_a_burp_item_goes_where_burp_sent_it(read):
    [flow] = read(burp())
    assert (flow.url, flow.server_address, flow.notes) == ("https://kiln.test:8443/a", "192.0.2.1", ("a & b",))


@pytest.mark.parametrize(
    ("time", "date", "started"),
    [
        ("Wed Mar 04 15:30:00 GMT+05:30 2026", b"", TEN),
        ("Wed Mar 04 05:00:00 EST 2026", b"", TEN),
        ("Wed Mar 04 04:00:00 CST 2026", b"", TEN),
        ("Wed Mar 04 18:00:00 CST 2026", b"Wed, 04 Mar 2026 10:00:02 GMT", TEN),
        ("Wed Mar 04 11:00:00 CET 2026", b"Sun, 01 Mar 2026 10:00:00 GMT", TEN),
        ("null", b"", 0),
    ],
)
def test_burps_local_times(read, time, date, started):
    assert read(burp(GET, b"HTTP/1.1 204 No Content\r\nDate: %s\r\n\r\n" % date, time))[0].started == started


def test_a_cassette_in_yaml(read):
    first, second = read(CASSETTE)
    assert (first.method, first.url, first.status, first.request.body.data) == (
        "POST",
        "https://kiln.test/a",
        201,
        b"\xff\xfe",
    )
    assert (second.request.body.data, second.request.headers.get_all("accept")) == (b"ab", ["a", "no"])
    assert first["response.body.state"] == second["response.body.state"] == "窑炉"
    assert first.started == second.started == TEN


@pytest.mark.parametrize("body", ['{"n": 1}', {"n": 1}])
def test_a_cassette_in_json(read, body):
    [flow] = read(json_cassette(body))
    assert (flow["request.body.n"], flow["response.body.state"], flow.started) == (1, "窑炉", 0)


def test_no_tag_in_a_cassette_is_run(api, write, tmp_path):
    call = f"!!python/object/apply:os.mkdir [{json.dumps(str(tmp_path / 'made'))}]"
    report = api.import_file(write(CASSETTE.replace(b"content: ", f"content: {call}\n    other: ".encode())))
    assert (report.flows, list(map(str, report.problems))) == (
        1,
        ["entry 2: a body in it is a Python object, which is never loaded"],
    )
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "data",
    [CASSETTE, json_cassette(), burp(), burp(GET, OK.replace(b"{}", b"a\n"), encode=False).replace(b"\r\n", b"\n")],
)
def test_a_file_reads_the_same_however_it_was_saved(read, write, data):
    saved = [b"\xef\xbb\xbf" + data, data.replace(b"\n", b"\r\n"), data.decode().encode("utf-16"), gzip.compress(data)]
    for variant in saved:
        assert list(read_flows(write(variant, "A.YAML"))) == read(data)


def yaml_bomb():
    levels = [f"- &a{level + 1} [{', '.join([f'*a{level}'] * 9)}]" for level in range(30)]
    return "\n".join(["bomb:", "- &a0 x", *levels, "interactions: []"]).encode()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: zipped({f"raw/{number}_c.txt": bytes(900_000) for number in range(5)}), "expands more than 500-fold"),
        (lambda: zipped({"har.har": har(har_entry()) + b" " * 5_000_000}), "expands more than 500-fold"),
        (lambda: burp().replace(b"<!ELEMENT", b'<!ENTITY a "aa"><!ELEMENT'), "declares XML entities"),
        (lambda: saz(metadata='<!DOCTYPE Session [<!ENTITY a "aa">]><Session/>'), "declares XML entities"),
        (lambda: burp().replace(b"<item>", b'<item a="%s">' % (b"a" * 5_000_000)), "larger than the limit"),
        (yaml_bomb, "the limit"),
        (lambda: b"interactions: " + b"[" * 300 + b"]" * 300, "nested deeper"),
        (lambda: b"interactions:\n- " + b"a" * 5_000_000, "larger than the limit"),
        (
            lambda: (
                saz()
                .replace(b"PK\x01\x02\x14\x03\x14\x00\x00", b"PK\x01\x02\x14\x03\x14\x00\x01")
                .replace(b"PK\x01\x02\x14\x00\x14\x00\x00", b"PK\x01\x02\x14\x00\x14\x00\x01")
            ),
            "password",
        ),
    ],
    ids=range(9),
)
def test_bombs_and_locked_archives_are_refused(api, write, configure, make, cause):
    configure(max_body=1_000_000, max_decompressed="2MB")
    with pytest.raises(RecordingError, match=cause):
        api.import_file(write(make()))
    assert api.captures() == []


def test_a_file_cut_short_keeps_its_whole_entries(api, write):
    archive = zipped(
        {f"raw/{n}_{name}": data for n in (1, 2) for name, data in [("c.txt", GET), ("s.txt", OK), ("m.xml", METADATA)]}
    )
    for data in (archive[: archive.index(b"raw/2_m.xml") + 20], burp()[:-4], CASSETTE[: CASSETTE.index(b"7A91")]):
        report = api.import_file(write(data))
        assert (report.flows, report.broke[:15]) == (1, "it is cut short")


DAMAGEABLE = {
    "yaml": (CASSETTE, bytes),
    "json": (json_cassette(), bytes),
    "burp": (burp(encode=False), bytes),
    "saz": (saz(metadata=METADATA), bytes),
    "metadata": (METADATA.encode(), lambda data: saz(metadata=data)),
    "request": (GET, saz),
    "playwright": (zipped({"har.har": har(har_entry(pageref="entries"))}), bytes),
}


@pytest.mark.parametrize("name", DAMAGEABLE)
@given(place=st.integers(0, 5000), removed=st.integers(0, 20), inserted=st.binary(max_size=3))
def test_damaged_bytes_give_flows_or_a_clear_error(read, name, place, removed, inserted):
    data, pack = DAMAGEABLE[name]
    at = place % len(data)
    try:
        assert len(read(pack(data[:at] + inserted + data[at + removed :]))) <= 2
    except RecordingError as error:
        assert "Cannot read" in str(error)  # noqa: PT017
