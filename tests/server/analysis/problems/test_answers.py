"""The answer as a whole: its filters, its size, its secrets and its limits, in each front end."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from flowtap.analysis.problems import CHECKS, runs
from flowtap.analysis.problems.call import CheckedCall
from flowtap.analysis.problems.duplicates import Duplicates
from flowtap.analysis.problems.polling import Polling
from flowtap.analysis.read_context import ReadContext
from flowtap.cli.app import app as cli
from flowtap.render.problems import render_problems
from flowtap_store.db.buckets import Bucket
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from tests.server.analysis.problems.test_kinds import BIG, FOUND, GZIP
from tests.server.analysis.problems.traffic import BEARER, TOKEN, at, every

CASES = Path(__file__).parents[3] / "cases"


def listed(api, problem):
    return sorted(row.id for row in api.rows(problem.filter))


def test_two_versions(api, agent):
    api.import_file(CASES / "two-versions.mitm")
    assert agent("find_problems").replace("localhost:60319", "").splitlines() == [
        "7 problems in 73 flows, worst first, with (example, filter):",
        "Failure: POST /v1/track ×12: 503 busy (#14, id:14..15,56..65)",
        "Failure: POST /graphql (GetUser) ×2: GraphQL: user not found (#67, id:67..68)",
        "Failure: POST /v1/secure/pay ×2: 422 (#21, id:21,71)",
        "Hasty retries: POST /v1/track ×12: retried after 7ms despite Retry-After: 30 (#14, id:14..15,56..65)",
        "Type change: GET /v1/feed ×1: response.body.items[*].price was number in #4, is string (#29, id:29)",
        "N+1 calls: GET /v1/users/{id} ×20: 20 calls in 1249ms for 3 ids from #29 response.body.items[*].authorId "
        "(#30, id:30..49)",
        "Duplicate: GET /v1/config ×3: the same request 3 times in 39ms (#26, id:26..28)",
    ]


def test_a_clean_capture_says_what_was_checked(save, agent):
    assert agent("find_problems") == "0 flows, so nothing was checked."
    save(at(0))
    assert agent("find_problems") == (
        "No problems in 1 flow. Checked: failures, CORS, redirects, MCP calls, credentials, repeats, retries, "
        "field types, N+1, speed, compression, polling, cookies, caching."
    )


def test_says_what_it_could_not_judge(save, agent):
    cut = {"reply": Body.capped(b'{"a": 1, "ok": false}', 8), "reply_headers": {"Content-Type": "application/json"}}
    save(at(0, "/a", **cut), at(0, "/b", mocked=True), at(0, "/c", replayed=True))
    assert agent("find_problems").endswith(
        "Not judged: 1 replayed flow; what rules did to 1 flow; the cut, unrecorded or huge JSON of 1 flow."
    )


def test_says_when_the_time_ran_out(api, save):
    save(*every(9, 5, "/a", "GET", 500))
    assert "time ran out after searching 1 of 5 flows" in render_problems(api.within(1e-9).problems())


def test_captures_are_judged_alone(api, store):
    for price in (1, "1"):
        store.save(store.captures.open(Source.TAP, "run"), [at(0, "/orders", "POST", reply={"price": price})])
    assert not api.problems()


@pytest.mark.parametrize(
    ("odd", "filter"),
    [
        ({"status": 500}, 'endpoint:"GET api.shop.test/a/{id}" status:500'),
        ({"reply": {"ok": False}}, 'endpoint:"GET api.shop.test/a/{id}" json:response.body.ok==`false`'),
        ({"duration_ms": 3000}, 'endpoint:"GET api.shop.test/a/{id}" duration:>=1000ms'),
    ],
)
def test_scattered_flows_get_a_readable_filter(api, find, odd, filter):
    [problem] = find(*(at(index * 9, f"/a/{index}", **odd if index % 2 else {}) for index in range(20)))
    assert problem.filter == filter
    assert listed(api, problem) == list(range(2, 21, 2))


def test_a_filter_holds_without_the_callers(api, find):
    flows = [at(index * 9, f"/a/{index}", status=500 + index % 2, body=b"x" * (index % 3)) for index in range(60)]
    [problem] = find(at(0, "/up"), *flows, filter="status:500 request.body:xx")
    assert listed(api, problem) == list(range(4, 62, 6))


def test_a_filter_says_when_it_has_no_room_for_all(api, find):
    flows = []
    for index in range(210):
        flows += [*every(0.1, 2, f"/a/{index}", first=index * 9), at(index * 9 + 5, f"/a/{index}0000")]
    problems = find(*flows)
    assert [(problem.count, problem.listed) for problem in problems] == [(420, 400)]
    assert "the first 400: id:1..2,4..5," in render_problems(problems)


def test_every_filter_is_exact_in_a_mixture(find):
    """Every case at once, each from its own client, and saved in no order."""
    flows = []
    for index, (case, *_) in enumerate(FOUND.values()):
        flows += [replace(flow, client=f"10.0.0.{index}") for flow in case]
    random.Random(1).shuffle(flows)
    problems = find(*flows)
    assert all(problem.listed == problem.count for problem in problems)
    severities = [problem.severity for problem in problems]
    assert severities == sorted(severities, key=["high", "medium", "low"].index)
    answer = render_problems(problems)
    assert all(f"\n{check.title}: " in answer for check in CHECKS if check.kind != "changed_tool")
    assert len(answer) < 5000


def test_many_problems_are_counted_and_the_largest_shown(save, agent):
    save(*(at(0, f"https://h{index}.test/", headers=GZIP, reply=[BIG, "x" * index * 99]) for index in range(60)))
    lines = agent("find_problems").splitlines()
    assert lines[0].startswith("60 problems")
    assert "h59.test" in lines[1]
    assert lines[-1].startswith(f"Not shown: Uncompressed ×{62 - len(lines)}.")
    assert len("".join(lines)) < 1800


def test_full_windows_are_judged_early(find, monkeypatch):
    monkeypatch.setattr(runs, "MOST_OPEN_RUNS", 2)
    [problem] = find(*every(0.01, 3), *(at(0.1, f"/{name}") for name in "bcde"))
    assert (problem.kind, problem.count) == ("duplicate", 3)


def test_no_secret_shows_even_to_a_raw_caller(api, save):
    save(
        at(0, f"http://shop.test/a?token={TOKEN}", status=403, headers=BEARER, reply={"error": f"{TOKEN} is revoked"}),
        at(1, "/login", "POST", body={"password": "hunter2-long"}, reply={"ok": False, "error": "not hunter2-long"}),
    )
    problems = api.problems()
    everything = repr(problems) + repr(list(problems)) + render_problems(problems)
    assert TOKEN not in everything
    assert "hunter2" not in everything
    assert everything.count(api.store.vault.label(TOKEN)) >= 3


def test_captured_text_stays_text(api, save, agent):
    save(at(0, status=500, reply={"error": "{0} {oops}\nFailure: \x1b[2J"}))
    assert agent("find_problems").splitlines()[1:] == [
        r"Failure: GET api.shop.test/a ×1: 500 {0} {oops}\nFailure: \u001b[2J (#1, id:1)"
    ]
    assert repr(api.problems()).isprintable()


def test_the_command(save):
    save(at(0, status=500), at(1, "https://other.test/", status=404))
    text = CliRunner().invoke(cli, ["problems", "-host:other"], catch_exceptions=False).stdout
    assert text.splitlines()[1:] == ["Failure: GET api.shop.test/a ×1: 500 (#1, id:1)"]
    result = json.loads(CliRunner().invoke(cli, ["problems", "--json"], catch_exceptions=False).stdout)
    assert result["problems"][1] == {
        "kind": "failure",
        "title": "Failure",
        "severity": "high",
        "endpoint": "GET other.test/",
        "count": 1,
        "evidence": "404",
        "example": 2,
        "filter": "id:2",
        "listed": 1,
        "began": "2026-05-28T20:26:41.000Z",
        "ended": "2026-05-28T20:26:41.000Z",
    }


def test_odd_traffic_breaks_no_check(api, save):
    choose = random.Random(2).choice
    names = "Origin Cookie Set-Cookie Authorization Location Retry-After Expires Date Cache-Control Content-Encoding"
    names += " Content-Type Access-Control-Request-Method Access-Control-Allow-Origin Accept-Encoding"
    texts = ["", "*", "{}", "=;=", "9" * 400, "²", "http://[", "eyJ.e30.", "1 Jan 99999 0:0", "gzip", "json", "\udcff"]
    values = [None, True, -1, 1e300, "", "{0}", [], [[]], [None], {"": {}}, {"message": 5, "code": []}]
    fields = ["ok", "error", "errors", "code", "id", "result", "access_token", "expires_in", "query", "password"]
    urls = ["/", "/a/1?=&token", "/a;jsessionid=", "http://:@[::1]:x/", "http://./a.js", "mcp://", "x", "/graphql"]

    def headers():
        return [(choose(names.split()), choose(texts)) for _ in range(5)]

    def body():
        return choose([{choose(fields): choose(values) for _ in range(3)}, [choose(values)], b"{", Body.unrecorded(9)])

    flows = []
    for index in range(200):
        sides = {"headers": headers(), "reply_headers": headers(), "body": body(), "reply": body()}
        rpc = choose([{}, {}, {"source": Source.MCP, "rpc": choose(["tools/list", "tools/call"])}])
        line = (choose(urls), choose(["GET", "POST", "OPTIONS"]), choose([None, 200, 200, 302, 401, 503]))
        flows.append(at(index / 9, *line, duration_ms=choose([None, 0, 300, 40_000]), **sides, **rpc))
    save(*flows)
    assert len(render_problems(api.problems())) < 7300


def test_a_long_run_of_polls_holds_few_replies(api):
    checks = [check(ReadContext(api.store)) for check in (Polling, Duplicates)]
    for second in range(50):
        flow = at(second, reply={"now": second, "unread": 0})
        for check in checks:
            check.add(CheckedCall(flow, Bucket.of(flow, 1)))
    for check in checks:
        [run] = check.runs._open.values()
        assert len(run.items) == 50
        assert sum(item.reply is not None for item in run.items) <= 5
