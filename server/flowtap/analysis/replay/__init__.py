"""Sending a recorded request again, with fields changed, and saying how the answer differs."""

import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from flowtap.analysis.read_context import ReadContext
from flowtap.analysis.replay.secret_labels import check_still_masked, resolve_labels, with_secrets
from flowtap_store.errors import FlowtapError, NotFoundError
from flowtap_store.http.editing import edit_request
from flowtap_store.http.outbound import check_body_is_whole, check_replayable, for_replay, has_secret_labels
from flowtap_store.model.diff import ABSENT, FieldChange, differing_fields
from flowtap_store.model.edit import Edit, read_edits
from flowtap_store.model.field_path import MissingFieldError, value_at
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.headers import FRAMING, HOP_BY_HOP
from flowtap_store.model.sides import Request

TIMEOUT_SECONDS = 30.0
STREAM_SECONDS = 2.0
"""An event stream is followed for this much longer than the recorded one lasted."""

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
_MAX_DIFFERENCES = 200
# These differ between any two responses, or only follow from the body and the connection.
_IGNORED_HEADERS = ("date", "age", "expires", *FRAMING, *HOP_BY_HOP)


@dataclass(frozen=True, kw_only=True)
class Replay:
    original: Flow
    request: Request
    """What was sent or, in a preview, would be."""
    flow: Flow | None
    """The stored replay. None in a preview."""
    edits: list[FieldChange]
    differences: list[FieldChange]
    """The first differences between the two responses: status, then body, then headers."""
    difference_count: int
    notes: list[str]

    @property
    def sent(self) -> bool:
        return self.flow is not None


def replay(
    context: ReadContext, id: int, set: Mapping[str, Any], remove: Collection[str], *, confirm: bool = False
) -> Replay:
    """Send a flow's request again, with edits. A request that may change data is only previewed, unless confirmed."""
    recorded = context.store.get(id)
    context.catch_up()
    mask = context.mask(recorded)
    original = mask.flow()
    try:
        check_replayable(recorded)
        edits = read_edits("request", original.view, set, remove)
        if not any(edit.path == ("request", "body") for edit in edits):
            check_body_is_whole(recorded)
        secrets = resolve_labels(context, recorded, edits)
        resolved_edits = [with_secrets(edit, secrets) for edit in edits]
        request, notes = for_replay(edit_request(recorded.request, resolved_edits))
    except FlowtapError as error:
        error.args = (mask.text(str(error)),)
        raise error from None

    def masked_flow_with(request: Request) -> Flow:
        # The old response stays in the flow, because the request may repeat its secrets.
        return context.mask(replace(recorded, request=request)).flow()

    # Removals move the items of lists, so the new values are read from a request without the removals.
    set_edits = [edit for edit in resolved_edits if not edit.removes]
    edited = masked_flow_with(edit_request(recorded.request, set_edits))
    if context.masked:
        without_response = replace(recorded, request=request, response=None)
        check_still_masked(context.mask(without_response).flow(), edits, secrets)
    notes += [mask.text(warning) for warning in _warnings(original, request, edits)]

    flow = None
    if confirm or _is_safe(request):
        flow = _send_and_store(context, recorded, request, notes)
        shown_request = flow.request
        notes = list(flow.notes[1:])  # The first note only names the original.
    else:
        shown_request = masked_flow_with(request).request
    differences = _response_differences(original, flow)
    first_differences = list(islice(differences, _MAX_DIFFERENCES))
    return Replay(
        original=original,
        request=shown_request,
        flow=flow,
        edits=[_change_made_by(edit, original, edited) for edit in edits],
        differences=first_differences,
        difference_count=len(first_differences) + sum(1 for _ in differences),
        notes=notes,
    )


def _is_safe(request: Request) -> bool:
    """Whether the request only reads, by its method and by any header or parameter that overrides the method."""
    methods = [request.method]
    for name in _METHOD_OVERRIDES:
        methods += request.headers.get_all(name)
    methods += [value for name, value in request.query if name == "_method"]
    return all(method.upper() in _SAFE_METHODS for method in methods)


def _warnings(original: Flow, request: Request, edits: list[Edit]) -> Iterator[str]:
    if original.mocked:
        yield f"#{original.id} was mocked. A replay goes to the real origin."
    if has_secret_labels(request):
        yield "The recording was masked, so labels stand where its secrets were. Set those fields to real values."
    for edit in edits:
        try:
            value_at(original.view, edit.path)
        except MissingFieldError as error:
            if edit.part == "body" or error.similar_name:  # It may be a typo, so the caller must be told.
                yield f"A field was added. {error}"


def _send_and_store(context: ReadContext, recorded: Flow, request: Request, notes: list[str]) -> Flow:
    from flowtap.analysis.replay.sending import send  # A preview does not need its slow imports.

    store = context.store
    day = datetime.now(UTC).date()
    # The capture is opened first, so that nothing is sent if it could not be stored.
    capture = store.captures.open(Source.TAP, f"replays of {day}", key=f"replays {store.machine} {day}")
    stream_seconds = (recorded.duration_ms or 0) / 1000 + STREAM_SECONDS
    flow = send(request, seconds=TIMEOUT_SECONDS, stream_seconds=stream_seconds)
    notes = [f"Replay of #{recorded.id}.", *notes]
    if flow.response and request.version == "HTTP/2" and flow.request.version != "HTTP/2":
        notes.append("Sent over HTTP/1.1, since the origin did not agree to HTTP/2.")
    [flow_id] = store.save(capture, [replace(flow, notes=(*notes, *flow.notes))])
    return context.flow(flow_id)


def _change_made_by(edit: Edit, before: Flow, after: Flow) -> FieldChange:
    def value_in(flow: Flow) -> Any:
        try:
            return value_at(flow.view, edit.path)
        except NotFoundError:
            return ABSENT

    if edit.removes:
        return FieldChange.between(edit.path, value_in(before), ABSENT)
    return FieldChange.between(edit.path, value_in(before), value_in(after))


def _response_differences(original: Flow, replayed: Flow | None) -> Iterator[FieldChange]:
    if not (replayed and replayed.response and original.response):
        return
    for path, before, after in differing_fields(_compared_fields(original), _compared_fields(replayed), ("response",)):
        yield FieldChange.between(path, before, after)


def _compared_fields(flow: Flow) -> dict[str, Any]:
    """Return the fields of the response that are compared, in the order in which differences are listed."""
    view = flow.view["response"]
    content = flow.sides["response"].content
    body = view["body"]
    if body == content.placeholder and content.data:  # Two binary bodies of one size may still differ.
        body = f"{body} with CRC {zlib.crc32(content.data):08x}"
    headers = {}
    for name, value in view["headers"].items():
        if name not in _IGNORED_HEADERS and not name.startswith(":"):
            headers[name] = value
    return {"status": view["status"], "body": body, "trailers": view["trailers"], "headers": headers}
