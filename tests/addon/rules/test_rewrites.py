"""Rewrites, redirects, pauses and mocks with filters, through one real tap."""

import gzip
import io
import json
import queue
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import brotli
import grpc
import httpx2
import pytest
from websockets.sync.client import connect

import flowtap
from flowtap_store.db.rules import RuleBook
from flowtap_store.errors import FlowtapError
from flowtap_store.model.actions import Drop, Rewrite
from flowtap_store.model.flow import Source
from tests.support.flows import make_flow
from tests.support.processes import eventually
from tests.support.rides import SERVICE, serve_rides
from tests.support.tap import ended

LIMIT = 200 * 1024
TOKEN = "k7Qw9zRt2LmX4vB8nC5d"
CONFIG = b'{ "flags": {"beta": false},\n  "price": 1.50 }'
JSON = [("Content-Type", "application/json")]
DECODER = """
import json
FILTER = "path:/secure"
def decode(body, flow, side): return json.loads(body[::-1])
def encode(value, flow, side): return json.dumps(value).encode()[::-1]
"""


@pytest.fixture(scope="module")
def tap(run_shared_tap, tmp_path_factory):
    decoder = tmp_path_factory.mktemp("decoder") / "mirror.py"
    decoder.write_text(DECODER)
    with run_shared_tap(env={"FLOWTAP_MAX_BODY": str(LIMIT), "FLOWTAP_DECODERS": str(decoder)}) as running:
        running.decoder = decoder
        yield running


@pytest.fixture
def api(tap, tap_traffic):
    yield tap_traffic
    assert "Addon error" not in tap.log


@pytest.fixture
def client(client, origin):
    origin.routes["/config"] = lambda handler: handler.reply(CONFIG, headers=JSON)
    return client


@pytest.fixture
def in_background():
    with ThreadPoolExecutor() as threads:
        yield threads.submit


def paused(api):
    return api.page("is:paused", wait=60).rows[0].id


def chunked(*pieces, content_type="application/json"):
    def route(handler):
        handler.begin(200, [("Content-Type", content_type), ("Transfer-Encoding", "chunked")])
        for piece in (*pieces, b""):
            handler.chunk(piece)

    return route


# Editing.


@pytest.mark.parametrize(("scheme", "http2"), [("http", False), ("https", False), ("https", True)])
def test_a_response_field_changes_and_the_rest_keeps_its_bytes(agent, api, tap, client, origin, scheme, http2):
    url = f"{getattr(origin, scheme)}/config"
    with tap.client(http2=http2) as client:
        assert client.get(url).content == CONFIG
        ended(api)
        added = agent("rewrite", filter="path:/config", set={"response.body.flags.beta": True})
        assert "It would have matched" in added
        reply = client.get(url)
    assert (reply.content, reply.headers.get("cache-control")) == (CONFIG.replace(b"false", b"true"), None)
    flow = ended(api, 2)[1]
    assert (flow["response.body.flags.beta"], flow["original.response.body.flags.beta"]) == (True, False)
    assert flow["original.response.headers.Content-Length"] == str(len(CONFIG))
    assert "Edited by rewrite" in flow.notes[0]
    assert api.count("since:test is:rewritten") == 1
    assert "(1 hit): path:/config → set response.body.flags.beta=true" in agent("status")
    assert "Removed rewrite" in agent("reset_environment")


def test_compressed_and_chunked_bodies(api, client, origin):
    for name, compress in {"gzip": gzip.compress, "br": brotli.compress}.items():
        reply = {"body": compress(CONFIG), "headers": [*JSON, ("Content-Encoding", name)]}
        origin.routes[f"/c/{name}"] = lambda handler, reply=reply: handler.reply(**reply)
    origin.routes["/c/chunked"] = chunked(CONFIG[:9], CONFIG[9:])
    api.rewrites.add("path:/c/", remove=["response.body.flags"])
    for name in ("gzip", "br", "chunked"):
        reply = client.get(f"{origin.http}/c/{name}")
        assert (reply.json(), reply.headers.get("content-encoding", "chunked")) == ({"price": 1.5}, name)


