from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtap_store.errors import UsageError
from flowtap_store.http.editing import edit_request
from flowtap_store.model.edit import read_edits
from tests.support.flows import make_flow

ORDER = (
    '<?xml version="1.0"?>\n<o:Order xmlns:o="urn:o" id=\'7\'>\n  <!-- <o:Country> -->\n'
    '  <o:Country>UK</o:Country>\n  <o:Item>a</o:Item>\n  <o:Item n="2>1">b</o:Item>\n  <o:Note/>\n</o:Order>'
)


def posted(body, content_type="text/xml"):
    return make_flow(method="POST", body=body, headers={"Content-Type": content_type})


def edited(flow, set=(), remove=()):
    return edit_request(flow.request, read_edits("request", flow.view, dict(set), remove))


@pytest.mark.parametrize("content_type", ["text/xml", "application/soap+xml; charset=utf-8", "text/plain", ""])
@pytest.mark.parametrize("start", ["", "\ufeff", "\r\n"])
def test_elements_are_fields_by_their_local_names(content_type, start):
    fields = {"@id": "7", "Country": "UK", "Item": ["a", {"@n": "2>1", "#text": "b"}], "Note": ""}
    assert posted(start + ORDER, content_type)["request.body"] == {"Order": fields}


@pytest.mark.parametrize(
    ("data", "content_type", "text"),
    [
        ('<?xml version="1.0" encoding="ISO-8859-1"?><a>Köln</a>'.encode("latin-1"), "text/xml", "Köln"),
        ('<?xml version="1.0" encoding="GBK"?><a>窑炉</a>'.encode("gbk"), "text/xml; charset=gbk", "窑炉"),
        (b"<a>Tom &amp; J&#246;rg<![CDATA[ <b> ]]></a>", "text/xml", "Tom & Jörg <b>"),
        (b"<a><secret:0123456789ab></a>", "text/xml", "<secret:0123456789ab>"),
        (b"<a><![CDATA[<secret:0123456789ab>]]></a>", "text/xml", "<secret:0123456789ab>"),
        (b'<!DOCTYPE a SYSTEM "file:///nowhere"><a>x</a>', "text/xml", "x"),
    ],
)
def test_text_is_decoded(data, content_type, text):
    assert posted(data, content_type)["request.body.a"] == text


@pytest.mark.parametrize("content_type", ["text/html", "application/xhtml+xml", "image/svg+xml", ""])
def test_pages_and_pictures_stay_text(content_type):
    assert posted("<html><p>a</p></html>", content_type)["request.body"] == "<html><p>a</p></html>"


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("<a><b></a>", "corrupt: not valid xml"),
        ('<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><a>&y;</a>', "corrupt: not valid xml"),
        ("<a>" * 100_000, "not decoded: nested deeper than the limit of 200"),
    ],
)
def test_what_cannot_be_decoded_stays_text(body, problem):
    content = posted(body).request.content
    assert (content.value, content.problem) == (body, problem)


@pytest.mark.parametrize(
    ("set", "remove", "old", "new"),
    [
        ({"body.Order.Country": "G<B"}, [], ">UK<", ">G&lt;B<"),
        ({'body.Order."@id"': 8}, [], "'7'", '"8"'),
        ({'body.Order.Note."@x"': '"'}, [], "<o:Note/>", "<o:Note x='\"'/>"),
        ({"body.Order.Note": "hi"}, [], "<o:Note/>", "<o:Note>hi</o:Note>"),
        ({'body.Order.Item[1]."#text"': "c"}, [], ">b<", ">c<"),
        ({"body.Order.Item[2]": "c"}, [], "b</o:Item>", "b</o:Item><o:Item>c</o:Item>"),
        ({"body.Order.Rush.By": True}, [], "</o:Order>", "<o:Rush><By>true</By></o:Rush></o:Order>"),
        ({"body.Order.Country": {"@iso": "GB"}}, [], "<o:Country>UK<", '<o:Country iso="GB"><'),
        ({}, ["body.Order.Item[0]"], "<o:Item>a</o:Item>", ""),
        ({}, ["body.Order.Note"], "<o:Note/>", ""),
        ({}, ['body.Order."@id"'], " id='7'", ""),
    ],
)
def test_an_edit_keeps_every_other_byte(set, remove, old, new):
    assert edited(posted(ORDER), set, remove).body.data.decode() == ORDER.replace(old, new)


def test_an_edit_keeps_the_document_s_encoding():
    flow = posted('<?xml version="1.0" encoding="ISO-8859-1"?><a><b>ö</b><c/></a>'.encode("latin-1"))
    assert edited(flow, {"body.a.c": "窑"}).content.value == {"a": {"b": "ö", "c": "窑"}}


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("body.Country", "GB", "root is Order"),
        ("body.Order.Item.x", 1, r"Choose one, as in Item\[0]"),
        ('body.Order."a b"', 1, "not a name"),
        ("body.Order.Country", "\0", "control characters"),
    ],
)
def test_a_bad_edit_names_its_cause(path, value, cause):
    with pytest.raises(UsageError, match=cause):
        edited(posted(ORDER), {path: value})


@given(st.text(st.characters(min_codepoint=32, exclude_categories=["Cs", "Cn"])))
def test_any_text_stays_text(text):
    request = edited(posted(ORDER), {"body.Order.Country": text, 'body.Order."@id"': text})
    order = ElementTree.fromstring(request.body.data)
    assert (order.get("id"), order[0].text or "") == (text, text)


@given(st.integers(0, len(ORDER)), st.binary(max_size=4))
def test_damage_never_raises(position, noise):
    content = posted(ORDER[:position].encode() + noise + ORDER[position + 1 :].encode()).request.content
    assert content.has_fields or content.problem or content.is_opaque or content.value == content.text


def test_a_path_from_compare_can_be_shown_and_replayed(save, agent):
    save(
        posted(ORDER),
        make_flow(method="POST", status=500, body=ORDER.replace(">UK", ">GB"), headers={"Content-Type": "text/xml"}),
    )
    path = agent("compare_flows", a="1", b="2").split()[0]
    assert path == "request.body.Order.Country"
    assert agent("get_flow", id=1, select=path) == "UK"
    assert "<o:Country>FR</o:Country>" in agent("replay_flow", id=1, set={path: "FR"})


def test_a_masked_document_keeps_its_fields(save, api):
    save(posted("<Login><User>Tom &amp; Co</User><Password>hunter2hunter2</Password></Login>"))
    [flow] = api.masked().flows('"tom & co"')
    assert flow["request.body.Login.Password"].startswith("<secret:")
