"""Answering requests by the store's mock rules.

- The event loop never waits for the store. A thread loads the rules, and the writer takes the hits.
- Hits are counted here, in memory, so `times` holds whatever state the store is in.
- Hosts that no rule covers connect exactly as they would without this addon.
"""

import asyncio
import logging
import re
import threading
import time
from dataclasses import dataclass

from mitmproxy import connection, ctx, http, master, tls
from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy import layers
from mitmproxy.proxy.layer import NextLayer
from mitmproxy.proxy.layers.http import HTTPMode

from flowtap_addon.rules.respond import to_mitmproxy
from flowtap_addon.rules.responder import claim, mark_only_delayed
from flowtap_store.db.rules import HITS, Rule, RuleBook
from flowtap_store.db.store import Store
from flowtap_store.db.writer import Writer
from flowtap_store.errors import StoreError
from flowtap_store.filter.url_glob import UrlGlob

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_REQUEST_LINE = re.compile(rb"[A-Z]{3,} ")


def _note(rule: Rule) -> str:
    if rule.drop:
        return f"Dropped by mock {rule.id}."
    return f"Answered by mock {rule.id}." if rule.response else f"Delayed by mock {rule.id}."


@dataclass
class _Loaded:
    rule: Rule
    glob: UrlGlob
    hits: int = 0

    @property
    def is_used_up(self) -> bool:
        return self.hits == self.rule.times

    def matches(self, request: http.Request) -> bool:
        return self.rule.method in (None, request.method) and any(
            self.glob.matches_url(request.scheme, host, request.port, request.path)
            for host in {request.host, request.pretty_host}
        )


class Mocks:
    """A mitmproxy addon that runs before the recorder."""

    def __init__(self) -> None:
        self._loaded: list[_Loaded] = []  # Newest first. Replaced whole, so that the event loop needs no lock.
        self._chosen: dict[str, Rule] = {}  # By flow, from `requestheaders` to `request`.
        self._decrypted: set[str] = set()  # Clients whose tunnels a rule wants, though the options ignore them.
        self._writer: Writer | None = None
        self._book: RuleBook | None = None
        self._revision: str | None = None
        self._loading = threading.Lock()
        self._reporting = threading.Lock()

    def start(self, store: Store, writer: Writer) -> None:
        self._book, self._writer = RuleBook(store), writer
        ctx.master.addons.add(_ClientTlsFirst(self))
        threading.Thread(target=self._poll, args=(writer, ctx.master), name="flowtap-mocks", daemon=True).start()

    def refresh(self) -> None:
        """Load the rules now, if they have changed. It reads the store, so never call it on the event loop."""
        if not (self._book and self._writer and (own := self._writer.capture_id)):
            return
        with self._loading:
            if (revision := self._book.revision()) != self._revision:
                self._load([rule for rule, taps in self._book.standing() if any(tap.id == own for tap in taps)])
                self._revision = revision

    def covers(self, host: str, port: int) -> bool:
        """Whether a rule may answer for this host, which must then not be tunnelled."""
        return any(loaded.glob.covers(host, port) for loaded in self._usable())

    def http_connect(self, flow: http.HTTPFlow) -> None:
        """mitmproxy dials the origin only for a CONNECT that has no answer yet, and the origin may be down."""
        host, port = flow.request.host, flow.request.port
        globs = [loaded.glob for loaded in self._usable() if loaded.glob.covers(host, port)]
        if globs and not flow.response:
            flow.response = http.Response.make(200)
            flow.response.headers.clear()
        if (ctx.options.ignore_hosts or ctx.options.allow_hosts) and any(glob.names_hosts for glob in globs):
            self._decrypted.add(flow.client_conn.id)

    def next_layer(self, next_layer: NextLayer) -> None:
        context, data = next_layer.context, next_layer.data_client()
        if context.client.id not in self._decrypted or next_layer.layer:
            return
        if starts_like_tls_record(data):
            next_layer.layer = server_tls = layers.ServerTLSLayer(context)
            server_tls.child_layer = layers.ClientTLSLayer(context)
        elif context.client.alpn == b"h2" or _REQUEST_LINE.match(data):
            next_layer.layer = layers.HttpLayer(context, HTTPMode.transparent)

    def client_disconnected(self, client: connection.Client) -> None:
        self._decrypted.discard(client.id)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if not flow.live or flow.error or flow.response:
            return
        if loaded := next((loaded for loaded in self._usable() if loaded.matches(flow.request)), None):
            loaded.hits += 1
            self._chosen[flow.id] = loaded.rule
            claim(flow)
            if ctx.options.stream_large_bodies:  # It would send a held upload on after all. The tap streams without it.
                ctx.options.stream_large_bodies = None
            self._report()

    async def request(self, flow: http.HTTPFlow) -> None:
        if not (rule := self._chosen.pop(flow.id, None)):
            return
        flow.comment = _note(rule)
        if not (rule.drop or rule.response):
            mark_only_delayed(flow)
        if rule.delay:
            await asyncio.sleep(rule.delay)
        if rule.drop and flow.killable:
            flow.kill()
        elif rule.response:
            flow.response = to_mitmproxy(rule.response, flow.request)

    def error(self, flow: http.HTTPFlow) -> None:
        self._chosen.pop(flow.id, None)

    def _usable(self) -> list[_Loaded]:
        return [loaded for loaded in self._loaded if not loaded.is_used_up]

    def _poll(self, writer: Writer, proxy: master.Master) -> None:
        writer.flush(timeout=1)  # It opens the capture, by which rules name this tap.
        while not proxy.should_exit.is_set():
            try:
                self.refresh()
            except StoreError as error:  # The writer reports it. The rules that are loaded stay in force.
                logger.debug("flowtap: %s", error)
            time.sleep(_POLL_SECONDS)

    def _load(self, rules: list[Rule]) -> None:
        known = {loaded.rule.id: loaded for loaded in self._loaded}
        self._loaded = [known.get(rule.id) or _Loaded(rule, UrlGlob(rule.url)) for rule in reversed(rules)]
        self._report()

    def _report(self) -> None:
        assert self._writer, "rules are loaded only after the start"
        with self._reporting:  # Two threads report, and the older count must not come last.
            self._writer.describe(**{HITS: {str(loaded.rule.id): loaded.hits for loaded in self._loaded}})
        self._writer.flush(timeout=0)


class _ClientTlsFirst:
    """Shakes hands with the client without the origin. It ends the chain, since TlsConfig overrules a script."""

    def __init__(self, mocks: Mocks) -> None:
        self._mocks = mocks

    def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        server = data.context.server
        if server.address and not server.connected and self._mocks.covers(*server.address[:2]):
            data.establish_server_tls_first = False
