"""Sending a recorded request again, with fields changed, and saying how the answer differs."""

import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice, starmap
from typing import Any

from flowtap.analysis.read_context import ReadContext
from flowtap.analysis.replay.secret_labels import check_still_masked, lend_secrets, with_secrets
from flowtap_store.errors import FlowtapError, NotFoundError
from flowtap_store.http.editing import edit_request
from flowtap_store.http.outbound import check_replayable, check_whole, outgoing
from flowtap_store.model.diff import ABSENT, FieldChange, differing_fields
from flowtap_store.model.edit import Edit, read_edits
from flowtap_store.model.field_path import MissingFieldError, value_at
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.headers import FRAMING, HOP_BY_HOP
from flowtap_store.model.sides import Request
from flowtap_store.model.text import LABEL, to_text

TIMEOUT_SECONDS = 30.0
STREAM_SECONDS = 2.0
"""An event stream is followed for this much longer than the recorded one lasted."""

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
_MOST_DIFFERENCES = 200
# These differ between any two responses, or merely follow from the body and the connection.
_INCIDENTAL_HEADERS = ("date", "age", "expires", *FRAMING, *HOP_BY_HOP)


@dataclass(frozen=True, kw_only=True)
class Replay:
    original: Flow
    request: Request
    """What was sent or, in a preview, would be."""
    flow: Flow | None
    """The stored replay. None in a preview."""
    edits: list[FieldChange]
    differences: list[FieldChange]
    """The first of those between the two responses: status, then body, then headers."""
    difference_count: int
    notes: list[str]

    @property
    def sent(self) -> bool:
        return self.flow is not None


def replay(
    context: ReadContext, id: int, set: Mapping[str, Any], remove: Collection[str], *, confirm: bool = False
) -> Replay:
    recorded = context.store.get(id)
    context.catch_up()
    mask = context.mask(recorded)
    original = mask.flow()
    try:
        check_replayable(recorded)
        edits = read_edits("request", original.view, set, remove)
        if not any(edit.path == ("request", "body") for edit in edits):
            check_whole(recorded)
        secrets = lend_secrets(context, recorded, edits)
        resolved = [with_secrets(edit, secrets) for edit in edits]
        request, notes = outgoing(edit_request(recorded.request, resolved))
    except FlowtapError as error:
        error.args = (mask.text(str(error)),)
        raise error from None

    def shown(request: Request) -> Flow:
        return context.mask(replace(recorded, request=request)).flow()  # It may repeat the old response's secrets.

    # Removals move the items of lists, so the new values are read without them.
    updated = shown(edit_request(recorded.request, [edit for edit in resolved if not edit.removes]))
    if context.masked:
        check_still_masked(context.mask(replace(recorded, request=request, response=None)).flow(), edits, secrets)
    notes += [mask.text(note) for note in _cautions(original, request, edits)]
    flow = _send(context, recorded, request, notes) if confirm or _is_safe(request) else None
    differences: Iterator[FieldChange] = iter(())
    if flow and flow.response and original.response:
        differences = starmap(
            FieldChange.between, differing_fields(_compared(original), _compared(flow), ("response",))
        )
    first = list(islice(differences, _MOST_DIFFERENCES))
    return Replay(
        original=original,
        request=(flow or shown(request)).request,
        flow=flow,
        edits=[_applied(edit, original, updated) for edit in edits],
        differences=first,
        difference_count=len(first) + sum(1 for _ in differences),
        notes=list(flow.notes[1:]) if flow else notes,
    )


def _is_safe(request: Request) -> bool:
    overrides = [value for name in _METHOD_OVERRIDES for value in request.headers.get_all(name)]
    overrides += [value for name, value in request.query if name == "_method"]
    return all(method.upper() in _SAFE_METHODS for method in (request.method, *overrides))


def _cautions(original: Flow, request: Request, edits: list[Edit]) -> Iterator[str]:
    if original.mocked:
        yield f"#{original.id} was mocked. A replay goes to the real origin."
    if any(LABEL.search(text) for text in (request.url, to_text(request.body.data), *map("".join, request.headers))):
        yield "The recording was masked, so labels stand where its secrets were. Set those fields to real values."
    for edit in edits:
        try:
            value_at(original.view, edit.path)
        except MissingFieldError as error:
            if edit.part == "body" or error.similar_name:  # It may be a typo, which must not pass unseen.
                yield f"A field was added. {error}"


def _send(context: ReadContext, recorded: Flow, request: Request, notes: list[str]) -> Flow:
    from flowtap.analysis.replay.sending import send

    store, day = context.store, datetime.now(UTC).date()
    # Opened first, so that nothing is sent if it could not be stored.
    capture = store.captures.open(Source.TAP, f"replays of {day}", key=f"replays {store.machine} {day}")
    stream_seconds = (recorded.duration_ms or 0) / 1000 + STREAM_SECONDS
    flow = send(request, seconds=TIMEOUT_SECONDS, stream_seconds=stream_seconds)
    if flow.response and request.version == "HTTP/2" and flow.request.version != "HTTP/2":
        notes = [*notes, "Sent over HTTP/1.1, since the origin did not agree to HTTP/2."]
    [flow_id] = store.save(capture, [replace(flow, notes=(f"Replay of #{recorded.id}.", *notes, *flow.notes))])
    return context.flow(flow_id)


def _applied(edit: Edit, before: Flow, after: Flow) -> FieldChange:
    def at(flow: Flow) -> Any:
        try:
            return value_at(flow.view, edit.path)
        except NotFoundError:
            return ABSENT

    return FieldChange.between(edit.path, at(before), ABSENT if edit.removes else at(after))


def _compared(flow: Flow) -> dict[str, Any]:
    view, content = flow.view["response"], flow.sides["response"].content
    body = view["body"]
    if body == content.placeholder and content.data:  # Two binary bodies of one size may still differ.
        body = f"{body} with CRC {zlib.crc32(content.data):08x}"
    headers = {
        name: value for name, value in view["headers"].items() if name not in _INCIDENTAL_HEADERS and name[:1] != ":"
    }
    return {"status": view["status"], "body": body, "trailers": view["trailers"], "headers": headers}