def test_a_request_is_matched_by_its_body_and_edited_in_every_part(api, client, origin):
    edits = {"request.body.country": "GB", "request.query.v": "2", "request.headers.X-Debug": "1", "request.path": "/b"}
    api.rewrites.add("header:x-app json:request.body.country=='UK'", set=edits, remove=["request.cookies.old"])
    headers = {"X-App": "1", "Cookie": "old=1; new=2"}
    client.post(f"{origin.https}/a", data={"country": "UK", "n": "01"}, headers=headers)
    client.post(f"{origin.https}/a", data={"country": "FR"}, headers=headers)
    edited, untouched = origin.received
    assert (edited.target, edited.body) == ("/b?v=2", b"country=GB&n=01")
    assert {("X-Debug", "1"), ("Cookie", "new=2")} <= set(edited.headers)
    assert (untouched.target, untouched.body) == ("/a", b"country=FR")
    first, second = ended(api, 2)
    assert (first.original.url, first.original.request.body.data) == (f"{origin.https}/a", b"country=UK&n=01")
    assert second.original is None


def test_http2_on_both_sides(api, tap, origin):
    api.rewrites.add("path:/h2", set={"request.body.n": 22, "request.headers.X-New": "1", "response.body.m": 3})
    with tap.client(http2=True) as client:
        assert client.post(f"{origin.h2}/h2", json={"n": 1}).json() == {"n": 22, "m": 3}
    assert ("x-new", "1") in origin.received[0].headers


def test_a_responses_cookies_reason_and_trailers(api, tap, client, origin):
    cookies = [("Set-Cookie", "a=1; Path=/"), ("Set-Cookie", "b=2")]
    origin.routes["/login"] = lambda handler: handler.reply(headers=cookies)
    api.rewrites.add(
        "path:/login", set={"response.cookies.a": 3, "response.reason": "Fine"}, remove=["response.cookies.b"]
    )
    reply = client.get(f"{origin.http}/login")
    assert (reply.headers.get_list("set-cookie"), reply.reason_phrase) == (["a=3; Path=/"], "Fine")
    api.rewrites.add("path:/h2", set={"response.trailers.grpc-status": 14})
    with tap.client(http2=True) as client:
        client.post(f"{origin.h2}/h2", content=b"x")
    flow = ended(api, 2)[1]
    assert (flow["response.trailers.grpc-status"], flow["original.response.trailers.grpc-status"]) == ("14", "0")


def test_response_terms_decide_late_and_rules_apply_oldest_first(api, client, origin):
    api.rewrites.add("status:5xx", set={"response.status": 200, "response.headers.x-by": "old"}, times=1)
    api.rewrites.add("json:response.body.status==503", set={"response.headers.x-by": "new"})
    replies = [client.get(f"{origin.http}/status/{status}") for status in (404, 503, 500)]
    assert [(reply.status_code, reply.headers.get("x-by")) for reply in replies] == [
        (404, None),
        (200, "new"),
        (500, None),
    ]
    assert ended(api, 3)[1].original.status == 503


@pytest.mark.parametrize(("before", "after"), [(200, 204), (304, 500)])
def test_a_status_with_other_framing_leaves_the_connection_usable(api, client, origin, before, after):
    origin.routes["/empty"] = lambda handler: handler.begin(304, [])
    api.rewrites.add(f"status:{before}", set={"response.status": after}, times=1)
    reply = client.get(origin.http + {200: "/config", 304: "/empty"}[before])
    assert (reply.status_code, reply.content) == (after, b"")
    assert client.get(f"{origin.http}/config").content == CONFIG


def test_a_conditional_request_gets_a_body_to_edit(api, client, origin):
    api.rewrites.add("path:/config", set={"response.body.price": 2})
    assert client.get(f"{origin.http}/config", headers={"If-None-Match": '"a"'}).json()["price"] == 2
    assert "If-None-Match" not in dict(origin.received[0].headers)


