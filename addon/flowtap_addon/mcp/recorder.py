"""The process that records a stdio session. The relay starts it, and sends it records on its stdin."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from flowtap_addon.launch import ParentPipe, TapAddress
from flowtap_addon.mcp.command_line import as_host, given_secrets, join_for_masking, server_name
from flowtap_addon.mcp.feed import STDERR, STDOUT, FeedRecord, close_output, read_records, warn
from flowtap_addon.mcp.links import CallLinker
from flowtap_addon.mcp.processes import end_orphans
from flowtap_addon.mcp.transcript import Transcript
from flowtap_store.db.captures import LastingDetails
from flowtap_store.db.learning_store import LearningStore
from flowtap_store.db.store import Store
from flowtap_store.db.writer import Writer
from flowtap_store.errors import FlowtapError
from flowtap_store.model.flow import Flow, Source
from flowtap_store.settings import settings

_RELAY_WAIT_SECONDS = 8
_BUSY_STORE_SECONDS = 60


def record(
    records: Iterator[FeedRecord], *, command: list[str], db: str | None, name: str | None, with_http: bool
) -> None:
    """Store the session as one capture, until the records end."""
    name = name or server_name(command)
    max_body = settings().max_body
    with ExitStack() as stack:
        command_line = join_for_masking(command)
        # This process has the server's environment, since the relay starts both.
        store = stack.enter_context(LearningStore(db, given_secrets(command, os.environ), command_line))
        writer = Writer(store, Source.MCP, name, {"command": command_line})
        stack.callback(_close_writer, writer)
        submit: Callable[[Flow], None] = writer.submit
        if with_http:
            try:
                linker = stack.enter_context(_running_tap(store, writer))
                submit = linker.add_call
            except (FlowtapError, OSError) as error:
                warn(f"flowtap: The server's own HTTP is not being recorded, as the tap cannot start: {error}")
                close_output(STDOUT)  # The relay waits there for the tap's address.
        _transcribe(records, Transcript(as_host(name), max_body, submit), writer)


def _transcribe(records: Iterator[FeedRecord], transcript: Transcript, writer: Writer) -> None:
    end_reason = "flowtap was killed"
    end_time = None
    peers: LastingDetails = {}
    for kind, sender, timestamp, data in records:
        if kind == "bytes":
            transcript.add(sender, data, timestamp)
        elif kind == "gap":
            transcript.add_gap(sender)
            writer.dropped += int(data)
        else:
            exit_code = json.loads(data).get("exit_code")
            if exit_code is not None:
                writer.describe(exit_code=exit_code)
                end_reason = f"the server exited with code {exit_code}"
                end_time = timestamp
        if peers != transcript.conversation.peers:
            peers = transcript.conversation.peers.copy()
            writer.describe(**peers)
    transcript.end(end_reason, end_time or time.time())


def _end_server_if_relay_dies(records: Iterator[FeedRecord]) -> Iterator[FeedRecord]:
    """Yield the records. If they stop before the server has, the relay was killed, so end the server in its place."""
    facts: dict[str, Any] = {}
    for feed_record in records:
        if feed_record.kind == "facts":
            facts |= json.loads(feed_record.data)
        yield feed_record
    if "pid" in facts and "exit_code" not in facts:
        end_orphans(facts["pid"])


def _close_writer(writer: Writer) -> None:
    """Save the queued flows. If that takes long, let the relay exit meanwhile."""

    def release_relay() -> None:
        warn("flowtap: The store is busy. The recording is being saved in the background.")
        close_output(STDERR)

    timer = threading.Timer(_RELAY_WAIT_SECONDS, release_relay)
    timer.start()
    if writer.capture_id:
        writer.close(_BUSY_STORE_SECONDS)
    else:
        writer.close(0)  # The store never opened, so waiting would not help.
    timer.cancel()


@contextmanager
def _running_tap(store: Store, writer: Writer) -> Iterator[CallLinker]:
    """Run a tap for the server's own HTTP, and send its address to the relay."""
    # mitmproxy is slow to import, and most sessions do not need it.
    from flowtap_addon.embedded import TapThread
    from flowtap_addon.tap import TapAddon
    from flowtap_addon.trust import write_bundle

    if os.environ.get("HTTPS_PROXY") or os.environ.get("https_proxy"):
        warn("flowtap: With --with-http, the server's requests go straight to their origins, not through HTTPS_PROXY.")
    relay = ParentPipe()
    linker = CallLinker(writer.submit)
    tap = TapAddon(store=store, writer=writer, interpret=linker.add_request, announce=False)
    with TemporaryDirectory(prefix="flowtap-") as folder, TapThread(tap, Path(folder)) as thread:
        # A request that goes around the tap must still be able to verify its origin.
        bundle = write_bundle(Path(folder), thread.address.ca_file)
        relay.send_address(TapAddress(thread.address.port, bundle))
        yield linker


def main() -> None:
    records = _end_server_if_relay_dies(read_records(sys.stdin.buffer))
    try:
        options = next(records, None)
        if options:
            record(records, **json.loads(options.data))
    except FlowtapError as error:
        warn(f"flowtap: {error} Nothing is being recorded.")
    close_output(STDOUT)
    close_output(STDERR)  # The relay need not wait for the interpreter to exit.
    for _ in records:  # Even when nothing is recorded, the server must be ended if the relay dies.
        pass


if __name__ == "__main__":
    main()
