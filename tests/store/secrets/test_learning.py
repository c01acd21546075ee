"""What one flow teaches about the others, and what the user's settings change."""

import json
from xml.etree import ElementTree

import pytest
from sqlalchemy import func, insert, select, update

import flowtap
from flowtap_store.db.saving import secret_columns
from flowtap_store.db.tables import BUCKET, SECRET
from flowtap_store.errors import UsageError
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from flowtap_store.model.message import Message, MessageKind
from flowtap_store.model.page_load import PageLoad
from flowtap_store.model.text import LABEL
from flowtap_store.secrets.finding import find_secrets
from flowtap_store.secrets.masking import Mask
from tests.support.flows import make_flow

TOKEN = "q7Xw3KvZ9mB2nR8tY4cL"
OTHER = "h5Jd1PsA6fG0eU3iO7zM"


def frames(*texts):
    return tuple(Message(sender="server", kind=MessageKind.TEXT, body=Body(text.encode())) for text in texts)


@pytest.mark.parametrize(
    "source",
    [
        {"reply": {"rows": ["x" * 50] * 2000, "access_token": TOKEN}},
        {"frames": frames(*["ping"] * 1200, json.dumps({"token": TOKEN}))},
        {"url": "https://a.test/v1/sign-in", "reply": {"handle": TOKEN, "cart": OTHER, "user": {"id": OTHER}}},
        {"method": "POST", "body": {"password": "a"}, "reply": {"handle": TOKEN}},
        {"body": {"user": {"password": TOKEN}}},
        {"reply": {"access_token": TOKEN, "next_page_token": OTHER}},
        {"headers": {"Cookie": f"s={TOKEN}; cart_id={OTHER}"}},
    ],
)
def test_a_generated_credential_is_masked_in_other_flows_and_an_id_is_not(api, save, source):
    _, other = save(make_flow(**source), make_flow(reply=[TOKEN, OTHER]))
    first, second = api.masked().flow(other)["response.body"]
    assert LABEL.fullmatch(first)
    assert second == OTHER


def test_what_an_earlier_version_learnt_wrongly_stops_spreading(api, save, store, db):
    path = "/account/settings/billing"
    page = "p8Lk2Vc6Nx1Bz5Qw9Er3"
    *_, shown = save(
        make_flow(headers={"Authorization": f"Bearer {TOKEN}"}),
        make_flow(
            headers={"Cookie": f"return_to={path}; cart_id={OTHER}; user_id={TOKEN}"}, reply={"next_token": page}
        ),
        make_flow(reply=[path, OTHER, page, TOKEN]),
    )
    found_in = {"capture_id": store.get(shown).capture, "change": 1}
    rows = [secret_columns(store.vault.key, value) | found_in for value in (path, OTHER, page)]
    with store.database.write() as connection:
        connection.execute(insert(SECRET), rows)
        connection.execute(update(BUCKET).values(derived_version=2))
    with flowtap.open(db) as later:
        assert later.masked().flow(shown)["response.body"] == [path, OTHER, page, store.vault.label(TOKEN)]


def test_pruning_one_capture_unmasks_nothing_in_another(api, store, db):
    first, second = (store.captures.open(Source.FILE, name) for name in "ab")
    store.save(first, [make_flow(headers={"Authorization": f"Bearer {TOKEN}", "X-Api-Key": OTHER}, started=1)])
    [kept] = store.save(second, [make_flow(f"https://a.test/stream/{TOKEN}")])
    api.prune(api.plan_pruning(captures=[first]))
    with flowtap.open(db) as later:
        assert later.count() == 1
        assert TOKEN not in later.masked().flow(kept).url
    with store.database.read() as connection:
        assert connection.execute(select(func.count()).select_from(SECRET)).scalar() == 1


def test_a_page_and_an_initiator_are_masked(store):
    url = "https://a.test/?api_key=abc"
    shown = Mask(store.vault, make_flow(page=PageLoad(1, url), initiator=url)).flow()
    assert shown.page.title == shown.initiator == url.replace("abc", store.vault.label("abc"))


