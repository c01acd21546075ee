import io
import json
import random
from collections import Counter
from dataclasses import replace
from itertools import batched, islice, product

import pytest

import flowtap
from flowtap_store.db import buckets, name_merging, routes, settled_names
from flowtap_store.db.known_names import KnownNames
from flowtap_store.db.store import Store
from flowtap_store.db.writer import Writer
from flowtap_store.filter import attributes
from flowtap_store.model.flow import Source
from tests.support.flows import make_flow

NAMES = ("ada", "grace", "alan")
PROFILE = {"bio": "…", "karma": 3}
OK = {"ok": True}
HTML = {"Content-Type": "text/html"}


def call(path, reply=PROFILE, method="GET", status=200, **more):
    return make_flow(f"https://shop.test{path}", method, status, reply=reply, **more)


def calls(template, names=NAMES, *args, **more):
    return [call(template.format(name), *args, **more) for name in names]


def endpoints(api):
    return {group.key[0].replace(" shop.test", " "): group.count for group in api.summarize().groups}


PROFILES = calls("/profiles/{}")
MERGED = {
    "names": (PROFILES, {"GET /profiles/{id}": 3}),
    "two that the responses repeat": (
        [call(f"/profiles/{name}", {"name": name.title()}) for name in NAMES[:2]],
        {"GET /profiles/{id}": 2},
    ),
    "nested": (calls("/profiles/{}/posts", NAMES, [{"title": "…"}]), {"GET /profiles/{id}/posts": 3}),
    "two in a row": (
        [*calls("/repos/{}", ["psf/requests", "pallets/flask", "encode/httpx"]), call("/repos/psf/black/issues", [])],
        {"GET /repos/{id}/{id}": 3, "GET /repos/{id}/{id}/issues": 1},
    ),
    "what every name has": (
        [*calls("/profiles/{}/fans"), *calls("/profiles/{}/idols"), *calls("/profiles/{}/friends")],
        {f"GET /profiles/{{id}}/{part}": 3 for part in ("fans", "idols", "friends")},
    ),
    "pages": (
        calls("/news/{}", ["rain-at-last", "cats", "a-long-day"], "<p>", reply_headers=HTML),
        {"GET /news/{id}": 3},
    ),
    "pages beside a feed": (
        [*calls("/news/{}", ["rain-at-last", "cats", "a-long-day"], "<p>", reply_headers=HTML), call("/news/digest")],
        {"GET /news/{id}": 3, "GET /news/digest": 1},
    ),
    "a route beside empty responses": (
        [*PROFILES, *calls("/profiles/{}", ["bob", "eve"], {}), call("/profiles/nearby", {"near": []})],
        {"GET /profiles/{id}": 5, "GET /profiles/nearby": 1},
    ),
    "a handful after any word": (
        calls("/weather/{}", ["oslo", "rome", "lima", "kyiv", "bern"]),
        {"GET /weather/{id}": 5},
    ),
    "at the root": ([call(f"/{name}", {"login": name}) for name in NAMES], {"GET /{id}": 3}),
    "beside ids": (calls("/profiles/{}", ["17", "ada", "grace"]), {"GET /profiles/{id}": 3}),
    "optional fields": (
        [*PROFILES[:2], call("/profiles/alan", {"bio": None, "karma": 1, "site": "…"})],
        {"GET /profiles/{id}": 3},
    ),
    "failures and other methods": (
        [*PROFILES, call("/profiles/nobody", {"error": 1}, status=404), call("/profiles/ada", OK, "POST")],
        {"GET /profiles/{id}": 4, "POST /profiles/{id}": 1},
    ),
    "routes beside names": (
        [
            *PROFILES,
            call("/profiles/me"),
            call("/profiles/nearby", {"error": 1}, status=400),
            call("/profiles/nearby", [PROFILE]),
            call("/profiles/invite", OK, "POST"),
        ],
        {"GET /profiles/{id}": 3, "GET /profiles/me": 1, "GET /profiles/nearby": 2, "POST /profiles/invite": 1},
    ),
}
RESOURCES = ("users", "orders", "cart", "products", "checkout", "profile")
DISTINCT = {
    "two": PROFILES[:2],
    "resources": calls("/api/{}", RESOURCES, OK),
    "resources at the root": calls("/{}", RESOURCES, OK),
    "resources that only acknowledge": calls("/store/{}", ["cart", "billing", "stock", "profile", "wishlist"], OK),
    "empty lists of one user": calls("/user/{}", ["orders", "repos", "teams", "emails", "keys"], []),
    "resources with ids": calls("/api/v1/{}/list", RESOURCES, []),
    "resources that name their type": [call(f"/v2/{name}", {"type": name}) for name in ("users", "orders", "carts")],
    "unlike responses": [call(f"/reports/{name}", {"code": 0, "data": {name: 1}}) for name in NAMES],
    "an outage": calls("/shop/{}", ["cart", "checkout", "profile", "basket", "home"], OK, status=503),
    "commands": calls("/orders/{}", ["pay", "ship", "refund"], OK, "POST"),
    "methods": calls("/orders/{}", ["getAll", "list_open", "get-last", "get-first", "get-next"]),
    "grpc": calls(
        "/shop.Carts/{}", ["Pay", "Ship", "Refund"], OK, "POST", headers={"Content-Type": "application/grpc"}
    ),
    "files": [*calls("/scripts/{}.js"), *calls("/locales/{}.json"), *calls("/images/{}.png", NAMES, b"\x89PNG")],
    "pages of a site": calls(
        "/{}", ["about", "terms-of-use", "how-it-works", "why-choose-us"], "<p>", reply_headers=HTML
    ),
}


