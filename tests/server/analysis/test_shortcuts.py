"""Each way of doing less work gives what masking and decoding the whole flow would."""

import base64
import html
import json
import random
import time
from dataclasses import replace
from urllib.parse import quote, quote_plus

import pytest
from sqlalchemy import update

from flowtap.analysis import listing
from flowtap.analysis.matches import find_matches
from flowtap.analysis.read_context import Coverage
from flowtap.analysis.selection import Selection
from flowtap.api import Traffic
from flowtap.render.flow import render_flow
from flowtap_store.codecs import big_json
from flowtap_store.codecs.json import JsonCodec
from flowtap_store.db.store import Store
from flowtap_store.db.tables import SECRET
from flowtap_store.errors import NotFoundError
from flowtap_store.filter.text_search import text_searches
from flowtap_store.model import expression
from flowtap_store.secrets import discovery, finding, known_values, label_writing, vault
from flowtap_store.secrets.masking import Mask, NoMask
from tests.support.flows import make_flow
from tests.support.frames import make_socket

PASSWORD = "correct-horse-battery"
TOKEN = "f3Kq9xT2+mZ7/pL0vB8nR4sW1yH6dJ5c=="
TEXTS = ["tea", "Köln", 'a "b" {c}', "x/y\\", "needle", "A Needle here", "", "4111 1111 1111 1111", PASSWORD, TOKEN]
TEXTS += [quote(TOKEN), base64.b64encode(PASSWORD.encode()).decode(), "sk_live_4eC39HqLyjWDarjtT1zdp7dc"]
NAMES = ["id", "items", "note", "needle", "password", "name", "value", "größe"]


def random_json(chance, depth=4):
    kind = chance.random()
    if depth and kind < 0.4:
        return {name: random_json(chance, depth - 1) for name in chance.sample(NAMES, chance.randint(0, 4))}
    if depth and kind < 0.6:
        return [random_json(chance, depth - 1) for _ in range(chance.randint(0, 5))]
    return chance.choice([*TEXTS, 7, 10.5, 12345678901, None, True])


def random_flow(chance):
    document = {"items": [random_json(chance) for _ in range(4)], "note": random_json(chance)}
    reply = json.dumps(document, ensure_ascii=chance.random() < 0.5, indent=chance.choice([None, 1]))
    return make_flow(
        f"https://a.test/{chance.choice(['tea', 'login', PASSWORD])}?q={quote(chance.choice(TEXTS))}",
        "POST",
        headers=chance.choice([{}, {"Authorization": f"Bearer {TOKEN}"}, {"Cookie": f"theme={PASSWORD}"}]),
        body={chance.choice(NAMES): chance.choice(TEXTS)},
        reply_headers={"Content-Type": "application/json", "Server": chance.choice(TEXTS)},
        reply=reply.replace("/", chance.choice(["/", "\\/"]))[: chance.choice([None, None, None, -9])],
    )


def test_a_selection_reads_what_the_whole_masked_flow_has(store):
    selects = ["url", "request.query.q", "request.cookies", "request.headers", "response.headers.Server", "status"]
    selects += ["request.body", "response.body.note", "response.body.items[*].name", "response.*", "[id, path]"]
    selects += ["response.[status, body.note]", "response.body.items[?password=='tea']", "length(request.url)"]
    chance = random.Random(1)
    for _ in range(25):
        flow = random_flow(chance)
        whole = Mask(store.vault, flow).flow()
        for select in selects:
            expected = Selection(select).read(whole, NoMask(store.vault, whole))
            assert Selection(select).read(flow, Mask(store.vault, flow)) == expected, select
            if "[" in select:
                assert whole[Selection(select).text] in (expected, None, [None, None])


