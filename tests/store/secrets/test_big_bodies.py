"""A few places of a big body are masked as they are in the whole."""

import base64
import html
import json
import random
from functools import partial
from urllib.parse import quote, quote_plus

import pytest

from flowtap_store.codecs import big_json
from flowtap_store.model.field_path import value_at
from flowtap_store.model.json_values import walk
from flowtap_store.secrets import discovery, recurrence
from flowtap_store.secrets.masking import Mask
from tests.support.flows import make_flow

SECRETS = ["Hunter42", "correct-horse-battery", "a b!c&d9", "p%40ss12x", "pa\\nss/w0rd", "Über-Grüße-26", "12345678"]
SECRETS += [
    "f3Kq9xT2+mZ7/pL0vB8nR4sW1yH6dJ5c==",
    "sk_live_4eC39HqLyjWDarjtT1zdp7dc",
    "支付成功的密码是这个",
    "description",
]
SPELLINGS = [str, str, str, quote, quote_plus, html.escape, str.lower, lambda text: quote(quote(text))]
SPELLINGS += [lambda text: base64.b64encode(f"a{text}!".encode()).decode(), lambda text: text[:-1]]
SPELLINGS += [lambda text: base64.encodebytes(f"{'.' * 52}{text}".encode()).decode()]
TELLING = [
    lambda secret: {"password": secret},
    lambda secret: {"auth": f"Bearer {secret}"},
    lambda secret: {"pin": int(secret) if secret.isdigit() else secret},
    lambda secret: {"passwords": ["a", {"b": 1}, "c", secret]},
    lambda secret: {"value": secret, "between": {"a": [1, 2]}, "name": "password"},
    lambda secret: {"secrets": {"db": {"main": secret}}},
    lambda secret: {"args": [secret], "other": [[]], "op": "auth"},
    lambda secret: {"card": {"number": secret}},
    lambda secret: ["--token", {"a": 1}, secret],
    lambda secret: {"link": f"https://a.test/?a=1&token={quote(secret)}"},
    lambda secret: {"link": f"/?token={quote(secret).replace('r', '%72')}"},
    lambda secret: {"page": f'<input value="{html.escape(secret)}" name="password">'},
    lambda secret: {"inner": json.dumps({"password": secret})},
    lambda secret: {"inner": quote(json.dumps({"password": secret}))},
    lambda secret: {f"redis://app:{quote(secret, safe='')}@db": 1},
    lambda secret: {"run": "mysql", "with": f" -p{secret} db"},
    lambda secret: {"password": json.dumps({"note": secret, "id": 1}), "note": secret, "id": 1},
    lambda secret: {"title": secret},
]


@pytest.fixture
def all_is_big(monkeypatch):
    monkeypatch.setattr(big_json, "BIG_BYTES", 30)
    monkeypatch.setattr(discovery, "_SLOW_BODY_BYTES", 1)
    monkeypatch.setattr(recurrence, "_COMMON_NAME", 2)
    for module in (recurrence, discovery):
        monkeypatch.setattr(module, "SHAPE_REACH", 40)


def random_body(chance):
    secret = chance.choice(SECRETS)
    said = chance.choice(SPELLINGS)(secret)
    records = [{"id": number, "description": "green tea", "tags": [number, "a"]} for number in range(6)]
    records[chance.randrange(6)]["more"] = chance.choice(TELLING)(secret)
    records[chance.randrange(6)]["note"] = chance.choice([f"x{said}y", said, int(said) if said.isdigit() else said])
    document = chance.choice([records, {"items": records}, {"a": {str(one["id"]): one for one in records}}])
    dumps = partial(json.dumps, ensure_ascii=chance.random() < 0.5)
    text = dumps(document, indent=chance.choice([None, 1]))
    if document is records and chance.random() < 0.6:
        text = "".join(dumps(record) + "\n" for record in records)
    text = chance.choice(["", "", "\ufeff", ")]}'\n"]) + text.replace("\n", chance.choice(["\n", "\r\n"]))
    return document, text.replace(*chance.choice([("/", "/"), ("/", "\\/"), ("&", "\\u0026"), ("H", "\\u0048")])), said


