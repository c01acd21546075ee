"""A stand-in for Charles: a forwarding proxy that records in Charles's format and serves control.charles.

It is built from Charles 5's documented and reported behaviour, quirks included. It is not Charles.

    with run_charles(tmp_path, monkeypatch) as charles:   # CHARLES_PROXY_PORT now names it
        charles.add(entry("https://api.shop.test/cart"))  # or send real traffic: charles.client().get(...)
        charles.fault = "die"                             # in the middle of each export; or "hang", "stall"
        assert "/session/clear" not in charles.calls

Each attribute of `StandIn` is a setting that a user could change in Charles.
"""

import base64
import html
import http.client
import itertools
import json
import select
import ssl
import threading
import time
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import httpx2

from tests.support.origin import Handler, Origin, Server, write_certificate

PRESETS = [
    *("56 kbps Modem", "256 kbps ISDN/DSL", "512 kbps ISDN/DSL", "2 Mbps ADSL", "8 Mbps ADSL2", "16 Mbps ADSL2+"),
    *("32 Mbps VDSL", "32 Mbps Fibre", "100 Mbps Fibre", "3G", "4G"),
]
TOOLS = [
    *("breakpoints", "no-caching", "block-cookies", "map-remote", "map-local", "rewrite", "dns-spoofing"),
    *("block-list", "allow-list", "auto-save", "client-process"),
]
UNREADABLE = [
    ({"interface_enabled": False}, "Web Interface is disabled"),
    ({"recording": False}, "recording is stopped"),
    ({"login": ("admin", "other")}, "rejected the user or password"),
]
"""Settings with which it answers but cannot be read, and what answers must then say."""
_PER_HOP = ("connection", "proxy-connection", "transfer-encoding", "content-length")
_client_ports = itertools.count(20000)


def _time(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _side(headers, body):
    pairs = list(headers.items() if isinstance(headers, dict) else headers)
    if isinstance(body, dict | list):
        body, pairs = json.dumps(body), [*pairs, ("Content-Type", "application/json")]
    data = body.encode() if isinstance(body, str) else body
    side = {
        "sizes": {"headers": 0, "body": len(data)},
        "header": {"headers": [{"name": n, "value": v} for n, v in pairs]},
    }
    if data.isascii():
        return side | ({"body": {"text": data.decode(), "charset": None}} if data else {})
    return side | {"body": {"encoding": "base64", "encoded": base64.b64encode(data).decode()}}


def entry(url="https://api.shop.test/", method="GET", status=200, *, headers=(), body=b"", started=None, **more):
    """A session entry. Without a `status` it is in flight. `more` goes to `finish`, or else into the entry."""
    parts, started = urlsplit(url), started or time.time()
    made = {
        "status": "RECEIVED_REQUEST_BODY",
        "method": method,
        "protocolVersion": "HTTP/1.1",
        "scheme": parts.scheme,
        "host": parts.hostname,
        "port": parts.port,
        "path": None if method == "CONNECT" else parts.path or "/",
        "query": parts.query or None,
        "tunnel": False,
        "clientAddress": "/127.0.0.1",
        "clientPort": next(_client_ports),
        "times": {"start": _time(started), "end": None},
        "durations": {"total": 1},
        "request": _side(headers, body),
        "response": {"sizes": {"headers": 0, "body": 0}},
    }
    answer = {name: more.pop(name) for name in ("reply", "reply_headers", "ended") if name in more}
    if status:
        finish(made, status, **{"ended": started + 0.01} | answer)
    made.update(more)
    return made


def finish(entry, status=200, *, reply=b"", reply_headers=(), ended=None, error=None):
    """Complete an entry in place, as Charles does."""
    ended, start = ended or time.time(), entry["times"]["start"]
    entry.update(
        {"errorMessage": error} if error else {},
        status="EXCEPTION" if error else "COMPLETE",
        times={"start": start, "end": _time(ended)},
        durations={"total": round((ended - datetime.fromisoformat(start).timestamp()) * 1000)},
        response=_side(reply_headers, reply) | {"status": status},
    )


class StandIn:
    def __init__(self, folder):
        self.ca_file = write_certificate(folder)
        """Verifies what it decrypts. It is good for 127.0.0.1 and localhost."""
        self.config_file = folder / "charles.config"
        """Overwritten on quit."""
        self.session = []
        self.calls = []
        """The path and query of each control request."""
        self.login = ("admin", "123456")
        """None allows anonymous access."""
        self.interface_enabled = self.recording = self.excludes_control = self.ssl_proxying = True
        self.throttling, self.preset = False, "56 kbps Modem"
        self.tools = dict.fromkeys(TOOLS, False)
        self.external_proxy, self.bypass_localhost = None, False
        """A port on this machine."""
        self.trusts = None
        """The CA file by which it verifies the next hop."""
        self.map_local = {}
        """A path, and the body that answers it."""
        self.rewrite = None
        """Takes a request's target, headers and body, and returns the ones to send on."""
        self.clock_offset = 0
        """Seconds by which its clock is ahead, for the traffic that it forwards."""
        self.fault = None
        """`hang` answers no control request. An export stops halfway with `stall`, and breaks off with `die`."""
        self.released = threading.Event()
        """Ends a hang or a stall."""
        self._server = Server(self, _Proxy)
        self.port = self._server.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, *entries):
        if self.recording:
            self.session += entries

    @property
    def exports(self):
        return self.calls.count("/session/export-json")

    def client(self, **options):
        """An HTTP client that goes through it, and trusts its certificate alone."""
        verify = ssl.create_default_context(cafile=self.ca_file)
        return httpx2.Client(**{"proxy": self.url, "verify": verify, "trust_env": False, "timeout": 60} | options)

    def close(self):
        self.released.set()
        self._server.shutdown()
        self._server.socket.close()