def test_big_bodies_are_masked_and_searched_as_small_ones_are(api, store, monkeypatch):
    words = ["needle", "köln", "x/y", '"a \\"b"', "10.5", "null", "größe", "horse", "~ne+dle", "~^tea$", '"{}"']
    searches = [search for word in words for search in text_searches(store.parse(word))]

    def results():
        chance = random.Random(2)
        for _ in range(25):
            flow = random_flow(chance)
            found = [find_matches(api.masked()._context, flow, [search]) for search in searches]
            yield found, Mask(store.vault, flow).flow().response.body.data

    for module, name in [(label_writing, "_FAR"), (finding, "_BLOCK_LENGTH")]:
        monkeypatch.setattr(module, name, 10**9)
    expected = list(results())
    for module, name in [(label_writing, "_FAR"), (finding, "_BLOCK_LENGTH")]:
        monkeypatch.setattr(module, name, 5)
    monkeypatch.setattr(known_values, "_MAX_SEPARATE_SEARCHES", 0)
    monkeypatch.setattr(big_json, "BIG_BYTES", 30)
    monkeypatch.setattr(big_json, "_MEMBERS_PER_TEST", 2)
    assert list(results()) == expected
    assert any(matches for found, _ in expected for matches, _ in found)


def test_a_match_in_a_big_body_is_named_and_masked(api, save):
    items = [{"id": number, "title": "green tea"} for number in range(3000)]
    items[2500]["title"] = f"needle {PASSWORD}"
    save(make_flow(reply={"items": items, "password": PASSWORD}))
    [match] = api.masked().page("needle").rows[0].matches
    assert match.path == "response.body.items[2500].title"
    assert match.snippet == f"needle {api.store.vault.label(PASSWORD)}"


def test_a_search_of_a_big_body_masks_only_the_member_that_matches(api, save, monkeypatch):
    items = [{"id": number, "title": "green tea"} for number in range(3000)]
    items[2500]["title"] = f"needle {PASSWORD}"
    save(make_flow(reply={"items": items, "password": PASSWORD}))
    masked = api.masked()
    assert [masked.count(search) for search in ("horse", '~"needle c"')] == [0, 0]
    monkeypatch.setattr(Mask, "flow", lambda mask: pytest.fail("the whole flow was masked"))
    for search in ("needle", "~ne+dle", PASSWORD):
        match = masked.page(f"response.body:{search}").rows[0].matches[0]
        assert match.snippet == f"needle {api.store.vault.label(PASSWORD)}"


@pytest.mark.parametrize(
    ("text", "search"), [("KÖLN 7", "köln"), ("支付成功", "付成"), ("οδός", "ΟΔΌΣ"), ("a😀", "a😀")]
)
def test_an_escaped_match_in_a_big_body_is_found_without_decoding_it(api, save, monkeypatch, text, search):
    items = [{"id": number, "title": "grüner 成 Tee"} for number in range(3000)]
    items[2500]["title"] = text
    save(make_flow(reply=json.dumps({"items": items})))
    assert api.masked().count("körn") == 0
    monkeypatch.setattr(JsonCodec, "decode", lambda *_: pytest.fail("the whole body was decoded"))
    [match] = api.masked().page(f"response.body:{search}").rows[0].matches
    assert (match.path, match.snippet) == ("response.body.items[2500].title", text)


def test_secrets_that_are_looked_up_mask_as_loaded_ones_do(db, store, save, monkeypatch):
    monkeypatch.setattr(vault, "MANY_SECRETS", 20)
    chance = random.Random(3)
    alphabets = ["0123456789abcdef", "AbCdEfGh0123456789+/=", "xQ7%3D%2B", "k9Z:!+", "Qz19éü"]
    tokens = ["".join(chance.choices(chance.choice(alphabets), k=chance.randint(16, 40))) for _ in range(60)]
    save(*(make_flow(headers={"X-Auth-Token": token}) for token in tokens))
    with store.database.write() as connection:  # As a tap of an earlier version saves them.
        connection.execute(update(SECRET).where(SECRET.c.value == tokens[0].encode()).values(anchor=None))
    store.vault.catch_up()
    with Store(db) as other:
        other.vault.catch_up(lazily=True)
        monkeypatch.setattr(vault, "MANY_SECRETS", 10**9)
        assert tokens[1] not in str(vars(other.vault.widespread))
        hidden = 0
        for token in tokens:
            spelled = chance.choice([str, quote, json.dumps, lambda text: quote(quote(text, safe=""))])(token)
            text = f"/a{spelled}z"
            assert Mask(other.vault).text(text) == Mask(store.vault).text(text)
            hidden += spelled not in Mask(other.vault).text(text)
        assert hidden > 40