@pytest.mark.parametrize("filter", ["path:/config status:5xx", "json:response.body.other==1"])
def test_a_conditional_request_stays_one_for_a_rule_that_is_not_about_it(api, client, origin, filter):
    api.rewrites.add(filter, set={"response.body.price": 2})
    client.get(f"{origin.http}/config", headers={"If-None-Match": '"a"'})
    assert ("If-None-Match" in dict(origin.received[0].headers), ended(api)[0].original) == (True, None)


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"response.body.price": 2}, (None, None, "no-store")),
        ({"response.status": 404}, (None, None, "no-store")),
        ({"response.body.price": 2, "response.headers.Cache-Control": "max-age=60"}, (None, None, "max-age=60")),
        ({"response.headers.x-debug": 1}, ('"a"', "md5", "max-age=60")),
    ],
)
def test_an_edited_response_does_not_outlast_its_rule_in_a_cache(api, client, origin, edits, expected):
    headers = [("ETag", '"a"'), ("Content-MD5", "md5"), ("Cache-Control", "max-age=60")]
    origin.routes["/cached"] = lambda handler: handler.reply(CONFIG, headers=headers)
    api.rewrites.add("glob:*", set=edits)
    reply = client.get(f"{origin.http}/cached")
    assert tuple(reply.headers.get(name) for name, _ in headers) == expected


def test_a_rule_reaches_a_request_that_is_waiting_for_its_response(api, client, origin, in_background):
    sending = in_background(client.post, f"{origin.https}/hold", json={"n": 1})
    eventually(lambda: origin.received)
    api.rewrites.add("path:/hold json:request.body.n==1", set={"response.body.held": False})
    api.rewrites.add("path:/hold json:request.body.n==2", set={"response.status": 500})
    origin.release.set()
    assert (sending.result().status_code, sending.result().json()) == (200, {"held": False})


def test_a_slow_document_is_edited_and_a_silent_stream_is_let_go(api, tap, client, origin, in_background):
    def slowly(content_type, first, last):
        def route(handler):
            handler.begin(200, [("Content-Type", content_type), ("Transfer-Encoding", "chunked")])
            if first:
                handler.chunk(first)
            origin.release.wait(60)
            handler.chunk(last)
            handler.chunk(b"")

        return route

    def begin(name):
        return client.send(client.build_request("GET", f"{origin.https}/slow/{name}"), stream=True)

    origin.routes["/slow/document"] = slowly("application/json", CONFIG[:9], CONFIG[9:])
    origin.routes["/slow/watch"] = slowly("application/json", b'{"n":1}\n', b'{"n":2}\n')
    origin.routes["/slow/log"] = slowly("text/plain", b"", b"started")
    api.rewrites.add("path:/slow/", set={"response.body.price": 2})
    api.rewrites.add("path:/socket", to=origin.http.replace("127.0.0.1", "idle.localhost"))
    with connect(f"ws{origin.http[4:]}/socket", proxy=tap.url) as peer:
        document = in_background(begin, "document")
        eventually(lambda: len(origin.received) == 2)
        streams = [in_background(begin, name) for name in ("watch", "log")]
        watch, log = (stream.result() for stream in streams)
        origin.release.set()
        peer.send("still open")
        assert peer.recv() == "still open"
    assert (watch.read(), log.read()) == (b'{"n":1}\n{"n":2}\n', b"started")
    assert json.loads(document.result().read())["price"] == 2


def test_an_edit_that_cannot_apply_lets_the_traffic_pass_and_says_so(agent, api, client, origin):
    origin.routes["/x/text"] = lambda handler: handler.reply(b"plain")
    origin.routes["/x/empty"] = lambda handler: handler.reply()
    api.rewrites.add("path:/x/", set={"response.body.a": 1})
    assert [client.get(f"{origin.http}/x/{name}").content for name in ("text", "empty")] == [b"plain", b""]
    for flow in ended(api, 2):
        assert flow.original is None
        assert "could not apply" in flow.notes[0]
    eventually(lambda: "(2 hits, 2 problems)" in agent("status"))
    assert "Last problem: Cannot set response.body.a: the response has no body." in agent("status")


