"""The process that records a stdio session. The relay starts it, and feeds it on its stdin."""

import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from flowtap_addon.environment import proxy_environment
from flowtap_addon.mcp.command_line import as_host, maskable, server_name
from flowtap_addon.mcp.feed import STDERR, STDOUT, Record, read_records, silence, warn
from flowtap_addon.mcp.links import Links
from flowtap_addon.mcp.processes import end_tree
from flowtap_addon.mcp.transcript import Transcript
from flowtap_addon.mcp.trust import trusted_authorities
from flowtap_store.errors import FlowtapError
from flowtap_store.flow import Source
from flowtap_store.settings import settings
from flowtap_store.store import Store
from flowtap_store.writer import Writer

_SECONDS_THE_CLIENT_WAITS = 8
_SECONDS_FOR_A_BUSY_STORE = 60


def record(records: Iterator[Record], *, command: list[str], db: str | None, name: str | None, with_http: bool) -> None:
    name = name or server_name(command)
    with ExitStack() as stack:
        store = stack.enter_context(Store(db))
        writer = Writer(store, Source.MCP, name, {"command": maskable(command)})
        stack.callback(_close, writer)
        submit = stack.enter_context(_tapping(store, writer)).call if with_http else writer.submit
        _transcribe(records, Transcript(as_host(name), settings().max_body, submit), writer)


def _transcribe(records: Iterator[Record], transcript: Transcript, writer: Writer) -> None:
    facts: dict[str, Any] = {}
    peers: dict[str, str] = {}
    for kind, sender, moment, data in records:
        if kind == "bytes":
            transcript.add(sender, data, moment)
        elif kind == "gap":
            transcript.skip(sender)
            writer.dropped += int(data)
        else:
            facts |= json.loads(data) | {"time": moment}
        if peers != transcript.conversation.peers:
            writer.describe(**(peers := dict(transcript.conversation.peers)))
    if "exit_code" in facts:
        writer.describe(exit_code=facts["exit_code"])
        transcript.end(f"the server exited with code {facts['exit_code']}", facts["time"])
        return
    transcript.end("flowtap was killed", time.time())
    if "pid" in facts:
        end_tree(facts["pid"])  # Nobody else is left to.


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
    with trusted_authorities() as trusted, TapThread(tap, ssl_verify_upstream_trusted_ca=trusted) as running:
        print(json.dumps(proxy_environment(running.port, running.ca_file)), flush=True)
        silence(STDOUT)
        yield links


def main() -> None:
    records = read_records(sys.stdin.buffer)
    try:
        if opening := next(records, None):
            record(records, **json.loads(opening.data))
    except FlowtapError as error:
        warn(f"flowtap: {error} Nothing is being recorded.")
    silence(STDERR)  # The relay need not wait for the interpreter to wind down.


if __name__ == "__main__":
    main()
