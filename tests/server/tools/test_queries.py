"""The query tools, through a real MCP client."""

import json
import re
import threading

import pytest

from flowtap.tools.default import toolset
from flowtap.tools.toolset import ToolServer
from flowtap_store.model.body import Body
from flowtap_store.model.message import Message, MessageKind
from tests.support.agent import connect
from tests.support.flows import make_flow

NOON = 1772366400  # 2026-03-01
CATALOG = {"items": [{"id": n, "name": f"Teapot number {n}", "promo": {"code": f"P{n}X"}} for n in range(15_000)]}


def ids(answer):
    return [int(found) for found in re.findall(r"^#(\d+)", answer, re.MULTILINE)]


def cursor(answer, which):
    found = re.search(rf'^{which}.*cursor="(.+)"', answer, re.MULTILINE)
    return found and found[1]


def test_a_summary_covers_everything_and_says_what_it_left_out(agent, save):
    save(
        *(make_flow(f"https://shop.test/orders/{n}", duration_ms=n, reply="x" * 1024) for n in range(1, 101)),
        make_flow("https://shop.test/pay", "POST", 500, duration_ms=2500),
        make_flow("https://shop.test/poll", status=None, pending=True, duration_ms=None),
    )
    assert agent("summarize_flows", sort="errors", limit=2) == (
        "102 flows, 1 error, 1 pending, 100.0 KB; p50 51ms, p95 96ms, max 2500ms. Status 200×100 500×1 none×1\n"
        "endpoint | count | errors | bytes | p50 | p95 | max | example\n"
        "POST shop.test/pay | 1 | 1 | 0 B | 2500ms | 2500ms | 2500ms | #101\n"
        "GET shop.test/orders/{id} | 100 | 0 | 100.0 KB | 50ms | 95ms | 100ms | #100\n"
        "Not shown: 1 group with 1 flow and 0 errors. Raise the limit, change the sort or narrow the filter."
    )
    assert "\nPOST 500 | 1 | 1 |" in agent("summarize_flows", by="method, status", filter="pay")


def test_a_row_is_one_line(agent, save):
    save(
        make_flow("https://shop.test/cart?page=2", reply="x" * 2048, started=NOON),
        make_flow("https://down.test/", status=None, error="refused\n#9 GET forged \x1b[2J", started=NOON + 1),
    )
    assert agent("list_flows").splitlines()[:3] == [
        "2 flows; newest first.",
        r"#2 GET down.test/ 10ms 2026-03-01T12:00:01Z ERROR refused\n#9 GET forged \u001b[2J",
        "#1 GET shop.test/cart?page=2 200 10ms 2.0 KB 12:00:00Z",
    ]