def test_an_event_stream_is_not_held(api, client, origin):
    api.rewrites.add("path:/events", set={"response.body.a": 1, "response.headers.x-seen": "1"})
    with client.stream("GET", f"{origin.http}/events") as reply:
        assert (next(reply.iter_lines()), reply.headers["x-seen"]) == ("event: price", "1")
        origin.release.set()
    assert "the body is a stream" in " ".join(ended(api)[0].notes)


def test_a_body_over_the_limit_streams_whole(api, client, origin):
    pieces = [b"x" * 65536] * 8
    origin.routes["/big"] = chunked(*pieces)
    api.rewrites.add("glob:*", set={"request.body.a": 1, "response.body.a": 1, "request.headers.x-a": "1"})
    assert client.post(f"{origin.https}/big", content=iter(pieces)).content == b"".join(pieces)
    assert len(client.post(f"{origin.http}/bytes/{LIMIT + 1}", content=b"y" * (LIMIT + 1)).content) == LIMIT + 1
    assert [(len(sent.body), dict(sent.headers)["x-a"]) for sent in origin.received] == [
        (524288, "1"),
        (LIMIT + 1, "1"),
    ]
    for flow, sent in zip(ended(api, 2), origin.received, strict=True):
        assert " ".join(flow.notes).count("FLOWTAP_MAX_BODY") == 2
        assert (flow.request.body.size, len(flow.response.body.data)) == (len(sent.body), LIMIT)


def test_an_upload_streams_unless_the_other_terms_match(api, client, origin):
    api.rewrites.add("path:/other request.body:x", set={"request.body": ""})

    def pieces():
        yield b"x"
        assert origin.chunk_arrived.wait(60)

    assert client.post(f"{origin.http}/echo", content=pieces()).json()["size"] == 1


def test_messages_on_a_socket_that_is_open_already(api, tap, origin):
    with connect(f"{origin.https.replace('https', 'wss')}/socket", proxy=tap.url, ssl=tap.trust()) as peer:

        def echo(text):
            peer.send(text)
            return peer.recv()

        assert echo('{"price": 1}') == '{"price": 1}'
        rule = api.rewrites.add("path:/socket json:messages[?from=='server']", set={"messages[*].data.price": 0})
        assert (echo('{"price": 1, "n": 1.50}'), echo("ping")) == ('{"price": 0, "n": 1.50}', "ping")
        eventually(lambda: (api.rules.get(rule.id).hits, api.rules.get(rule.id).problems) == (1, 1))
        api.rules.remove(rule.id)
        assert echo('{"price": 1}') == '{"price": 1}'
    [flow] = ended(api)
    assert (flow["messages[3].data.price"], flow["original.messages[3].data.price"]) == (0, 1)


def test_grpc_with_a_schema_edits_single_messages_and_holds_no_stream(api, tap, tmp_path):
    with serve_rides(tmp_path) as rides, rides.client(tap.url) as methods:
        api.schemas.add(rides.schema.path)
        edits = {"request.body[0].tier": "PREMIUM", "response.body[0].currency": "EUR"}
        api.rewrites.add("path:GetQuote json:request.body[0].promo=='x'", set=edits)
        api.rewrites.add("path:Talk", set={"request.body[0].text": "no", "response.body[0].text": "no"})
        quote = methods["GetQuote"](rides.schema("ride.v1.QuoteRequest", promo="x", tier=1))
        assert (quote.price_cents, quote.currency) == (2000, "EUR")
        chats = queue.SimpleQueue()
        chats.put(rides.schema("ride.v1.Chat", text="hi"))
        replies = methods["Talk"](iter(chats.get, None))
        assert next(replies).text == "HI"
        chats.put(None)
        assert list(replies) == []