@contextmanager
def run_charles(folder, monkeypatch):
    """Start a stand-in, and point flowtap at it, in this process and its children."""
    (folder / "charles").mkdir()
    with closing(StandIn(folder / "charles")) as charles:
        monkeypatch.setenv("CHARLES_PROXY_PORT", str(charles.port))
        monkeypatch.setenv("CHARLES_CONFIG_PATH", str(charles.config_file))
        yield charles


class _Proxy(Handler):
    decrypting = None

    @property
    def charles(self):
        return self.server.origin

    def serve(self):
        url = f"https://{self.decrypting}{self.path}" if self.decrypting else self.path
        self.body = self._read_body()
        recorded = self._entry(url, self.body)
        is_control = urlsplit(url).hostname == "control.charles"
        if not (is_control and self.charles.excludes_control):
            self.charles.add(recorded)
        if is_control:
            self._control(urlsplit(url), recorded)
        else:
            self._forward(urlsplit(url), recorded)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = serve  # noqa: N815

    def do_CONNECT(self):  # noqa: N802
        self.close_connection = True
        recorded = self._entry(f"https://{self.path}", b"")
        if not self.charles.ssl_proxying:
            self._tunnel(recorded)
            return
        self.begin(200, [])
        try:
            decrypted = Origin(self.charles.ca_file).tls("http/1.1").wrap_socket(self.connection, server_side=True)
        except OSError:
            finish(
                recorded,
                ended=self._now(),
                error="SSL handshake with client failed: CA certificate is unknown (unknown_ca)",
            )
            self.charles.add(recorded)
            return
        with decrypted:
            type("Decrypted", (_Proxy,), {"decrypting": self.path})(decrypted, self.client_address, self.server)

    def _entry(self, url, body):
        sent = {"headers": self.headers.items(), "body": body, "clientPort": self.client_address[1]}
        if self.charles.clock_offset:
            sent["started"] = self._now()
        return entry(url, self.command, None, **sent)

    def _now(self):
        return time.time() + self.charles.clock_offset

    def _next_hop(self, host, port, *, tls=False, tunnel=False):
        """A connection to the origin or the external proxy, and whether requests on it carry whole URLs."""
        via = None if self.charles.bypass_localhost else self.charles.external_proxy
        address = ("127.0.0.1", via) if via else (host, port)
        if tls:
            connection = http.client.HTTPSConnection(
                *address, context=ssl.create_default_context(cafile=self.charles.trusts)
            )
        else:
            connection = http.client.HTTPConnection(*address)
        if via and (tls or tunnel):
            connection.set_tunnel(host, port)
        return connection, bool(via) and not tls

    def _tunnel(self, recorded):
        self.charles.add(recorded)
        recorded["tunnel"] = True
        connection, _ = self._next_hop(recorded["host"], recorded["port"], tunnel=True)
        with closing(connection), suppress(OSError):
            connection.connect()
            self.begin(200, [])
            peers = {self.connection: connection.sock, connection.sock: self.connection}
            while data := (ready := select.select(list(peers), [], [])[0][0]).recv(65536):
                peers[ready].sendall(data)
        finish(recorded, ended=self._now())

    def _forward(self, url, recorded):
        if url.path in self.charles.map_local:
            recorded["notes"] = f"Mapped to local file: /maps{url.path}"
            self._answer(recorded, 200, [], self.charles.map_local[url.path])
            return
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _PER_HOP}
        request = url._replace(scheme="", netloc="").geturl(), headers, self.body
        if self.charles.rewrite:
            request, recorded["notes"] = self.charles.rewrite(*request), "Rewrite Tool: request changed"
        target, headers, body = request
        connection, is_proxy = self._next_hop(url.hostname, url.port, tls=url.scheme == "https")
        try:
            with closing(connection):
                connection.request(self.command, f"http://{url.netloc}" * is_proxy + target, body or None, headers)
                response = connection.getresponse()
                answer = response.status, response.getheaders(), response.read()
        except (OSError, http.client.HTTPException) as error:
            self._answer(recorded, 503, [], b"Charles Error Report", error=str(error))
        else:
            self._answer(recorded, *answer)

    def _answer(self, recorded, status, headers, body, error=None):
        finish(recorded, status, reply=body, reply_headers=headers, ended=self._now(), error=error)
        self.reply(body, status, [pair for pair in headers if pair[0].lower() not in _PER_HOP])

    def _control(self, url, recorded):
        charles, self.close_connection = self.charles, True
        charles.calls.append(url.path + f"?{url.query}" * bool(url.query))
        login = charles.login and "Basic " + base64.b64encode(":".join(charles.login).encode()).decode()
        if charles.fault == "hang":
            charles.released.wait(60)
        elif not charles.interface_enabled:
            self._page(recorded, "<p>The Web Interface is disabled.</p>")
        elif login and self.headers.get("authorization") != login:
            self._answer(recorded, 401, [("WWW-Authenticate", 'Basic realm="Charles"')], b"")
        elif url.path == "/session/export-json" and charles.recording:
            self._export(recorded)
        elif url.path == "/quit":
            charles.close()
            charles.config_file.write_text("<configuration>as of quitting</configuration>", encoding="utf-8")
        elif (content := _operate(charles, url)) is None:
            self._answer(recorded, 404, [], b"")
        else:
            self._page(recorded, content)

    def _page(self, recorded, content):
        page = f"<html><head><title>Charles Web Interface</title></head><body>{content}</body></html>"
        self._answer(recorded, 200, [("Content-Type", "text/html")], page.encode())

    def _export(self, recorded):
        data = json.dumps([dict(one) for one in self.charles.session]).encode()
        finish(recorded, reply=data)  # So the next export embeds this one, unless control.charles is excluded.
        self.begin(200, [("Content-Type", "application/json"), ("Content-Disposition", "attachment")])
        self.wfile.write(data[: len(data) // 2] if self.charles.fault else data)
        if self.charles.fault == "stall":
            self.charles.released.wait(60)


def _operate(charles, url):
    """Carry out a control request, and return its page's content. None if there is no such page."""
    match url.path.strip("/").split("/"):
        case ["recording", *verb]:
            if verb == ["start"] and not charles.recording:
                charles.session = []
            charles.recording = verb == ["start"] if verb else charles.recording
            return f"<p>Status: Recording{'' if charles.recording else ' Stopped'}</p>"
        case ["throttling", *verb]:
            charles.throttling = verb == ["activate"] if verb else charles.throttling
            charles.preset = parse_qs(url.query).get("preset", [charles.preset])[0]  # An unknown one "works" too.
            names = [html.escape(name).replace("/", "&#x2F;") for name in PRESETS]
            options = '<option value="">Current</option>' + "".join(f'<option value="{n}">{n}</option>' for n in names)
            return f"<p>Status: Throttling{'' if charles.throttling else ' Stopped'}</p><select>{options}</select>"
        case ["tools"]:
            return "".join(f'<a href="{name}/">{name}</a>' for name in TOOLS) + '<a href="../">Back</a>'
        case ["tools", name, *verb] if name in TOOLS:
            charles.tools[name] = verb == ["enable"] if verb else charles.tools[name]
            return f"<p>Status: {'Enabled' if charles.tools[name] else 'Disabled'}</p>"
        case ["session", *verb]:
            charles.session = [] if verb == ["clear"] else charles.session
            return '<h2>Session</h2><a href="clear">Clear Session</a>'
    return "" if url.path == "/" else None
