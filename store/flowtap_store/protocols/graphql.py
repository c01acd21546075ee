"""GraphQL, in which one URL serves many operations."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

from flowtap_store.model.flow import Flow
from flowtap_store.model.protocol import Protocol
from flowtap_store.model.sides import Request

_REQUEST_MEMBERS = {"query", "variables", "operationName", "extensions", "id", "documentId"}
_DEFINITION_KEYWORDS = ("query", "mutation", "subscription", "fragment")
_STRING_OR_COMMENT = re.compile(r'"""(?:\\"""|[^"]|"(?!""))*+(?:""")?|"(?:[^"\\\n]|\\.)*+"?|#[^\r\n]*+')
_TOKEN = re.compile(r"\w+|[^\s,]")
_LONGEST_NAME = 80


class _Operation(NamedTuple):
    keyword: str
    name: str | None


class Graphql(Protocol):
    def accepts(self, flow: Flow) -> bool:
        path = flow.request.path
        return "graphql" in path.lower() or path.endswith("gql")

    def operation(self, flow: Flow) -> str | None:
        fields = flow.request.content.value or dict(flow.request.query)
        if not isinstance(fields, dict):
            return None
        name = fields.get("operationName")
        if not isinstance(name, str) or not name.isidentifier():
            name = _first_operation_name(str(fields.get("query", "")))
        if name is None:
            return None
        return name[:_LONGEST_NAME]


def is_graphql_query(request: Request) -> bool:
    """Whether a POST runs only GraphQL queries, and so changes nothing.

    False for a persisted operation that is sent without its text, since it may be a mutation.
    """
    if request.method.upper() != "POST":
        return False
    calls = request.content.value
    if not isinstance(calls, list):
        calls = [calls]
    return bool(calls) and all(_is_query(call) for call in calls)


def _is_query(call: Any) -> bool:
    if not isinstance(call, dict) or not isinstance(call.get("query"), str) or call.keys() - _REQUEST_MEMBERS:
        return False
    try:
        operations = list(_read_operations(call["query"]))
    except ValueError:
        return False
    chosen = [operation for operation in operations if operation.name and operation.name == call.get("operationName")]
    return {operation.keyword for operation in chosen or operations} == {"query"}


def _first_operation_name(document: str) -> str | None:
    try:
        return next((operation.name for operation in _read_operations(document) if operation.name), None)
    except ValueError:
        return None


def _read_operations(document: str) -> Iterator[_Operation]:
    """Yield each operation as soon as its body begins.

    Raises:
        ValueError: The text is not a GraphQL document.
    """
    tokens = (found[0] for found in _TOKEN.finditer(_STRING_OR_COMMENT.sub(" ", document)))
    head: list[str] = []  # What comes before the braces of a definition, apart from its variables.
    depth = 0
    for token, next_token in pairwise(chain(tokens, [""])):
        if depth == 0 and token == "{":
            definition = _read_head(head)
            starts_with_field = next_token == "." or next_token.isidentifier()
            if definition.keyword not in _DEFINITION_KEYWORDS or not starts_with_field:
                raise ValueError("this is not a GraphQL definition")
            if definition.keyword != "fragment":
                yield definition
            head = []
        if token in ("{", "("):
            depth += 1
        elif token in ("}", ")"):
            depth -= 1
        elif depth == 0:
            head.append(token)
    if head or depth:
        raise ValueError("the last definition is not complete")


def _read_head(tokens: list[str]) -> _Operation:
    if not tokens:
        return _Operation("query", None)
    if len(tokens) > 1 and tokens[1].isidentifier():
        return _Operation(tokens[0], tokens[1])
    return _Operation(tokens[0], None)
