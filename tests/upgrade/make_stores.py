"""Make the stores in the folder `0.1.0`, and write down what that release reads from them.

    bash .ci/with-postgres uv run python -m tests.upgrade.make_stores PYTHON

PYTHON is the path of a Python that has flowtap[postgres] 0.1.0 installed. All traffic stays on loopback, and every
credential is made up. Run this only to add something to the stores, never to make a failing test pass.
"""

import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import httpx2
import mcp
import psycopg
import pytest
from websockets.sync.client import connect as connect_websocket

from tests.support.agent import connect
from tests.support.charles import run_charles
from tests.support.mcp_server import converse
from tests.support.origin import grpc_frame, serve_origin
from tests.support.processes import eventually, free_port
from tests.support.recordings import har, har_entry
from tests.support.tap import run_tap
from tests.upgrade.reading import connect_tools, run_sql

ROOT = Path(__file__).parents[2]
OUTPUT = Path(__file__).with_name("0.1.0")
TOKEN = "t0k-4f9d27c1b8e6435aa07c"
MCP_SERVER = """
import urllib.request

from tests.support.mcp_server import make_server

server = make_server()


@server.tool()
def lookup(url: str, api_key: str) -> str:
    return urllib.request.urlopen(url).read().decode()


server.run()
"""


class User:
    """Uses each feature of 0.1.0 that stores something, on the store in FLOWTAP_DB."""

    def __init__(self, python, folder, origin, charles):
        self.python, self.folder, self.origin, self.charles = python, folder, origin, charles

    def flowtap(self, *arguments):
        subprocess.run([self.python, "-m", "flowtap", *map(str, arguments)], cwd=self.folder, check=True)

    def tap(self, *arguments):
        command = [self.python, "-m", "flowtap", "tap"]
        return run_tap(*arguments, confdir=self.folder, origin=self.origin, command=command)

    def use_everything(self):
        with self.tap("--ignore-hosts", "localhost") as tap:
            self.send_http(tap)
            self.flowtap("mark", "before-checkout")
            self.send_streams(tap)
            self.use_mocks(tap)
            self.flowtap("mark", "After Checkout")
            self.use_charles(tap)
        self.flowtap("replay", stored_id("path = '/orders/17'"), "--set", "request.query.page=3")
        for name in ("first.har", "second.har"):
            self.flowtap("import", shutil.copy(OUTPUT / name, self.folder))
        self.use_other_tool_sets()
        self.record_mcp()
        self.kill_a_tap()
        # This comes last: a tap would take the mock, and a query would close the killed tap's capture.
        self.flowtap("mock", "add", "*/waiting", "--status", "503", "--header", "Retry-After: 5", "--body", "later")
        stored_id("pending")

    def send_http(self, tap):
        origin = self.origin
        session = [("Set-Cookie", "sid=8c1f0a77d2b94e55a3; HttpOnly")]
        origin.routes["/login"] = lambda handler: handler.reply({"access_token": TOKEN}, headers=session)
        # Only what the store learnt from the login can tell that this field is a secret.
        origin.routes["/profile"] = lambda handler: handler.reply({"greeting": f"Hello {TOKEN}"})
        with tap.client(http2=True) as app:
            app.post(f"{origin.https}/login", json={"email": "ada@shop.test", "password": "correct horse"})
            app.get(f"{origin.https}/orders/17?page=2", headers={"Authorization": f"Bearer {TOKEN}"})
            app.get(f"{origin.http}/profile")
            app.get(f"{origin.https}/gzip")
            app.get(f"{origin.http}/status/500")
            app.get(f"{origin.http}/bytes/5000")  # Past FLOWTAP_MAX_BODY.
            order = '<Order id="7"><Country>UK</Country></Order>'
            app.post(f"{origin.http}/soap", content=order, headers={"Content-Type": "application/xml"})
            query = "query Cart($id: ID!) { cart(id: $id) { total } }"
            app.post(f"{origin.https}/graphql", json={"operationName": "Cart", "query": query, "variables": {"id": 7}})
            message = grpc_frame(b"\x0a\x06teapot")
            app.post(f"{origin.h2}/shop.Cart/Fail", content=message, headers={"Content-Type": "application/grpc"})
        with tap.client(verify=ssl.create_default_context(cafile=origin.ca_file)) as undecrypted:
            undecrypted.get(origin.https.replace("127.0.0.1", "localhost"))
        with tap.client(timeout=httpx2.Timeout(60, read=0.5)) as impatient, suppress(httpx2.ReadTimeout):
            impatient.get(f"{origin.http}/hold")
        stored_id("path = '/hold' AND NOT pending")

    def send_streams(self, tap):
        with tap.client() as app, app.stream("GET", f"{self.origin.https}/events") as events:
            for _ in events.iter_raw():
                self.origin.release.set()  # So the first event has an earlier time than the others.
        url = self.origin.https.replace("https", "wss")
        with connect_websocket(f"{url}/socket", proxy=tap.url, ssl=tap.trust()) as peer:
            for frame in ('{"subscribe":"prices"}', b"\x00\xff\x08\x96\x01"):
                peer.send(frame)
                peer.recv()

    def use_mocks(self, tap):
        self.flowtap("mock", "add", "*/cart", "--status", "503", "--body", '{"busy":true}')
        self.flowtap("mock", "add", "*/late", "--delay", "300ms")
        with tap.client() as app:
            app.get(f"{self.origin.http}/cart")
            app.get(f"{self.origin.http}/late")

    def use_charles(self, tap):
        charles = self.charles
        charles.external_proxy, charles.trusts = tap.port, tap.ca_file
        charles.map_local["/local"] = b"from a file"
        with charles.client() as app:
            app.get(f"{self.origin.http}/local")
            app.get(f"{self.origin.http}/both")
            app.post(f"{self.origin.https}/twin", json={"sku": 7})
        stored_id("path = '/twin' AND NOT pending")
        self.flowtap("charles", "sync")
        self.flowtap("charles", "throttle", "3G")
        self.flowtap("charles", "enable-tool", "no-caching")

    def use_other_tool_sets(self):
        with connect_tools("pi-charles", self.python) as call:
            call("harvest_data")
            call("load_recording", file_path=str(self.folder / "first.har"))
        with connect_tools("charles-mcp", self.python) as call:
            capture = call("start_live_capture", include_existing=True)
            call("stop_live_capture", capture_id=capture["capture_id"])

    def record_mcp(self):
        def relay(*options):
            arguments = ["-m", "flowtap", "run", *options, "--", "python", "server.py", "--token", "weather-9b1c7e55d0"]
            return mcp.StdioServerParameters(command=self.python, args=arguments, env=dict(os.environ), cwd=self.folder)

        (self.folder / "server.py").write_text(MCP_SERVER, encoding="utf-8")
        anyio.run(converse, relay("--name", "weather"), "legacy")
        with connect(relay("--name", "lookups", "--with-http")) as agent:
            agent.text("lookup", url=f"{self.origin.http}/from-a-tool", api_key="key-61d0c2f7aa93b458")
        stored_id("parent IS NOT NULL")
        eventually(lambda: not run_sql("SELECT id FROM capture WHERE pid IS NOT NULL AND ended IS NULL"))

    def kill_a_tap(self):
        """Leave a stream pending. Meanwhile, prune the newest flows, whose ids must never be given again."""
        self.origin.release.clear()
        with self.tap() as tap, tap.client() as app, app.stream("GET", f"{self.origin.http}/events"):
            stored_id("pending AND response_size > 0")
            (self.folder / "pruned.har").write_bytes(har(har_entry("https://shop.test/pruned")))
            self.flowtap("import", "pruned.har")
            [(capture,)] = run_sql("SELECT capture FROM traffic WHERE path = '/pruned'")
            self.flowtap("prune", "--capture", capture, "--yes")
            tap.process.kill()
            tap.process.wait()


