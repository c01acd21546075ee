"""MCP tools whose definition differs from that in their server's last session."""

from collections.abc import Hashable
from functools import cached_property
from itertools import islice
from typing import Any, override

from flowtap.analysis.problems.call import CheckedCall
from flowtap.analysis.problems.check import Check, Evidence
from flowtap.analysis.problems.mcp_calls import reply_of
from flowtap.analysis.problems.result import Severity
from flowtap_store.filter import attributes
from flowtap_store.model.flow import Flow

MOST_EARLIER_LISTS = 50

_LIST_TOOLS = "tools/list"


class ChangedTools(Check):
    kind = "changed_tool"
    title = "MCP tool changed"
    subject = "MCP calls"
    severity = Severity.HIGH

    @override
    def add(self, call: CheckedCall) -> None:
        if call.flow.rpc != _LIST_TOOLS or not call.has_real_answer:
            return
        tools = _tools_in(call.flow)
        changes = []
        compared = None
        for earlier in self._lists_of_last_session(call):
            for name, old in _tools_in(earlier).items():
                new = tools.pop(name, old)
                parts = [part for part in new | old if part != "_meta" and new.get(part) != old.get(part)]
                if parts:
                    changes.append(f"{name} ({', '.join(parts)})")
                    compared = compared or earlier.id
        if changes:
            words = f"{{}} since #{compared} in the server's last session"
            self.report([call.seen], Evidence(words, ", ".join(changes), weight=call.started))

    def _lists_of_last_session(self, call: CheckedCall) -> list[Flow]:
        """Return them newest first. The caller's filter need not include them, and a long list comes in pages."""
        earlier = (
            attributes.RPC.one_of(_LIST_TOOLS)
            & attributes.HOST.one_of(call.bucket.host)
            & attributes.ENDPOINT.one_of(call.bucket.endpoint)
            & attributes.started_before(call.started)
            & ~(attributes.FAILED.is_true() | attributes.PENDING.is_true() | attributes.MOCKED.is_true())
        )
        lists: list[Flow] = []
        for entry in islice(self.context.query(earlier).entries(first_page=10), MOST_EARLIER_LISTS):
            for flow in self.context.load_with_first_frames([entry.id]).values():
                if lists and _session(flow) != _session(lists[0]):
                    return lists
                if _session(flow) != _session(call.flow) and self._is_same_server(flow, call.flow):
                    lists.append(flow)
        return lists

    def _is_same_server(self, one: Flow, other: Flow) -> bool:
        """Compare what the servers call themselves. Their sessions may both be named after a `server.py`."""
        return self._server_names.get(one.capture) == self._server_names.get(other.capture)

    @cached_property
    def _server_names(self) -> dict[int, str | None]:
        return {capture.id: capture.details.get("server") for capture in self.context.store.captures.all()}


def _session(flow: Flow) -> Hashable:
    return (flow.capture, flow.request.headers.get("mcp-session-id"))


def _tools_in(flow: Flow) -> dict[str, dict[str, Any]]:
    match reply_of(flow):
        case {"result": {"tools": list(tools)}}:
            return {str(tool.get("name")): tool for tool in tools if isinstance(tool, dict)}
    return {}
