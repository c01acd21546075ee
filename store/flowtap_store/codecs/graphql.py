"""A GraphQL query that is sent as it is. It gets the field that it would have in JSON."""

from typing import Any

from flowtap_store.codecs.plain import TextCodec
from flowtap_store.model.content import Content
from flowtap_store.model.edit import Edit


class GraphqlCodec(TextCodec):
    """Decodes the body to `{"query": TEXT}`."""

    name = "graphql"

    def accepts(self, content: Content) -> bool:
        return content.media_type.endswith("/graphql")

    def decode(self, content: Content) -> Any:
        return {"query": content.text}

    def edit(self, content: Content, edit: Edit) -> bytes:
        if edit.steps != ("query",):
            raise edit.rejected(f"the body is only a query. Set {edit.path[0]}.body.query.")
        if edit.removes:
            return b""
        return edit.text.encode(content.charset, "surrogateescape")
