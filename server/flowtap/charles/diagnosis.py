"""Which hop between the app, Charles and the tap is broken, and its fix."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from flowtap.charles.errors import CharlesError
from flowtap.charles.journal import Journal
from flowtap.charles.pairing_key import was_answered_locally
from flowtap.charles.syncing import SELF_RECORDING, STALE, Syncer, SyncState
from flowtap.charles.web import RECORDING, RECORDING_STOPPED, THROTTLING, WebInterface, not_running
from flowtap_store.db.captures import Capture
from flowtap_store.db.lookups import newest_in_capture
from flowtap_store.db.store import Store
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.model.flow import Flow, Source
from flowtap_store.units import first_few

_RECENT_FLOWS = 100
_HOSTS_SHOWN = 3
_TAP_WRITE_SECONDS = 0.5
_TLS_ERROR = re.compile(r"certificate|handshake|unknown.ca\b")
_OPENSSL_DISTRUST = "certificate verify failed"


@dataclass(frozen=True, kw_only=True)
class _Exchange:
    """What a finished flow shows about its hops. Charles's error texts vary, so only keywords are matched."""

    host: str
    started: float
    is_tunnel: bool
    status: int | None
    failure: str
    """Its error and notes, in lower case. Empty unless it failed."""
    is_accounted_for: bool
    """The tap saw it too, or Charles answered it."""

    @classmethod
    def from_flow(cls, flow: Flow) -> Self:
        failure = ""
        if flow.error and flow.error_kind is not ErrorKind.INTERRUPTED:  # flowtap wrote that error, and no hop failed.
            failure = " ".join([flow.error, *flow.recorded_notes]).lower()
        return cls(
            host=flow.request.authority,
            started=flow.started,
            is_tunnel=flow.method == "CONNECT",
            status=flow.status,
            failure=failure,
            is_accounted_for=bool(flow.twin) or was_answered_locally(flow),
        )

    @property
    def client_rejected(self) -> bool:
        blames_client = "client" in self.failure or (self.is_tunnel and "server" not in self.failure)
        return blames_client and bool(_TLS_ERROR.search(self.failure))

    @property
    def could_not_connect(self) -> bool:
        """Whether Charles could not reach the next hop. It then answers with a 503 of its own."""
        is_refused = "refused" in self.failure or "external proxy" in self.failure
        return is_refused or (self.status == 503 and bool(self.failure))


def diagnose(store: Store, web: WebInterface, syncer: Syncer, journal: Journal) -> list[str]:
    """Return a line with Charles's state, then an indented line for each finding."""
    address = web.settings.address
    taps = [tap for tap in store.captures.live_on_this_machine() if tap.source == Source.TAP]
    taps_in_front = [tap for tap in taps if _forwards_to(tap, web.settings.proxy_port)]
    if web.is_listening():
        state = syncer.state(address)
        summary, findings = _check_interface(web, state, syncer.problems(state))
        recent = _latest_per_host(store, state.capture)
        findings += _check_client_trust(recent)
        if taps_in_front:
            findings += _check_tap_trust(_latest_per_host(store, taps_in_front[0].id))
        elif not taps:
            findings += _check_connections(recent)
        elif _check_tap_is_reached(recent, taps[0]):
            # The tap's view of the latest exchanges may not be stored yet. Wait for it, and check again.
            remaining = state.synced + _TAP_WRITE_SECONDS - time.time()
            time.sleep(min(max(0, remaining), _TAP_WRITE_SECONDS))
            syncer.sync_if_due()
            findings += _check_tap_is_reached(_latest_per_host(store, state.capture), store.captures.get(taps[0].id))
    else:
        summary = f"Charles: not running at {address}. It is optional; to use it, start it."
        findings = []
        if taps_in_front:
            findings.append(f"The tap forwards to Charles, so requests fail. {not_running(web.settings)}")
    changed = [change.switch.removeprefix("tools/") for change in journal.net_changes() if change.lasts]
    if changed:
        findings.append(f"Changed by flowtap: {', '.join(changed)}. Undo with reset_environment.")
    return [summary, *(f"  {finding}" for finding in findings)]


