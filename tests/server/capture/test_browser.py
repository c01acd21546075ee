import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from flowtap.capture import browser_calls
from flowtap.capture.browser import Browser, find_browser
from flowtap.cli.app import app
from flowtap_addon.launch import TapAddress
from flowtap_store.errors import NotFoundError, RefusedError, UsageError
from flowtap_store.units import counted
from tests.support.clients import require, require_program

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="It uses signals or a shell script.")

# The command, with a tap that reaches only loopback. It takes shop.test for loopback, and lists all else that it dials.
CONFINED_FLOWTAP = """
import socket, sys
from flowtap.capture.browser_calls import BrowserCalls
from flowtap.cli.app import main

def server_connect(self, data):
    host = data.server.address[0]
    if host not in ("127.0.0.1", "localhost", "shop.test"):
        print("dialled", host, file=sys.stderr)
        data.server.error = "Tests stay on loopback."

look_up = socket.getaddrinfo
socket.getaddrinfo = lambda host, *rest: look_up(host.replace("shop.test", "127.0.0.1"), *rest)
BrowserCalls.server_connect = server_connect
BrowserCalls.has_settled = lambda self: False  # The test ends it, however slow the machine is.
main()
"""


def serve(origin, path, text, media_type="text/html"):
    origin.routes[path] = lambda handler: handler.reply(text.encode(), headers=[("Content-Type", media_type)])


def then(action, *fetches):
    """A script that waits for the page to load, fetches each URL, and then acts."""
    return f"""<script>onload = async () => {{
        for (const url of {json.dumps(fetches)}) await fetch(url, {{mode: "no-cors"}}).catch(() => 0);
        setTimeout(() => {{ {action} }});
    }}</script>"""


@posix_only
def test_a_real_browser_is_recorded_page_by_page_without_its_own_calls(api, agent, origin, home, confdir):
    try:
        find_browser()
    except NotFoundError:
        require(False, "Chromium")
    shutil.copytree(confdir, home / ".mitmproxy")
    local = origin.http.replace("127.0.0.1", "localhost")
    plain = origin.http.replace("127.0.0.1", "shop.test")
    body = "<link rel=stylesheet href=/a.css><iframe src=/frame></iframe><a href=/moved></a>"
    click = "document.querySelector('a').click()"
    serve(origin, "/", body + then(click, f"{origin.https}/api", "https://www.google.com/from-page"))
    serve(origin, "/a.css", "body { background: url(/a.png) }", "text/css")
    serve(origin, "/frame", "<img src=/in-frame.png>")
    origin.routes["/moved"] = lambda handler: handler.reply(status=302, headers=[("Location", f"{origin.https}/safe")])
    reload_once = f"if (name) location = '{plain}/plain'; else {{ name = 1; location.reload() }}"
    serve(origin, "/safe", then(reload_once))
    serve(origin, "/plain", "<iframe src='/plain-frame'></iframe><a href=/last></a>" + then(click, "/plain-api"))
    serve(origin, "/plain-frame", "Hello")
    serve(origin, "/last", then("fetch('/done')"))

    temporary = Path(tempfile.mkdtemp())  # The browser's socket needs a short path.
    variables = os.environ | {"TMPDIR": str(temporary), "SSL_CERT_FILE": str(origin.ca_file)}
    command = [sys.executable, "-c", CONFINED_FLOWTAP, "browser", "--headless", local.removeprefix("http://")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=variables) as process:
        try:
            assert api.page("path:/done status:200", wait=60).total
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(signal.SIGINT)
        lines = process.stderr.read().splitlines()

    flows = api.flows("-path:favicon")
    assert sorted((flow.page.number, flow.url, flow.initiator) for flow in flows) == sorted(
        [
            (1, f"{local}/", None),
            (1, f"{local}/a.css", f"{local}/"),
            (1, f"{local}/a.png", f"{local}/a.css"),
            (1, f"{local}/frame", f"{local}/"),
            (1, f"{local}/in-frame.png", f"{local}/frame"),
            (1, f"{origin.https}/api", f"{local}/"),
            (1, "https://www.google.com/from-page", f"{local}/"),
            (2, f"{local}/moved", f"{local}/"),
            (2, f"{origin.https}/safe", f"{local}/moved"),
            (3, f"{origin.https}/safe", f"{origin.https}/safe"),
            (4, f"{plain}/plain", None),
            (4, f"{plain}/plain-frame", f"{plain}/plain"),
            (4, f"{plain}/plain-api", f"{plain}/plain"),
            (5, f"{plain}/last", f"{plain}/plain"),
            (5, f"{plain}/done", f"{plain}/last"),
        ]
    )
    assert api.count("is:error -path:favicon") == 1  # Leaving a page may cancel the request for its icon.
    errors = counted(api.count("is:error"), "error")
    assert lines == [
        "dialled www.google.com",
        f"flowtap: Capture 1 (browser {local[7:]}): {api.count()} flows, {errors}. See `flowtap problems capture:1`.",
    ]
    assert api.count("page:4 -path:favicon") == 3
    assert "/a.png" in agent("timeline", filter="page:1")
    assert process.returncode == 0
    assert not [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]
    assert list(temporary.iterdir()) == []
    temporary.rmdir()


