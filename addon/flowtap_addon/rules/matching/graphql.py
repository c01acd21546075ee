"""Telling a GraphQL query, which only reads, from every other POST."""

import re
from typing import Any

from flowtap_store.model.sides import Request

_REQUEST_MEMBERS = {"query", "variables", "operationName", "extensions", "id", "documentId"}
_DEFINITION_KEYWORDS = ("query", "mutation", "subscription", "fragment")
_STRING_OR_COMMENT = re.compile(r'"""(?:\\"""|[^"]|"(?!""))*+(?:""")?|"(?:[^"\\\n]|\\.)*+"?|#[^\r\n]*+')
_TOKEN = re.compile(r"\w+|[^\s,]")
_NAME = re.compile(r"[A-Za-z_]\w*")


def is_graphql_query(request: Request) -> bool:
    """Whether the request runs GraphQL queries and nothing else. A persisted operation without its text is none."""
    if request.method.upper() != "POST":
        return False
    calls = request.content.value
    if not isinstance(calls, list):
        calls = [calls]
    return bool(calls) and all(_is_query(call) for call in calls)


def _is_query(call: Any) -> bool:
    if not isinstance(call, dict) or not isinstance(call.get("query"), str) or call.keys() - _REQUEST_MEMBERS:
        return False
    operations = _operations(call["query"])
    chosen = [keyword for keyword, name in operations if name and name == call.get("operationName")]
    keywords = chosen or [keyword for keyword, _ in operations]
    return set(keywords) == {"query"}


def _operations(document: str) -> list[tuple[str, str]]:
    """The keyword and the name of each operation. Empty if the text is not a GraphQL document."""
    tokens = _TOKEN.findall(_STRING_OR_COMMENT.sub(" ", document))
    operations = []
    head: list[str] = []  # What comes before the braces of a definition, apart from its variables.
    depth = 0
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        if depth == 0 and token == "{":
            keyword, name, *_ = [*(head or ["query"]), ""]
            starts_with_field = following == "." or _NAME.fullmatch(following)
            if keyword not in _DEFINITION_KEYWORDS or not starts_with_field:
                return []
            if keyword != "fragment":
                operations.append((keyword, name))
            head = []
        if token in ("{", "("):
            depth += 1
        elif token in ("}", ")"):
            depth -= 1
        elif depth == 0:
            head.append(token)
    if head or depth:
        return []
    return operations
