"""The fields of a flow that neither HAR nor mitmproxy has a place for.

Our exports keep them in a HAR entry's `_flowtap` and in a mitmproxy flow's metadata.
"""

from flowtap.formats.fields import JsonObject, as_count, as_lines, as_string, non_empty
from flowtap_store.model.error_kind import ErrorKind, read_error_kind
from flowtap_store.model.flow import Flow

ORIGINAL_PARTS = ("request", "response", "_webSocketMessages")
"""What `_flowtap.original` holds of a HAR entry, for a rewritten flow as it came in."""


def write_own_fields(flow: Flow) -> JsonObject:
    own = non_empty(
        mocked=flow.mocked,
        only_delayed=flow.only_delayed,
        throttled=flow.throttled,
        was_paused=flow.was_paused,
        lost_parts=flow.lost_parts,
        rpc=flow.rpc,
        tool=flow.tool,
        user_notes="\n".join(flow.user_notes),
    )
    if flow.error_kind:
        own["error_kind"] = flow.error_kind.value
    elif flow.error:
        own["error_kind"] = None  # Without it, a reader would take the kind from the error's text.
    own["timings"] = dict(flow.timings)
    return own


def read_own_fields(own: JsonObject, error: str | None) -> JsonObject:
    """Return keyword arguments for `Flow`. `own` is empty if another tool wrote the file.

    The timings are not among them, since each format has its own to fall back on.
    """
    return {
        "mocked": own.get("mocked") is True,
        "only_delayed": own.get("only_delayed") is True,
        "throttled": own.get("throttled") is True,
        "was_paused": own.get("was_paused") is True,
        "lost_parts": as_count(own.get("lost_parts")) or 0,
        "rpc": as_string(own.get("rpc")) or None,
        "tool": as_string(own.get("tool")) or None,
        "user_notes": tuple(as_lines(own.get("user_notes"))),
        "error_kind": _error_kind(own, error),
    }


def _error_kind(own: JsonObject, error: str | None) -> ErrorKind | None:
    if "error_kind" not in own:
        return read_error_kind(error)
    try:
        return ErrorKind(as_string(own["error_kind"]))
    except ValueError:  # It has no kind, or one that a newer flowtap added.
        return None
