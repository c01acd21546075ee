"""Which hop between the app, Charles and the tap is broken, and its fix."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from sqlalchemy import select

from flowtap.charles.errors import CharlesError
from flowtap.charles.journal import Journal
from flowtap.charles.sightings import was_answered_locally
from flowtap.charles.syncing import SELF_RECORDING, STALE, Syncer, SyncState
from flowtap.charles.web import RECORDING, RECORDING_STOPPED, THROTTLING, WebInterface, not_running
from flowtap_store.db.captures import Capture
from flowtap_store.db.loading import in_batches
from flowtap_store.db.store import Store
from flowtap_store.db.tables import FLOW
from flowtap_store.model.flow import Flow, Source
from flowtap_store.units import counted

_RECENT_FLOWS = 100
_HOSTS_SHOWN = 3
_TAP_WRITE_SECONDS = 0.5
_TLS_TROUBLE = re.compile(r"certificate|handshake|unknown.ca\b")


@dataclass(frozen=True, kw_only=True)
class _Exchange:
    """What a finished flow tells of the hops that it crossed. Charles's wording varies, so little of it is assumed."""

    host: str
    started: float
    is_tunnel: bool
    status: int | None
    failure: str
    """Its error and notes, in lower case. Empty unless it failed."""
    is_accounted_for: bool
    """The tap saw it too, or Charles answered it."""

    @classmethod
    def of(cls, flow: Flow) -> Self:
        return cls(
            host=flow.request.authority,
            started=flow.started,
            is_tunnel=flow.method == "CONNECT",
            status=flow.status,
            failure=" ".join([flow.error, *flow.notes]).lower() if flow.error else "",
            is_accounted_for=bool(flow.twin) or was_answered_locally(flow),
        )

    @property
    def client_rejected(self) -> bool:
        blames_client = "client" in self.failure or (self.is_tunnel and "server" not in self.failure)
        return blames_client and bool(_TLS_TROUBLE.search(self.failure))

    @property
    def could_not_connect(self) -> bool:
        """Charles then answers with a 503 of its own."""
        is_refused = "refused" in self.failure or "external proxy" in self.failure
        return is_refused or (self.status == 503 and bool(self.failure))


def diagnose(store: Store, web: WebInterface, syncer: Syncer, journal: Journal) -> list[str]:
    """The first line is Charles's state. The others are indented."""
    state = syncer.state(web.settings.address)
    taps = [tap for tap in store.captures.live() if tap.source == Source.TAP and tap.machine == store.machine]
    port = f":{web.settings.proxy_port}"
    in_front = [tap for tap in taps if str(tap.details.get("upstream")).rstrip("/").endswith(port)]
    if not web.is_listening():
        summary = f"Charles: not running at {web.settings.address}. It is optional; to use it, start it."
        findings = [f"The tap forwards to Charles, so requests fail. {not_running(web.settings)}"] if in_front else []
    else:
        summary, findings = _interface(web, state, syncer.problems(state))
        recent = _recent(store, state.capture)
        findings += _rejections(recent)
        if in_front:
            findings += _distrust(_recent(store, in_front[0].id))
        elif not taps:
            findings += _dead_ends(recent)
        elif _bypasses(recent, taps[0]):
            # The tap's view of the latest exchanges may not be stored yet.
            time.sleep(min(max(0, state.synced + _TAP_WRITE_SECONDS - time.time()), _TAP_WRITE_SECONDS))
            syncer.sync_if_due()
            findings += _bypasses(_recent(store, state.capture), store.captures.get(taps[0].id))
    if changed := [change.switch.removeprefix("tools/") for change in journal.net_changes() if change.lasts]:
        findings.append(f"Changed by flowtap: {', '.join(changed)}. Undo with reset_environment.")
    return [summary, *(f"  {finding}" for finding in findings)]


