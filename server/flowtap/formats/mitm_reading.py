"""Reading mitmproxy's flow dumps. mitmproxy decodes each record, so that one bad record costs only itself."""

import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mitmproxy import flow as mitm
from mitmproxy import http
from mitmproxy.io import compat
from mitmproxy.version import FLOW_FORMAT_VERSION

from flowtap.formats import bodies
from flowtap.formats.chlsj import CONTROL_REQUEST
from flowtap.formats.entries import EntryError, Ignored, Outcome, RecordingError, convert, too_deep
from flowtap.formats.fields import (
    Fields,
    as_count,
    as_epoch,
    as_error_kind,
    as_fields,
    as_milliseconds,
    as_phases,
    as_text,
)
from flowtap.formats.mitm_records import DAMAGE, NO_FLOW, CutBytes, read_records
from flowtap_addon.convert import convert_flow
from flowtap_store.model.body import Body
from flowtap_store.model.flow import CHARLES_CONTROL_HOST, Flow, Source
from flowtap_store.model.sides import Side
from flowtap_store.model.text import to_text

OWN_METADATA = "flowtap"
"""Under this key, our own dumps keep what mitmproxy's flows have no place for."""


def read_mitm(file: io.BufferedReader) -> Iterator[Outcome]:
    # Before format 12, a WebSocket's handshake and its messages were two records. mitmproxy makes a flow of each.
    handshakes: dict[str, Outcome] = {}
    broke = None
    try:
        for position, record in read_records(file):
            decoded = record if isinstance(record, EntryError) else _decoded(record)
            outcome = convert(position, decoded, _flow)
            if isinstance(decoded, http.HTTPFlow) and "websocket" in as_fields(decoded.metadata):
                if not decoded.websocket and str(decoded.id) not in handshakes:
                    handshakes[str(decoded.id)] = outcome
                    continue
                if decoded.websocket:
                    handshakes.pop(str(decoded.id), None)
            yield outcome
    except RecordingError as error:
        broke = error
    yield from handshakes.values()
    if broke:
        raise broke


def _decoded(state: Any) -> mitm.Flow | EntryError:
    try:
        if problem := _version_problem(state.get("version", state.get(b"version"))):
            return EntryError(problem)
        return mitm.Flow.from_state(compat.migrate_flow(state))
    except RecursionError:
        return too_deep()
    except DAMAGE:
        return EntryError(NO_FLOW)


def _version_problem(version: Any) -> str | None:
    if isinstance(version, int) and version > FLOW_FORMAT_VERSION:
        return (
            f"a newer mitmproxy wrote it, in flow format {version}, and this one reads up to {FLOW_FORMAT_VERSION}; "
            "upgrade flowtap's mitmproxy, or save it as HAR"
        )
    if (version if isinstance(version, int) else tuple(version[:2])) not in (FLOW_FORMAT_VERSION, *compat.converters):
        return "its flow format version is too old for mitmproxy to migrate; record it again"
    return None


def _flow(dumped: mitm.Flow, key: str, source: Source) -> Flow | Ignored:
    if not isinstance(dumped, http.HTTPFlow):
        return Ignored(f"{dumped.type.upper()} record")
    try:
        flow = convert_flow(
            dumped,
            source,
            request_body=_cut_body(dumped.request),
            response_body=_cut_body(dumped.response),
            key=key,
            started=as_epoch(dumped.request.timestamp_start) or 0,
        )
        flow = _with_own(_checked(flow), as_fields(dumped.metadata.get(OWN_METADATA)))
    except DAMAGE:
        raise EntryError(NO_FLOW) from None
    return CONTROL_REQUEST if flow.request.host == CHARLES_CONTROL_HOST else flow


def _cut_body(message: http.Message | None) -> Body | None:
    data = message and message.raw_content
    return bodies.recorded_body(data, size=data.whole_size, cut=True) if isinstance(data, CutBytes) else None


def _checked(flow: Flow) -> Flow:
    """mitmproxy takes any value for most fields, and the store does not."""
    return replace(
        flow,
        duration_ms=as_milliseconds(flow.duration_ms),
        timings=as_phases(flow.timings),
        client=flow.client or None,
        client_port=as_count(flow.client_port) or None,
        response=flow.response and replace(flow.response, status=as_count(flow.response.status) or None),
        notes=tuple(line for note in flow.notes for line in as_text(note).splitlines() if line),
        frames=tuple(replace(frame, time=as_epoch(frame.time)) for frame in flow.frames),
    )


def _with_own(flow: Flow, own: Fields) -> Flow:
    if not own:
        return flow
    request = _with_own_body(flow.request, as_fields(own.get("request")))
    return replace(
        flow,
        request=replace(request, url=to_text(own["url"])) if "url" in own else request,
        response=flow.response and _with_own_body(flow.response, as_fields(own.get("response"))),
        duration_ms=as_milliseconds(own.get("duration_ms")),
        timings=as_phases(own.get("timings")),
        pending=own.get("pending") is True,
        mocked=own.get("mocked") is True,
        only_delayed=own.get("only_delayed") is True,
        error_kind=as_error_kind(own, flow.error),
        lost_parts=as_count(own.get("lost_parts")) or 0,
        rpc=as_text(own.get("rpc")) or None,
        tool=as_text(own.get("tool")) or None,
    )


def _with_own_body[S: Side](side: S, own: Fields) -> S:
    body, size = side.body, as_count(own.get("size"))
    if not body.is_recorded:
        body = Body.unrecorded(size)
    elif own.get("cut"):
        body = bodies.recorded_body(body.data, size=size, cut=True)
    return replace(side, body=bodies.typed(body, side.headers, as_text(own.get("type"))))
