"""A call to a language model as text: what was new in the request, and the reply as a whole."""

from functools import partial
from typing import Any

from flowtap.render.text import Budget, SectionWriter, head_of, one_line
from flowtap_store.model.field_path import format_name, format_path
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text, to_json
from flowtap_store.protocols.llm.call import Node
from flowtap_store.protocols.llm.prompt import Prompt, read_prompt
from flowtap_store.units import counted, format_duration, format_size

_NEXT_STEP_LINE = 120
_LONGEST_TURN = 1000
_LONGEST_REASONING = 400
_LONGEST_SETTING = 80


def model_call_sections(flow: Flow) -> tuple[list[SectionWriter], set[str]]:
    """Return the sections of a model call, and the sides whose bodies they stand for.

    A body that says more than they do, such as an error page, is left to be shown as usual.
    """
    llm = flow.llm or {}
    prompt = read_prompt(flow)
    lines = [_facts_line(llm)]
    sections: list[SectionWriter] = [lambda _: "\n".join(lines)]
    sides = set()
    if prompt.conversation:
        sides.add("request")
        lines.append(_settings_line(prompt))
        turns = [_turn_line(turn) for turn in prompt.last_turn]
        sections.append(partial(_list_text, "last turn", turns, _path_of(prompt.conversation)))
    if llm["reasoning"]:
        sections.append(lambda characters: _long_text("reasoning", llm, min(characters, _LONGEST_REASONING)))
    sections += [partial(_long_text, name, llm) for name in ("text", "refusal") if llm[name]]
    if llm["tool_calls"]:
        calls = [_tool_call_line(index, call) for index, call in enumerate(llm["tool_calls"])]
        sections.append(partial(_list_text, "llm.tool_calls", calls, "llm.tool_calls"))
    if llm["text"] or llm["reasoning"] or llm["refusal"] or llm["tool_calls"]:
        sides.add("response")
        sections.append(lambda _: _source_line(flow, len(llm["other_replies"])))
    return sections, sides


def _facts_line(llm: dict[str, Any]) -> str:
    facts = [f"llm: {one_line(llm['model'] or 'unknown model', 100)}"]
    if llm["stop"]:
        facts.append(f"stop reason {one_line(llm['stop'], 60)}")
    else:
        facts.append("no stop reason")
    counts = [f"{count} {name}" for name, count in llm["usage"].items() if count is not None]
    facts.append(one_line(f"tokens {', '.join(counts) or 'unknown'}", 100))
    if llm["first_token_ms"] is not None:
        facts.append(f"first token after {format_duration(llm['first_token_ms'])}")
    return "; ".join(facts)


def _path_of(node: Node) -> str:
    return format_path(node.content + node.path)


def _settings_line(prompt: Prompt) -> str:
    """Name each member of the request, with its value if that is short, and otherwise with its size."""
    members = []
    for name, value in prompt.request.value.items():
        shown = to_json(value)
        if isinstance(value, list) and (len(shown) > _LONGEST_SETTING or value is prompt.conversation.value):
            shown = f"[{counted(len(value), 'item')}]"
        elif len(shown) > _LONGEST_SETTING:
            shown = f"[{len(shown)} characters]"
        members.append(f"{format_name(name)}={shown}")
    return one_line(f"{_path_of(prompt.request)}: {' '.join(members)}", 600)


def _turn_line(turn: Node) -> str:
    content = turn["content"] or turn["parts"] or turn["output"] or turn
    blocks = content.items or [content]
    text = " ".join(block["text"].text or as_text(block.value) for block in blocks)
    speaker = turn["role"].text or turn["type"].text or "user"
    line = f"  {one_line(speaker, 40)}: {one_line(text, _LONGEST_TURN)}"
    if len(text) > _LONGEST_TURN:
        line += f" [{len(text)} characters; select {_path_of(turn)}]"
    return line


def _tool_call_line(index: int, call: dict[str, Any]) -> str:
    arguments = as_text(call["arguments"])
    line = f"  [{index}] {one_line(call['name'], 100)} {one_line(arguments, _LONGEST_TURN)}"
    if len(arguments) > _LONGEST_TURN:
        line += f" [{len(arguments)} characters; select llm.tool_calls[{index}].arguments]"
    if isinstance(call["arguments"], str):
        line += " (not JSON)"
    return line


def _list_text(title: str, lines: list[str], path: str, characters: int) -> str:
    budget = Budget(characters - len(title) - _NEXT_STEP_LINE)
    shown = budget.take(lines) or [one_line(lines[0], max(1, budget.left))]
    if shown != lines:
        shown.append(f"  [Not all is shown; select {path}]")
    return "\n".join([title, *shown])


def _long_text(name: str, llm: dict[str, Any], characters: int) -> str:
    text = llm[name]
    shown, taken = head_of(text, characters - _NEXT_STEP_LINE)
    if taken == len(text):
        return f"llm.{name}\n{shown}"
    return f"llm.{name}\n{shown}\n[{taken} of {len(text)} characters; select llm.{name} with offset={taken}]"


def _source_line(flow: Flow, other_replies: int) -> str:
    """Say where the reply is as it was sent, and what is missing from it."""
    source = f"[Read from response.body, {format_size(flow.sent_bytes('server'))}"
    if flow.messages:
        source = f"[Joined from {counted(len(flow.messages), 'message')}; select messages"
    if flow.response and flow.response.content.problem:
        source += f"; {one_line(flow.response.content.problem, 100)}"
    if other_replies:
        source += f"; {other_replies} more in llm.other_replies"
    return f"{source}]"