@pytest.fixture
def tap_address(confdir):
    return TapAddress(1234, confdir / "mitmproxy-ca-cert.pem")


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@posix_only
def test_finding_the_browser(home, monkeypatch, configure):
    monkeypatch.setenv("PATH", str(home))
    edge = write_program(home / "microsoft-edge", "")
    assert find_browser() == str(edge)
    brave = write_program(home / "Brave Browser.app/Contents/MacOS/Brave Browser", "")
    configure(browser="~/Brave Browser.app")
    assert find_browser() == str(brave)
    configure(browser="netscape")
    with pytest.raises(NotFoundError, match="FLOWTAP_BROWSER names netscape"):
        find_browser()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux needs --no-sandbox.")
@pytest.mark.parametrize("user", [0, 1000])
def test_the_command_line(configure, monkeypatch, tap_address, user):
    configure(browser=sys.executable)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    command = Browser(["--headless=new", "--disable-features=Mine"]).command(tap_address, Path("profile"))
    [features] = [switch for switch in command if switch.startswith("--disable-features=")]
    assert features.endswith(",Translate,Mine")
    assert "--headless=new" in command
    assert command[-1] == "about:blank"
    assert ("--no-sandbox" in command) == (user == 0)
    assert Browser(["https://me:secret@shop.test/?token=1"]).capture_name == "browser shop.test"
    with pytest.raises(UsageError, match="--proxy-server would bypass the tap"):
        Browser(["--proxy-server=elsewhere.test:1"])


@posix_only
def test_a_headless_browser_is_ended_once_its_page_has_loaded(api, home, confdir, configure, origin, monkeypatch):
    require_program("curl")
    shutil.copytree(confdir, home / ".mitmproxy")
    script = f'curl -so /dev/null -x "${{2#*=}}" {origin.http}/page; exec sleep 600'
    configure(browser=write_program(home / "chrome", script))
    monkeypatch.setattr(browser_calls, "_QUIET_SECONDS", 0)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # The command would keep pytest's signals.
    result = CliRunner().invoke(app, ["browser", "--headless", origin.http], catch_exceptions=False)
    assert (result.exit_code, [flow.request.path for flow in api.flows()]) == (0, ["/page"])
    assert not Browser([]).is_unattended
    assert not Browser(["--headless=new", "--remote-debugging-port=0"]).is_unattended


@posix_only
def test_a_browser_that_fails_is_quoted(home, configure, tap_address):
    configure(browser=write_program(home / "chrome", "echo Missing X server >&2; exit 3"))
    with pytest.raises(RefusedError, match=r"code 3\. Missing X server"), Browser([]).running(tap_address) as process:
        process.wait()
    assert not Path(process.args[1].removeprefix("--user-data-dir=")).exists()
