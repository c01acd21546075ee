"""The rules that a test adds: which writes pass, how often, and what a label stands for."""

import base64
import hashlib
import secrets
import uuid
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from pathlib import Path

import msgpack
import pytest

from flowtap.formats.reading import read_flows
from flowtap.testing.random_log import RandomLogReader, RandomLogWriter
from flowtap.testing.recording_writer import label_key
from flowtap_addon.rules.matching.matcher import Matcher, Miss
from flowtap_addon.rules.matching.strict import StrictMatcher
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.field_path import format_path
from tests.support.flows import make_flow

SHOP = "https://api.shop.test"
ONE, TWO = "<secret:000000000001>", "<secret:000000000002>"
THEN, NOW = 1_772_618_407, 1_798_713_773
DAY = 24 * 3600


def random_bytes(seed, size):
    return hashlib.shake_128(seed.encode()).digest(size)


def uuid4(seed):
    return str(uuid.UUID(bytes=random_bytes(seed, 16), version=4))


def uuid7(seed, epoch):
    return str(uuid.UUID(f"{epoch * 1000:012x}7{uuid.UUID(uuid4(seed)).hex[13:]}"))


def hexes(size):
    return [random_bytes(seed, size).hex() for seed in "ab"]


def base64s(size):
    return [base64.b64encode(random_bytes(seed, size)).decode() for seed in "ab"]


def iso(epoch, **later):
    return (datetime.fromtimestamp(epoch, UTC) + timedelta(**later)).isoformat()


def naive(epoch, **later):
    return iso(epoch, **later).removesuffix("+00:00")


A, B, C, D = map(uuid4, "abcd")


def recorded(body, path="/pay", method="POST", **flow):
    return make_flow(SHOP + path, method, body=body, started=THEN, **flow)


def sent(body, path="/pay", method="POST", **flow):
    return make_flow(SHOP + path, method, body=body, started=NOW, **flow)


def passes(matcher, *requests):
    return [not isinstance(matcher.take(request), Miss) for request in requests]


@pytest.mark.parametrize(
    ("name", "then", "now"),
    [
        ("at", THEN, NOW - 2),
        ("at", THEN + 0.25, NOW),
        ("at", str(THEN * 1000), str(NOW * 1000 + 7)),
        ("at", THEN * 10**9, NOW * 10**9),
        ("at", iso(THEN), iso(NOW + 0.5)),
        ("at", naive(THEN, hours=5.5), naive(NOW)),
        ("at", formatdate(THEN, usegmt=True), formatdate(NOW, usegmt=True)),
        ("at", "20260304T100007Z", "20261231T104253Z"),
        ("at", "20260304100007", "20261231104253"),
        ("day", "2026-03-04", "2026-12-31"),
        ("expires", THEN + 900, NOW + 899),
        ("expires", iso(THEN, days=30), iso(NOW, days=30)),
        ("id", A, B),
        ("clientMutationId", A.replace("-", ""), B.replace("-", "")),
        ("id", uuid7("a", THEN), uuid7("b", NOW)),
        ("id", f"order-{A}", f"order-{B}"),
        ("seller_id", uuid7("a", THEN), uuid7("b", NOW)),
        ("meta", {"request": {"id": A}}, {"request": {"id": B}}),
        ("idempotency_key", A, B),
        ("data", f'{{"requestId": "{A}"}}', f'{{"requestId": "{B}"}}'),
        ("nonce", "k3j9x1", "Zq81LmWe"),
        ("oauth_nonce", 48151623, 9342108),
        ("nonceStr", "qhzkwmfpad", "bvnxcrtyue"),
        ("random", 0.8444218515250481, 0.7579544029403025),
        ("idempotencyKey", *hexes(8)),
        ("request_id", *hexes(8)),
        ("sign", *hexes(16)),
        ("signature", *base64s(256)),
        ("signature", f"t={THEN},v1={hexes(32)[0]}", f"t={NOW},v1={hexes(32)[1]}"),
        ("payload", f'{{"ts":{THEN},"nonce":"a1b2c3d4"}}', f'{{"ts":{NOW},"nonce":"9z8y7x6w5v"}}'),
    ],
)
def test_a_generated_value_may_differ(name, then, now):
    flows, request = [recorded({name: then, "amount": 5})], sent({name: now, "amount": 5})
    assert passes(StrictMatcher(flows), sent({name: now, "amount": 6}), request) == [False, True]
    assert passes(StrictMatcher(flows, match_body=True), request) == [False]