def _forwards_to(tap: Capture, port: int) -> bool:
    return str(tap.details.get("upstream")).rstrip("/").endswith(f":{port}")


def _check_interface(web: WebInterface, state: SyncState, problems: list[str]) -> tuple[str, list[str]]:
    """Return the line with Charles's state, and the reasons why it cannot be synced."""
    address = web.settings.address
    try:
        is_recording = web.is_on(RECORDING)
        is_throttling = web.is_on(THROTTLING)
    except CharlesError as error:
        return f"Charles: cannot be used at {address}.", [str(error)]
    facts = []
    findings = []
    if state.suspended:
        findings.append(f"{STALE} {SELF_RECORDING}")
    if is_recording:
        facts.append("recording")
        findings += [f"{STALE} {problem}" for problem in problems]
    else:
        facts.append("recording stopped")
        findings.append(RECORDING_STOPPED)
    facts.append("throttling on" if is_throttling else "throttling off")
    if state.capture:
        facts.append(f"capture {state.capture}")
    return f"Charles: running at {address}; {', '.join(facts)}.", findings


def _latest_per_host(store: Store, capture: int | None) -> list[_Exchange]:
    """Return the last finished flow of each scheme and host. It shows whether that host works at present."""
    if capture is None:
        return []
    latest: dict[tuple[str, str], _Exchange] = {}
    for flow in newest_in_capture(store.database, capture, _RECENT_FLOWS):
        if not flow.pending:
            latest.setdefault((flow.request.scheme, flow.request.authority), _Exchange.from_flow(flow))
    return list(latest.values())


def _list_hosts(exchanges: Iterable[_Exchange]) -> str:
    hosts = list(dict.fromkeys(exchange.host[:40] for exchange in exchanges))
    return first_few(hosts, _HOSTS_SHOWN, noun="host")


def _check_client_trust(recent: list[_Exchange]) -> list[str]:
    hosts = _list_hosts(exchange for exchange in recent if exchange.client_rejected)
    if not hosts:
        return []
    return [
        f"A client rejects Charles's certificate for {hosts}. Make it trust the Charles Root Certificate "
        "(Help > SSL Proxying); for an app that pins certificates, take the host out of SSL Proxying."
    ]


def _check_tap_trust(recent_at_tap: list[_Exchange]) -> list[str]:
    hosts = _list_hosts(exchange for exchange in recent_at_tap if _OPENSSL_DISTRUST in exchange.failure)
    if not hosts:
        return []
    return [
        f"The tap rejects the certificate that it gets through Charles for {hosts}. Save the Charles Root "
        "Certificate (Help > SSL Proxying) and restart the tap with --via-charles --charles-ca FILE."
    ]


def _check_connections(recent: list[_Exchange]) -> list[str]:
    hosts = _list_hosts(exchange for exchange in recent if exchange.could_not_connect)
    if not hosts:
        return []
    return [
        f"Charles cannot connect for {hosts}. If its External Proxy is the tap, start `flowtap tap`, "
        "or turn off Proxy > External Proxy Settings."
    ]


def _check_tap_is_reached(recent: list[_Exchange], tap: Capture) -> list[str]:
    missed = [exchange for exchange in recent if not (exchange.is_accounted_for or exchange.client_rejected)]
    if tap.flows:
        # The tap decrypts what Charles only tunnels, and then has requests in place of that tunnel.
        missed = [exchange for exchange in missed if not exchange.is_tunnel and exchange.started > tap.started]
    if not missed:
        return []
    when = ""
    if all(exchange.started < tap.started for exchange in missed):
        when = ", all from before the tap started"
    listening = next(iter(tap.details.get("listening", [])), "the tap's address")
    return [
        f"Charles has traffic that never reached the tap{when}: {_list_hosts(missed)}. "
        f"In Proxy > External Proxy Settings, set both HTTP and HTTPS to {listening}, and turn off "
        '"Always bypass external proxies for localhost".'
    ]