def test_a_decoders_fields(api, tap, client, origin, configure):
    configure(decoders=tap.decoder)
    origin.routes["/secure"] = lambda handler: handler.reply(b'{"n": 1}'[::-1])
    api.rewrites.add("json:response.body.n==1", set={"response.body.n": 2})
    assert client.get(f"{origin.http}/secure").content[::-1] == b'{"n": 2}'
    assert ended(api)[0]["original.response.body.n"] == 1


# Secrets.


@pytest.mark.parametrize("format", ["har", "mitm"])
def test_the_original_is_masked_and_survives_an_export(api, client, origin, tmp_path, format):
    removed = ["request.headers.authorization", "request.body.password"]
    api.rewrites.add("path:/echo", remove=removed)
    body = {"password": "correct horse", "note": "correct horse"}
    client.post(f"{origin.http}/echo", json=body, headers={"Authorization": f"Bearer {TOKEN}"})
    [raw] = ended(api)
    masked = api.masked().flow(raw.id)
    label = masked["original.request.body.password"]
    assert masked["request.body"] == {"note": label}
    assert api.masked().count(f"since:test json:original.request.body.password=='{label}'") == 1
    assert api.masked().count("since:test json:starts_with(original.request.body.password,'c')") == 0
    for reveal in (False, True):
        out = io.BytesIO()
        api.export(f"id:{raw.id}", format, out, reveal=reveal)
        assert (TOKEN.encode() in out.getvalue(), b"correct horse" in out.getvalue()) == (reveal, reveal)
    (tmp_path / f"out.{format}").write_bytes(out.getvalue())
    with flowtap.open_recording(tmp_path / f"out.{format}") as recording:
        assert recording.flows("is:rewritten")[0]["original.request.body"] == body


def test_a_label_goes_only_to_an_origin_that_carried_it_and_only_where_it_stays_masked(api, client, origin):
    client.post(f"{origin.http}/echo", json={"password": "plain words"})
    label = api.masked().flow(ended(api)[0].id)["request.body.password"]
    api.rewrites.add("path:/later", set={"request.body.city": label})
    api.rewrites.add("path:/later", set={"request.body.password": label, "request.body.again": label})
    api.rewrites.add("path:/later", remove=["request.body.password"])
    for base in (origin.http, origin.https):
        client.post(f"{base}/later", json={"city": "a"})
    carrier, other = (json.loads(sent.body) for sent in origin.received[1:])
    assert (carrier, other) == ({"city": "a", "password": "plain words", "again": "plain words"}, {"city": "a"})


# Redirects.


@pytest.mark.parametrize("http2", [False, True])
def test_a_redirect_needs_no_first_origin_and_loopback_gets_credentials(api, tap, origin, http2):
    api.rewrites.add("host:prod.invalid", to=origin.http)
    with tap.client(http2=http2) as client:
        reply = client.post("https://prod.invalid/a?b=1", content=b"x", headers={"Authorization": f"Bearer {TOKEN}"})
    assert reply.json()["target"] == "/a?b=1"
    headers = {name.lower(): value for name, value in origin.received[0].headers}
    assert (headers["host"], headers["authorization"]) == (origin.http.removeprefix("http://"), f"Bearer {TOKEN}")
    [flow] = ended(api)
    assert (flow.url, flow.original.url) == (f"{origin.http}/a?b=1", "https://prod.invalid/a?b=1")


@pytest.mark.parametrize("agreed", [False, True])
def test_another_origin_gets_only_the_credentials_that_it_carried(api, save, client, origin, in_background, agreed):
    carried = "Zx81kQp0Lm3Nv7Rt5Yw2"
    target = f"https://staging-{agreed}.invalid".lower()
    save(make_flow(target, headers={"X-Api-Key": carried}))
    api.rewrites.add("path:/a", to=target, with_credentials=agreed, pause="request")
    headers = {"Authorization": f"Bearer {TOKEN}", "X-Api-Key": carried, "Cookie": f"theme=dark; session={TOKEN}x"}
    url = f"{origin.http}/a?access_token={TOKEN}y&page=2"
    sending = in_background(client.post, url, json={"password": "correct horse", "n": 1}, headers=headers)
    flow = api.resume(paused(api), abort=True).flow
    with pytest.raises(httpx2.RemoteProtocolError):
        sending.result()
    sent = json.dumps(flow["request"])
    assert (sent.count(TOKEN) > 0, "correct horse" in sent, carried in sent) == (agreed, agreed, True)
    assert (flow.request.origin, flow["request.cookies.theme"], flow["request.query.page"]) == (target, "dark", "2")
    assert ("--with-credentials" in " ".join(flow.notes)) != agreed


