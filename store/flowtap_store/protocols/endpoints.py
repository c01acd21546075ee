"""Endpoints: paths with their ids merged, so that `/orders/17` and `/orders/18` count as one."""

import re
from functools import lru_cache
from urllib.parse import unquote

from flowtap_store.model.flow import Flow

ID_PLACEHOLDER = "{id}"
_IDENTIFIER = re.compile(
    r"""
      -?[0-9][0-9.,:TZ_+-]*                    # a number, a date or a coordinate
    | (?=.*[0-9]) [0-9a-f]{8,} | [0-9a-f-]{32,}
    | [a-z]+ (?:[_:-][a-z]+)* [_:-] [0-9]+     # order-17
    | [a-z]{1,3} [0-9]{4,}                     # A10023
    | [a-z]{1,8} [_-] (?=[a-z]*[0-9]) [a-z0-9]{6,}
    | [^@]+ @ [^@.]+ \. [a-z.]{2,}
    | <secret:[0-9a-f]+>
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PLAIN_ID = re.compile(r"^[0-9a-fA-F-]+")
_DIGIT_RUN = re.compile(r"[0-9]+")
_CASE_CHANGE = re.compile(r"[a-z][A-Z]")
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,4}$")


def path_template(path: str) -> str:
    """Merge the ids in a path: `/orders/17/items` gives `/orders/{id}/items`."""
    return "/".join(ID_PLACEHOLDER if len(part) > 200 else _template(part) for part in path.split("/"))


@lru_cache(maxsize=4096)
def _template(segment: str) -> str:
    text = unquote(segment)
    extension = found[0] if (found := _EXTENSION.search(text)) and "@" not in text else ""
    stem = text.removesuffix(extension)
    if re.fullmatch(r"[0-9]{1,2}\.[0-9]", stem):  # An API version, as in /1.1/statuses.
        return segment
    return ID_PLACEHOLDER + extension if _IDENTIFIER.fullmatch(stem) or _is_random(stem) else segment


def _is_random(text: str) -> bool:
    digit_runs = len(_DIGIT_RUN.findall(text))
    if len(text) >= 8 and digit_runs >= 3:
        return True
    case_changes = len(_CASE_CHANGE.findall(text))
    return len(text) >= 10 and digit_runs + case_changes > len(text) / (4.5 if digit_runs else 3.5)


def has_plain_ids(path: str, endpoint: str) -> bool:
    """Whether the endpoint is the path itself, but for ids that are made of hex digits and hyphens."""
    segments, templates = path.split("/"), endpoint.split("/")
    if not path.isascii() or "%" in path or "{" in path or len(segments) != len(templates):
        return False
    return all(
        template in (segment, _PLAIN_ID.sub(ID_PLACEHOLDER, segment, count=1))
        for segment, template in zip(segments, templates, strict=True)
    )


def lies_outside_plain_ids(text: str) -> bool:
    """Whether `text` can match no part of such an id, and so is in a path exactly when it is in the endpoint."""
    pieces = re.split(r"[/.]", text)
    return not re.search(r"[{}*]", text) and not any(map(_PLAIN_ID.fullmatch, pieces))


def endpoint_path(flow: Flow) -> str:
    """Return the path template, with the operation where one path serves many: `/graphql (GetCart)`."""
    if flow.request.scheme == "mcp":  # Over stdio, the path is made of the method and the tool.
        return flow.request.path[:300]
    path = path_template(flow.request.path)[:300]
    return f"{path} ({flow.operation})" if flow.operation else path
