"""Making a transcript's calls as a user would, and replacing what differs from run to run."""

import json
import os
import re
import shlex
import sys
import time
from contextlib import ExitStack
from datetime import datetime
from importlib.metadata import version

import mcp

import flowtap
from flowtap.__main__ import main
from tests.support.agent import connect
from tests.support.processes import FLOWTAP

_RUN_STARTED = time.time()


class Caller(ExitStack):
    """Calls go to the store in FLOWTAP_DB. Each tool set's server starts on first use, and stops on exit."""

    def __init__(self, capsys, monkeypatch, *, folder, ports):
        super().__init__()
        self._capsys = capsys
        self._monkeypatch = monkeypatch
        self._folder = folder
        self._ports = ports
        self._agents = {}
        self._traffic = None
        self._live_capture = None

    def run(self, call):
        prompt, _, rest = call.partition(" ")
        if prompt == "$":
            output = self._run_command(rest)
        elif prompt == "filter>":
            output = self._run_filter(rest)
        else:
            output = self._run_tool(prompt.removesuffix(">"), rest)
        return self._without_what_varies(output)

    def _run_command(self, command):
        self._monkeypatch.setattr(sys, "argv", shlex.split(command))
        code = 0
        try:
            main()
        except SystemExit as stop:
            code = stop.code
        if isinstance(code, str):  # Python would print it, and exit with 1.
            print(code, file=sys.stderr)
            code = 1
        printed = self._capsys.readouterr()
        lines = [printed.out.removesuffix("\n")] if printed.out else []
        lines += [f"[stderr] {line}" for line in printed.err.splitlines()]
        if code:
            lines.append(f"[exit {code}]")
        return "\n".join(lines)

    def _run_filter(self, text):
        if self._traffic is None:
            self._traffic = self.enter_context(flowtap.open())
        try:
            ids = sorted(flow.id for flow in self._traffic.flows(text))
        except flowtap.FlowtapError as error:
            return f"[error] {error}"
        assert self._traffic.count(text) == len(ids), f"Counting and listing disagree on {text}"
        return _as_ranges(ids) or "none"

    def _run_tool(self, tool_set, call):
        if tool_set not in self._agents:
            arguments = [*FLOWTAP[1:], "serve", "--tools", tool_set]
            server = mcp.StdioServerParameters(command=FLOWTAP[0], args=arguments, env=dict(os.environ))
            with self._capsys.disabled():  # The client hands its stderr to the server, so it must be a real file.
                self._agents[tool_set] = self.enter_context(connect(server))
        agent = self._agents[tool_set]
        if call == "tools/list":
            return "\n".join([agent.client.instructions, *map(_tool_definition, agent.tools())])

        tool, _, arguments = call.partition(" ")
        if self._live_capture:
            arguments = arguments.replace("<live capture>", self._live_capture)
        result = agent.portal.call(agent.client.call_tool, tool, json.loads(arguments or "{}"))
        [content] = result.content
        if result.is_error:
            return f"[error] {content.text}"
        if tool == "start_live_capture":
            self._live_capture = json.loads(content.text)["capture_id"]
        return content.text

    def _without_what_varies(self, text):
        for spelling in (json.dumps(str(self._folder)).strip('"'), str(self._folder)):
            text = text.replace(spelling, "<folder>")
        text = re.sub(r"<folder>[\w\\.-]+", lambda path: re.sub(r"\\+", "/", path[0]), text)
        for name, port in self._ports.items():
            text = text.replace(f"127.0.0.1:{port}", f"127.0.0.1:<{name} port>")
        if self._live_capture:
            text = text.replace(self._live_capture, "<live capture>")
        text = re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", _now_or_recorded, text)
        text = re.sub(r"flows-\d{8}-\d{6}-\w{6}", "flows-<unique>", text)
        text = re.sub(r'(?<="store_size": )\d+|[\d.]+ [KM]B(?= at <folder>)', "<store size>", text)
        text = re.sub(r"(?<= took )[\d.]+m?s(?=, was )", "<duration>", text)
        return re.sub(rf"(flowtap\W+(?:version\W+)?){re.escape(version('flowtap'))}", r"\1<version>", text)


def _now_or_recorded(found):
    if datetime.fromisoformat(found[0]).timestamp() >= _RUN_STARTED:
        return "<now>"
    return found[0]


def _tool_definition(tool):
    """The tool's name and description, then a line for its hints, its schema and each argument."""
    listed = tool.model_dump(mode="json", by_alias=True, exclude_none=True)
    lines = [f"{listed.pop('name')}: {listed.pop('description')}"]
    arguments = listed["inputSchema"].pop("properties")
    for name, value in [*listed.items(), *arguments.items()]:
        lines.append(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
    return "\n".join(lines)


def _as_ranges(ids):
    """Write [1, 2, 3, 7] as `1-3 7`."""
    ranges = []
    for flow_id in ids:
        if ranges and ranges[-1][1] == flow_id - 1:
            ranges[-1][1] = flow_id
        else:
            ranges.append([flow_id, flow_id])
    return " ".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)
