"""A set of tools, and the server that offers it with strict arguments and compact schemas."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import CallToolResult, InputRequiredResult, ToolAnnotations
from mcp_types import Tool as ListedTool
from pydantic import ValidationError

from flowtap.render.text import one_line
from flowtap.tools.running import run_as_job
from flowtap_store.errors import OUT_OF_MEMORY, FlowtapError, unknown

READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
ADDS = ToolAnnotations(destructive_hint=False, open_world_hint=False)
DESTROYS = ToolAnnotations(destructive_hint=True, open_world_hint=False)
SENDS = ToolAnnotations(destructive_hint=True, open_world_hint=True)


@dataclass(frozen=True)
class Tool:
    """`function` takes the toolset's subject, then the tool's arguments. Its docstring describes the tool."""

    function: Callable[..., str]
    annotations: ToolAnnotations


def tool(annotations: ToolAnnotations) -> Callable[[Callable[..., str]], Tool]:
    return lambda function: Tool(function, annotations)


@dataclass(frozen=True)
class Toolset:
    instructions: str
    tools: list[Tool]
    subject: Any
    finish: Callable[[Tool, dict[str, Any], str], str] = field(default=lambda _tool, _arguments, answer: answer)
    """Is given each call's tool, arguments and answer, and returns the answer to send."""


class ToolServer(MCPServer[None]):
    def __init__(self, toolset: Toolset) -> None:
        super().__init__("flowtap", instructions=toolset.instructions, version=version("flowtap"), log_level="WARNING")
        self._arguments: dict[str, list[str]] = {}
        for offered in toolset.tools:
            name, handler = offered.function.__name__, _handler(toolset, offered)
            description = " ".join((offered.function.__doc__ or "").split())
            self.add_tool(
                handler, name, description=description, annotations=offered.annotations, structured_output=False
            )
            parameters = inspect.signature(handler).parameters.values()
            self._arguments[name] = [parameter.name for parameter in parameters if parameter.annotation is not Context]

    async def list_tools(self) -> list[ListedTool]:
        return [
            listed.model_copy(update={"input_schema": _flat(listed.input_schema)})
            for listed in await super().list_tools()
        ]

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[None, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        if name not in self._arguments:
            raise ToolError(unknown("tool", name, self._arguments))
        # The SDK ignores unknown arguments, which would turn a misspelt filter into a wrong answer.
        if strays := [argument for argument in arguments if argument not in self._arguments[name]]:
            raise ToolError(unknown("argument", strays[0], self._arguments[name]))
        given = {argument: value for argument, value in arguments.items() if value is not None}
        try:
            return await super().call_tool(name, given, context)
        except ToolError as error:
            if isinstance(cause := error.__cause__, ValidationError):
                problems = (f"{problem['loc'][0]}: {problem['msg']}." for problem in cause.errors())
                raise ToolError(one_line(f"Invalid argument. {' '.join(problems)}", 1000)) from cause
            if type(cause) is ToolError:
                raise cause from None  # Without the SDK's prefix.
            raise


def _handler(toolset: Toolset, offered: Tool) -> Callable[..., Awaitable[str]]:
    def answer(**arguments: Any) -> str:
        try:
            return toolset.finish(offered, arguments, offered.function(toolset.subject, **arguments))
        except FlowtapError as error:
            raise ToolError(one_line(str(error), 2000)) from None
        except MemoryError:
            raise ToolError(OUT_OF_MEMORY) from None

    async def handler(context: Context, **arguments: Any) -> str:
        return await run_as_job(partial(answer, **arguments), context)

    signature = inspect.signature(offered.function)
    parameters = list(signature.parameters.values())[1:]
    parameters.append(inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=Context))
    handler.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    handler.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return handler


def _flat(schema: dict[str, Any]) -> dict[str, Any]:
    """An optional argument is simply not required: some clients cannot read `anyOf`, and it costs tokens."""

    def flat(argument: dict[str, Any]) -> dict[str, Any]:
        kinds = [kind for kind in argument.get("anyOf", []) if kind != {"type": "null"}]
        if len(kinds) == 1:
            argument = kinds[0] | {key: value for key, value in argument.items() if key != "anyOf"}
        return {key: value for key, value in argument.items() if not (key == "default" and value in (None, ""))}

    return schema | {"properties": {name: flat(argument) for name, argument in schema["properties"].items()}}