@pytest.mark.parametrize(("flows", "expected"), MERGED.values(), ids=MERGED)
def test_names_merge_by_their_siblings(api, save, flows, expected):
    save(*flows)
    assert endpoints(api) == expected


@pytest.mark.parametrize("flows", DISTINCT.values(), ids=DISTINCT)
def test_distinct_resources_do_not(api, save, flows):
    save(*flows)
    assert len(endpoints(api)) == len(flows)


@pytest.mark.parametrize("case", ["routes beside names", "failures and other methods", "two in a row"])
def test_the_order_of_arrival_does_not_count(api, store, case):
    flows, expected = MERGED[case]
    capture = store.captures.open(Source.TAP, "test", key="test")
    for host, ordered in enumerate([flows, flows[::-1], random.Random(1).sample(flows, len(flows))]):
        for flow in ordered:
            request = replace(flow.request, url=flow.url.replace("shop.test", f"h{host}.test"))
            store.save(capture, [replace(flow, key=f"{host} {flow.key}", request=request)])
            groups = api.summarize(f"host:h{host}").groups
        assert {group.key[0].replace(f"h{host}.test", ""): group.count for group in groups} == expected


def test_an_endpoint_as_printed_lists_exactly_its_flows(api, save):
    save(*MERGED["routes beside names"][0], *calls("/profiles/{}/posts", NAMES, []))
    masked = api.masked()
    for group in masked.summarize().groups:
        filter = masked.parse_filter(f'endpoint:"{group.key[0]}"')
        assert masked.count(filter) == group.count == sum(map(filter.matches, masked.flows()))
    assert masked.count("path:/profiles/{id}") == 6
    assert masked.count("path:ada") == 2
    assert masked.count("path:grace") == 2


def test_describe_compare_and_openapi_agree(api, save):
    save(*calls("/profiles/{}", NAMES * 2), *calls("/profiles/{}", ["bob", "eve"], {"error": 1}, status=500))
    assert api.describe("path:/profiles").endpoint == "GET shop.test/profiles/{id}"
    assert api.compare("path:ada", "path:grace").endpoints == ["GET shop.test/profiles/{id}"]
    out = io.BytesIO()
    api.export("", "openapi", out)
    [(path, methods)] = json.loads(out.getvalue())["paths"].items()
    assert path == "/profiles/{profileId}"
    assert methods["get"]["parameters"][0]["schema"] == {"type": "string"}