def stored_id(condition):
    """Wait until the store has a flow that meets the SQL condition."""
    return eventually(lambda: run_sql(f"SELECT id FROM traffic WHERE {condition}"))[0][0]


def write_recordings():
    """Write two recordings that have two entries in common."""
    entries = []
    for number in range(4):
        content = {"mimeType": "application/json", "text": json.dumps({"product": number})}
        when = f"2026-03-01T10:00:0{number}Z"
        url = f"https://shop.test/products/{number}"
        entries.append(har_entry(url, response={"content": content}, startedDateTime=when, comment=f"Step {number}"))
    (OUTPUT / "first.har").write_bytes(har(*entries[:3]))
    (OUTPUT / "second.har").write_bytes(har(*entries[1:]))


def isolate(environment, folder):
    """Give child processes a scratch home and a neutral host name."""
    for name in list(os.environ):
        if name.upper().startswith(("FLOWTAP_", "CHARLES_", "XDG_")) or name.upper().endswith("_PROXY"):
            environment.delenv(name)
    (folder / "sitecustomize.py").write_text("import socket\nsocket.gethostname = lambda: 'laptop'\n", encoding="utf-8")
    environment.setenv("PYTHONPATH", os.pathsep.join([str(folder), str(ROOT)]))
    environment.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    environment.setenv("HOME", str(folder))
    environment.setenv("FLOWTAP_MAX_BODY", "4KB")


