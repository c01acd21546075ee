import base64
import gzip
import io
import json
import os
import sys
import zipfile
import zlib

import pytest

from flowtap.formats.charles import chls
from flowtap.formats.charles.chlsj import flow_from_entry
from flowtap.formats.entries import RecordingError
from flowtap_store.model.flow import Source
from tests.support.flows import make_flow
from tests.support.recordings import INVENTED, charles_entry, har, har_entry, named

JAVA = b"\xac\xed\x00\x05sr\x00\x1ecom.xk72.charles.model.Session"


def flow_of(**fields):
    return flow_from_entry(charles_entry(**fields), "1", Source.CHARLES)


def side(data, headers=(), **fields):
    body = {"encoding": "base64", "encoded": base64.b64encode(data).decode()}
    return {"header": {"headers": named(headers)}, "body": body, **fields}


class Unseekable(io.BytesIO):
    """Makes zipfile put the sizes behind each member, as Java does."""

    def seek(self, *_):
        raise OSError


def archive(members, method=zipfile.ZIP_DEFLATED):
    out = Unseekable()
    with zipfile.ZipFile(out, "w", method) as zipped:
        for name, content in members.items():
            zipped.writestr(name, json.dumps(content) if isinstance(content, dict) else content)
    return out.getvalue()


def xml(*transactions, prolog=""):
    return f"{prolog}<charles-session>{''.join(transactions)}</charles-session>".encode()


def transaction(inside=""):
    return f'<transaction method="POST" protocol="https" host="shop.test" path="/">{inside}</transaction>'


def test_the_url_has_the_port_that_the_app_asked_for():
    assert flow_of(port="8443", actualPort=9, query="").url == "https://shop.test:8443/?"
    assert flow_of(host="::1", port=None, actualPort=9).url == "https://[::1]/"


def test_notes_errors_and_phases_survive():
    durations = {"total": "107", "dns": 43, "connect": 37, "ssl": 26, "request": 1, "latency": 24, "response": None}
    flow = flow_of(notes="Rewritten\nMapped", exception="Reset", durations=durations)
    assert (flow.notes, flow.error, flow.duration_ms) == (("Rewritten", "Mapped"), "Reset", 107)
    assert flow.timings == {"dns": 43, "connect": 11, "ssl": 26, "send": 1, "wait": 24}


def test_text_with_a_charset_is_not_latin1():
    header = {"headers": named({"Content-Type": "text/html; charset=gbk"})}
    flow = flow_of(response={"status": 200, "header": header, "body": {"text": "中文é", "charset": "GBK"}})
    assert flow.response.body.data == "中文é".encode("gbk")


def test_absent_and_partial_bodies_say_so():
    assert not flow_of(response={"status": 200, "sizes": {"body": "9"}}).response.body.is_recorded
    assert flow_of(response=side(b"end", status=200, sizes={"body": 900})).truncated


def test_websocket_frames_are_unmasked_joined_and_inflated():
    deflater = zlib.compressobj(wbits=-15)
    deflated = [(deflater.compress(b"again") + deflater.flush(zlib.Z_SYNC_FLUSH))[:-4] for _ in range(2)]
    client = b"\x01\x81\x01\x02\x03\x04`" + b"\x89\x00" + b"\x80\x01b" + b"\x88\x00"
    server = b"".join(b"\xc1%c%s" % (len(data), data) for data in deflated) + b"\x82\x05\x01\x02"
    flow = flow_of(webSocket=True, request=side(client), response=side(server, status=101))
    assert [(one.sender, one.kind, one.body.data, one.body.is_cut) for one in flow.messages] == [
        ("client", "text", b"ab", False),
        ("server", "text", b"again", False),
        ("server", "text", b"again", False),
        ("server", "binary", b"\x01\x02", True),
    ]
    assert flow.request.body.data == flow.response.body.data == b""


def test_a_zip_is_read_in_numeric_order_with_its_encoded_bodies(read):
    response = {"status": 200, "header": {"headers": named({"Content-Encoding": "gzip"})}}
    members = {
        "10-meta.json": charles_entry(path="/ten", response=response | {"bodyFile": "other.bin"}),
        "other.bin": b'{"n":10}',
        "2-meta.json": charles_entry(path="/two", response=response),
        "2-res-enc.dat": gzip.compress(b'{"n":2}'),
    }
    assert [flow["response.body.n"] for flow in read(archive(members))] == [2, 10]


