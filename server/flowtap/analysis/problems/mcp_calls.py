"""MCP calls that keep an agent waiting, and results that fill its context."""

import time
from typing import Any, override

from flowtap.analysis.problems.call import CheckedCall
from flowtap.analysis.problems.check import Check, Evidence
from flowtap.analysis.problems.result import Severity
from flowtap_addon.mcp.pairing import LISTEN, Method
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import leaves, to_json
from flowtap_store.units import format_duration, format_size

HANG_SECONDS = 30
"""For a call that is still open, or was answered in the end."""
UNANSWERED_SECONDS = 1
"""A call that ends without an answer sooner than this has failed, but did not hang."""
FLOOD_TOKENS = 10_000
CHARACTERS_PER_TOKEN = 4

_MEANT_TO_WAIT = (LISTEN, "tasks/result", "elicitation/create", "sampling/createMessage")
_READ_BY_THE_MODEL = ("tools/call", "tools/list", "resources/read", "prompts/get")


def reply_of(flow: Flow) -> dict[str, Any]:
    """Return the JSON-RPC reply to a call, on either transport. It is empty if none can be read."""
    if flow.response is None:
        return {}
    reply = flow.protocol.reply(flow) or flow.response.content.value
    if isinstance(reply, dict):
        return reply
    return {}


def was_given_up(call: CheckedCall) -> bool:
    """Whether an MCP call kept its client waiting, and then ended without a result."""
    flow = call.flow
    if not flow.error or not _expects_an_answer(call) or call.ended - call.started < UNANSWERED_SECONDS:
        return False
    return flow.error_kind is ErrorKind.CANCELLED or not (call.bucket.status >= 400 or reply_of(flow))


def _expects_an_answer(call: CheckedCall) -> bool:
    """Whether it is an MCP call that waits neither for a person nor for news."""
    flow = call.flow
    if not (call.is_mcp and flow.rpc and call.has_real_timing):
        return False
    return flow.rpc not in _MEANT_TO_WAIT and flow.method != Method.ASK


class HungCalls(Check):
    kind = "hung_call"
    title = "MCP call hangs"
    subject = "MCP calls"
    severity = Severity.HIGH

    @override
    def add(self, call: CheckedCall) -> None:
        flow = call.flow
        if not _expects_an_answer(call):
            return
        waited = call.ended - call.started
        if flow.pending:
            waited = time.time() - call.started
        took = format_duration(waited * 1000)
        if was_given_up(call):
            self.report([call.seen], Evidence(f"no result after {took}. {{}}", flow.error or "", weight=waited))
        elif waited >= HANG_SECONDS:
            words = "still unanswered after" if flow.pending else "answered only after"
            self.report([call.seen], Evidence(f"{words} {took}", weight=waited, hint=f"duration:>={HANG_SECONDS}s"))


class FloodingResults(Check):
    kind = "flooding_result"
    title = "MCP result floods the context"
    subject = "MCP calls"
    severity = Severity.MEDIUM

    @override
    def add(self, call: CheckedCall) -> None:
        flow = call.flow
        if flow.rpc not in _READ_BY_THE_MODEL or flow.response is None or not call.has_real_answer:
            return
        content = flow.response.content
        size = max(content.size, content.body.size)
        least = FLOOD_TOKENS * CHARACTERS_PER_TOKEN
        if size < least:
            return
        characters = size
        if content.complete:
            characters = _characters_read(reply_of(flow).get("result"))
        if characters >= least:
            words = f"{format_size(size)}, about {round(characters / CHARACTERS_PER_TOKEN, -3):,.0f} tokens"
            self.report([call.seen], Evidence(words, weight=characters, hint=f"size:>={least}"))


def _characters_read(result: Any) -> int:
    """Measure what a model reads of a result. Images and files are no text, and structured content repeats the text."""
    if not isinstance(result, dict):
        return 0
    blocks = result.get("content") or result.get("contents") or result.get("messages") or []
    text = sum(len(value) for path, value in leaves(blocks) if path[-1:] == ("text",) and isinstance(value, str))
    return max(text, len(to_json(result.get("structuredContent") or result.get("tools"))))