def create_database(name):
    server = os.environ["TEST_POSTGRES_URL"]
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server.rpartition('/')[0]}/{name}"


def save_sqlite(location):
    """Save the store as it is, and return the location of a copy to read."""
    assert not Path(f"{location}-wal").exists(), "Some of the store is still in its log."
    shutil.copyfile(location, OUTPUT / "sqlite.db")
    return shutil.copyfile(location, f"{location}.copy")


def save_postgresql(location):
    """Like `save_sqlite`. The dump leaves out psql's own commands, and settings that only some versions know."""
    command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", location]
    dump = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    dump = re.sub(r"(?m)^(--.*|SET .*|\\.*|)\n", "", dump)
    (OUTPUT / "postgresql.sql").write_text(dump, encoding="utf-8")
    copy = create_database("copy")
    with psycopg.connect(copy) as connection:
        connection.execute(dump)
    return copy


def make_store(python, engine):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="shop-", dir="/tmp")))
        environment = stack.enter_context(pytest.MonkeyPatch.context())
        isolate(environment, folder)
        location = str(folder / "store.db") if engine == "sqlite" else create_database("original")
        environment.setenv("FLOWTAP_DB", location)
        with serve_origin(folder) as origin, run_charles(folder, environment) as charles:
            environment.setenv("SSL_CERT_FILE", str(origin.ca_file))  # For the replay.
            User(python, folder, origin, charles).use_everything()
        [(last_id, last_capture)] = run_sql("SELECT last_id, last_capture FROM meta")

        save = save_sqlite if engine == "sqlite" else save_postgresql
        environment.setenv("FLOWTAP_DB", save(location))
        environment.setenv("CHARLES_PROXY_PORT", str(free_port()))
        expected = json.loads(subprocess.check_output([python, "-P", "-m", "tests.upgrade.reading"]))

    expected["last"] = {"id": last_id, "capture": last_capture}
    expected["charles"] = {"port": charles.port, "session": charles.session}
    text = json.dumps(expected, indent=1, ensure_ascii=False)
    (OUTPUT / f"{engine}.json").write_text(f"{text}\n", encoding="utf-8")


def check_neutral(python):
    """Refuse output that names the machine on which it was made."""
    traces = [f'"{socket.gethostname()}"', str(ROOT), str(Path(python).parent), sys.prefix, f"{Path.home()}/"]
    for file in OUTPUT.iterdir():
        found = [trace for trace in traces if trace.encode() in file.read_bytes()]
        assert not found, f"{file.name} holds {found}."


def main(python):
    version = subprocess.check_output([python, "-m", "flowtap", "--version"], encoding="utf-8")
    assert version.split() == ["flowtap", "0.1.0"], f"{python} has {version}"
    write_recordings()
    for engine in ("sqlite", "postgresql"):
        make_store(python, engine)
    check_neutral(python)


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).absolute()))
