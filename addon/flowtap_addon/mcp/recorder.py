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

from flowtap_addon.launch import ParentPipe
from flowtap_addon.mcp.command_line import as_host, given_secrets, join_for_masking, server_name
from flowtap_addon.mcp.feed import POINTER_TO_EXEC, STDERR, STDOUT, FeedRecord, close_output, read_records, warn
from flowtap_addon.mcp.links import CallLinker
from flowtap_addon.mcp.transcript import Transcript
from flowtap_addon.processes import end_orphans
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
    records: Iterator[FeedRecord], *, command: list[str], db: str | None, name: str | None, with_http: bool, quiet: bool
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
        transcript = Transcript(as_host(name), max_body, submit)
        has_started = _transcribe(records, transcript, writer)
        if has_started and not transcript.has_messages and not quiet:
            warn(f"flowtap: The command spoke no MCP. {POINTER_TO_EXEC}")


def _transcribe(records: Iterator[FeedRecord], transcript: Transcript, writer: Writer) -> bool:
    """Read the records to their end. Return whether the server could be started."""
    has_started = False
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
            facts = json.loads(data)
            has_started |= "pid" in facts
            exit_code = facts.get("exit_code")
            if exit_code is not None:
                writer.describe(exit_code=exit_code)
                end_reason = f"the server exited with code {exit_code}"
                end_time = timestamp
        if peers != transcript.conversation.peers:
            peers = transcript.conversation.peers.copy()
            writer.describe(**peers)
    transcript.end(end_reason, end_time or time.time())
    return has_started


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
    from flowtap_addon.earlier_proxy import earlier_proxy_addons
    from flowtap_addon.embedded import TapThread
    from flowtap_addon.tap import TapAddon

    relay = ParentPipe()
    linker = CallLinker(writer.submit)
    tap = TapAddon(store=store, writer=writer, interpret=linker.add_request, announce=False)
    tap.addons += earlier_proxy_addons(os.environ)
    with TemporaryDirectory(prefix="flowtap-") as folder, TapThread(tap, Path(folder)) as thread:
        relay.send_address(thread.address_for_programs())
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