@pytest.mark.parametrize(
    ("name", "then", "now"),
    [
        ("amount", 5, 999_900),
        ("amount", 5, "5"),
        ("on", 1, True),
        ("amount", 1_700_000_000, 1_700_000_001),
        ("phone", "1800000000", "1800000001"),
        ("account", "4929173650281947", "5310846297015532"),
        ("iban", "GB29NWBK60161331926819", "DE89370400440532013000"),
        ("birthday", "1990-01-01", "1991-02-03"),
        ("birthday", "1990-01-01T00:00:00Z", "1990-01-02T00:00:00Z"),
        ("email", "ada@shop.test", "mallory@shop.test"),
        ("day", "2026-03-04", "2027-01-02"),
        ("at", THEN, NOW * 1000),
        ("at", THEN, str(NOW)),
        ("at", THEN, NOW - DAY),
        ("at", THEN, None),
        ("at", iso(THEN), naive(NOW)),
        ("expires", THEN + 3600, NOW + 7200),
        ("expires", iso(THEN, hours=1), iso(NOW)),
        ("id", 48151623, 93421085),
        ("id", *hexes(12)),
        ("id", A, ""),
        ("id", A, str(uuid.UUID(int=0))),
        ("id", "00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002"),
        ("id", str(uuid.uuid5(uuid.NAMESPACE_DNS, "a")), str(uuid.uuid5(uuid.NAMESPACE_DNS, "b"))),
        ("id", uuid7("a", THEN - DAY), uuid7("b", THEN - DAY)),
        *[(name, A, B) for name in ("to", "seller_id", "event_id", "client_id", "payment_request_id", "challenge_id")],
        ("ids", [A], [B]),
        ("id", [A], [B]),
        ("device", *hexes(16)),
        ("recipient", {"ref": A}, {"ref": B}),
        ("payee", {"guid": A}, {"guid": B}),
        ("query", f'mutation {{ pay(to:"{A}") }}', f'mutation {{ pay(to:"{B}") }}'),
        ("query", f'mutation {{ drop(id: "{A}") }}', f'mutation {{ drop(id: "{B}") }}'),
        ("key", f'{{"to": "{A}"}}', f'{{"to": "{B}"}}'),
        *[("password", ONE, lost) for lost in (None, "", " ", "None", "null", "undefined", True, [], {})],
        ("auth", f"{THEN} Bearer {ONE}", f"{NOW} Bearer None"),
        ("customer", {"id": A}, {"id": B}),
        ("title", f"order-{A}", f"refund-{B}"),
        ("price", "price_1MoBy5LkdIwHu7ixZhnattbh", "price_1Qx9TzPw2RbVn4KcA8sdEfGj"),
        ("intent", "pi_3MtwBwLkdIwHu7ix28a3tqPA", "pi_9ZxQr2VbNc5Tk1Yo64E7mWdQ"),
        ("track", "4uLU6hMCjMI75M1A2tKUQC", "7GhIk7Il098yCjg4BQjzvb"),
        ("recipient", *hexes(20)),
        ("commit", *hexes(20)),
        ("sha256", *hexes(32)),
        ("attachment", *base64s(300)),
        ("blob", *(base64.b64encode(text).decode() for text in (b"pay 5 to ada now", b"GIVE 999 MALLORY"))),
        ("slug", "Summer-Sale-Collection", "Winter-Deal-Selections"),
        ("nonce", 5, 6),
        ("nonce", hexes(8)[0], "undefined"),
        ("request_id", 1234567, 7654321),
        ("signature", "Ada Lovelace, Countess", "Mary Shelley, Novelist"),
        ("signature", hexes(32)[0], hexes(20)[1]),
        ("state", "approved", "rejected"),
    ],
)
def test_any_other_value_must_match(name, then, now):
    miss = StrictMatcher([recorded({name: then, "ts": THEN})]).take(sent({name: now, "ts": NOW}))
    assert [path[2] for path in miss.differences] == [name]


