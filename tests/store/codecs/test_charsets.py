import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.flows import make_flow
from tests.support.frames import assert_hidden

META = '<meta charset="gbk"><p>窑炉</p>'
PROLOG = '<?xml version="1.0" encoding="{}"?><a><b>窑</b><password>glaze-Pw-7731x</password></a>'


def posted(data, content_type):
    return make_flow(method="POST", headers={"Content-Type": content_type}, body=data)


def test_the_cases(api):
    api.import_file(Path(__file__).parents[2] / "cases" / "charsets.har")
    found = {text: [flow.id for flow in api.flows(text)] for text in ("窑炉", "Köln", "€")}
    assert found == {"窑炉": [1, 2], "Köln": [3, 6], "€": [5]}
    assert api.flow(4)["response.body.state"] == "OVERHEAT"


@pytest.mark.parametrize(
    ("data", "content_type", "value"),
    [
        (META.encode(), "text/html; charset=utf-8", META),
        (META.encode("utf-16"), "text/html", META),
        (f'{{"page":"{META.replace('"', "")}"}}'.encode(), "text/html", {"page": "<meta charset=gbk><p>窑炉</p>"}),
        ('cb(["<meta charset=gbk>ö"])'.encode(), "text/html", ["<meta charset=gbk>ö"]),
        (')]}\'\n{"a":"<meta charset=gbk>ö"}'.encode(), "text/html", {"a": "<meta charset=gbk>ö"}),
        ('["窑"]'.encode("utf-16-be"), "application/json", ["窑"]),
        ('["窑"]'.encode("utf-32"), "application/json", ["窑"]),
        ("<meta charset=zip>ö".encode(), "text/html", "<meta charset=zip>ö"),
    ],
)
def test_what_decides_the_charset(data, content_type, value):
    assert posted(data, content_type)["request.body"] == value


@pytest.mark.parametrize(
    ("declared", "charset"), [("GBK", "gbk"), ("Shift_JIS", "cp932"), ("UTF-16", "utf-16"), ("UTF-16", "utf-8")]
)
def test_xml_is_read_edited_and_masked_in_the_charset_of_its_prolog(declared, charset, save, api, tmp_path):
    document = PROLOG.format(declared).replace("窑", "炉")
    save(posted(document.encode(charset), "text/xml"))
    assert api.masked().flow(1)["request.body.a.b"] == "炉"
    assert api.replay(1, set={"body.a.b": "火"}).request.body.data == document.replace("炉", "火").encode(charset)
    assert_hidden(api, "glaze-Pw-7731x", tmp_path)


def test_a_page_that_the_browser_decoded_for_its_har(api, tmp_path):
    entry = {
        "startedDateTime": "2026-03-04T10:00:00Z",
        "request": {"method": "GET", "url": "https://a.test/"},
        "response": {"status": 200, "content": {"mimeType": "text/html", "text": META}},
    }
    (tmp_path / "page.har").write_text(json.dumps({"log": {"entries": [entry]}}))
    api.import_file(tmp_path / "page.har")
    assert api.flow(1)["response.body"] == META


@given(
    st.sampled_from(["gbk", "utf-16", "idna", "hex", "rot13", "punycode", "undefined", "cp037", "x"]),
    st.sampled_from(["<meta charset={}>", '<?xml version="1.0" encoding="{}"?>']),
    st.binary(),
    st.sampled_from(["text/html", "text/xml", ""]),
)
def test_no_declaration_raises(charset, declaration, rest, content_type):
    assert posted(declaration.format(charset).encode() + rest, content_type)["request.body"]