def test_a_script_without_secrets_keeps_its_bytes(store):
    script = 'T={file:!0,password:!0,x:1};document.cookie=e+"=";i.withCredentials=!0;s={Cookies:"Request Cookies"}'
    script += ';d.cookie = "sync_4f8a=" + v'
    flow = make_flow(reply=script, reply_headers={"Content-Type": "text/javascript"})
    assert Mask(store.vault, flow).flow() == flow


def test_masked_xml_is_valid(store):
    body = '<a key="b" token="t0k"><password>x&amp;y</password><secret><![CDATA[z]]></secret></a>'
    shown = Mask(store.vault, make_flow(reply=body, reply_headers={"Content-Type": "text/xml"})).flow()
    root = ElementTree.fromstring(shown.response.content.text)
    assert [root.get("token"), root[0].text, root[1].text] == [store.vault.label(text) for text in ("t0k", "x&y", "z")]
    assert Mask(store.vault, shown).flow() == shown


def test_a_masked_event_is_valid_json(store):
    flow = make_flow(reply='data: {"pin": 1234}\n\n', reply_headers={"Content-Type": "text/event-stream"})
    assert Mask(store.vault, flow).flow().messages[0].data == {"pin": store.vault.label("1234")}


def test_names_can_be_masked_and_spared(api, save, configure):
    fields = {
        "taxNumber": 12,
        "build_token": TOKEN,
        "mail": "ada@shop.test",
        "phone": "030 123456",
        "to": "+4930123456",
    }
    [flow_id] = save(make_flow("https://a.test/?tax_number=7", headers={"Build-Token": TOKEN}, reply=fields))

    def masked_names():
        flow = api.masked().flow(flow_id)
        shown = flow["response.body"] | flow["request.query"] | flow["request.headers"]
        return {name for name, value in shown.items() if LABEL.fullmatch(str(value))}

    assert masked_names() == {"build_token", "build-token"}
    configure(mask_names="tax-number", spare_names="BuildToken")
    assert masked_names() == {"taxNumber", "tax_number"}
    configure(mask_personal=True)
    assert masked_names() == {"taxNumber", "tax_number", "mail", "phone", "to"}


def test_a_chosen_name_of_one_letter_is_masked(configure):
    configure(mask_names="é")
    assert {span.secret for span in find_secrets('{"é":"bobby","city":"Leeds"} é')} == {"bobby"}


@pytest.mark.parametrize("names", ["('ssn',)", "-"])
def test_a_chosen_name_without_letters_is_refused(configure, names):
    configure(mask_names=names)
    with pytest.raises(UsageError, match=r"FLOWTAP_MASK_NAMES is invalid.*a letter or a digit"):
        find_secrets("any text")


@pytest.mark.parametrize(
    "piece", ['{"password":', '[{"a":', "<token a='", "<a><password>", "password ", "/reset/a", "é%", "key="]
)
def test_broken_text_of_any_depth_is_searched_to_its_end(piece):
    assert TOKEN in {span.secret for span in find_secrets(f'{piece * 2000}\n api_key="{TOKEN}"')}


@pytest.mark.parametrize("size", [1, 3, 40])
def test_a_token_that_is_split_over_streamed_pieces_is_masked_in_them(store, size):
    key = "ghp_" + TOKEN + OTHER
    text = f'Use "{key}", é, or password: {OTHER[:9]}\nDone'
    chunks = [
        {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": text[start : start + size]}}]}
        for start in range(0, len(text), size)
    ]
    flow = make_flow(
        "https://a.test/v1/chat/completions",
        "POST",
        body={"model": "m", "messages": [], "stream": True},
        reply="".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n",
        reply_headers={"Content-Type": "text/event-stream"},
    )
    shown = Mask(store.vault, flow).flow()
    pieces = [message.data["choices"][0]["delta"]["content"] for message in shown.messages[:-1]]
    assert "".join(pieces) == f'Use "{store.vault.label(key)}", é, or password: {store.vault.label(OTHER[:9])}\nDone'