@pytest.mark.parametrize("path", ["/moved", "/unmatched", "/moved/held"])
def test_an_http2_body_of_unknown_length_reaches_an_http1_origin(api, tap, origin, path):
    api.rewrites.add("path:/moved", to=origin.http)
    api.rewrites.add("path:/held request.body:abc", set={"request.headers.x-held": 1})
    with tap.client(http2=True) as client:
        reply = client.post(origin.https + path, content=iter([b"abc", b"de"]))
        api.rules.clear()
        assert client.post(origin.https, content=iter([b"later"])).status_code == 200
    assert (reply.http_version, [sent.body for sent in origin.received]) == ("HTTP/2", [b"abcde", b"later"])


@pytest.mark.parametrize("host", ["127.0.0.1", "rides.localhost"])
def test_grpc_over_tls_goes_to_a_server_without_tls(api, tap, tmp_path, host):
    trust = grpc.ssl_channel_credentials(tap.ca_file.read_bytes())
    options = [("grpc.http_proxy", tap.url), ("grpc.use_local_subchannel_pool", 1)]
    with serve_rides(tmp_path) as rides:
        api.rewrites.add("host:prod.invalid", to=f"http://{host}:{rides.port}")
        with grpc.secure_channel("prod.invalid:443", trust, options) as channel:
            request = rides.schema("ride.v1.QuoteRequest", tier=2).SerializeToString()
            channel.unary_unary(f"/{SERVICE}/GetQuote")(request, timeout=60)
        assert [request.tier for request in rides.quoted] == [2]


def test_messages_lose_their_credentials_even_after_the_redirect_has_ended(api, tap, origin):
    rule = api.rewrites.add("host:prod.invalid", to=origin.http.replace("127.0.0.1", "sockets.localhost"))
    options = {"proxy": tap.url, "ssl": tap.trust(), "additional_headers": {"Cookie": f"sid={TOKEN}"}}
    with connect("wss://prod.invalid/socket", **options) as peer:

        def echo(message):
            peer.send(message)
            return peer.recv()

        assert json.loads(echo('{"type": "init", "password": "open sesame"}')) == {"type": "init"}
        api.rules.remove(rule.id)
        assert TOKEN not in echo(f"hello {TOKEN}")
        assert TOKEN.encode() not in echo(b"\xff\0" + TOKEN.encode())
        peer.send("x" * LIMIT + TOKEN)
        assert echo('{"n": 1.50}') == '{"n": 1.50}'
    assert "the credentials in messages" in " ".join(ended(api)[0].notes)


@pytest.mark.parametrize("kind", ["declared", "chunked", "delayed"])
def test_a_body_that_cannot_be_searched_is_not_redirected(api, client, origin, kind):
    rule = api.rewrites.add("path:/upload", to=origin.http.replace("127.0.0.1", "uploads.localhost"))
    if kind == "delayed":
        api.mocks.add("*/upload", delay=0.01)
    body = json.dumps({"data": "x" * LIMIT, "password": "correct horse"}).encode()
    with pytest.raises(httpx2.TransportError):
        client.post(f"{origin.http}/upload", content=iter([body]) if kind == "chunked" else body)
    assert (origin.received, "--with-credentials" in ended(api)[0].error) == ([], True)
    eventually(lambda: api.rules.get(rule.id).problems == 1)


