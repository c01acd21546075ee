"""What a user can read from the store in FLOWTAP_DB, as JSON values.

Release 0.1.0 runs this file to give the expected values, and the test runs it on the present code. It reads what is
stored, not whole views or answers, because those gain fields.
"""

import hashlib
import json
import os
import re
import sqlite3
import sys
from contextlib import closing, contextmanager
from decimal import Decimal

import mcp
import psycopg

import flowtap
from tests.support.agent import connect

FILTERS = [
    *("", "source:tap", "source:charles", "source:tap source:charles", "source:file", "source:mcp"),
    *("is:error", "is:pending", "is:truncated", "is:mocked", "is:replayed", "is:websocket", "is:sse", "class:tunnel"),
    *("since:before-checkout", 'until:"After Checkout"', "capture:first.har", "capture:second.har", "host:shop.test"),
    *("path:/orders/{id}", "status:5xx", "rpc:tools/call", "tool:forecast", "parent:{lookup}", "message:subscribe"),
    *("支付成功", "request.body:<Country>UK", "json:request.body.variables.id", "duration:>250ms", "size:>1KB"),
]
VIEW_COLUMNS = [
    *("id", "capture", "source", "client", "started", "duration_ms", "method", "url", "host", "path", "endpoint"),
    *("status", "type", "class", "request_size", "response_size", "failed", "pending", "error", "rpc", "tool"),
    "parent",
]


def read_store():
    with flowtap.open() as traffic:
        flows = list(_every_flow(traffic))
        masked = traffic.masked()
        labels = {str(flow.id): _labels(masked.flow(flow.id)) for flow in flows}
        [lookup] = traffic.flows("tool:lookup")
        filters = [text.replace("{lookup}", str(lookup.id)) for text in FILTERS]
        filters += sorted({label for found in labels.values() for label in found.values()})
        found = {
            "captures": [_capture(capture) for capture in traffic.captures()],
            "sessions": [_session(session) for session in masked.sessions()],
            "marks": {mark.name: mark.time for mark in traffic.marks()},
            "flows": [_flow(flow) for flow in flows],
            "labels": labels,
            "filters": {text: [flow.id for flow in masked.flows(text)] for text in filters},
            "view": _view_rows(),
        }
    return json.loads(json.dumps(found))


def read_tool_state():
    """What the pi-charles and charles-mcp tools kept: checkpoints and saved recordings, with their flows."""
    with connect_tools("pi-charles") as call:
        checkpoints = call("list_checkpoints")["checkpoints"]
        for checkpoint in checkpoints:
            call("load_checkpoint", checkpoint_id=checkpoint["id"])
            checkpoint["entries"] = [row["id"] for row in call("filter_by_path", path_keyword="/", limit=50)["results"]]
        harvested_next = call("harvest_data")["new_entries"]
    with connect_tools("charles-mcp") as call:
        recordings = {}
        for recording in call("list_recordings")["items"]:
            stats = call("get_capture_analysis_stats", source="history", recording_path=recording["filename"])
            recordings[recording["filename"]] = stats["total_items"]
    return {"checkpoints": checkpoints, "harvested_next": harvested_next, "recordings": recordings}


def run_sql(statement, *parameters):
    """Run one statement on the store, past flowtap, and return its rows. `?` stands for a parameter."""
    location = os.environ["FLOWTAP_DB"]
    if location.startswith("postgresql://"):
        connection = psycopg.connect(location, autocommit=True)
        statement = statement.replace("?", "%s")
    else:
        connection = sqlite3.connect(location, autocommit=True, timeout=60)
    with closing(connection):
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def connect_tools(tool_set, python=sys.executable):
    """Give a function that calls a tool of a real `flowtap serve`, and returns its JSON."""
    arguments = ["-m", "flowtap", "serve", "--tools", tool_set]
    with connect(mcp.StdioServerParameters(command=python, args=arguments, env=dict(os.environ))) as agent:
        yield lambda tool, **arguments: json.loads(agent(tool, **arguments))


def _every_flow(traffic):
    """Go by id, because a listing leaves out Charles's view of an exchange that the tap saw too."""
    for flow_id in range(1, 100):
        try:
            yield traffic.flow(flow_id)
        except flowtap.FlowtapError:
            continue


def _capture(capture):
    return _attributes(capture, "id source name started ended live machine flows dropped")


def _session(session):
    return _attributes(session, "id name transport client command calls exit_code")


def _flow(flow):
    found = _attributes(flow, "id capture source client method url status started duration_ms error pending truncated")
    found |= {path: flow[path] for path in ("timings", "server_address", "notes", "rpc", "tool")}
    found["request"] = _side(flow, "request")
    if flow.response:
        found["response"] = _side(flow, "response") | {"reason": flow["response.reason"]}
    found["messages"] = [f"{one.sender} {one.time} {_digest(one.body.data)}" for one in flow.messages]
    return found


def _side(flow, name):
    side = getattr(flow, name)
    return {
        "version": flow[f"{name}.version"],
        "headers": [f"{header}: {value}" for header, value in side.headers],
        "trailers": flow[f"{name}.trailers"],
        "body": _digest(side.body.data),
        "decompressed": _digest(side.content.data),
    }


def _labels(masked_flow):
    """The first label in each part of the flow that has one."""
    found = {}
    for path in ("request.url", "request.headers.authorization", "request.cookies", "request.body", "response.body"):
        label = re.search(r"<secret:\w+>", json.dumps(masked_flow[f"[{path}]"]))
        if label:
            found[path] = label[0]
    return found


def _view_rows():
    rows = []
    for row in run_sql(f"SELECT {', '.join(VIEW_COLUMNS)} FROM traffic ORDER BY id"):
        values = [float(value) if isinstance(value, Decimal) else value for value in row]
        rows.append(dict(zip(VIEW_COLUMNS, values, strict=True)))
    return rows


def _attributes(value, names):
    return {name: getattr(value, name) for name in names.split()}


def _digest(data):
    return hashlib.sha256(data).hexdigest() if data else "empty"


if __name__ == "__main__":
    print(json.dumps({"store": read_store(), "tools": read_tool_state()}))
