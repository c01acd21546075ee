"""GraphQL, in which one URL serves many operations."""

import re

from flowtap_store.model.flow import Flow
from flowtap_store.model.protocol import Protocol

_DECLARED_NAME = re.compile(r"(?:query|mutation|subscription)\s+(\w{1,80})")


class Graphql(Protocol):
    def accepts(self, flow: Flow) -> bool:
        path = flow.request.path
        return "graphql" in path.lower() or path.endswith("gql")

    def operation(self, flow: Flow) -> str | None:
        fields = flow.request.content.value or dict(flow.request.query)
        if not isinstance(fields, dict):
            return None
        name = fields.get("operationName")
        if isinstance(name, str) and name.isidentifier():
            return name[:80]
        declared = _DECLARED_NAME.search(str(fields.get("query", "")))
        return declared[1] if declared else None
