"""Cancellation, progress and many calls at once, through a real MCP client."""

import json
import os
import sys
import threading
from contextlib import contextmanager
from functools import partial
from queue import Queue

import mcp
import pytest

from flowtap import api as api_module
from flowtap.formats import entries, openapi
from flowtap.tools import default, running
from flowtap.tools.compat import charles_mcp, pi_charles
from flowtap.tools.toolset import ToolServer
from flowtap_store import jobs
from flowtap_store.db import loading
from flowtap_store.db.text_index import unindexed
from flowtap_store.model.flow import Source
from flowtap_store.settings import settings
from tests.support.agent import connect
from tests.support.flows import make_flow
from tests.support.processes import eventually
from tests.support.recordings import har, har_entry

PATIENCE = 60


def begin(agent, tool, arguments, reports=None):
    """Start a call. Cancelling the returned future cancels it, as a client does."""

    async def on_progress(done, total, message):
        if reports is not None:
            reports.put((done, total))

    return agent.portal.start_task_soon(partial(agent.client.call_tool, tool, arguments, progress_callback=on_progress))


@pytest.fixture
def started_jobs(monkeypatch):
    started = []

    def make_job(**arguments):
        started.append(jobs.Job(**arguments))
        return started[-1]

    monkeypatch.setattr(running, "Job", make_job)
    return started


@pytest.fixture
def cancel_during(monkeypatch, started_jobs):
    """Cancel a call while it runs a function for the `at`th time. Return how often it ran that function in all."""

    def cancel(agent, tool, arguments, module, name, at):
        function, calls, reached = getattr(module, name), [], threading.Event()

        def held(*arguments, **keywords):
            calls.append(None)
            if len(calls) == at:
                reached.set()
                assert started_jobs[-1].cancelled.wait(PATIENCE)
            return function(*arguments, **keywords)

        with monkeypatch.context() as patch:
            patch.setattr(module, name, held)
            call = begin(agent, tool, arguments)
            assert reached.wait(PATIENCE)
            call.cancel()
            eventually(lambda: not started_jobs[-1].is_running)
        return len(calls)

    return cancel


@pytest.fixture
def recording(tmp_path):
    path = tmp_path / "a.har"
    path.write_bytes(har(*[har_entry()] * 600))
    return str(path)


WHOLE_FLOWS = (loading, "unpack_flow")
STORED_BYTES = (unindexed, "unpack_fields")


@pytest.mark.parametrize(
    ("toolset", "tool", "arguments", "reads"),
    [
        (default, "list_flows", {"filter": "needle"}, STORED_BYTES),
        (default, "summarize_flows", {"filter": "needle"}, STORED_BYTES),
        (default, "trace_value", {"value": "needle"}, WHOLE_FLOWS),
        (default, "compare_flows", {"a": "id:<=20", "b": "id:>20"}, WHOLE_FLOWS),
        (default, "describe_endpoint", {"filter": "1"}, WHOLE_FLOWS),
        (default, "export_flows", {"format": "har"}, WHOLE_FLOWS),
        (default, "export_flows", {"format": "openapi", "reveal": True}, WHOLE_FLOWS),
        (charles_mcp, "query_recorded_traffic", {"keyword_regex": "needle"}, STORED_BYTES),
        (pi_charles, "check_keyword_exists", {"keyword": "needle"}, STORED_BYTES),
        (pi_charles, "filter_by_encryption", {}, WHOLE_FLOWS),
    ],
)
def test_a_cancelled_call_reads_no_further_and_leaves_no_file(
    api, recording, cancel_during, configure, toolset, tool, arguments, reads
):
    configure(secrets="reveal")
    api.import_file(recording)
    with connect(ToolServer(toolset.toolset(api.masked()))) as agent:
        if toolset is pi_charles:
            agent("load_recording", file_path=recording)
        read = cancel_during(agent, tool, arguments, *reads, at=5)
        assert read < 200  # Of 600. An analysis loads a hundred at a time.
        assert list(settings().exports.glob("*")) == []


def test_an_export_that_is_cancelled_after_its_last_flow_leaves_no_file(agent, save, cancel_during):
    save(*(make_flow(f"https://shop.test/{'a' * length}") for length in range(1, 60)))
    cancel_during(agent, "export_flows", {"format": "openapi"}, openapi, "_document", at=1)
    assert list(settings().exports.iterdir()) == []