def test_a_long_job_loads_the_secrets_that_were_left(db, store, save, monkeypatch):
    monkeypatch.setattr(vault, "MANY_SECRETS", 5)
    tokens = [f"{random.Random(number).getrandbits(128):032x}" for number in range(30)]
    for token in tokens:
        save(make_flow(headers={"X-Auth-Token": token}))
    store.vault.catch_up(lazily=True)
    assert not store.vault.widespread
    for _ in range(3):
        Mask(store.vault).text("tea " * 30)
    assert {span.secret for span in store.vault.widespread.find(" ".join(tokens))} == set(tokens)


@pytest.fixture
def ticks():
    """Frames of which an early one holds a password that only a much later one gives away."""
    frames = [f'{{"seq":{number}}}' for number in range(600)]
    frames[20] = frames[599] = f'{{"said":"{PASSWORD}"}}'
    frames[300] = f'{{"name":"password","value":"{PASSWORD}"}}'
    frames[310] = '{"jsonrpc":"2.0","id":1,"error":{"code":7,"message":"no such pair"}}'
    return frames


def test_a_few_frames_of_a_long_socket_read_as_in_the_whole(api, save, ticks):
    save(make_socket(*ticks, sender="server"))
    masked = api.masked()
    whole = masked.detail(1)
    selects = ["messages[20].data", "messages[-1]", "messages[-600]", "messages[18:22].data", "messages[590:]"]
    for select in [*selects, "request.url"]:
        detail = masked.detail(1, select=select, whole=False)
        assert detail.skipped_messages > 500
        assert expression.select(detail.view, select) == whole.flow[select]
    for select in ["length(messages)", "messages[*].data.seq", "[messages[1], messages[400]]", "response_size"]:
        assert expression.select(masked.detail(1, select=select, whole=False).view, select) == whole.flow[select]
    ends = masked.detail(1, whole=False)
    assert ends.skipped_messages
    assert render_flow(ends) == render_flow(whole)
    assert "no such pair" in render_flow(ends)
    assert PASSWORD not in render_flow(ends)


def test_a_socket_is_read_whole_where_any_frame_may_matter(api, save, ticks, configure):
    connect = b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x3c\x00\x00"
    save(make_socket(*ticks, url="wss://a.test/login"), make_socket(connect, *ticks), make_socket(*ticks))
    assert [bool(api.detail(id, whole=False).skipped_messages) for id in (1, 2, 3)] == [False, False, True]
    configure(mask_names="seq")
    assert not api.detail(3, whole=False).skipped_messages


def test_a_big_body_masks_its_url_in_every_listing(api, save):
    padding = "let a=1;" * 8000
    script = {"Content-Type": "text/javascript"}
    telling = make_flow(
        f"https://a.test/{PASSWORD}/a.js", reply_headers=script, reply=f'password="{PASSWORD}";{padding}'
    )
    plain = make_flow(f"https://a.test/{PASSWORD}/b.js", reply_headers=script, reply=padding)
    save(telling, plain)
    masked = api.masked()
    rows = masked.page(sort="oldest").rows
    assert [PASSWORD in row.url for row in rows] == [False, True]
    assert [flow.id for flow in masked._context.light_flows.values()] == [2]
    assert masked.page(sort="oldest").rows == rows
    save(replace(plain, response=telling.response))
    assert not any(PASSWORD in row.url for row in masked.page().rows)


SECRET_PLACES = [
    'password="%s";',
    "fetch('/a?access_token=%s&b=1')",
    '{"passwords":[' + '"",' * 500 + '"%s"]}',
    '{"name":"password","note":"' + "tea " * 300 + '","value":"%s"}',
    "<password>%s</password>",
    "mysql -p%s db",
    "redis://app:%s@db",
    'load("a.%s")',
    'n.p="%s"',
    "kind: Secret\ndata:\n" + "  a: b\n" * 200 + "  c: %s\n",
]


