"""Reading mitmproxy's flow dumps. Each record is decoded alone, so a damaged one does not affect the others."""

import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mitmproxy import flow as mitm
from mitmproxy import http
from mitmproxy.io import compat
from mitmproxy.version import FLOW_FORMAT_VERSION

from flowtap.formats import bodies
from flowtap.formats.entries import CONTROL_REQUEST, EntryError, EntryResult, Ignored, RecordingError, convert, too_deep
from flowtap.formats.fields import (
    JsonObject,
    as_count,
    as_epoch,
    as_fields,
    as_lines,
    as_milliseconds,
    as_phases,
    as_string,
)
from flowtap.formats.mitm.records import DAMAGED_RECORD_ERRORS, CutBytes, not_a_flow, read_records
from flowtap.formats.own_fields import read_own_fields
from flowtap.formats.pages import read_page
from flowtap_addon.convert import convert_flow
from flowtap_store.model.body import Body
from flowtap_store.model.flow import CHARLES_CONTROL_HOST, Flow, Source
from flowtap_store.model.sides import Side
from flowtap_store.model.text import to_text

OWN_METADATA = "flowtap"
"""The metadata key under which our dumps keep what mitmproxy's flows have no place for."""


def read_mitm(file: io.BufferedReader) -> Iterator[EntryResult]:
    # Before format 12, a WebSocket's handshake and its messages were two records, and mitmproxy makes a flow of each.
    # So a handshake is held back, and is yielded at the end only if no record with its messages came.
    handshakes: dict[str, EntryResult] = {}
    try:
        for position, record in read_records(file):
            dumped = _decode(record)
            result = convert(position, dumped, _flow)
            if isinstance(dumped, http.HTTPFlow) and "websocket" in as_fields(dumped.metadata):
                flow_id = str(dumped.id)
                if dumped.websocket:
                    handshakes.pop(flow_id, None)
                elif flow_id not in handshakes:
                    handshakes[flow_id] = result
                    continue
            yield result
    except RecordingError:
        yield from handshakes.values()
        raise
    yield from handshakes.values()


def _decode(record: Any) -> mitm.Flow | EntryError:
    if isinstance(record, EntryError):
        return record
    try:
        problem = _version_problem(record.get("version", record.get(b"version")))
        if problem:
            return EntryError(problem)
        return mitm.Flow.from_state(compat.migrate_flow(record))
    except RecursionError:
        return too_deep()
    except DAMAGED_RECORD_ERRORS:
        return not_a_flow()


def _version_problem(version: Any) -> str | None:
    if not isinstance(version, int):
        version = tuple(version[:2])  # The oldest dumps have mitmproxy's own version here.
    elif version > FLOW_FORMAT_VERSION:
        return (
            f"a newer mitmproxy wrote it, in flow format {version}, and this one reads up to {FLOW_FORMAT_VERSION}; "
            "upgrade flowtap's mitmproxy, or save it as HAR"
        )
    if version != FLOW_FORMAT_VERSION and version not in compat.converters:
        return "its flow format version is too old for mitmproxy to migrate; record it again"
    return None


def _flow(dumped: mitm.Flow, key: str, source: Source) -> Flow | Ignored:
    if not isinstance(dumped, http.HTTPFlow):
        return Ignored(f"{dumped.type.upper()} record")
    try:
        flow = convert_flow(
            dumped,
            source,
            request_body=_body_if_cut(dumped.request),
            response_body=_body_if_cut(dumped.response),
            key=key,
            started=as_epoch(dumped.request.timestamp_start) or 0,
        )
        flow = _with_valid_values(flow)
        own = as_fields(dumped.metadata.get(OWN_METADATA))
        if own:
            flow = _with_own_fields(flow, own)
        if "original" in own:
            flow = _with_original(flow, own["original"])
    except DAMAGED_RECORD_ERRORS:
        raise not_a_flow() from None
    if flow.request.host == CHARLES_CONTROL_HOST:
        return CONTROL_REQUEST
    return flow


def _with_original(flow: Flow, record: Any) -> Flow:
    """Add what came in before a rule changed the flow, unless that record is damaged."""
    dumped = _decode(record)
    if not isinstance(dumped, http.HTTPFlow):
        return flow
    as_fields(dumped.metadata.get(OWN_METADATA)).pop("original", None)  # An original has none of its own.
    original = _flow(dumped, flow.key, flow.source)
    return flow.with_original(original) if isinstance(original, Flow) else flow


def _body_if_cut(message: http.Message | None) -> Body | None:
    if message is None or not isinstance(message.raw_content, CutBytes):
        return None
    return bodies.recorded_body(message.raw_content, size=message.raw_content.whole_size, cut=True)


def _with_valid_values(flow: Flow) -> Flow:
    """Replace the values that the store would reject. mitmproxy accepts any value for most fields."""
    response = flow.response
    if response:
        response = replace(response, status=as_count(response.status) or None)
    notes = []
    for note in flow.notes:
        notes += as_lines(note)
    return replace(
        flow,
        duration_ms=as_milliseconds(flow.duration_ms),
        timings=as_phases(flow.timings),
        client=flow.client or None,
        client_port=as_count(flow.client_port) or None,
        response=response,
        notes=tuple(notes),
        frames=tuple(replace(frame, time=as_epoch(frame.time)) for frame in flow.frames),
    )


def _with_own_fields(flow: Flow, own: JsonObject) -> Flow:
    request = _with_own_body_fields(flow.request, as_fields(own.get("request")))
    if "url" in own:
        request = replace(request, url=to_text(own["url"]))
    response = flow.response
    if response:
        response = _with_own_body_fields(response, as_fields(own.get("response")))
    page = as_fields(own.get("page"))
    if page:
        flow = replace(flow, page=read_page(page, as_count(page.get("number")) or 1))
    return replace(
        flow,
        request=request,
        response=response,
        duration_ms=as_milliseconds(own.get("duration_ms")),
        timings=as_phases(own.get("timings")),
        pending=own.get("pending") is True,
        initiator=as_string(own.get("initiator")) or None,
        **read_own_fields(own, flow.error),
    )


def _with_own_body_fields[S: Side](side: S, own: JsonObject) -> S:
    body = side.body
    size = as_count(own.get("size"))
    if not body.is_recorded:
        body = Body.unrecorded(size)
    elif own.get("cut"):
        body = bodies.recorded_body(body.data, size=size, cut=True)
    elif own.get("inexact"):
        body = bodies.as_inexact(body, size)
    return replace(side, body=bodies.with_content_type(body, side.headers, as_string(own.get("type"))))