def test_removing_a_credential_that_a_redirect_leaves_out_is_no_problem(api, client, origin):
    target = origin.http.replace("127.0.0.1", "removals.localhost")
    api.rewrites.add("path:/echo", to=target, remove=["request.headers.X-Api-Key"])
    client.get(f"{origin.http}/echo", headers={"X-Api-Key": TOKEN})
    assert (TOKEN in str(origin.received), "could not apply" in " ".join(ended(api)[0].notes)) == (False, False)


# Pauses.


def test_a_flow_pauses_on_each_side_and_goes_on_edited(agent, api, client, origin, in_background):
    agent("rewrite", filter="path:/echo", pause="request", times=1)
    agent("rewrite", filter="path:/echo", pause="response")
    sending = in_background(client.post, f"{origin.https}/echo", json={"n": 1})
    id = paused(api)
    assert (origin.received, "Paused: 1 flow" in agent("status")) == ([], True)
    assert "is still paused" in agent.error("resume_flow", id=id, set={"body.n": 5}, remove=["body.typo"])
    assert "request.body.n: now 22" in agent("resume_flow", id=id, set={"body.n": 22})
    eventually(lambda: api.flow(id).paused == "response")
    assert (origin.received[0].body, api.flow(id)["response.body.size"]) == (b'{"n":22}', 8)
    resumed_at = time.time()
    agent("resume_flow", id=id, set={"response.status": 418, "response.body.size": 0})
    assert (sending.result().status_code, sending.result().json()["size"]) == (418, 0)
    [flow] = ended(api)
    assert (flow["original.request.body.n"], flow.original.status, flow["response.body.size"]) == (1, 200, 0)
    assert flow.started + flow.duration_ms / 1000 >= resumed_at
    assert "is not paused" in agent.error("resume_flow", id=id)


@pytest.mark.parametrize("mocked", [False, True])
def test_a_paused_response_can_be_read_and_aborted(api, client, origin, in_background, mocked):
    if mocked:
        api.mocks.add("*/config", body=CONFIG)
    api.rewrites.add("path:/config", pause="response")
    sending = in_background(client.get, f"{origin.http}/config")
    assert api.flow(paused(api))["response.body.price"] == 1.5
    api.resume(paused(api), abort=True)
    with pytest.raises(httpx2.RemoteProtocolError):
        sending.result()
    assert "The response was aborted." in ended(api)[0].notes


@pytest.mark.parametrize("side", ["request", "response"])
def test_a_pause_notices_a_client_that_left(api, client, origin, side):
    api.rewrites.add("path:/config", pause=side)
    with pytest.raises(httpx2.ReadTimeout):
        client.get(f"{origin.http}/config", timeout=httpx2.Timeout(60, read=0.5))
    [flow] = ended(api)
    assert (flow.error, flow.response, flow.paused) == ("Client disconnected.", None, None)
    with pytest.raises(FlowtapError, match="the client left while it was paused"):
        api.resume(flow.id)


def test_a_pause_ends_with_the_process_that_set_it(api, tap, client, origin, in_background):
    program = "import flowtap, sys; flowtap.open(sys.argv[1]).rewrites.add('path:/config', pause='request', "
    program += "ends_with_process=True); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, tap.db], **pipes) as owner:
        owner.stdout.readline()
        eventually(lambda: api.rules.all()[0].state == "active")
        sending = in_background(client.get, f"{origin.http}/config")
        paused(api)
        owner.kill()
    assert sending.result().content == CONFIG
    assert ("went on unchanged when rewrite" in ended(api)[0].notes[-1], api.rules.all()) == (True, [])


def test_a_pause_times_out_and_a_later_tap_can_take_the_rules(db, start_tap, origin, configure):
    configure(pause_seconds=0.1)
    with flowtap.open(db) as traffic:
        traffic.mark("test")
        other_tap = traffic.store.captures.open(Source.TAP, "tap", live=True)
        RuleBook(traffic.store).add("glob:*", Rewrite(pause="request"))
        RuleBook(traffic.store).add("glob:*", Drop(), only_tap=other_tap)
        with start_tap("--set", "flowtap_take_rules=true").client() as client:
            assert client.get(f"{origin.http}/echo").status_code == 200
        assert "nobody resumed it within 100ms" in ended(traffic)[0].notes[-1]


