"""Fields across flows: `select`, `by`, `measure` and `find`, through a real MCP client."""

import json
import re
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from flowtap import FlowtapError
from flowtap.analysis import summary
from flowtap.cli.queries import commands
from flowtap.render.summary import render_summary
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from flowtap_store.model.originals import Originals
from flowtap_store.model.page_load import PageLoad
from tests.support.flows import make_flow
from tests.support.frames import make_socket

NOON = 1772366400  # 2026-03-01
SHOP = "https://shop.test"
TOKEN = "tok_9f8e7d6c5b4a39281706"


def product(name, price, **flow):
    return make_flow(f"{SHOP}/products", reply={"name": name, "price": price}, **flow)


def rows(answer):
    """The first two cells of each row of a summary's table."""
    return [tuple(line.split(" | ")[:2]) for line in answer.splitlines() if " | " in line][1:]


def test_select_gives_one_value_a_flow_and_names_those_without(agent, save):
    save(
        product("Teapot", 9.5),
        make_flow(),
        product("Cup\n#9 forged", None),
        make_flow(reply=Body.capped(b'{"a":1}', 3)),
    )
    assert agent("list_flows", select="response.body.price", sort="oldest").splitlines()[1:6] == [
        "#1 9.5",
        "#3 null",
        "No such field in 2 flows: #2, #4.",
        "From GET shop.test/products",
        "Not fully searched, as a body is cut, unrecorded or undecodable: #4.",
    ]
    for select in (
        "response.body.[name,price]",
        "response.body.{name, price}",
        "response.body.name, response.body.price",
    ):
        assert '\n#3 ["Cup\\n#9 forged",null]\n#1 ["Teapot",9.5]\nNo such' in agent("list_flows", select=select)
    assert "\n#3 Cup\\n#9 forged\n" in agent("list_flows", select="response.body.name")
    assert "\n#1 200\n" in agent("list_flows", select="status")
    assert '\n#1 [200,"GET"]\n' in agent("list_flows", select="[status, method]")
    assert '\n#1 {"status":200}\n' in agent("list_flows", select="{status: status}")


def test_flows_without_the_field_do_not_use_up_the_limit_and_pages_skip_none(agent, save):
    save(*(product("x" * 3000, n) if n % 3 == 0 else make_flow() for n in range(150)))
    assert len(re.findall(r"^#", agent("list_flows", select="response.body.price"), re.MULTILINE)) == 20
    seen, cursor = [], [None, ""]
    while cursor:
        answer = agent("list_flows", select="response.body.name", limit=100, sort="oldest", cursor=cursor[1])
        assert len(answer) < 7400
        seen += re.findall(r"^#(\d+) x{190}", answer, re.MULTILINE)
        cursor = re.search(r'Next page.*"(.+)"', answer)
    assert seen == [str(n) for n in range(1, 151, 3)]


def test_a_wrong_path_is_answered_with_paths_that_exist(agent, save):
    save(make_flow(reply={"items": [{"price": 1}], "total": 1}, reply_headers={"Server": "nginx"}))
    assert "These flows have response.body.items[*].price." in agent.error("list_flows", select="price")
    assert "These flows have response.body.total." in agent("list_flows", select="response.body.totl")
    assert "response.body.items[*].price" in agent("list_flows", select="response.body.items[*].prise")
    assert "These flows have response.headers.server." in agent.error("summarize_flows", by="Server")
    assert "response.body has total, items[*].price." in agent("summarize_flows", by="response.body.colour")
    assert "response.body.items has [*].price." in agent("summarize_flows", measure="response.body.items")
    assert "time:10s" in agent.error("summarize_flows", by="time")
    assert "too short" in agent.error("summarize_flows", by="time:0s")
    assert "measure" in agent.error("summarize_flows", sort="sum")