def test_a_settled_endpoint_takes_new_names_but_no_routes(api, store, save, monkeypatch):
    monkeypatch.setattr(settled_names, "SETTLED_FLOWS", 10)
    monkeypatch.setattr(routes, "_BUCKETS_PER_ROUND", 8)
    save(*calls("/profiles/{}", [first + second for first in "klmno" for second in ("ara", "ene", "ili", "oto")]))
    assert endpoints(api) == {"GET /profiles/{id}": 20}
    save(call("/profiles/zoe"), call("/profiles/nearby", [PROFILE]))
    assert endpoints(api) == {"GET /profiles/{id}": 21, "GET /profiles/nearby": 1}
    assert sorted(store.bucket_counts(Source.TAP).values()) == [1, 21]


def many_names(count):
    return ["".join(letters) for letters in islice(product("bdklm", "aeiou", "lmnrt", "aeio"), count)]


def saved_endpoints(store):
    counts = Counter()
    for bucket, flows in store.bucket_counts(Source.TAP).items():
        counts[f"{bucket.method} {bucket.endpoint}"] += flows
    return counts


@pytest.fixture
def moved(monkeypatch):
    """The ids of the flows that were moved between buckets. Savers judge a host after 25 new routes."""
    ids = []
    move_flows = name_merging._move_flows

    def noting(database, connection, some_ids, targets):
        ids.extend(some_ids)
        move_flows(database, connection, some_ids, targets)

    monkeypatch.setattr(name_merging, "_move_flows", noting)
    monkeypatch.setattr(settled_names, "ROUTES_WORTH_JUDGING", 25)
    return ids


def test_a_tap_moves_only_the_first_flows_of_an_endpoint(store, moved):
    writer = Writer(store, Source.TAP, "tap")
    for names in batched(many_names(300), 30):
        for flow in [*calls("/profiles/{}", names[1:]), call(f"/profiles/{names[0]}", {"error": 1}, status=404)]:
            writer.submit(flow)
        assert writer.flush()
    writer.close()
    assert saved_endpoints(store) == {"GET /profiles/{id}": 300}
    assert len(moved) <= 30


def test_a_few_busy_names_are_merged_as_they_are_saved(store, save, moved, monkeypatch):
    monkeypatch.setattr(settled_names, "SETTLED_FLOWS", 30)
    for _ in range(5):
        save(*calls("/profiles/{}", NAMES * 10))
    assert saved_endpoints(store) == {"GET /profiles/{id}": 150}
    assert len(moved) == 30


def test_an_upgrade_moves_only_the_first_flows_of_an_endpoint(db, save, moved, monkeypatch):
    save(*calls("/profiles/{}", many_names(120)))
    moved.clear()
    monkeypatch.setattr(buckets, "DERIVED_VERSION", buckets.DERIVED_VERSION + 1)
    monkeypatch.setattr("flowtap_store.db.derivation._IDS_PER_READ", 30)
    with flowtap.open(db) as later:
        assert endpoints(later) == {"GET /profiles/{id}": 120}
    assert len(moved) == 30


def test_a_saver_learns_the_names_that_another_process_has_merged(api, store, save, moved):
    names = many_names(200)
    save(*calls("/profiles/{}", names[:24]))
    assert endpoints(api) == {"GET /profiles/{id}": 24}
    with Store(store.database.location_with_password) as other:
        capture = other.captures.open(Source.TAP, "other", key="other")
        for some in batched(names[24:], 25):
            other.save(capture, calls("/profiles/{}", some))
    assert saved_endpoints(store) == {"GET /profiles/{id}": 200}
    assert len(moved) == 24 + 25


def test_a_tap_goes_on_if_merging_fails(store, moved, monkeypatch):
    monkeypatch.setattr(name_merging, "find_names", lambda *_: 1 / 0)
    writer = Writer(store, Source.TAP, "tap")
    for names in batched(many_names(60), 30):
        for flow in calls("/profiles/{}", names):
            writer.submit(flow)
        assert writer.flush()
    writer.close()
    assert len(saved_endpoints(store)) == 60


def test_a_tap_saves_flows_between_the_hosts_that_it_judges(store, moved, monkeypatch):
    monkeypatch.setattr(name_merging, "_SECONDS_WHILE_SAVING", -1)
    capture = store.captures.open(Source.TAP, "test", key="test")
    store.save(
        capture, [make_flow(f"https://{host}.test/profiles/{name}") for host in "abc" for name in many_names(30)]
    )
    for hosts in (1, 2, 3):
        assert len(moved) == 30 * hosts
        store.name_merging.keep_up()


