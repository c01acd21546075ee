"""vcrpy's cassettes, in YAML or JSON. Each interaction has a request and a response, but no times."""

import io
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from flowtap.formats import bodies
from flowtap.formats.entries import EntryError, EntryResult, convert_each
from flowtap.formats.fields import (
    JsonObject,
    as_body_text,
    as_fields,
    as_headers,
    as_http_date,
    as_side,
    as_status,
    as_string,
    as_version,
)
from flowtap.formats.json_stream import array_items
from flowtap.formats.long_text import CutText
from flowtap.formats.yaml_stream import sequence_items
from flowtap_store.codecs.form import FORM_TYPE
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.headers import Headers
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import to_bytes, to_text


def read_json_cassette(file: io.BufferedReader) -> Iterator[EntryResult]:
    return convert_each(array_items(file, "interactions"), _Cassette().flow)


def read_yaml_cassette(file: io.BufferedReader) -> Iterator[EntryResult]:
    return convert_each(sequence_items(file, "interactions"), _Cassette().flow)


class _Cassette:
    """Dates each flow by its response's `Date`, but never before the last one: playback follows their order."""

    def __init__(self) -> None:
        self._latest = 0.0

    def flow(self, interaction: Any, key: str, source: Source) -> Flow:
        request = _request(as_side(as_fields(interaction), "request"))
        response = _response(as_side(interaction, "response"))
        self._latest = max(self._latest, as_http_date(response.headers.get("date")) or 0)
        return Flow(key=key, source=source, started=self._latest, request=request, response=response)


def _request(sent: JsonObject) -> Request:
    url = as_string(sent.get("uri"))
    if not url:
        raise EntryError("its request has no `uri`")
    headers = _headers(sent.get("headers"))
    content = sent.get("body")
    if isinstance(content, dict):
        body = _body_of_fields(content, headers)
    else:
        body = _body(content, headers)
    return Request(method=as_string(sent.get("method")).upper(), url=url, headers=headers, body=body)


def _response(received: JsonObject) -> Response:
    """Read a response. For httpx, older versions of vcrpy wrote `status_code` and `content`."""
    status = as_fields(received.get("status"))
    code = as_status(status.get("code") or received.get("status_code"))
    if code is None:
        raise EntryError("its response has no status")
    headers = _headers(received.get("headers"))
    content = received.get("body", received.get("content"))
    if isinstance(content, dict):
        content = content.get("string")
    return Response(
        status=code,
        reason=as_string(status.get("message")),
        version=as_version(received.get("http_version")),
        headers=headers,
        body=_body(content, headers),
    )


def _headers(listed: object) -> Headers:
    """Read headers. Each name has a list of values, or for some clients one value."""
    if isinstance(listed, dict):
        listed = list(listed.items())
    if not isinstance(listed, list) or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in listed):
        return as_headers(listed)
    pairs = []
    for name, values in listed:
        for value in _as_list(values):
            pairs.append((name, to_text(value) if isinstance(value, bytes) else value))
    return as_headers(pairs)


def _body(content: object, headers: Headers) -> Body:
    """Read bytes, their text in UTF-8 whatever the charset, or the pieces of an upload from an iterator."""
    data = bytearray()
    for piece in _as_list(content):
        if isinstance(piece, bytes):
            data += piece
        elif piece is None or isinstance(piece, str | CutText):
            data += to_bytes(as_body_text(piece))
        else:
            raise EntryError("a body in it is a Python object, which is never loaded")
    return bodies.body_under_headers(bytes(data), headers, bodies.size_if_cut(content, bytes(data), None))


def _body_of_fields(fields: JsonObject, headers: Headers) -> Body:
    """Rebuild a body from the `data` or `json` that aiohttp was given."""
    if FORM_TYPE in headers.get("content-type", ""):
        return bodies.recorded_body(to_bytes(urlencode(fields, doseq=True, errors="replace")))
    try:
        body = bodies.recorded_body(to_bytes(json.dumps(fields)))
    except TypeError:
        return Body.unrecorded()
    return replace(body, content_type="application/json")


def _as_list(value: object) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value]