def test_no_argument_spells_out_a_secret(agent, save):
    save(
        *(make_flow(f"{SHOP}/?token={TOKEN}", headers={"Authorization": f"Bearer {TOKEN}"}) for _ in range(2)),
        make_flow(headers={"Authorization": "Bearer hunter2"}, body={"password": "48151623"}),
    )
    header = "request.headers.Authorization"
    [(first, two), (_, one)] = rows(agent("summarize_flows", by=header))
    assert (re.sub("[0-9a-f]{12}", "", first), two, one) == ("Bearer <secret:>", "2", "1")
    assert TOKEN not in agent("summarize_flows", by="url,request.query.token") + agent("summarize_flows", by="url")
    assert "no numbers" in agent("summarize_flows", measure="request.body.password")
    for answer in (
        agent("list_flows", select=f"starts_with({header}, 'Bearer tok')"),
        agent("summarize_flows", by=f"starts_with({header}, 'Bearer tok')"),
    ):
        assert "true" not in answer
        assert "saw the label and not the secret" in answer
    for find in ("tok_9f", "~Bearer t", TOKEN):
        assert (
            agent("get_flow", id=1, find=find) == "0 matches in #1.\nSecrets were not searched. Find one by its label."
        )
    assert agent("get_flow", id=1, find=first.removeprefix("Bearer ")).startswith("2 matches")


def test_any_field_is_a_grouping(agent, save):
    servers = [{"Server": "nginx"}, {"SERVER": "nginx"}, {"server": ""}, {}, [("Server", "a"), ("Server", "nginx")]]
    save(*(make_flow(reply_headers=headers) for headers in servers))
    answer = agent("summarize_flows", by="response.headers.SerVer")
    assert rows(answer) == [("nginx", "3"), ("(none)", "1"), ('""', "1"), ("a", "1")]
    assert answer.startswith("5 flows")
    assert answer.endswith("A flow with several values is in the group of each.")
    assert rows(agent("summarize_flows", by="response.headers.server,method"))[0] == ("nginx, GET", "3")


def test_a_measure_is_exact_and_says_what_it_left_out(agent, api, save):
    save(*(product("Cup", price) for price in (0.1, 0.2, " 12.50", "free", True, None)), make_flow())
    assert agent("summarize_flows", measure="response.body.price").splitlines() == [
        "7 flows, 0 errors.",
        "response.body.price: count 3, sum 12.80, min 0.1 (#1), mean 4.26667, max 12.50 (#3); 2 missing; "
        "2 left out as no plain number, such as true in #5.",
        "endpoint | flows | count | sum | min | mean | max",
        "GET shop.test/products | 6 | 3 | 12.80 | 0.1 | 4.26667 | 12.50",
        "No number in: GET api.shop.test/ ×1.",
    ]
    save(make_flow(reply={"big": [2**64, 1, "1e999"]}))
    big = api.summarize(measure="response.body.big").total.measures["response.body.big"]
    assert (big.sum, big.non_numbers) == (2**64 + 1, 1)


def test_amounts_with_units_or_separators_are_named_as_left_out(agent, save):
    save(*(make_flow(reply={"took": took}) for took in ("12.50", "120ms", "1,200", 950, "unknown")))
    assert agent("summarize_flows", measure="response.body.took").splitlines()[1] == (
        "response.body.took: count 2, sum 962.50, min 12.50 (#1), mean 481.25, max 950 (#4); "
        '3 left out as no plain number, such as "1,200" in #3.'
    )


def test_null_items_count_as_missing(api, save):
    save(make_flow(reply={"prices": [1, None, None], "items": [{"price": 2}, None]}))
    for field, missing in [("prices", 2), ("prices[*]", 2), ("items[*].price", 1)]:
        [measure] = api.summarize(measure=f"response.body.{field}").total.measures.values()
        assert (measure.count, measure.missing) == (1, missing)


def test_a_measure_says_why_its_expression_did_not_fit_some_flows(api, save):
    save(make_flow(reply={"prices": [1, 2]}), make_flow(reply={"prices": ["3 EUR"]}))
    summary = api.summarize(measure="sum(response.body.prices)")
    [measure] = summary.total.measures.values()
    assert (measure.sum, measure.missing) == (3, 1)
    assert "3 EUR" in summary.notes[0]