def test_saving_does_not_wait_for_a_question_that_merges(store, save, moved):
    with store.name_merging._merging:
        save(*calls("/profiles/{}", many_names(30)))
    assert not moved
    save(call("/profiles/zoe"))
    assert saved_endpoints(store) == {"GET /profiles/{id}": 31}


@pytest.mark.parametrize("empty", [{}, "null", {"bio": "…" * 50_000}], ids=["empty", "null", "huge"])
def test_a_route_that_comes_late_stays_apart_though_a_name_has_told_nothing(api, save, moved, empty):
    save(*calls("/profiles/{}", many_names(30)))
    save(call("/profiles/zoe", empty, reply_headers={"Content-Type": "application/json"}))
    save(call("/profiles/me"), call("/profiles/search"), call("/profiles/nearby", {"near": []}))
    apart = {f"GET /profiles/{word}": 1 for word in ("me", "search", "nearby")}
    assert endpoints(api) == {"GET /profiles/{id}": 31, **apart}


@pytest.mark.parametrize(
    "response", [{"reply": "<p>", "reply_headers": HTML}, {"reply": []}, {"reply": b"", "status": 302}], ids=str
)
def test_a_settled_endpoint_takes_names_after_a_route_that_tells_more(api, save, moved, response):
    names = many_names(40)
    save(*calls("/articles/{}", names[:30], **response))
    save(call("/articles/digest"))
    assert endpoints(api)["GET /articles/digest"] == 1
    save(*calls("/articles/{}", names[30:], **response))
    assert endpoints(api)["GET /articles/{id}"] == 40


def test_a_response_in_flight_is_judged_again_when_it_is_whole(api, save):
    pending = call("/profiles/nearby", '[{"bio":', reply_headers={"Content-Type": "application/json"}, pending=True)
    save(*PROFILES, pending)
    endpoints(api)
    save(call("/profiles/nearby", [PROFILE], key=pending.key))
    assert endpoints(api) == {"GET /profiles/{id}": 3, "GET /profiles/nearby": 1}


def test_small_hosts_are_read_together_and_judged_apart(api, store, save, monkeypatch):
    monkeypatch.setattr(routes, "_BUCKETS_PER_GROUP", 10)
    for host, count in zip("abcde", [2, 3, 2, 3, 12], strict=True):
        save(*(make_flow(f"https://{host}.test/profiles/{name}") for name in many_names(count)))
    assert sorted(map(len, routes.new_hosts_in_groups(store.database))) == [1, 4]
    store.name_merging.update()
    assert saved_endpoints(store) == {"GET /profiles/{id}": 18, "GET /profiles/bala": 2, "GET /profiles/bale": 2}
    assert routes.new_hosts_in_groups(store.database) == []


def test_a_busy_endpoint_is_judged_without_reading_its_paths(api, store, save, moved, monkeypatch):
    monkeypatch.setattr(settled_names, "SETTLED_FLOWS", 30)
    save(*calls("/profiles/{}", NAMES * 10))
    monkeypatch.setattr(routes, "_SOME_PATHS", None)
    save(call("/cart"))
    assert endpoints(api) == {"GET /profiles/{id}": 30, "GET /cart": 1}


def test_what_is_learnt_of_hosts_is_bounded(store, save, monkeypatch):
    monkeypatch.setattr(settled_names, "_MOST_LEARNT", 5)
    save(*(make_flow(f"https://{host}.test/{path}") for host in many_names(20) for path in ("", "cart")))
    store.name_merging.update()
    assert len(store.name_merging.settled._hosts) <= 3


def test_a_name_that_is_saved_after_its_siblings_were_pruned_stands_alone(api, save, moved):
    save(*calls("/profiles/{}", many_names(30), started=1))
    api.prune(api.plan_pruning(older_than=60))
    save(call("/profiles/zoe"))
    assert endpoints(api) == {"GET /profiles/zoe": 1}