def test_a_zip_member_expands_only_to_the_limit(read, configure):
    configure(max_body=100)
    [flow] = read(archive({"0-meta.json": charles_entry(), "0-res.dat": bytes(2_000_000)}))
    assert (len(flow.response.body.data), flow.response.body.size, flow.truncated) == (100, 2_000_000, True)
    with pytest.raises(RecordingError, match="method"):
        read(archive({"0-meta.json": charles_entry()}, zipfile.ZIP_BZIP2))


def test_a_zip_that_is_cut_short_keeps_its_whole_entries(api, write):
    entry = charles_entry(response={"status": 200, "sizes": {"body": 2000}})
    whole = archive(
        {"0-meta.json": entry, "0-res.dat": bytes(2000), "1-meta.json": entry, "1-res.dat": os.urandom(2000)}
    )
    report = api.import_file(write(whole[:-1000]))
    assert (report.flows, report.broke) == (1, f"it is cut short after entry 1, at byte {len(whole) - 1000}")
    assert api.flow(1).response.body.data == bytes(2000)


def test_xml_keeps_line_endings_and_resolves_references(read):
    headers = "<headers><header><name>X</name><value>a&amp;b&#233;<!-- c --></value></header></headers>"
    [flow] = read(xml(transaction(f"<request>{headers}<body><![CDATA[<a>\r\n&amp;\n]]></body></request>")))
    assert (flow.request.headers.get("x"), flow.request.body.data) == ("a&bé", b"<a>\r\n&amp;\n")


def test_no_dtd_is_fetched(read, origin):
    assert read(xml(transaction(), prolog=f'<!DOCTYPE charles-session SYSTEM "{origin.http}/a.dtd">'))
    assert origin.received == []


def test_xml_entities_and_deep_nesting_are_refused(read):
    with pytest.raises(RecordingError, match="entities"):
        read(xml(transaction("&b;"), prolog='<!DOCTYPE x [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]>'))
    with pytest.raises(RecordingError, match="deeper than the limit of 200"):
        read(xml(transaction("<a>" * 100_000)))


def test_an_xml_entry_past_the_limit_costs_only_itself(api, write, configure):
    configure(max_body=100, max_decompressed=2000)
    report = api.import_file(write(xml(transaction("x" * 3000), transaction())))
    assert (report.flows, report.problems[0].position) == (1, 1)


def test_a_binary_session_without_charles_says_how_to_export_it(read, monkeypatch):
    monkeypatch.setattr(chls, "find_charles", lambda: None)
    with pytest.raises(RecordingError, match="File > Export Session"):
        read(JAVA)


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for Charles is a shell script")
def test_a_binary_session_goes_through_charles_convert(read, write, monkeypatch):
    script = f'#!/bin/sh\ncase "$1 $2 $3" in "convert "*.chls\\ *.chlsj) cp "{INVENTED}/shop.chlsj" "$3";; esac\n'
    charles = write(script.encode(), "charles")
    charles.chmod(0o700)
    monkeypatch.setenv("PATH", str(charles.parent), prepend=os.pathsep)
    assert len(read(JAVA)) == 4
    charles.write_bytes(b"#!/bin/sh\n")
    with pytest.raises(RecordingError, match="`charles convert` failed"):
        read(JAVA)


def test_a_decoded_body_may_be_as_long_as_the_one_that_was_sent(read):
    response = {"status": 200, "sizes": {"body": 7}, "header": {"headers": named({"Content-Encoding": "br"})}}
    [flow] = read(archive({"0-meta.json": charles_entry(response=response), "0-res.json": b'{"n":1}'}))
    assert flow["response.body.n"] == 1


def test_a_zip_may_not_expand_by_sharing_a_member(read, configure):
    configure(max_body="1MB", max_decompressed="1MB")
    entry = charles_entry(response={"status": 200, "bodyFile": "zeros"})
    with pytest.raises(RecordingError, match="expand past the limit"):
        read(archive({"zeros": bytes(1_000_000)} | {f"{number}-meta.json": entry for number in range(20)}))


def test_frames_past_the_body_limit_are_not_lost_in_silence(read, configure):
    configure(max_body=6)
    entry = charles_entry(webSocket=True, response={"status": 101})
    [flow] = read(archive({"0-meta.json": entry, "0-res.dat": b"\x81\x01a" * 3}))
    assert (len(flow.messages), flow.truncated) == (2, True)