def test_a_url_is_masked_as_in_the_whole_flow_without_judging_every_body(store, monkeypatch):
    monkeypatch.setattr(discovery, "_SLOW_BODY_BYTES", 1)
    secrets = [PASSWORD, TOKEN, "Hunter42", "a b!c&d9", "p%40ss12", "pa\\nss/w0rd", "Grüße-2026", "12345678", TEXTS[-1]]
    in_body = [str, str, quote, quote_plus, html.escape, lambda text: json.dumps(text)[1:-1].replace("/", "\\/")]
    in_body += [lambda text: "".join(f"\\u{ord(letter):04x}" for letter in text)]
    in_body += [lambda text: quote(text).replace("r", "%72").replace("8", "%38")]
    leads = ["", "a", "ab"]
    in_url = [str, quote, quote_plus, str.lower, lambda text: quote(quote(text)), lambda text: "other"]
    in_url += [lambda text, lead=lead: base64.urlsafe_b64encode(f"{lead}{text}!".encode()).decode() for lead in leads]
    chance = random.Random(4)
    hidden = 0
    for _ in range(400):
        secret = chance.choice(secrets)
        body = chance.choice(SECRET_PLACES) % chance.choice(in_body)(secret)
        flow = make_flow(
            f"https://a.test/x{chance.choice(in_url)(secret)}y.js",
            reply_headers={"Content-Type": chance.choice(["text/javascript", "text/html", "application/json"])},
            reply=chance.choice([body, body, json.dumps({"code": body})]),
        )
        shown = Mask(store.vault, flow).url(flow.url)
        assert shown == Mask(store.vault, flow).flow().url, body[-80:]
        hidden += shown != flow.url
    assert 100 < hidden < 350


def test_a_bundle_that_only_names_its_own_address_is_not_judged(api, save, monkeypatch):
    code = 'if(!a.password)go("https://cdn.shop.test/a%20b");' + "let a=1;" * 8000 + 'n.p="/static/"'
    url = "https://app.shop.test/static/main.js"
    save(make_flow(url, reply_headers={"Content-Type": "text/javascript"}, reply=code))
    judged = []
    monkeypatch.setattr(discovery, "find_secrets", lambda text, *_: judged.append(text) or [])
    assert api.masked().page().rows[0].url == url
    assert code not in judged


def test_looking_up_a_label_ends_with_the_time_limit(db, api, save):
    save(make_flow(body={"password": PASSWORD}), make_flow(), make_flow())
    label = api.store.vault.label(PASSWORD)
    with Traffic(Store(db)) as other:
        hurried = other.masked().within(1e-9)
        for ask in (hurried.page, hurried.trace):
            with pytest.raises(NotFoundError, match=r"time ran out .* newest 1 flow\b"):
                ask(label)
        assert other.masked().count(label) == 1


def test_the_steps_of_a_question_share_one_deadline(api, save, monkeypatch):
    save(*(make_flow(reply="needle" + " " * 600_000) for _ in range(6)))
    clock = [0.0]

    def slow_find_matches(*arguments):
        clock[0] += 2
        return find_matches(*arguments)

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(listing, "find_matches", slow_find_matches)
    monkeypatch.setattr(api.store.name_merging, "update", lambda seconds: clock.__setitem__(0, clock[0] + seconds))
    page = api.within(6).page("needle")
    assert (len(page.rows), page.coverage) == (2, Coverage(searched=2, candidates=6))
    assert [row.id for row in api.within(60).page("needle", cursor=page.more).rows] == [4, 3, 2, 1]


def test_a_parameter_does_not_match_the_start_of_a_secret_with_a_question_mark(api, save):
    save(make_flow("https://a.test/a?password=Hunter42?really"))
    save(*(make_flow("https://a.test/a?password=Hunter42") for _ in range(60)))
    assert api.masked().count("url:password=Hunter42") == 60