def test_a_settled_endpoint_merges_further_when_its_parent_turns_out_to_be_a_name(api, save):
    save(*calls("/teams/ada/pages/{}", many_names(25)))
    assert endpoints(api) == {"GET /teams/ada/pages/{id}": 25}
    save(*calls("/teams/{}/pages/home", ["grace", "alan"]))
    assert endpoints(api) == {"GET /teams/{id}/pages/{id}": 27}


@pytest.mark.parametrize("seed", range(1, 5))
def test_neither_order_nor_batching_changes_the_endpoints_of_many_names(store, moved, seed):
    names = many_names(110)
    flows = [
        *calls("/profiles/{}", names[:90]),
        *calls("/profiles/{}", names[90:100], {"company": "…", "staff": 3}),
        *calls("/profiles/{}", names[100:], {"error": 1}, status=404),
        *calls("/profiles/{}", names[:2], OK, "POST"),
        *calls("/profiles/{}/fans", names[:30], [PROFILE]),
        *calls("/links/{}", names[:40], b"", status=302),
        *MERGED["routes beside names"][0][3:] * 2,
        call("/profiles/17"),
        call("/profiles/avatar.png", b"\x89PNG"),
    ]
    chance = random.Random(seed)
    chance.shuffle(flows)
    capture = store.captures.open(Source.TAP, "test", key="test")
    for number, batch in enumerate(batched(flows, [7, 13, 30, 60, 500][seed])):
        store.save(capture, [replace(flow, key=f"{number} {position}") for position, flow in enumerate(batch)])
        if chance.random() < 0.2:
            name_merging.NameMerging(store.database).update()  # A question, in another process.
    store.name_merging.update()
    assert saved_endpoints(store) == {
        "GET /profiles/{id}": 111,
        "POST /profiles/{id}": 2,
        "GET /profiles/{id}/fans": 30,
        "GET /links/{id}": 40,
        "GET /profiles/me": 2,
        "GET /profiles/nearby": 4,
        "POST /profiles/invite": 2,
        "GET /profiles/avatar.png": 1,
    }


def test_a_flow_that_is_saved_again_is_counted_once(api, save):
    pending = call("/profiles/zoe", status=None, pending=True)
    save(*PROFILES, pending)
    assert endpoints(api) == {"GET /profiles/{id}": 4}
    save(call("/profiles/zoe", key=pending.key))
    assert endpoints(api) == {"GET /profiles/{id}": 4}


def test_pruning_leaves_nothing_behind(api, store, save):
    save(*(replace(flow, started=1) for flow in PROFILES))
    api.prune(api.plan_pruning(older_than=60))
    save(call("/profiles/zoe"))
    assert endpoints(api) == {"GET /profiles/zoe": 1}


def test_an_import_merges_at_once(api, save, tmp_path):
    save(*PROFILES)
    with (tmp_path / "a.har").open("wb") as out:
        api.export("", "har", out)
    with flowtap.open_recording(tmp_path / "a.har") as traffic:
        assert {attributes.ENDPOINT.read(flow) for flow in traffic.store.flows()} == {"/profiles/{id}"}


def test_an_endpoint_that_was_printed_before_it_merged_still_finds_its_flows(api, save):
    save(*PROFILES, call("/profiles/ada/posts"))
    assert [flow.id for flow in api.flows('endpoint:"GET shop.test/profiles/ada"')] == [1]
    assert api.count("GET /profiles/grace") == 1


def test_a_request_in_the_tap_gets_the_names_that_the_store_knows(api, store, save):
    save(*MERGED["routes beside names"][0])
    filter = api.parse_filter('endpoint:"GET shop.test/profiles/{id}"')
    known = KnownNames(store.database, filter)
    requests = {name: call(f"/profiles/{name}", status=None) for name in ("zoe", "17", "nearby", "search", "zoe/x")}
    assert [name for name, flow in requests.items() if filter.matches(known.given_to(flow))] == ["zoe", "17"]


def test_a_locked_store_still_answers(api, store, save, monkeypatch):
    monkeypatch.setattr(name_merging, "_LOCK_WAIT_SECONDS", 0.01)
    save(*PROFILES)
    with store.database.write():
        assert len(endpoints(api)) == 3
    assert len(endpoints(api)) == 1