@pytest.mark.parametrize("saved", ["a\nb\n", "a\r\nb\r\n"])
@pytest.mark.parametrize("sent", [b"a\nb\n", b"a\r\nb\r\n"])
def test_xml_bodies_get_back_the_line_ends_that_were_sent(read, saved, sent):
    [flow] = read(xml(transaction(f'<request body="{len(sent)}"><body><![CDATA[{saved}]]></body></request>')))
    assert flow.request.body.data == sent


@pytest.mark.parametrize(("code", "error"), [(1000, None), (1011, "WebSocket closed with code 1011 bye")])
def test_a_close_frame_may_name_an_error(code, error):
    flow = flow_of(webSocket=True, response=side(b"\x88\x05" + code.to_bytes(2) + b"bye", status=101))
    assert (flow.error, flow.messages, flow.response.body.data) == (error, (), b"")


def test_a_refused_websocket_keeps_its_body():
    flow = flow_of(webSocket=True, response=side(b"Forbidden", status=403))
    assert (flow.messages, flow.response.body.data) == ((), b"Forbidden")


def session_of(format, statuses):
    """A file whose entries have the same request and start."""
    entries = [charles_entry(response={"status": status}) for status in statuses]
    start = '<transaction method="GET" protocol="https" host="shop.test" path="/" startTimeMillis="1772359200000">'
    return {
        "chlsj": json.dumps(entries).encode(),
        "chlz": archive({f"{number}-meta.json": entry for number, entry in enumerate(entries)}),
        "chlsx": xml(*(f'{start}<response status="{status}"/></transaction>' for status in statuses)),
        "har": har(*(har_entry(response={"status": status}) for status in statuses)),
    }[format]


@pytest.mark.parametrize("format", ["chlsj", "chlz", "chlsx", "har"])
@pytest.mark.parametrize(
    ("listed", "kept"),
    [([103, 200], [200]), ([200, 103], [200]), ([100, 102, 103, 101], [101]), ([103], [103]), ([101, 200], [101, 200])],
)
def test_an_interim_response_is_left_out_if_its_exchange_has_another_entry(read, format, listed, kept):
    assert [flow.status for flow in read(session_of(format, listed))] == kept


def test_an_import_says_how_many_interim_responses_it_left_out(api, write):
    report = api.import_file(write(session_of("chlsj", [100, 103, 200])))
    assert (report.flows, report.ignored, report.is_whole) == (1, {"interim 1xx response": 2}, True)


def test_no_lone_interim_response_is_lost_however_many_there_are(read):
    entries = [charles_entry(path=f"/{number}", response={"status": 103}) for number in range(150)]
    assert [flow.request.path for flow in read(json.dumps(entries).encode())] == [one["path"] for one in entries]


def test_an_export_has_no_null_members_but_its_bodies_keep_theirs(export):
    def refuse_nulls(members):
        assert None not in members.values(), members
        return members

    flows = [
        make_flow(reply={"coupon": None}),
        make_flow(status=None, pending=True, duration_ms=None),
        make_flow("https://shop.test:443", "CONNECT", None, error="Refused"),
    ]
    entries = json.loads(export("chlsj", *flows), object_hook=refuse_nulls)
    assert entries[0]["response"]["body"]["text"] == '{"coupon": null}'


def test_a_zip_session_inside_gzip_says_what_to_do(read):
    with pytest.raises(RecordingError, match="Decompress it first"):
        read(gzip.compress((INVENTED / "shop.chlz").read_bytes()))


@pytest.mark.parametrize(
    ("side", "body", "text", "sent"),
    [
        ('body="9"', "", "çª&#145;ç&#130;&#137;â&#130;¬", "窑炉€"),
        ('body="5"', 'decoded="true"', "çª&#145; it&#146;s", "窑 it&#146;s"),
        ('body="9"', "", "it&#146;s", "it&#146;s"),
        ('body="9" charset="utf-8"', "", "é&#146;s", "é&#146;s"),
        ('body="5" charset="utf-8"', "", "é&#133;s", "é\x85s"),
        ('body="5" charset="utf-8"', 'decoded="true"', "é&#146;s", "é&#146;s"),
    ],
)
def test_xml_tells_escaped_bytes_from_references_in_the_body(read, side, body, text, sent):
    [flow] = read(xml(transaction(f"<request {side}><body {body}><![CDATA[{text}]]></body></request>")))
    assert flow.request.body.data == sent.encode()