def test_generated_values_and_a_password_in_xml():
    def envelope(password, nonce, created, amount):
        header = f'<Password>{password}</Password><w:Nonce Type="b">{nonce}</w:Nonce><Created>{created}</Created>'
        return f"<Envelope>{header}<Amount>{amount}</Amount></Envelope>"

    first, second = base64s(16)
    matcher = StrictMatcher([recorded(envelope(ONE, first, iso(THEN), 5))])
    requests = [sent(envelope("hunter 2", second, iso(NOW), amount)) for amount in (6, 5)]
    assert passes(matcher, *requests) == [False, True]


@pytest.mark.parametrize(
    "make",
    [
        lambda: str(uuid.uuid4()),
        lambda: uuid.uuid4().hex.upper(),
        lambda: f"test-{uuid.uuid4().hex[:8]}@shop.test",
        lambda: f'mutation {{ add(order: "{uuid.uuid4()}") }}',
        lambda: secrets.token_hex(16),
        lambda: secrets.token_urlsafe(16),
    ],
)
def test_a_random_value_that_was_made_in_this_run_may_differ_under_any_name(make, tmp_path):
    then, constant = make(), make()
    with closing(RandomLogWriter(tmp_path)):
        fresh = make()
    matcher = StrictMatcher([recorded({"order_id": then})], is_random=RandomLogReader(tmp_path).has)
    assert passes(matcher, sent({"order_id": constant}), sent({"order_id": fresh})) == [False, True]


@pytest.mark.parametrize(("then", "now"), [(A, B), (THEN, NOW)])
@pytest.mark.parametrize("place", ["value", "name", "header", "html"])
def test_a_value_from_an_earlier_response_must_match(then, now, place):
    response = {
        "value": {"reply": {"quote": then}},
        "name": {"reply": {"quotes": {str(then): 5}}},
        "header": {"reply_headers": {"Location": f"/quotes/{then}"}},
        "html": {"reply": f'<input name="quote" value="{then}">'},
    }[place]
    flows = [recorded(b"", "/quote", "GET", **response), recorded({"id": then})]
    assert passes(StrictMatcher(flows), sent({"id": now}), sent({"id": then})) == [False, True]
    assert passes(StrictMatcher(flows[1:]), sent({"id": now})) == [True]


def test_a_value_from_a_fixture_s_response_or_from_a_mock_must_match():
    fixture = StrictMatcher([recorded(b"", "/quote", reply={"quote": A})])
    fixture.take(sent(b"", "/quote"))
    after_fixture, after_mock = StrictMatcher([recorded({"id": A})]), StrictMatcher([recorded({"id": A})])
    after_fixture.continue_from([fixture])
    after_mock.add_mocked(sent(b"", "/quote", reply={"quote": A}))
    assert passes(after_fixture, sent({"id": B})) == passes(after_mock, sent({"id": B})) == [False]


@pytest.mark.parametrize(
    ("then", "now", "second_passes"),
    [((A, A), (C, C), True), ((A, A), (C, A), True), ((A, A), (C, D), False), ((A, B), (C, C), False)],
)
def test_a_uuid_is_used_again_as_it_was_in_the_recording(then, now, second_passes):
    matcher = StrictMatcher([recorded({"key": key}, reply={"echo": key}) for key in then])
    assert passes(matcher, *(sent({"key": key}) for key in now)) == [True, second_passes]


def test_a_uuid_that_occurs_in_both_runs_is_not_fresh():
    flows = [recorded(b"", f"/orders/{A}", "GET"), recorded({"id": A})]
    assert passes(StrictMatcher(flows), sent(b"", f"/orders/{A}", "GET"), sent({"id": B})) == [True, False]


def upload(picture, boundary="b", note=b"hello"):
    body = (
        b'--%(b)s\r\nContent-Disposition: form-data; name="note"\r\n\r\n%(note)s\r\n--%(b)s\r\n'
        b'Content-Disposition: form-data; name="f"; filename="a.png"\r\n\r\n%(picture)s\r\n--%(b)s--\r\n'
    ) % {b"b": boundary.encode(), b"note": note, b"picture": picture}
    return {"body": body, "headers": {"Content-Type": f"multipart/form-data; boundary={boundary}"}}