@pytest.mark.parametrize("most_places", [0, 1000])
def test_a_member_is_masked_as_in_the_whole_body(store, all_is_big, monkeypatch, most_places):
    monkeypatch.setattr(recurrence, "_MOST_PLACES", most_places)
    monkeypatch.setattr(recurrence, "_BYTES_PER_PLACE", 1)
    chance = random.Random(most_places)
    shortcuts = hidden = 0
    for _ in range(50):
        document, text, said = random_body(chance)
        url = f"https://a.test/{chance.choice(['login', 'tea', quote(said)])}"
        parts = {"url": url, "reply_headers": {"Content-Type": "application/json"}, "reply": text}
        whole = Mask(store.vault, make_flow(**parts)).flow()
        paths = [path for path, _ in walk(document) if path]
        for path in [*(path for path in paths if path[-1] == "note"), chance.choice(paths)]:
            mask = Mask(store.vault, make_flow(**parts))
            member = mask.member_of_big_json(("response", "body", *path))
            assert mask.url(url) == whole.url, text
            if member:
                assert member.value == value_at(whole.response.content.value, path), text
                assert member.json in whole.response.content.text
                shortcuts += 1
                hidden += "<secret:" in member.json
    assert shortcuts > 80
    assert 10 < hidden < 70


def test_a_name_that_is_there_twice_hides_no_secret(store, all_is_big):
    flow = make_flow(reply='{"password":"Hunter42","password":"b","note":"x Hunter42"}')
    assert Mask(store.vault, flow).member_of_big_json(("response", "body", "note")) is None
    assert "Hunter42" not in Mask(store.vault, flow).text("x Hunter42")


@pytest.mark.parametrize(
    "text",
    ['{"a":1} {"a":2}', '{"a":1}\n{"a":\n2}', '{"a":1}\n[2]', '{"a":1}\n{"a":2', '{"a":1},\n{"a":2}', ',{"a":1}'],
)
def test_what_is_not_one_document_or_one_object_a_line_is_decoded_as_usual(monkeypatch, text):
    monkeypatch.setattr(big_json, "BIG_BYTES", 1)
    flow = make_flow(reply_headers={"Content-Type": "application/json"}, reply=text)
    assert big_json.big_json(flow.response.content) is None


@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        lambda items: "\n".join(map(json.dumps, items)),
        lambda items: "\r\n".join(map(json.dumps, items)) + "\r\n",
        lambda items: "\ufeff" + json.dumps(items, indent=1),
        lambda items: ")]}'\n" + json.dumps(items),
        lambda items: json.dumps(items).replace("/", "\\/"),
    ],
)
def test_a_member_of_a_body_full_of_tokens_is_masked_without_judging_them(store, monkeypatch, write):
    tokens = [f"{random.Random(number).getrandbits(128):032x}" for number in range(2000)]
    items = [{"link": "https://api.shop.test/a/b", "token": token, "description": "green tea"} for token in tokens]
    items[1500]["description"] = f"needle {tokens[7]}"
    monkeypatch.setattr(discovery, "find_secrets", lambda text, *_: [] if len(text) < 100 else pytest.fail("judged"))
    mask = Mask(store.vault, make_flow(reply_headers={"Content-Type": "application/json"}, reply=write(items)))
    member = mask.member_of_big_json(("response", "body", 1500, "description"))
    assert member.value == f"needle {store.vault.label(tokens[7])}"


def test_links_with_escaped_slashes_are_not_looked_at_one_by_one():
    items = [{"link": f"https://api.shop.test/items/{number}"} for number in range(5000)]
    items[4000]["password"] = "correct/horse"
    data = json.dumps(items).replace("/", "\\/").encode()
    search = recurrence.Recurrence(["https://api.shop.test/items?a=correct/horse"], in_json=True)
    assert [data[start:end] for start, end in search.places_in_json(data)] == [b"correct\\/horse"]
