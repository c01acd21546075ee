"""What rules did to one of mitmproxy's flows, for the recorder to store with it.

mitmproxy writes a flow's metadata to its own files, so what is kept there is plain values. The originals are not, and
are attributes of its objects instead.
"""

from typing import Any

from mitmproxy import http, websocket
from mitmproxy.flow import Error

from flowtap_store.model.body import Body
from flowtap_store.model.originals import Originals

_CLAIMED = "flowtap_mocked"
_ONLY_DELAYED = "flowtap_only_delayed"
_FIELDS = "flowtap_fields"
_NOTES = "flowtap_notes"
_ORIGINAL = "flowtap_original"
_WITHHOLDS_CREDENTIALS = "flowtap_withholds_credentials"
_BEING_DELIVERED = "flowtap_being_delivered"


def claim(flow: http.HTTPFlow) -> None:
    """Mark a flow as mocked, and hold its request until the `request` hook. Call it in `requestheaders`."""
    flow.metadata[_CLAIMED] = True
    flow.request.stream = False


def is_claimed(flow: http.HTTPFlow) -> bool:
    return _CLAIMED in flow.metadata


def mark_only_delayed(flow: http.HTTPFlow) -> None:
    """Say of a claimed flow that the origin answers it after all."""
    flow.metadata[_ONLY_DELAYED] = True


def is_only_delayed(flow: http.HTTPFlow) -> bool:
    return _ONLY_DELAYED in flow.metadata


def add_note(flow: http.HTTPFlow, note: str) -> None:
    """Add a sentence to the flow's notes, unless it has it already."""
    notes = flow.metadata.setdefault(_NOTES, [])
    if note not in notes:
        notes.append(note)


def mark(flow: http.HTTPFlow, **fields: str | bool | None) -> None:
    """Set fields of the `Flow` that is recorded, such as `paused`."""
    flow.metadata.setdefault(_FIELDS, {}).update(fields)


def mark_throttled(flow: http.HTTPFlow, note: str) -> None:
    """Make the flow match `is:throttled`. The note names the rule."""
    mark(flow, throttled=True)
    add_note(flow, note)


def break_off(flow: http.HTTPFlow, reason: str) -> None:
    """End a flow with no answer. `restore_reason` then makes the reason its error."""
    if flow.killable:
        mark(flow, error=reason)
        flow.kill()


def restore_reason(flow: http.HTTPFlow) -> None:
    """Put our reason in place of mitmproxy's, which says that the flow was killed or that the client left."""
    reason = marked_fields(flow).get("error")
    if reason:
        flow.error = Error(reason)


def mark_withholding_credentials(flow: http.HTTPFlow) -> None:
    """Say that the flow was redirected without its credentials. That holds for its messages, even if the rule ends."""
    flow.metadata[_WITHHOLDS_CREDENTIALS] = True


def withholds_credentials(flow: http.HTTPFlow) -> bool:
    return _WITHHOLDS_CREDENTIALS in flow.metadata


def set_being_delivered(flow: http.HTTPFlow, value: bool) -> None:
    """Keep the flow in flight while a throttle sends its response, though mitmproxy is done with it."""
    flow.metadata[_BEING_DELIVERED] = value


def is_being_delivered(flow: http.HTTPFlow) -> bool:
    return bool(flow.metadata.get(_BEING_DELIVERED))


def notes_of(flow: http.HTTPFlow) -> list[str]:
    return list(flow.metadata.get(_NOTES, ()))


def marked_fields(flow: http.HTTPFlow) -> dict[str, Any]:
    return dict(flow.metadata.get(_FIELDS, {}))


def keep_originals(flow: http.HTTPFlow, originals: Originals) -> None:
    vars(flow)[_ORIGINAL] = originals


def originals_of(flow: http.HTTPFlow) -> Originals | None:
    return vars(flow).get(_ORIGINAL)


def keep_original_frame(message: websocket.WebSocketMessage, body: Body) -> None:
    vars(message)[_ORIGINAL] = body


def original_frame_of(message: websocket.WebSocketMessage) -> Body | None:
    return vars(message).get(_ORIGINAL)