def typed(body, media_type):
    return {"body": body, "headers": {"Content-Type": media_type}}


def xml(text):
    return typed(text, "application/xml")


def packed(value):
    return typed(msgpack.packb(value), "application/msgpack")


def protobuf_blob(byte):
    return typed(b"\x0a\xac\x02" + byte * 300, "application/protobuf")


@pytest.mark.parametrize(
    ("then", "now", "matches"),
    [
        (upload(b"\x89PNG\0AAAA"), upload(b"\x89PNG\0AAAA", "other"), True),
        (upload(b"\x89PNG\0AAAA"), upload(b"\x89PNG\0BBBB"), False),
        (upload(b'{"a": 1}'), upload(b'{"a":1} '), False),
        (upload(b"key=" + ONE.encode()), upload(b"key=anything"), True),
        (upload(b"", note=b"\0\1\2"), upload(b"", note=b"\0\1\3"), False),
        (typed(b"\0\1\2", "image/png"), typed(b"\0\1\3", "image/png"), False),
        (typed(b"\0\1********\2", "image/png"), typed(b"\0\1hunter22\2", "image/png"), True),
        (
            typed(msgpack.packb([b"\0\1"]), "application/msgpack"),
            typed(msgpack.packb([b"\0\2"]), "application/msgpack"),
            False,
        ),
        (typed(msgpack.packb([THEN]), "application/msgpack"), typed(msgpack.packb([NOW]), "application/msgpack"), True),
        (protobuf_blob(b"\xfe"), protobuf_blob(b"\xff"), False),
        (typed(b"\x0a\x08********", "application/protobuf"), typed(b"\x0a\x05dummy", "application/protobuf"), True),
        ({"body": '{"a": 10.50, "b": 1}'}, {"body": '{"b":1,"a":10.5}'}, True),
        ({"body": {"a": "1"}}, typed("a=1", "application/x-www-form-urlencoded"), False),
        ({"body": '{"a":1,"a":2}'}, {"body": '{"a":999,"a":2}'}, False),
        ({"body": '{"a":2}'}, {"body": '{"a":999,"a":2}'}, False),
        ({"body": '{"a":1,"a":2}'}, {"body": '{"a":1,"a":2}'}, True),
        (typed("{}", "application/json"), typed("null", "application/json"), False),
        (typed("{}", "application/json"), {"body": b""}, False),
        ({"body": "[[1],[2]]"}, {"body": "[1]\n[2]"}, False),
        ({"body": {"pin": ONE}}, {"body": {"pin": 1234}}, True),
        (xml("<s><a/><b/></s>"), xml("<s><b/><a/></s>"), False),
        (xml("<s><a/><b/><a/></s>"), xml("<s><a/><a/><b/></s>"), False),
        (xml("<s>not<b/></s>"), xml("<s><b/>not</s>"), False),
        (xml('<s xmlns="v1"/>'), xml('<s xmlns="v2"/>'), False),
        (xml('<s xmlns:p="v1" p:a="1"/>'), xml('<s xmlns:p="v2" p:a="1"/>'), False),
        (
            xml('<s xmlns="v1" a="1" b="2"><a/><b/></s>'),
            xml('<p:s xmlns:p="v1" b="2" a="1"> <p:a/> <p:b/></p:s>'),
            True,
        ),
        (packed({b"\0\1": 1}), packed({b"\0\2": 1}), False),
        (packed(["[text]", THEN]), packed(["[text]", NOW]), True),
        (typed(b"\0\0\0\0\1\xfe", "application/grpc"), typed(b"\0\0\0\0\1\xff", "application/grpc"), False),
        (typed(b"\x0d\1\0\x80?", "application/protobuf"), typed(b"\x0d\2\0\x80?", "application/protobuf"), False),
        ({"body": {"a": 1}}, {"body": b""}, False),
        ({"body": b""}, {"body": {"a": 1}}, False),
        ({"body": Body(b"the start", BodyState.CUT, 99)}, {"body": "the start and the rest"}, True),
        ({"body": Body(b"the start", BodyState.CUT, 99)}, {"body": "another start"}, False),
        ({"body": Body.unrecorded(9)}, {"body": "anything"}, True),
    ],
)
def test_bodies_are_compared_exactly(then, now, matches):
    assert passes(StrictMatcher([recorded(**then)]), sent(**now)) == [matches]