def test_fields_of_one_list_are_read_item_by_item(api, save):
    items = [{"kind": "tea", "price": 1}, {"kind": "pot"}, {"price": 4}, {"kind": "pot", "price": 8}]
    save(make_flow(reply={"items": items, "fee": 100}), make_flow(reply={"items": items[:1] * 2, "fee": 10}))

    def sums(by, measure):
        found = api.summarize(by=by, measure=measure)
        return {group.key: group.measures[measure].sum for group in [found.total, *found.groups]}

    kind = "response.body.items[*].kind"
    assert sums(kind, "response.body.items[*].price") == {(): 15, ("tea",): 3, ("pot",): 8, ("",): 4}
    assert sums(kind, "response.body.fee") == {(): 110, ("tea",): 110, ("pot",): 100, ("",): 100}
    assert sums("id", "response.body.items[?kind=='tea'].price") == {(): 3, ("1",): 1, ("2",): 2}
    counts = [(group.key[0], group.count, group.items) for group in api.summarize(by=kind).groups]
    assert counts == [("tea", 2, 3), ("pot", 1, 2), ("", 1, 1)]
    prices = api.summarize(measure="response.body.items[*].price").total.measures
    assert [(measure.count, measure.missing) for measure in prices.values()] == [(5, 1)]


def test_time_steps_are_in_order_and_show_gaps_and_the_first_error(agent, save):
    seconds = {0.5: 200, 1.2: 200, 5.25: 500, 5.5: 500, 5.9: 200, 7: 503}
    save(*(make_flow(status=status, started=NOON + second, reply="hay") for second, status in seconds.items()))
    expected = [
        "First error: #3 at 2026-03-01T12:00:05.250Z. Last: 2026-03-01T12:00:07.000Z.",
        "time:1s | count | errors | bytes | p95",
        "2026-03-01T12:00:00Z | 1 | 0 | 3 B | 10ms",
        "12:00:01Z | 1 | 0 | 3 B | 10ms",
        "12:00:02Z to 12:00:04Z | 0 | 0",
        "12:00:05Z | 3 | 2 | 9 B | 10ms",
        "12:00:06Z | 0 | 0",
        "12:00:07Z | 1 | 1 | 3 B | 10ms",
    ]
    for filter in ("", "hay"):
        assert agent("summarize_flows", by="time:1s", filter=filter).splitlines()[1:] == expected
    cut = agent("summarize_flows", by="time:1s", limit=1)
    assert expected[0] in cut
    assert "3 groups with 5 flows and 3 errors. The busiest step is 2026-03-01T12:00:05.000Z, with 3." in cut
    assert rows(agent("summarize_flows", by="time:1s", sort="errors", limit=1)) == [("2026-03-01T12:00:05Z", "3")]
    assert agent("list_flows", filter="since:#3 until:#5", select="id").splitlines()[1:3] == ["#4 4", "#3 3"]
    assert "no flow #99" in agent.error("list_flows", filter="since:#99")


def test_groups_are_capped_and_searches_timed_and_both_say_so(api, save, monkeypatch):
    save(*(make_flow(f"{SHOP}/?n={n}", reply={"n": n, "many": list(range(700))}) for n in range(5)))
    with pytest.raises(FlowtapError, match="too many combinations"):
        api.summarize(by="response.body.many,response.body.many[1:]")
    monkeypatch.setattr(summary, "MAX_GROUPS", 2)
    for by in ("url", "response.body.n"):
        capped = api.summarize(by=by)
        assert (capped.total.count, len(capped.groups), capped.ungrouped) == (5, 2, 3)
        assert "3 flows had further values" in render_summary(capped)
        assert "searching 1 of 5 flows" in render_summary(api.within(-1).summarize(by=by))


