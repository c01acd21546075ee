"""`flowtap sessions`, `flowtap calls` and the arguments of `flowtap run`."""

import json

import pytest
from typer.testing import CliRunner

from flowtap.__main__ import relay_arguments
from flowtap.cli.app import app
from flowtap_addon.mcp.http import HttpCalls
from flowtap_addon.mcp.transcript import Transcript
from flowtap_store.errors import NotFoundError, UsageError
from flowtap_store.model.flow import Source
from tests.support.flows import make_flow
from tests.support.rpc import line, notification, refusal, reply, request, sse, tool_call

LONG_TEXT = "x" * 300_000


def flowtap(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).output


def records(*arguments):
    return [json.loads(row) for row in flowtap(*arguments, "--json").splitlines()]


@pytest.fixture
def session(store):
    details = {"command": "server --token hunter2", "client": "agent", "exit_code": 1}
    capture = store.captures.open(Source.MCP, "Weather", details=details)
    transcript = Transcript("weather", 2**20, lambda flow: store.save(capture, [flow]))
    for time, (sender, message) in enumerate(
        [
            ("server", b"\x1b[2J[bold]Welcome\n"),
            *[("client", tool_call(1, "login", password="correct-horse")), ("server", refusal(1, 7, "\x1b[2J[red]No"))],
            *[("client", tool_call(2, "read")), ("server", reply(2, text=LONG_TEXT))],
            *[("client", tool_call(3, "slow")), ("client", notification("cancelled", requestId=3))],
            ("server", request(1, "roots/list")),
        ]
    ):
        transcript.add(sender, line(message), time)
    return capture


def test_sessions_count_calls_and_mask_the_command(session, save):
    save(make_flow())
    [found] = records("sessions")
    assert found.items() >= {"id": session, "transport": "stdio", "client": "agent", "calls": 4, "errors": 2}.items()
    assert found["command"].startswith("server --token <secret:")
    assert "hunter2" not in flowtap("sessions")
    assert "exit 1" in flowtap("sessions")
    assert "hunter2" in flowtap("sessions", "--reveal")


def test_calls_as_json_hold_whole_frames_masked(session):
    found = records("calls", session)
    assert [(call["from"], call["tool"] or call["rpc"], call["outcome"]) for call in found] == [
        *[("server", None, "raw"), ("client", "login", "error"), ("client", "read", "ok")],
        *[("client", "slow", "cancelled"), ("client", "notifications/cancelled", "sent")],
        ("server", "roots/list", "pending"),
    ]
    assert found[1]["request"]["params"]["arguments"]["password"].startswith("<secret:")
    assert (found[2]["response"], found[2]["duration_ms"]) == (reply(2, text=LONG_TEXT), 1000)


def record(store, name, command, *messages):
    capture = store.captures.open(Source.MCP, name, details={"command": command})
    transcript = Transcript("server", 2**20, lambda flow: store.save(capture, [flow]))
    for time, message in enumerate(messages):
        transcript.add("client" if "method" in message else "server", line(message), time)


def everything_shown(agent):
    commands = [["sessions"], ["captures"], ["calls", "latest"]]
    shown = [flowtap(*command, *options) for command in commands for options in ([], ["--json"])]
    return "\n".join([*shown, agent("list_captures"), agent("list_flows"), agent("get_flow", id=1)])


@pytest.mark.parametrize("secret", ["horse-42", "correct-horse-battery"])
def test_a_secret_in_a_tools_arguments_is_masked_throughout_the_session(store, agent, secret):
    echo = [tool_call(1, "whoami"), refusal(1, 7, f"Rejected {secret}")]
    record(store, secret, f"server {secret}", *echo, tool_call(2, "login", password=secret))
    assert secret not in everything_shown(agent)
    assert f"Rejected {secret}" in flowtap("calls", "latest", "--reveal")


@pytest.mark.parametrize("secret", ["horse-42", "correct-horse-battery"])
def test_a_secret_on_the_command_line_is_masked_where_the_server_repeats_it(store, agent, secret):
    command = f"server --token {secret} postgresql://postgres:{secret}@db"
    record(store, "server", command, tool_call(1, "query"), refusal(1, 7, f"postgres rejected {secret}"))
    shown = everything_shown(agent)
    assert secret not in shown
    assert "postgres rejected <secret:" in shown


def test_calls_take_a_filter_and_a_session_by_name(session):
    assert [call["tool"] for call in records("calls", "weather", "is:error", "-tool:slow")] == ["login"]


def test_the_table_is_safe_and_says_what_it_left_out(session):
    shown = flowtap("calls", "latest", "--limit", 2)
    assert "(not JSON-RPC)" in shown
    assert "JSON-RPC error 7: \\u001b[2J[red]No" in shown
    assert "4 more; add --limit 6" in shown


def test_a_run_of_the_tap_is_a_session_if_mcp_crossed_it(save):
    events = sse(notification("progress"), reply(1, done=True))
    post = make_flow(
        method="POST", body=tool_call(1, "a"), reply=events, reply_headers={"Content-Type": "text/event-stream"}
    )
    save(make_flow(), *HttpCalls()(post))
    assert [(found["transport"], found["calls"]) for found in records("sessions")] == [("http", 1)]
    assert [call["response"] for call in records("calls", "latest", "tool:a")] == [reply(1, done=True)]


def test_an_unknown_session_is_an_error(session):
    with pytest.raises(NotFoundError, match="no MCP session '99'"):
        flowtap("calls", 99)


def test_the_fast_path_leaves_the_servers_options_alone():
    assert relay_arguments(["--db", "a.db", "run", "-q", "--name=x", "--", "server", "--db", "b", "--", "--help"]) == {
        "command": ["server", "--db", "b", "--", "--help"],
        "db": "a.db",
        "name": "x",
        "quiet": True,
        "with_http": False,
    }


@pytest.mark.parametrize("words", ["", "flows x", "run", "run --help", "run --http URL", "run --quite -- server"])
def test_the_fast_path_takes_nothing_else(words):
    assert relay_arguments(words.split()) is None


@pytest.mark.parametrize("words", ["", "--http URL -- server", "--http URL --with-http", "--ui -- server"])
def test_run_refuses_options_that_do_not_go_together(words):
    with pytest.raises(UsageError):
        flowtap("run", *words.split())
