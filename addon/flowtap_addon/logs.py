"""Masking what mitmdump prints: its lines for each flow, and its log.

The event loop never waits for the store. So a secret is shown as `<secret>`, since a label needs the store's key.
"""

import logging
import threading
import time
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import override

from mitmproxy import ctx, http
from mitmproxy.addons.dumper import Dumper
from mitmproxy.master import Master

from flowtap_addon.convert import convert_flow, mitmproxy_headers
from flowtap_store.db.saving import derived_secrets
from flowtap_store.db.secrets import StoredSecrets
from flowtap_store.db.store import Store
from flowtap_store.errors import StoreError
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.snapshots import head_only, with_bodies
from flowtap_store.model.text import LABEL
from flowtap_store.secrets.masking import Mask
from flowtap_store.secrets.values import looks_generated
from flowtap_store.secrets.vault import Vault
from flowtap_store.settings import settings
from flowtap_store.units import KB

_HIDDEN = "<secret>"
_CATCH_UP_SECONDS = 0.25
_MAX_LEARNT_BODY_BYTES = 64 * KB
"""Reading a larger body would hold up the event loop. Its secrets come from the store, a moment later."""
_SHOWS_HEADERS = 2
"""The `flow_detail` from which mitmdump prints more of a flow than its URL."""


class _KeylessVault(Vault):
    @override
    def label(self, secret: str) -> str:
        return "<secret:000000000000>"

    def learn_from(self, flow: Flow) -> None:
        """Learn a flow's secrets at once. The next request may use one before the store has it."""

        def small_body(side: str, body: Body) -> Body:
            if len(body.data) > _MAX_LEARNT_BODY_BYTES or flow.sides[side].content.size > _MAX_LEARNT_BODY_BYTES:
                return Body()
            return body

        for secret in derived_secrets(replace(with_bodies(flow, small_body), frames=())):
            if looks_generated(secret):
                self.widespread.add(secret)  # Not `learn`, whose lock may be waiting for the store.


def mask_output(store: Store) -> None:
    """Mask what this mitmdump prints from now on, unless FLOWTAP_SECRETS is `raw`."""
    if settings().secrets == "raw":
        return
    vault = _KeylessVault(StoredSecrets(store.database, flows=list))
    termlog = ctx.master._termlog_addon
    if termlog:
        termlog.logger.setFormatter(_MaskingFormatter(termlog.logger.formatter, vault))
    dumper = ctx.master.addons.get("dumper")
    if dumper:
        _MaskedDumper(vault, dumper)
        threading.Thread(target=_learn_secrets, args=(vault, ctx.master), name="flowtap-logs", daemon=True).start()


def _learn_secrets(vault: Vault, proxy: Master) -> None:
    """Follow the store's secrets while flows are printed, since a later URL may carry one under any name."""
    while not proxy.should_exit.is_set():
        if proxy.options.flow_detail:
            with suppress(StoreError):  # The writer reports it.
                vault.catch_up()
        time.sleep(_CATCH_UP_SECONDS)


class _MaskingFormatter(logging.Formatter):
    def __init__(self, formatter: logging.Formatter | None, vault: Vault) -> None:
        super().__init__()
        self._formatter = formatter or logging.Formatter()
        self._mask = Mask(vault)

    @override
    def format(self, record: logging.LogRecord) -> str:
        return LABEL.sub(_HIDDEN, self._mask.text(self._formatter.format(record)))


class _MaskedDumper:
    """Steps into mitmdump's dumper, which has no hook for this. It cuts long URLs, so it gets masked copies."""

    def __init__(self, vault: _KeylessVault, dumper: Dumper) -> None:
        self._vault = vault
        self._echo = dumper.echo
        self._echo_flow = dumper.echo_flow
        self._is_masked_already = False
        vars(dumper).update(echo=self.echo, echo_flow=self.echo_flow)
        dumper.out_has_vt_codes &= ctx.options.flow_detail <= _SHOWS_HEADERS  # Colours split a name from its value.

    def echo(self, text: str, ident: int | None = None, **style: object) -> None:
        """Print a line. Those about WebSocket and TCP messages come here unmasked."""
        if not self._is_masked_already:
            text = Mask(self._vault).text(text)
        self._echo(LABEL.sub(_HIDDEN, text), ident, **style)

    def echo_flow(self, flow: http.HTTPFlow) -> None:
        masked = self._masked_copy(flow)
        self._is_masked_already = True
        try:
            self._echo_flow(masked)
        finally:
            self._is_masked_already = False

    def _masked_copy(self, flow: http.HTTPFlow) -> http.HTTPFlow:
        converted = convert_flow(flow, Source.TAP)
        self._vault.learn_from(converted)
        if ctx.options.flow_detail <= _SHOWS_HEADERS:
            converted = head_only(converted)
        mask = Mask(self._vault, converted)
        shown = copy(flow)
        shown.request = flow.request.copy()
        if flow.request.path.startswith("/"):
            masked_request = replace(converted.request, url=mask.url(converted.url))
            shown.request.path = LABEL.sub(_HIDDEN, masked_request.target)
        if flow.error:
            shown.error = replace(flow.error, msg=mask.text(flow.error.msg))
        if ctx.options.flow_detail >= _SHOWS_HEADERS:
            shown.response = flow.response and flow.response.copy()
            for name, side in mask.flow().sides.items():
                message: http.Message = getattr(shown, name)
                message.headers = mitmproxy_headers(side.headers)
                message.trailers = mitmproxy_headers(side.trailers)
                if message.raw_content and ctx.options.flow_detail > _SHOWS_HEADERS:
                    message.headers.pop("content-encoding", None)
                    message.raw_content = side.content.data
        return shown