def test_streams_and_requests_after_onload_are_not_slow(api, save):
    page = PageLoad(1, "Shop", NOON, load_ms=1000)
    save(
        make_flow(started=NOON, duration_ms=80, page=page),
        make_flow(started=NOON + 2, duration_ms=9000, page=page),
        make_flow(duration_ms=60_000, reply_headers={"Content-Type": "text/event-stream"}, reply="data: 1\n\n"),
    )
    for by in ("page", "request.method"):
        found = api.summarize(by=by)
        assert (found.total.max_ms, found.total.example) == (80, 1)
        assert "Durations leave out 2 flows" in render_summary(found)
    assert [(group.key, group.count) for group in api.summarize(by="page").groups] == [(("1",), 2), (("",), 1)]


def test_versions_match_in_any_spelling(api, store):
    def answered_in(version):
        flow = make_flow()
        return replace(flow, response=replace(flow.response, version=version))

    store.save(store.captures.open(Source.TAP, "t"), map(answered_in, ["HTTP/1.0", "HTTP/2.0", "h3-29", None]))
    expected = {"1.1": [4], "http/1.0": [1], "1": [1, 4], "2": [2], "h2": [2], "HTTP/3": [3], "2,3": [2, 3]}
    assert {text: [flow.id for flow in api.flows(f"version:{text}")] for text in expected} == expected
    with pytest.raises(FlowtapError, match=r"Write 1\.1, 2 or 3"):
        api.count("version:4")


def test_find_gives_the_field_and_an_offset_that_reads_on(agent, save):
    items = [{"name": f"Köln {n}", "tags": [[], {"a": n}]} for n in range(3000)]
    save(make_flow(reply={"items": items, "note": 'say "hi"\nnow'}), make_flow(reply="<a><b id='7'>x</b></a>"))
    answer = agent("get_flow", id=1, find="KÖLN 2999")
    offset = re.match(r"1 match in #1.\nresponse.body offset (\d+), in response.body.items\[2999\].name: …", answer)[1]
    assert len(answer) < 1000
    assert agent("get_flow", id=1, select="response.body", offset=int(offset)).startswith("Köln 2999")
    assert "in response.body.note" in agent("get_flow", id=1, find='"hi"\nnow')
    assert "in response.body.items[77].tags[1].a:" in agent("get_flow", id=1, find='~"a":77\\b')
    many = agent("get_flow", id=1, find="köln")
    assert many.startswith("3000 matches")
    offset = int(re.search(r"More: .*offset=(\d+)", many)[1])
    assert f" offset {offset}," in agent("get_flow", id=1, find="köln", offset=offset).splitlines()[1]
    assert "response.body offset 3 as sent: <a><b id='7'>" in agent("get_flow", id=2, find="<b id")
    assert agent("get_flow", id=1, find="köln", select="request.url") == "0 matches in #1."
    assert "regex" in agent.error("get_flow", id=1, find="~(")


def test_a_flow_shows_its_redirect_chain_its_page_and_its_initiator(agent, save):
    page = PageLoad(1, "Shop", NOON, load_ms=2500)
    save(
        make_flow("http://shop.test/", status=301, reply_headers={"Location": SHOP}, started=NOON),
        make_flow(f"{SHOP}/", status=302, reply_headers={"Location": f"/café?token={TOKEN}#top"}, started=NOON + 1),
        make_flow(f"{SHOP}/caf%C3%A9?token={TOKEN}", started=NOON + 2),
        make_flow(f"{SHOP}/caf%C3%A9?token={TOKEN}", started=NOON + 3, page=page, initiator=f"{SHOP}/"),
        make_flow(f"{SHOP}/out", status=302, reply_headers={"Location": "//other.test/"}, started=NOON + 4),
        *(make_flow(f"{SHOP}/o", status=307, reply_headers={"Location": "o"}, started=NOON + 9 + n) for n in range(20)),
    )
    chain = (
        f"redirect chain:\n  #1 GET http://shop.test/ 301\n  #2 GET {SHOP}/ 302\n  #3 GET {SHOP}/caf%C3%A9?token=<sec"
    )
    for flow_id in (1, 2, 3):
        answer = agent("get_flow", id=flow_id)
        assert chain in answer
        assert TOKEN not in answer
    answer = agent("get_flow", id=4)
    assert f"\npage 1: Shop; at +3000ms, after onLoad at +2500ms\ninitiator: #2 {SHOP}/\n" in answer
    assert "redirect" not in answer
    assert "then https://other.test/, for which no request was found" in agent("get_flow", id=5)
    loop = agent("get_flow", id=15)
    assert "redirect chain of 20 flows" in loop
    assert re.findall(r"^  #(\d+)", loop, re.MULTILINE) == ["6", "7", "14", "15", "16", "24", "25"]


