"""The values in a request that say what it asks for."""

import re
from urllib.parse import unquote

from flowtap.analysis.problems.call import CheckedCall
from flowtap_store.model.json_values import Path, as_text, leaves
from flowtap_store.units import KB

_LARGEST_BODY = 8 * KB
_PAGING_NAME = re.compile(
    r"\$?(?:p|pg|page\w*|\w*page|offset|skip\w*|start\w*|from|after|before|\w*cursor|marker|next\w*|continuation\w*"
    r"|(?:since|max|min|last)(?:_?id)?)|page\[\w+]",
    re.IGNORECASE,
)
_NOT_VALUES = (("body", "query"), ("body", "operationName"), ("body", "jsonrpc"), ("body", "method"))


def request_values(call: CheckedCall) -> dict[Path, str]:
    """Return the ids in the path, the query's values and those of a small body. A place ends in the value's name."""
    request = call.flow.request
    segments = request.path.split("/")
    templates = call.bucket.endpoint.partition(" (")[0].split("/")
    values: dict[Path, str] = {}
    for index, (segment, template) in enumerate(zip(segments, templates, strict=False)):
        if segment != template:
            extension = template.rpartition("}")[2]
            values["path", index, segments[index - 1]] = unquote(segment.removesuffix(extension))
    values |= {("query", name): value for name, value in call.query}
    if 0 < request.body.size <= _LARGEST_BODY and request.content.has_fields:
        for path, value in leaves(request.content.value, ("body",)):
            if path not in _NOT_VALUES:
                values[path] = as_text(value)
    return values


def is_paging(place: Path) -> bool:
    """Whether a value's place says that it chooses a page of a list."""
    return _PAGING_NAME.fullmatch(str(place[-1])) is not None
