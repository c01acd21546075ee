"""`flowtap run -- CMD`, as a real process."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import anyio
import psutil
import pytest
from mcp import StdioServerParameters

from tests.support import mcp_server
from tests.support.processes import FLOWTAP, eventually
from tests.support.rpc import line, reply, request, tool_call

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
ECHO = "import shutil, sys; shutil.copyfileobj(sys.stdin.buffer, sys.stdout.buffer)"
STUBBORN_CHILDREN = """
import signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
places = [{}, {"process_group": 0}, {"start_new_session": True}]
children = [subprocess.Popen(["sleep", "600"], **place) for place in places]
signal.signal(signal.SIGTERM, signal.SIG_DFL)
print(*(child.pid for child in children))
"""
FETCHER = """
import json, subprocess, sys, urllib.request
NODE = {
    "fetch": "fetch(process.argv[1]).then(response => console.log(response.status))",
    "https": "https.get(process.argv[1], response => console.log(response.resume().statusCode))",
}
for line in sys.stdin:
    call = json.loads(line)
    tool, url = call["params"]["name"], call["params"]["arguments"]["url"]
    if tool in NODE:
        status = int(subprocess.check_output(["node", "-e", NODE[tool], url], stdin=subprocess.DEVNULL))
    else:
        proxies = urllib.request.ProxyHandler({} if tool == "direct" else None)
        status = urllib.request.build_opener(proxies).open(url).status
    print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": {"status": status}}))