def test_a_rewritten_flow_is_marked_and_shows_what_changed(agent, save):
    before = make_flow(headers={"Authorization": f"Bearer {TOKEN}"}, reply={"price": 5, "name": "Cup"})
    originals = Originals(request=before.request, response=before.response)
    save(make_flow(status=500, reply={"price": 0, "name": "Cup", "sale": True}, originals=originals, throttled=True))
    assert " rewritten throttled " in agent("list_flows", filter="is:rewritten")
    answer = agent("get_flow", id=1)
    assert re.search(r'\n  request.headers.authorization: removed "Bearer <secret:\w+>"\n', answer)
    assert "  response.status: 200 → 500\n  response.body.price: 5 → 0\n  response.body.sale: added true\n" in answer
    for select in ("original.request.headers.Authorization", "[original.request.headers.Authorization]"):
        assert "Bearer <secret:" in agent("list_flows", select=select)


def test_only_what_can_change_gets_a_change_cursor(agent, store, save):
    capture = store.captures.open(Source.FILE, "a.har")
    store.save(capture, [make_flow(source=Source.FILE)])
    assert "What arrives" in agent("list_flows")
    store.captures.describe(capture, flows=1)
    assert "What arrives" not in agent("list_flows") + agent("list_flows", filter="status:500")
    save()
    assert "What arrives" in agent("list_flows")
    assert "What arrives" not in agent("list_flows", filter="capture:a.har")


def test_the_commands_take_the_same_arguments(save):
    save(make_flow(reply='{"name":"Cup","price":10.50}'), make_flow())

    def run(*arguments):
        result = CliRunner().invoke(commands, arguments, catch_exceptions=False)
        return result.stdout

    assert run("flows", "--select", "response.body.price").endswith("#1 10.50\nNo such field in 1 flow: #2.\n")
    lacking, having = run("flows", "--select", "response.body.price", "--all", "--json").splitlines()
    assert '"value": null, "has_value": false' in lacking
    assert '"value": 10.50, "has_value": true' in having
    assert "value" not in json.loads(run("flows", "--limit", "1", "--json"))
    assert '"count": 1, "sum": 10.50' in run("summary", "--measure", "response.body.price", "--json")
    assert re.search(
        r"\nCup +1 +1 +10.50", run("summary", "--by", "response.body.name", "--measure", "response.body.price")
    )
    assert json.loads(run("show", "1", "--find", "cup", "--json"))["excerpts"][0]["path"] == "response.body.name"


def test_one_flow_takes_the_short_names_too(agent, save):
    save(make_flow("https://a.test/b", status=404))
    assert agent("get_flow", id=1, select="url") == "https://a.test/b"
    assert json.loads(agent("get_flow", id=1, select="[status,version]")) == [404, "HTTP/1.1"]
    assert json.loads(agent("get_flow", id=1, select="[path, request.[method,host]]")) == ["/b", ["GET", "a.test"]]


def test_a_binary_message_too_short_to_be_a_key_shows_its_bytes(agent, save):
    save(make_socket(b"\x08\x96\x01", b"\xff\x00" * 8, "hi"))
    assert json.loads(agent("get_flow", id=1, select="messages[*].hex")) == ["089601"]