def test_a_cancelled_import_never_reads_as_whole(api, agent, recording, cancel_during):
    assert cancel_during(agent, "import_file", {"path": recording}, entries, "convert", at=1) == 1
    assert api.captures() == []

    assert cancel_during(agent, "import_file", {"path": recording}, entries, "convert", at=550) == 550
    caveat = "The import of capture:1 has not finished, so flows are missing. If it stopped, import again."
    assert agent("summarize_flows").endswith(f"Note: {caveat}")
    assert "500 flows, 0 errors, incomplete" in agent("list_captures")
    with connect(ToolServer(charles_mcp.toolset(api.masked()))) as compatible:
        assert caveat in json.loads(compatible("analyze_recorded_traffic"))["warnings"]

    assert "added 100 of its 600 flows" in agent("import_file", path=recording)
    assert api.caveats() == []


def test_a_damaged_file_is_not_taken_for_an_unfinished_import(api, tmp_path):
    path = tmp_path / "damaged.har"
    path.write_bytes(har(har_entry(), {}))
    assert not api.import_file(path).is_whole
    assert api.caveats() == []


def test_a_cancelled_wait_ends(agent, cancel_during):
    assert cancel_during(agent, "list_flows", {"wait": 300}, jobs, "sleep", at=2) == 2


def test_a_harvest_that_is_cancelled_while_it_sleeps_leaves_the_traffic_to_the_next(api, save, cancel_during):
    api.store.captures.open(Source.TAP, "running", live=True)
    save(make_flow())
    with connect(ToolServer(pi_charles.toolset(api.masked()))) as agent:
        cancel_during(agent, "harvest_data", {}, jobs, "sleep", at=1)
        assert json.loads(agent("harvest_data"))["new_entries"] == 1


def test_progress_keeps_rising_while_a_call_stands_still(agent, store, recording, monkeypatch):
    monkeypatch.setattr(running, "FIRST_TICK_SECONDS", 0.01)
    reports = Queue()
    with store.database.write():
        call = begin(agent, "import_file", {"path": recording}, reports)
        received = [reports.get(timeout=PATIENCE) for _ in range(5)]
    assert not call.result(PATIENCE).is_error
    done = [done for done, _ in (*received, *reports.queue)]
    assert done == sorted(set(done))


def test_waiting_calls_block_no_other_and_search_only_after_a_change(agent, save, monkeypatch):
    read_page, reads = api_module.read_page, []

    def counted_read(*arguments, **options):
        page = read_page(*arguments, **options)
        reads.append(page)
        return page

    monkeypatch.setattr(api_module, "read_page", counted_read)
    calls = [begin(agent, "list_flows", {"filter": "status:500", "wait": 300}) for _ in range(200)]
    eventually(lambda: len(reads) >= 200)
    assert "0 flows" in agent("status")
    assert len(reads) == 200

    save(make_flow(status=500))
    assert all(call.result(PATIENCE).content[0].text.startswith("1 flow") for call in calls)


@contextmanager
def stdio_server_with_endless_exports():
    script = (
        "import runpy; from flowtap_store import jobs; from flowtap.formats import curl\n"
        "curl.write_curl = lambda flows, out: jobs.sleep(600)\n"
        "runpy.run_module('flowtap', run_name='__main__')"
    )
    server = mcp.StdioServerParameters(command=sys.executable, args=["-c", script, "serve"], env=dict(os.environ))
    with connect(server) as agent:
        yield agent


def test_over_stdio_waits_send_progress_and_a_cancelled_export_leaves_no_file(db):
    def files():
        return list(settings().exports.glob("*"))

    reports = Queue()
    with stdio_server_with_endless_exports() as agent:
        waits = [begin(agent, "list_flows", {"wait": 300}, reports) for _ in range(50)]
        assert reports.get(timeout=PATIENCE) == (1, None)
        assert "0 flows" in agent("status")
        assert not any(wait.done() for wait in waits)

        export = begin(agent, "export_flows", {"format": "curl"})
        eventually(files)
        for call in (export, *waits):
            call.cancel()
        eventually(lambda: not files())
        assert agent("list_flows").startswith("0 flows.")