def _interface(web: WebInterface, state: SyncState, problems: list[str]) -> tuple[str, list[str]]:
    address = web.settings.address
    try:
        recording, throttling = web.is_on(RECORDING), web.is_on(THROTTLING)
    except CharlesError as error:
        return f"Charles: cannot be used at {address}.", [str(error)]
    facts = ["recording" if recording else "recording stopped", f"throttling {'on' if throttling else 'off'}"]
    if state.capture:
        facts.append(f"capture {state.capture}")
    findings = [f"{STALE} {SELF_RECORDING}"] if state.suspended else []
    if not recording:
        findings.append(RECORDING_STOPPED)
    else:
        findings += [f"{STALE} {problem}" for problem in problems]
    return f"Charles: running at {address}; {', '.join(facts)}.", findings


def _recent(store: Store, capture: int | None) -> list[_Exchange]:
    """The last finished flow of each scheme and host. It shows how that host fares now."""
    if capture is None:
        return []
    newest = select(FLOW.c.id, FLOW.c.weight).where(FLOW.c.capture_id == capture)
    with store.database.read() as connection:
        rows = connection.execute(newest.order_by(FLOW.c.started.desc(), FLOW.c.id.desc()).limit(_RECENT_FLOWS)).all()
    latest: dict[tuple[str, str], _Exchange] = {}
    for batch in in_batches(rows, lambda row: row.weight):
        flows = store.load([row.id for row in batch], max_frames=0)
        for row in batch:
            if (flow := flows.get(row.id)) and not flow.pending:
                latest.setdefault((flow.request.scheme, flow.request.authority), _Exchange.of(flow))
    return list(latest.values())


def _hosts(exchanges: Iterable[_Exchange]) -> str:
    hosts = list(dict.fromkeys(exchange.host[:40] for exchange in exchanges))
    rest = f" and {counted(len(hosts) - _HOSTS_SHOWN, 'more host')}" if len(hosts) > _HOSTS_SHOWN else ""
    return ", ".join(hosts[:_HOSTS_SHOWN]) + rest


def _rejections(recent: list[_Exchange]) -> Iterable[str]:
    if hosts := _hosts(exchange for exchange in recent if exchange.client_rejected):
        yield (
            f"A client rejects Charles's certificate for {hosts}. Make it trust the Charles Root Certificate "
            "(Help > SSL Proxying); for an app that pins certificates, take the host out of SSL Proxying."
        )


def _distrust(tapped: list[_Exchange]) -> Iterable[str]:
    if hosts := _hosts(exchange for exchange in tapped if "certificate verify failed" in exchange.failure):
        yield (
            f"The tap rejects the certificate that it gets through Charles for {hosts}. Save the Charles Root "
            "Certificate (Help > SSL Proxying) and restart the tap with --via-charles --charles-ca FILE."
        )


def _dead_ends(recent: list[_Exchange]) -> Iterable[str]:
    if hosts := _hosts(exchange for exchange in recent if exchange.could_not_connect):
        yield (
            f"Charles cannot connect for {hosts}. If its External Proxy is the tap, start `flowtap tap`, "
            "or turn off Proxy > External Proxy Settings."
        )


def _bypasses(recent: list[_Exchange], tap: Capture) -> list[str]:
    missed = [exchange for exchange in recent if not (exchange.is_accounted_for or exchange.client_rejected)]
    if tap.flows:
        # The tap decrypts what Charles only tunnels, and then has requests in place of that tunnel.
        missed = [exchange for exchange in missed if not exchange.is_tunnel and exchange.started > tap.started]
    if not missed:
        return []
    when = ", all from before the tap started" if all(exchange.started < tap.started for exchange in missed) else ""
    listening = next(iter(tap.details.get("listening", [])), "the tap's address")
    return [
        f"Charles has traffic that never reached the tap{when}: {_hosts(missed)}. "
        f"In Proxy > External Proxy Settings, set both HTTP and HTTPS to {listening}, and turn off "
        '"Always bypass external proxies for localhost".'
    ]