"""


def relayed(script, *options):
    return [*FLOWTAP, "run", "-q", *map(str, options), "--", sys.executable, "-u", "-c", script]


def run(command, sent=b"", **options):
    return subprocess.run(command, input=sent, capture_output=True, timeout=120, check=False, **options)


@contextmanager
def started(command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield process
        finally:
            process.kill()


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_every_byte_passes_with_stderr_and_the_exit_code(api):
    huge = line(tool_call(1, "write", text="é" * 25 * 2**20))
    sent = b"Welcome!\r\n\n\xff\xfe\x00\n" + huge + line(request(2)) + b"no line break"
    script = f"import os; os.write(2, b'\\xff log'); {ECHO}; sys.exit(3)"
    done = run(relayed(script, "--name", "Echo"), sent)
    assert (done.stdout == sent, done.stderr, done.returncode) == (True, b"\xff log", 3)
    raw = [flow.request.body.data for flow in api.flows("method:RAW path:from-server")]
    assert raw == [b"Welcome!\r", b"", b"\xff\xfe\x00", b"no line break"]
    [call] = api.flows("method:CALL tool:write is:truncated")
    assert (call.request.body.size, call.error) == (len(huge) - 1, "No answer: the server exited with code 3")
    [capture] = api.captures()
    assert (capture.name, capture.live, capture.dropped, capture.details["exit_code"]) == ("Echo", False, 0, 3)


@pytest.mark.parametrize(("mode", "protocol"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_both_generations_of_the_real_sdk(api, mode, protocol):
    program, *arguments = [*FLOWTAP, "run", "-q", "--", *mcp_server.COMMAND]
    anyio.run(mcp_server.converse, StdioServerParameters(command=program, args=arguments, env=dict(os.environ)), mode)
    [capture] = eventually(lambda: [capture for capture in api.captures() if capture.ended])
    mcp_server.check_conversation(api, mode)
    assert capture.details.items() >= {"client": "test-agent", "server": "weather", "protocol": protocol}.items()
    [forecast] = api.summarize("tool:forecast", by="tool").groups
    assert (forecast.count, forecast.errors, forecast.response_size > 100) == (2, 1, True)


def test_a_store_that_cannot_be_opened_costs_only_the_recording_and_nothing_heavy_loads(tmp_path):
    done = run([sys.executable, "-X", "importtime", *relayed(ECHO, "--db", tmp_path)[1:]], line(request(1)))
    assert (done.stdout, done.returncode) == (line(request(1)), 0)
    assert b"is a folder" in done.stderr
    for heavy in (b"typer", b"sqlalchemy", b"pydantic", b"mitmproxy", b"Traceback"):
        assert heavy not in done.stderr


def test_a_locked_store_delays_no_byte_and_loses_none(api):
    with started(relayed("import sys\nfor line in sys.stdin: print(line, end='')")) as relay:
        with api.store.database.write():
            relay.stdin.write(b"ping\n")
            assert relay.stdout.readline().strip() == b"ping"
        relay.stdin.close()
        assert relay.wait(120) == 0
    eventually(lambda: api.count("method:RAW") == 2)


def test_a_command_that_does_not_exist(db):
    done = run([*FLOWTAP, "run", "-q", "--", "no-such-server"])
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (127, b"", 1)
    assert b"Cannot start 'no-such-server'" in done.stderr


@posix_only
def test_however_the_client_ends_it_the_server_and_its_children_end(api):
    waits, reads = f"{STUBBORN_CHILDREN}time.sleep(600)", f"{STUBBORN_CHILDREN}sys.stdin.read()"
    endings = [
        (relayed(waits), lambda relay: relay.stdin.close(), 128 + signal.SIGTERM),
        (relayed(reads), lambda relay: relay.stdin.close(), 0),
        (relayed(waits), lambda relay: relay.send_signal(signal.SIGHUP), 128 + signal.SIGHUP),
        (relayed(waits), lambda relay: relay.kill(), -signal.SIGKILL),
        (relayed(waits, "--db", "no://store"), lambda relay: relay.kill(), -signal.SIGKILL),
    ]
    with ExitStack() as stack:
        relays = [stack.enter_context(started(command)) for command, _, _ in endings]
        children = [int(pid) for relay in relays for pid in relay.stdout.readline().split()]
        eventually(lambda: api.count("method:RAW") == 4)
        for relay, (_, end, _) in zip(relays, endings, strict=True):
            end(relay)
        assert [relay.wait(120) for relay in relays] == [code for _, _, code in endings]
    assert len(children) == 15
    eventually(lambda: all(map(is_gone, children)))
    eventually(lambda: [capture.flows for capture in api.captures() if capture.ended] == [1, 1, 1, 1])


def test_with_http_links_the_servers_requests_to_its_calls(api, agent, origin, confdir, home, monkeypatch):
    urls = {"plain": f"{origin.http}/one", "secure": f"{origin.https}/two"}
    if shutil.which("node"):
        urls |= {"fetch": f"{origin.https}/three", "https": f"{origin.https}/four"}
    shutil.copytree(confdir, home / ".mitmproxy")
    monkeypatch.setenv("SSL_CERT_FILE", str(origin.ca_file))
    with started(relayed(FETCHER, "--with-http")) as relay:
        for tool, url in (urls | {"direct": origin.https}).items():
            relay.stdin.write(line(tool_call(1, tool, url=url)))
            assert json.loads(relay.stdout.readline()) == reply(1, status=200)
        relay.stdin.close()
        assert (relay.stdout.read(), relay.wait(120)) == (b"", 0)
    *calls, direct = api.flows("source:mcp")
    linked = {call.tool: [(flow.url, flow.notes) for flow in api.flows(f"parent:{call.id}")] for call in calls}
    assert linked == {tool: [(url, ())] for tool, url in urls.items()}
    assert "HTTP during this call (1)" in agent("get_flow", id=calls[1].id)
    assert api.count(f"parent:{direct.id}") == 0


def test_a_tap_that_cannot_start_costs_only_the_servers_http(api, origin, home):
    (home / ".mitmproxy").write_bytes(b"not a folder")
    done = run(relayed(FETCHER, "--with-http"), line(tool_call(1, "plain", url=origin.http)))
    assert json.loads(done.stdout) == reply(1, status=200)
    assert (b"the tap cannot start" in done.stderr, b"Traceback" in done.stderr) == (True, False)
    assert [(flow.tool, flow.failed) for flow in api.flows()] == [("plain", False)]