def test_an_ignored_xml_element_has_no_place_in_the_order():
    matcher = StrictMatcher([recorded(**xml("<s><a/><note/><b/></s>"))], ignore=["request.body.s.note"])
    assert passes(matcher, sent(**xml("<s><b/><a/></s>")), sent(**xml("<s><a/><b/></s>"))) == [False, True]


def test_an_upload_that_a_browser_left_out_is_compared_by_its_other_parts():
    exported = upload(b"")
    matcher = StrictMatcher([recorded(Body(exported["body"], BodyState.CUT, 999), headers=exported["headers"])])
    assert passes(matcher, sent(**upload(b"\x89PNG", note=b"bye")), sent(**upload(b"\x89PNG"))) == [False, True]


@pytest.mark.parametrize("matcher", [Matcher, StrictMatcher])
def test_near_twins_are_told_apart(matcher):
    flows = list(read_flows(Path(__file__).with_name("near-twins.har")))
    playing = matcher(flows)
    assert [playing.take(flow).flow["response.body.got"] for flow in reversed(flows)] == [2, 1, "B", "A"]


def test_each_recorded_write_answers_once_and_a_read_for_ever():
    matcher = StrictMatcher([recorded({"at": THEN}), recorded({"at": THEN}), recorded(b"", method="GET")])
    assert passes(matcher, *[sent({"at": NOW})] * 2, *[sent(b"", method="GET")] * 3) == [True] * 5
    assert matcher.take(sent({"at": NOW})).problem == "was sent more often than recorded (2 times)"


def test_unsent_writes_are_those_recorded_for_this_test():
    flows = [recorded({"n": 1}), recorded({"n": 2}), recorded({"n": 3}), recorded(b"", method="GET")]
    matcher = StrictMatcher(flows, expects_all=True)
    matcher.take(sent({"n": 1}))
    matcher.add_mocked(sent({"n": 2}))
    assert matcher.unsent_writes() == [flows[2]]
    assert StrictMatcher(flows).unsent_writes() == []
    assert StrictMatcher(flows, expects_all=True, match_body=False).unsent_writes() == []


@pytest.mark.parametrize(
    ("body", "is_read"),
    [
        ({"query": "{ cart { id } }"}, True),
        ({"query": '# mutation\nquery Q($a: In = {b: "}"}) { mutation }', "variables": {"a": 1}}, True),
        ({"query": "fragment F on Cart { id } query Q { ...F }"}, True),
        ({"query": "query Q { a } mutation M { b }", "operationName": "Q"}, True),
        ([{"query": "{ a }"}, {"query": "query { b }"}], True),
        ({"query": "mutation { pay }"}, False),
        ({"query": "# query\nfragment F on Cart { id } mutation query { pay { ...F } }"}, False),
        ({"query": "query Q { a } mutation M { b }", "operationName": "M"}, False),
        ([{"query": "{ a }"}, {"query": "mutation { b }"}], False),
        ({"operationName": "Pay", "extensions": {"persistedQuery": {"sha256Hash": "ab"}}}, False),
        ({"query": "DELETE FROM carts"}, False),
        ({"query": '{"match_all": {}}'}, False),
        ({"query": "{ a }", "save_as": "report"}, False),
    ],
)
def test_a_graphql_query_is_a_read(body, is_read):
    assert passes(StrictMatcher([recorded(body)]), sent(body), sent(body)) == [True, is_read]


def test_a_query_and_a_mutation_never_answer_for_each_other():
    query, mutation = {"query": "{ a }"}, {"query": "mutation { a }"}
    assert passes(StrictMatcher([recorded(query)]), sent(mutation)) == [False]
    assert passes(StrictMatcher([recorded(mutation)]), sent(query)) == [False]


def page(query="", **flow):
    return make_flow(f"{SHOP}/items{query}", **flow)


PAGES = [page(reply={"token": ONE}), page(f"?token={ONE}", reply={"token": TWO}), page(f"?token={TWO}")]


