"""The `traffic` view, as docs/sql.md promises it."""

import re
from pathlib import Path

import pytest
from sqlalchemy import text

from flowtap_addon.mcp.transcript import Transcript
from flowtap_store.model.flow import Source
from tests.support.flows import make_flow
from tests.support.rpc import line, refusal, tool_call

MANUAL = (Path(__file__).parents[3] / "docs" / "sql.md").read_text(encoding="utf-8")


@pytest.fixture
def ask(store, save):
    flows = []
    transcript = Transcript("weather", 1000, flows.append)
    transcript.add("client", line(tool_call(1, "forecast")), 100)
    transcript.add("server", line(refusal(1)), 100.5)
    store.save(store.captures.open(Source.MCP, "weather"), flows)
    save(
        make_flow("https://api.test/cities/17?units=si", status=503, reply={}, started=100.25, parent_key=flows[0].key)
    )

    def ask(sql):
        with store.database.read() as connection:
            return [dict(row) for row in connection.execute(text(sql)).mappings()]

    return ask


def test_calls_and_requests_are_rows_of_one_view(ask):
    call, request = ask("SELECT * FROM traffic ORDER BY id")
    assert request == {
        "id": 2,
        "capture": 2,
        "source": "tap",
        "client": None,
        "started": 100.25,
        "duration_ms": 10,
        "method": "GET",
        "url": "https://api.test/cities/17?units=si",
        "host": "api.test",
        "path": "/cities/17",
        "endpoint": "/cities/{id}",
        "status": 503,
        "type": "application/json",
        "class": "api",
        "request_size": 0,
        "response_size": 2,
        "failed": True,
        "pending": False,
        "error": None,
        "rpc": None,
        "tool": None,
        "parent": 1,
    }
    shown = [call[name] for name in ("source", "rpc", "tool", "status", "duration_ms", "error")]
    assert shown == ["mcp", "tools/call", "forecast", None, 500, "JSON-RPC error -32601: Method not found"]


def test_the_manual_names_every_column_and_its_queries_run(ask):
    names = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", MANUAL, re.MULTILINE)))
    assert names == list(ask("SELECT * FROM traffic")[0])
    queries = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
    assert [len(ask(query)) for query in queries] == [1, 1, 1]