# Mocks.


def test_a_mock_from_a_graphql_flow_answers_only_that_operation(api, save, client, origin):
    url = f"{origin.http}/graphql"
    cart, pay, unnamed = (
        {"query": text} for text in ("query GetCart { cart }", "mutation Pay { pay }", '{ a(b: "`\'") }')
    )
    for id in save(*(make_flow(url, "POST", body=body, reply={"data": 1}) for body in (cart, unnamed))):
        assert api.masked().mocks.add(flow=id).recent.matched == 1
    bodies = [cart, unnamed, pay, [cart, pay], {"query": "mutation { pay }"}]
    assert ["data" in client.post(url, json=body).json() for body in bodies] == [True, True, False, False, False]


def test_a_mock_from_a_json_rpc_flow_echoes_the_id(api, save, client, origin):
    def call(method, id):
        return {"jsonrpc": "2.0", "method": method, "params": [], "id": id}

    url = f"{origin.http}/rpc"
    one = make_flow(url, "POST", body=call("a", 1), reply={"id": 1, "result": "A"})
    batch = make_flow(url, "POST", body=[call("a", 1), call("b", 2)], reply=[{"id": 2, "result": "B"}, {"id": 1}])
    for id in save(one, batch):
        api.mocks.add(flow=id)
    assert client.post(url, json=call("a", "x")).json() == {"id": "x", "result": "A"}
    assert client.post(url, json=[call("a", 7), call("b", 8)]).json() == [{"id": 8, "result": "B"}, {"id": 7}]
    assert client.post(url, json=call("b", 1)).json()["target"] == "/rpc"


def test_a_file_is_served_as_it_is_now_and_rewrites_apply_to_it(api, client, origin, tmp_path):
    file = tmp_path / "cart.json"
    file.write_text('{"n": 1}')
    api.mocks.add(filter="request.header:x-local", file=file)
    api.rewrites.add("status:200 header:x-local", set={"response.body.m": 0})
    file.write_text('{"n": 2}')
    reply = client.get(f"{origin.http}/a", headers={"X-Local": "1"})
    assert (reply.json(), reply.headers["content-type"]) == ({"n": 2, "m": 0}, "application/json")
    file.unlink()
    assert client.get(f"{origin.http}/a", headers={"X-Local": "1"}).status_code == 502
    assert (client.get(f"{origin.http}/a").status_code, len(origin.received)) == (200, 1)


def test_a_rule_for_any_host_leaves_a_tunnel_whose_origin_speaks_first(api, tap, client, origin):
    api.mocks.add("*/cart", status=503)
    assert client.get(f"{origin.https}/cart").status_code == 503
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(("127.0.0.1", tap.port), 60) as tunnel,
    ):
        listener.settimeout(60)
        tunnel.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n\r\n" % listener.getsockname()[1])
        assert b" 200 " in tunnel.recv(100)
        with listener.accept()[0] as server:
            server.sendall(b"220 ready\r\n")
            assert tunnel.recv(100) == b"220 ready\r\n"
            tunnel.sendall(b"QUIT\r\n")
            assert server.recv(100) == b"QUIT\r\n"
    assert client.get(f"{origin.https}/config").content == CONFIG


def test_a_rule_about_a_merged_endpoint_matches_a_new_name(api, client, origin):
    for name in ("ada", "grace", "alan"):
        client.get(f"{origin.http}/profiles/{name}")
    assert api.page("path:/profiles/alan status:200", wait=20).total
    [group] = api.summarize("path:/profiles/").groups
    api.mocks.add(filter=f'endpoint:"{group.key[0]}"', status=418)
    assert [client.get(f"{origin.http}/profiles/{name}").status_code for name in ("zoe", "me")] == [418, 200]