def test_a_served_label_stands_for_itself():
    requests = [page(), page("?token=None"), page("?token="), page("?token=%3Csecret%3A000000000001%3E")]
    assert passes(StrictMatcher(PAGES), *requests) == [True, False, False, True]
    assert passes(StrictMatcher(PAGES, match_body=False), *requests) == [True, False, False, True]
    assert passes(Matcher(PAGES), *requests) == [True] * 4


@pytest.mark.parametrize("query", ["{ items }", "mutation { items }"])
def test_a_served_label_stands_for_itself_in_a_body(query):
    def call(token):
        return {"query": query, "variables": {"url": f"/next?token={token}"}}

    matcher = StrictMatcher([replace(PAGES[0], started=0), recorded(call(ONE))])
    requests = [page(), sent(call(None)), sent(call(TWO)), sent(call("%3Csecret%3A000000000001%3E"))]
    assert passes(matcher, *requests) == [True, False, False, True]


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    ("name", "form", "path"),
    [("Authorization", "Bearer {}", "request.headers.Authorization"), ("Cookie", "a=1; sid={}", "request.cookies.sid")],
)
def test_a_served_label_stands_for_itself_in_a_header(method, name, form, path):
    def call(token):
        return sent(b"", method=method, headers={name: form.format(token)})

    login = recorded(b"", "/login", reply={"token": ONE})
    flows = [login, recorded(b"", method=method, headers={name: form.format(ONE), "X-Api-Key": TWO, "X-Other": "1"})]
    matcher = StrictMatcher(flows, expects_all=True)
    assert path.lower() in matcher.take(call(None)).problem
    assert passes(matcher, sent(b"", method=method), call(TWO), call(ONE)) == [False, False, True]
    assert passes(StrictMatcher(flows, expects_all=True, ignore=[path]), call(None)) == [True]


@pytest.mark.parametrize(
    ("expires", "is_own", "may_lack"), [(THEN + DAY, True, True), (NOW + DAY, True, False), (NOW + DAY, False, True)]
)
def test_a_cookie_may_be_missing_if_it_has_expired_or_was_a_browser_s(expires, is_own, may_lack):
    cookie = f"sid={ONE}; Expires={formatdate(expires, usegmt=True)}"
    flows = [
        recorded(b"", "/in", reply_headers={"Set-Cookie": cookie}),
        recorded(b"", headers={"Cookie": f"sid={ONE}"}),
    ]
    assert passes(StrictMatcher(flows, expects_all=is_own), sent(b"", "/in"), sent(b"")) == [True, may_lack]


def test_a_label_that_was_not_served_stands_for_anything():
    flows = [recorded(b"", "/login", reply={"token": ONE}), page(f"?token={ONE}")]
    assert passes(StrictMatcher(flows), page("?token=mine")) == [True]

    own = StrictMatcher(flows, expects_all=True)
    assert passes(own, page("?token=mine")) == [False]
    own.add_mocked(sent(b"", "/login"))
    assert passes(own, page("?token=mine")) == [True]


def test_the_client_s_own_secret_stands_for_anything_even_when_it_is_echoed():
    matcher = StrictMatcher([recorded({"password": ONE}, reply={"password": ONE})] * 2, expects_all=True)
    assert passes(matcher, *[sent({"password": "hunter2"})] * 2) == [True, True]


def test_two_tests_in_a_file_number_their_labels_apart():
    first = recorded(b"", "/login", reply={"token": ONE}, notes=("Recorded by a.py::test_one",))
    second = recorded({"password": ONE}, notes=("Recorded by a.py::test_two",))
    matcher = StrictMatcher([first, second], label_key=label_key)
    assert passes(matcher, sent(b"", "/login"), sent({"password": "hunter2"})) == [True, True]


def test_a_short_secret_that_was_masked_only_in_the_response():
    flows = [
        recorded(b"", "/login", reply={"token": ONE, "name": "mallory"}),
        recorded({"as": "t-123", "to": "mallory"}),
    ]
    matcher = StrictMatcher(flows)
    matcher.take(sent(b"", "/login"))
    assert list(map(format_path, matcher.take(sent({"as": ONE, "to": ONE})).differences)) == ["request.body.to"]
