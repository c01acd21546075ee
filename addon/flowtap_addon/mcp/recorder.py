"""The process that records a stdio session. The relay starts it, and feeds it on its stdin."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from flowtap_addon.environment import proxy_environment
from flowtap_addon.mcp.command_line import as_host, maskable, server_name
from flowtap_addon.mcp.feed import STDERR, STDOUT, Record, read_records, silence, warn
from flowtap_addon.mcp.links import Links
from flowtap_addon.mcp.processes import end_orphans
from flowtap_addon.mcp.transcript import Transcript
from flowtap_addon.trust import trusted_bundle
from flowtap_store.db.store import Store
from flowtap_store.db.writer import Writer
from flowtap_store.errors import FlowtapError
from flowtap_store.model.flow import Flow, Source
from flowtap_store.settings import settings

_SECONDS_THE_CLIENT_WAITS = 8
_SECONDS_FOR_A_BUSY_STORE = 60


def record(records: Iterator[Record], *, command: list[str], db: str | None, name: str | None, with_http: bool) -> None:
    name, max_body = name or server_name(command), settings().max_body
    with ExitStack() as stack:
        store = stack.enter_context(Store(db))
        writer = Writer(store, Source.MCP, name, {"command": maskable(command)})
        stack.callback(_close, writer)
        submit: Callable[[Flow], None] = writer.submit
        if with_http:
            try:
                submit = stack.enter_context(_tapping(store, writer)).call
            except (FlowtapError, OSError) as error:
                warn(f"flowtap: The server's own HTTP is not being recorded, as the tap cannot start: {error}")
            silence(STDOUT)  # The relay waits for this before it starts the server.
        _transcribe(records, Transcript(as_host(name), max_body, submit), writer)


def _transcribe(records: Iterator[Record], transcript: Transcript, writer: Writer) -> None:
    ending, ended = "flowtap was killed", None
    peers: dict[str, str] = {}
    for kind, sender, moment, data in records:
        if kind == "bytes":
            transcript.add(sender, data, moment)
        elif kind == "gap":
            transcript.skip(sender)
            writer.dropped += int(data)
        elif (code := json.loads(data).get("exit_code")) is not None:
            writer.describe(exit_code=code)
            ending, ended = f"the server exited with code {code}", moment
        if peers != transcript.conversation.peers:
            peers = dict(transcript.conversation.peers)
            writer.describe(**peers)
    transcript.end(ending, ended or time.time())


def _watching_the_relay(records: Iterator[Record]) -> Iterator[Record]:
    """If the records stop before the server has, the relay was killed, and nobody else is left to end the server."""
    facts: dict[str, Any] = {}
    for passing in records:
        if passing.kind == "facts":
            facts |= json.loads(passing.data)
        yield passing
    if "pid" in facts and "exit_code" not in facts:
        end_orphans(facts["pid"])


def _close(writer: Writer) -> None:
    def release_relay() -> None:
        warn("flowtap: The store is busy. The recording is being saved in the background.")
        silence(STDERR)

    impatience = threading.Timer(_SECONDS_THE_CLIENT_WAITS, release_relay)
    impatience.start()
    writer.close(_SECONDS_FOR_A_BUSY_STORE if writer.capture_id else 0)  # One that never opened is wrong, not busy.
    impatience.cancel()


@contextmanager
def _tapping(store: Store, writer: Writer) -> Iterator[Links]:
    """Run a tap, and tell the relay how the server can reach it."""
    from flowtap_addon.launch import TapThread
    from flowtap_addon.tap import Tap

    if os.environ.get("HTTPS_PROXY") or os.environ.get("https_proxy"):
        warn("flowtap: With --with-http, the server's requests go straight to their origins, not through HTTPS_PROXY.")
    links = Links(writer.submit)
    tap = Tap(store=store, writer=writer, interpret=links.request, announce=False)
    with (
        trusted_bundle() as trusted,
        TapThread(tap, ssl_verify_upstream_trusted_ca=str(trusted)) as running,
        trusted_bundle(running.ca_file) as with_ours,  # What bypasses the tap must still verify its origin.
    ):
        print(json.dumps(proxy_environment(running.port, with_ours) | {"NODE_OPTIONS": _node_options()}), flush=True)
        yield links


def _node_options() -> str:
    script = json.dumps(str(Path(__file__).with_name("node_proxy.cjs")), ensure_ascii=False)
    return f"{os.environ.get('NODE_OPTIONS', '')} --require {script}".strip()


def main() -> None:
    records = _watching_the_relay(read_records(sys.stdin.buffer))
    try:
        if opening := next(records, None):
            record(records, **json.loads(opening.data))
    except FlowtapError as error:
        warn(f"flowtap: {error} Nothing is being recorded.")
    silence(STDOUT)
    silence(STDERR)  # The relay need not wait for the interpreter to wind down.
    for _ in records:  # With nothing to record, the relay is still to be watched.
        pass


if __name__ == "__main__":
    main()
