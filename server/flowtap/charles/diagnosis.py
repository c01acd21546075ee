"""Which hop between the app, Charles and the tap is broken, and its fix."""

import re
import time
from collections.abc import Callable
from dataclasses import replace

from sqlalchemy import select

from flowtap.charles.errors import CharlesError
from flowtap.charles.journal import Journal
from flowtap.charles.pairing import was_answered_locally
from flowtap.charles.syncing import SELF_RECORDING, Syncer, SyncState
from flowtap.charles.web import RECORDING, THROTTLING, WebInterface, not_running
from flowtap_store.captures import Capture
from flowtap_store.flow import Flow, Source
from flowtap_store.loading import in_batches
from flowtap_store.parts import Request
from flowtap_store.store import Store
from flowtap_store.tables import FLOW
from flowtap_store.units import counted

_RECENT_FLOWS = 100
_HOSTS_SHOWN = 3
_TAP_WRITE_SECONDS = 0.5
_CLIENT_REJECTS = re.compile(
    r"handshake with client failed|client ssl handshake failed|trust the charles root|certificate_unknown|unknown_ca",
    re.IGNORECASE,
)
_UNVERIFIED = re.compile(r"certificate verify failed", re.IGNORECASE)
_REFUSED = re.compile(r"connection refused|external proxy", re.IGNORECASE)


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
        summary, findings = _interface(web, state)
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


def _interface(web: WebInterface, state: SyncState) -> tuple[str, list[str]]:
    address = web.settings.address
    try:
        recording, throttling = web.is_on(RECORDING), web.is_on(THROTTLING)
    except CharlesError as error:
        return f"Charles: cannot be used at {address}.", [str(error)]
    facts = ["recording" if recording else "recording stopped", f"throttling {'on' if throttling else 'off'}"]
    facts += [f"capture {state.capture}"] * bool(state.capture)
    findings = [SELF_RECORDING] * state.suspended
    if not recording:
        fix = "control_charles start_recording" if state.sealed else "Proxy > Start Recording in Charles"
        findings.append(f"Charles's recording is stopped, so nothing can be synced. Start it: {fix}.")
    elif state.problem:
        findings.append(f"The last sync failed: {state.problem}")
    return f"Charles: running at {address}; {', '.join(facts)}.", findings


def _recent(store: Store, capture: int | None) -> list[Flow]:
    """The last finished flow of each host, with bodies left out. It shows how that host fares now."""
    if capture is None:
        return []
    newest = select(FLOW.c.id, FLOW.c.weight).where(FLOW.c.capture_id == capture).order_by(FLOW.c.started.desc())
    with store.database.read() as connection:
        rows = connection.execute(newest.limit(_RECENT_FLOWS)).all()
    latest: dict[str, Flow] = {}
    for batch in in_batches(rows, lambda row: row.weight):
        flows = store.load([row.id for row in batch], max_frames=0).values()
        for flow in sorted(flows, key=lambda flow: -flow.started):
            if not flow.pending:
                request = Request(method=flow.method, url=flow.url)
                latest.setdefault(request.authority, replace(flow, request=request, response=None))
    return list(latest.values())


def _hosts(flows: list[Flow], test: Callable[[Flow], object]) -> str:
    hosts = [flow.request.authority[:40] for flow in flows if test(flow)]
    rest = f" and {counted(len(hosts) - _HOSTS_SHOWN, 'more host')}" if len(hosts) > _HOSTS_SHOWN else ""
    return ", ".join(hosts[:_HOSTS_SHOWN]) + rest


def _mentions(pattern: re.Pattern[str]) -> Callable[[Flow], object]:
    return lambda flow: flow.error and pattern.search(" ".join([flow.error, *flow.notes]))


def _rejections(recent: list[Flow]) -> list[str]:
    hosts = _hosts(recent, _mentions(_CLIENT_REJECTS))
    return [
        f"A client rejects Charles's certificate for {hosts}. Make it trust the Charles Root Certificate "
        "(Help > SSL Proxying); for an app that pins certificates, take the host out of SSL Proxying."
    ] * bool(hosts)


def _distrust(tapped: list[Flow]) -> list[str]:
    hosts = _hosts(tapped, _mentions(_UNVERIFIED))
    return [
        f"The tap rejects the certificate that it gets through Charles for {hosts}. Save the Charles Root "
        "Certificate (Help > SSL Proxying) and restart the tap with --via-charles --charles-ca FILE."
    ] * bool(hosts)


def _dead_ends(recent: list[Flow]) -> list[str]:
    hosts = _hosts(recent, _mentions(_REFUSED))
    return [
        f"Charles cannot connect for {hosts}. If its External Proxy is the tap, start `flowtap tap`, "
        "or turn off Proxy > External Proxy Settings."
    ] * bool(hosts)


def _bypasses(recent: list[Flow], tap: Capture) -> list[str]:
    def bypassed(flow: Flow) -> bool:
        if flow.twin or was_answered_locally(flow) or _mentions(_CLIENT_REJECTS)(flow):
            return False
        # The tap decrypts what Charles only tunnels, and then has requests in place of that tunnel.
        return not tap.flows or (flow.method != "CONNECT" and flow.started > tap.started)

    if not (hosts := _hosts(recent, bypassed)):
        return []
    is_old = all(flow.started < tap.started for flow in recent)
    listening = next(iter(tap.details.get("listening", [])), "the tap's address")
    return [
        f"Charles has traffic that never reached the tap{', all from before the tap started' * is_old}: {hosts}. "
        f"In Proxy > External Proxy Settings, set both HTTP and HTTPS to {listening}, and turn off "
        '"Always bypass external proxies for localhost".'
    ]
