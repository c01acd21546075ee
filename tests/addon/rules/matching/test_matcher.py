"""Which recorded flow answers a request."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtap_addon.rules.matching.matcher import Matcher, Miss
from flowtap_store.errors import UsageError
from flowtap_store.model.body import Body
from flowtap_store.model.field_path import format_path
from tests.support.flows import make_flow

SHOP = "https://api.shop.test"
ONE, TWO = "<secret:000000000001>", "<secret:000000000002>"


def get(target, status=200, **flow):
    return make_flow(SHOP + target, status=status, **flow)


def post(body, status=200, **flow):
    return make_flow(f"{SHOP}/cart", "POST", status, body=body, **flow)


def answers(matcher, *requests):
    return [None if isinstance(found := matcher.take(sent), Miss) else found.flow.status for sent in requests]


@pytest.mark.parametrize(
    ("recorded", "sent", "matches"),
    [
        (f"{SHOP}/a?x=1&y=2&x=3", f"{SHOP}/a?x=3&y=2&x=1", True),
        (f"{SHOP}/caf%C3%A9?q=a+b", "https://API.shop.test:443/café?q=a%20b", True),
        (f"{SHOP}#top", f"{SHOP}/?", True),
        (f"{SHOP}/a?x=1", f"{SHOP}/a?x=2", False),
        (f"{SHOP}/a?x=1", f"{SHOP}/a?x=1&x=1", False),
        (f"{SHOP}/a", f"{SHOP}/a?x=", False),
        (f"{SHOP}/a", f"{SHOP}/A", False),
        (f"{SHOP}/a%2Fb", f"{SHOP}/a/b", False),
        (f"{SHOP}/a%2Fb", f"{SHOP}/a%2fb", True),
        (f"{SHOP}/a", f"{SHOP}:8443/a", False),
        (f"{SHOP}/a", "http://api.shop.test/a", False),
        (f"{SHOP}/a?key={ONE}", f"{SHOP}/a?key=anything", True),
        (f"{SHOP}/a?key={ONE}", f"{SHOP}/a?key=%3Csecret%3A000000000001%3E", True),
        (f"{SHOP}/a?key={ONE}", f"{SHOP}/a", False),
        (f"{SHOP}/bot{ONE}/send", f"{SHOP}/bot123:abc/send", True),
        (f"{SHOP}/bot{ONE}/send", f"{SHOP}/bot123:abc/delete", False),
        (f"{SHOP}/reset/{ONE}", f"{SHOP}/reset/abc/confirm", False),
        (f"https://{ONE}:{TWO}@api.shop.test/a", f"{SHOP}/a", True),
    ],
)
def test_urls(recorded, sent, matches):
    assert answers(Matcher([make_flow(recorded)]), make_flow(sent)) == [200 if matches else None]


def test_repeats_come_in_recorded_order_and_the_last_stays():
    matcher = Matcher([get("/job", 200, started=3), get("/job", 201, started=1), get("/job", 202, started=2)])
    assert answers(matcher, *[get("/job")] * 4) == [201, 202, 200, 200]


def test_the_order_of_a_repeated_name_chooses_among_candidates():
    matcher = Matcher([get("/a?sort=x&sort=y&n=1", 201), get("/a?sort=y&sort=x&n=1", 202)])
    assert answers(matcher, get("/a?n=1&sort=y&sort=x"), get("/a?n=1&sort=x&sort=y")) == [202, 201]


def test_the_body_chooses_among_candidates():
    matcher = Matcher([post({"sku": "a", "n": 1, "nonce": 1}, 201), post({"sku": "b", "n": 1, "nonce": 2}, 202)])
    sent = [post({"nonce": 9, "n": 1, "sku": "b"}), post({"sku": "a", "n": 1, "nonce": 1}), post({"sku": "b"})]
    assert answers(matcher, *sent) == [202, 201, 202]


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("a=1&b=2", "b=3&a=1", "application/x-www-form-urlencoded"),
        (b"\x00\x01\x02", b"\x00\x01\x03", "application/octet-stream"),
        ("<a>1</a>", "<a>2</a>", "text/xml"),
        ('{"on": 1}', '{"on": true}', "application/json"),
    ],
)
def test_every_kind_of_body_chooses(first, second, kind):
    headers = {"Content-Type": kind}
    matcher = Matcher([post(first, 201, headers=headers), post(second, 202, headers=headers)])
    assert answers(matcher, post(second, headers=headers), post(first, headers=headers)) == [202, 201]


def test_a_body_has_to_match_only_on_request():
    recorded, sent = [post({"sku": "a", "pin": ONE})], post({"sku": "b", "pin": 1234})
    assert Matcher(recorded).take(sent).differences == [("request", "body", "sku")]
    assert answers(Matcher(recorded, match_body=True), sent, post({"sku": "a", "pin": 1234})) == [None, 200]
    assert answers(Matcher([post(Body.unrecorded(9))], match_body=True), sent) == [200]


def test_a_label_that_the_app_sends_back_finds_its_own_flow():
    matcher = Matcher([get(f"/me?token={ONE}", 201), get(f"/me?token={TWO}", 202)])
    assert answers(matcher, get(f"/me?token={TWO}"), get(f"/me?token={ONE}")) == [202, 201]


def test_a_304_is_kept_for_a_client_that_has_a_copy():
    matcher = Matcher([get("/logo", 304), get("/logo", 200)])
    assert answers(matcher, get("/logo"), get("/logo", headers={"If-None-Match": "x"})) == [200, 304]


def test_ignored_fields_do_not_count():
    def order(host, stamp, sku):
        body = {"meta": {"at": stamp}, "items": [{"id": stamp, "sku": sku}]}
        return make_flow(f"{host}/order?ts={stamp}", "POST", body=body)

    ignore = ["request.host", "query.ts", "request.body.meta", "request.body.items[*].id"]
    matcher = Matcher([order(SHOP, 1, "a")], ignore=ignore, match_body=True)
    assert answers(matcher, order("http://localhost:9", 2, "a"), order(SHOP, 1, "b")) == [200, None]


@pytest.mark.parametrize("path", ["", "ts", "response.body.id", "request.body[?x]"])
def test_a_path_that_could_ignore_nothing_is_refused(path):
    with pytest.raises(UsageError, match="Cannot ignore"):
        Matcher(ignore=[path])


@pytest.mark.parametrize(
    ("sent", "nearest", "differences"),
    [
        (get("/items?page=2&size=9"), "/items?page=1&size=9", ["request.query.page"]),
        (get("/orders/8"), "/orders/7", ["request.path"]),
        (make_flow(f"{SHOP}/orders/7", "DELETE"), "/orders/7", ["request.method"]),
    ],
)
def test_a_miss_names_the_nearest_request(sent, nearest, differences):
    miss = Matcher([get("/items?page=1"), get("/items?page=1&size=9"), get("/orders/7")]).take(sent)
    assert (miss.nearest.url, list(map(format_path, miss.differences))) == (SHOP + nearest, differences)


@given(st.lists(st.tuples(st.text("ab", max_size=3), st.text("ab", max_size=3)), min_size=1), st.text("ab", max_size=3))
def test_a_text_matches_itself_however_it_was_masked(pieces, end):
    masked = "".join(plain + ONE for plain, _ in pieces) + end
    raw = "".join(plain + secret for plain, secret in pieces) + end
    assert answers(Matcher([post({"x": masked})], match_body=True), post({"x": raw})) == [200]