@pytest.mark.parametrize("filter", ["host:shop", "needle"])
@pytest.mark.parametrize("sort", ["newest", "oldest", "duration", "size"])
def test_pages_hold_every_flow_once_however_long_the_urls(agent, save, filter, sort):
    saved = save(*(make_flow(f"https://shop.test/needle?{'x' * 2000}", started=NOON + n // 7) for n in range(150)))
    seen, more = [], ""
    while more is not None:
        answer = agent("list_flows", filter=filter, sort=sort, limit=1000, cursor=more)
        assert answer.startswith(f"150 flows; {len(seen) + 1}-")
        assert len(answer) <= 8000
        assert all(len(line) < 110 for line in answer.splitlines() if line.startswith("#"))
        seen, more = seen + ids(answer), cursor(answer, "Next page")
    assert seen == (saved if sort == "oldest" else saved[::-1])


def test_a_cursor_reports_new_flows_and_those_that_ended(agent, save):
    save(make_flow(key="poll", status=None, pending=True), make_flow())
    changes = cursor(agent("list_flows"), "What arrives")
    assert ids(agent("list_flows", cursor=changes)) == []
    save(make_flow(key="poll", started=NOON), make_flow())
    answer = agent("list_flows", cursor=changes)
    assert ids(answer) == [3, 1]
    assert ids(agent("list_flows", cursor=cursor(answer, "What arrives"))) == []


def test_wait_blocks_until_a_match_arrives(agent, save):
    save(make_flow())
    assert agent("list_flows", filter="status:500", wait=0.1).startswith("0 flows.")
    arrival = threading.Timer(0.2, save, [make_flow(), make_flow(status=500)])
    arrival.start()
    assert ids(agent("list_flows", filter="status:500", wait=60)) == [3]
    arrival.join()


def test_a_search_out_of_time_states_its_coverage_and_can_go_on(api, save):
    save(*(make_flow(reply="needle" if n % 2 else "hay") for n in range(6)))
    with connect(ToolServer(toolset(api.masked().within(1e-9)))) as hurried:
        assert "searching 1 of 6 flows" in hurried("summarize_flows", filter="needle")
        answer = hurried("list_flows", filter="needle")
        assert answer.startswith("At least 1 flow.")
        seen = ids(answer)
        while more := cursor(answer, "Next page"):
            seen += ids(answer := hurried("list_flows", filter="needle", cursor=more))
    assert seen == [6, 4, 2]


def test_one_value_in_a_megabyte_takes_one_small_call(agent, save):
    save(make_flow(reply=CATALOG))
    answer = agent("list_flows", filter="p4321x")
    assert "\n  response.body.items[4321].promo.code: P4321X\n" in answer
    assert len(answer) < 600
    assert agent("get_flow", id=1, select="response.body.items[4321].promo.code") == "P4321X"
    assert '"promo":{"code":"P2X"}},…15000 items]}' in agent("get_flow", id="#1")


def test_matches_are_located_in_every_part(agent, save):
    frame = Message(sender="server", kind=MessageKind.TEXT, body=Body(b'{"a":["needle"]}'))
    save(
        make_flow(
            "https://a.test/?q=needle", headers={"X-Tag": "." * 99 + "Needle"}, frames=(frame,), reply={"needle": 1}
        )
    )
    assert agent("list_flows", filter="needle").splitlines()[2:6] == [
        "  request.query.q: needle",
        "  messages[0].data.a[0]: needle",
        f'  request.headers."x-tag": …{"." * 40}Needle',
        "  and at least 1 more field",
    ]


def test_nothing_pushes_the_response_out(agent, save, configure):
    configure(secrets="raw")
    headers = [("Cookie", "c" * 6000), *((f"X-{n}", "v" * 200) for n in range(200))]
    frames = tuple(Message(sender="client", kind=MessageKind.TEXT, body=Body(b"frame %d" % n)) for n in range(5000))
    url = f"https://a.test/?{'u' * 200_000}"
    save(make_flow(url, status=400, headers=headers, body="\x1b" * 50_000, reply={"error": "too big"}, frames=frames))
    answer = agent("get_flow", id=1)
    assert len(answer) <= 8000
    for expected in ('{"error":"too big"}', "6000 characters; select request.headers.cookie", "frame 4999"):
        assert expected in answer
    assert "Cut at the size limit" not in answer


def test_a_long_value_can_be_read_whole_by_offset(agent, save):
    value = {"text": "支\x1b" * 9000}
    save(make_flow(reply=value))
    pieces, offset = [], 0
    while offset is not None:
        piece, _, footer = agent("get_flow", id=1, select="response.body", offset=offset).rpartition("\n")
        pieces.append(piece)
        offset = (found := re.search(r"offset=(\d+)", footer)) and int(found[1])
    assert json.loads("".join(pieces)) == value


@pytest.mark.parametrize(("secrets", "by_default", "on_request"), [("reveal", False, True), ("raw", True, True)])
def test_reveal_follows_the_setting(api, save, configure, secrets, by_default, on_request):
    configure(secrets=secrets)
    save(make_flow(headers={"Authorization": "Bearer hunter2"}))
    with connect(ToolServer(toolset(api.masked()))) as agent:
        assert ("hunter2" in agent("get_flow", id=1, reveal=True)) == on_request
        assert ("hunter2" in agent("get_flow", id=1)) == by_default


def test_locked_secrets_cannot_be_revealed_or_computed(agent, save, configure):
    configure(secrets="locked")
    save(make_flow(headers={"Authorization": "Bearer hunter2"}))
    assert "locked" in agent.error("get_flow", id=1, reveal=True)
    assert "2retnuh" not in agent("get_flow", id=1, select="reverse(request.headers.authorization)")


def test_captures_and_marks_are_listed_as_filter_terms(agent, save):
    save(make_flow(status=500))
    assert 'since:"log in"' in agent("mark", name="log in")
    assert re.fullmatch(
        r'1 capture\.\ncapture:1 tap test \S+ 1 flow, 1 error\n1 mark\.\nsince:"log in" \S+', agent("list_captures")
    )


def test_an_empty_store_says_what_to_do(agent):
    answer = agent("status")
    assert "Tap: not running" in answer
    assert answer.endswith("Next: start the tap, or import a recording.")


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("list_flows", {"filtre": "x"}, "Unknown argument 'filtre'. Did you mean 'filter'?"),
        ("list_flows", {"sort": "fast"}, "Invalid argument. sort: Input should be 'newest'"),
        ("list_flows", {"cursor": "next"}, "That is not a cursor."),
        ("list_flows", {"cursor": "c0.1.0.1.1.1.fff"}, "That cursor continues another filter."),
        ("summarize_flows", {"by": "hots"}, "Unknown grouping 'hots'. Did you mean 'host'?"),
        ("get_flow", {"id": 10**30}, "There is no flow #"),
        ("get_flows", {}, "Unknown tool 'get_flows'. Did you mean 'get_flow'?"),
    ],
)
def test_errors_name_the_cause(agent, tool, arguments, message):
    assert agent.error(tool, **arguments).startswith(message)


def test_a_search_names_the_flows_that_it_could_not_see_whole(agent, save):
    save(make_flow(reply=Body.capped(b"hay needle", 3)), make_flow(reply="hay"), make_flow(reply=Body.unrecorded(9)))
    expected = "Not fully searched, as a body is cut, unrecorded or undecodable: #3, #1."
    assert expected in agent("list_flows", filter="needle")
    assert expected in agent("summarize_flows", filter="body:needle")
    assert "Not fully" not in agent("list_flows", filter="header:needle")


@pytest.mark.parametrize("reply", [{"text": json.dumps({"note": "支付"})}, json.dumps({"note": "支付"})[:-1]])
def test_escaped_text_is_found_at_any_depth(agent, save, reply):
    save(make_flow(reply=reply))
    assert '{"note": "支付"' in agent("list_flows", filter="body:付")


def test_a_body_is_shown_as_it_was_spelled(agent, save):
    save(make_flow(reply='{\n  "price": 19.90, "a": [ {"b": "K\\u00f6ln x"} ], "price": 1e400\n}'))
    assert agent("get_flow", id=1).endswith('{"price":19.90,"a":[{"b":"Köln x"}],"price":1e400}')


def test_a_snippet_leaves_room_for_the_value_of_a_name(agent, save):
    value = "one-two-three-four-five-six-seven-eight-nine-ten-end"
    save(make_flow(reply=f"{'x ' * 50}delivery_window={value} {'y ' * 50}"))
    assert value in agent("list_flows", filter="body:delivery")
