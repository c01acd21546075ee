"""Requests and responses as the text of HTTP/1, which is how Fiddler and Burp keep them.

h11 cannot read these: they may name HTTP/2, have pseudo-headers, or keep the headers of a body that was decoded since.
"""

import re
from typing import NamedTuple

from flowtap.formats import bodies
from flowtap.formats.entries import EntryError
from flowtap.formats.fields import as_status, as_tunnel_url, as_version
from flowtap_store.model.body import Body
from flowtap_store.model.headers import Headers
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import to_text
from flowtap_store.model.url import join_url

MAX_HEAD_SIZE = 2**20

_END_OF_HEAD = re.compile(rb"\r?\n\r?\n")
_REQUEST_LINE = re.compile(r"(?P<method>\S++) ++(?P<target>.+?)(?: (?P<version>HTTP/[0-9.]+))?")
_STATUS_LINE = re.compile(r"(?P<version>HTTP/[0-9.]+) +(?P<status>[0-9]{1,3})(?: (?P<reason>.*))?")
_INTERIM_RESPONSES = re.compile(rb"(?:HTTP/[0-9.]++ 10[023][^\n]*+\n(?:[^\r\n]++\r?\n)*+\r?\n(?=HTTP/))*+")
_CHUNK_SIZE = re.compile(rb"(?:\r?\n)?([0-9a-fA-F]{1,16})[ \t]*(?:;[^\n]*)?\r?\n")


class RawMessage(NamedTuple):
    first_line: str
    headers: Headers
    data: bytes
    missing: int
    """How many more bytes the recording has, past the limit."""


def split_message(raw: Body) -> RawMessage:
    """Take a message apart. Interim responses before it are left out."""
    interim = _INTERIM_RESPONSES.match(raw.data)
    assert interim, "the pattern matches the empty text too"
    head, *rest = _END_OF_HEAD.split(raw.data[interim.end() :].lstrip(), maxsplit=1)
    if len(head) > MAX_HEAD_SIZE:
        raise EntryError("the headers of one of its messages are longer than the limit of 1 MB")
    first_line, _, header_lines = head.partition(b"\n")
    return RawMessage(to_text(first_line.strip()), _headers(header_lines), b"".join(rest), raw.size - len(raw.data))


def read_request(message: RawMessage, scheme: str, authority: str = "") -> Request:
    """Read a request. The scheme and the authority count only if its first line has no whole URL."""
    line = _REQUEST_LINE.fullmatch(message.first_line)
    if not line:
        raise EntryError("its request does not start with a method and a URL")
    headers = message.headers
    url = line["target"]
    if line["method"] == "CONNECT":
        url = as_tunnel_url(url)
    elif url.startswith(("/", "*")):
        authority = authority or headers.get("host") or headers.get(":authority", "")
        origin = Request(method="GET", url=f"{headers.get(':scheme', scheme)}://{authority}")
        url = join_url(origin.scheme, origin.host, origin.port, url)
    body, trailers = _body(message)
    version = as_version(line["version"])
    return Request(method=line["method"], url=url, version=version, headers=headers, body=body, trailers=trailers)


def read_response(message: RawMessage, method: str) -> Response | None:
    """Read a response. Return None if none came."""
    if not message.first_line:
        return None
    line = _STATUS_LINE.fullmatch(message.first_line)
    if not line:
        raise EntryError("its response does not start with a status line")
    status = as_status(line["status"])
    if status is None:
        return None
    body, trailers = Body(), Headers()
    if not bodies.has_no_body(method, status):
        body, trailers = _body(message)
    return Response(
        status=status,
        reason=line["reason"] or "",
        version=as_version(line["version"]),
        headers=message.headers,
        body=body,
        trailers=trailers,
    )


def _headers(lines: bytes) -> Headers:
    fields: list[list[bytes]] = []
    for line in lines.splitlines():
        if fields and line.startswith((b" ", b"\t")):  # A folded value goes on.
            fields[-1].append(line.strip())
        elif line:
            name, _, value = line[1:].partition(b":")  # The name of a pseudo-header starts with a colon.
            fields.append([line[:1] + name, value.strip()])
    return Headers((to_text(name), to_text(b" ".join(values))) for name, *values in fields)


def _body(message: RawMessage) -> tuple[Body, Headers]:
    """Return the body without its chunks' framing, and the trailers."""
    headers = message.headers
    data = message.data
    whole_size = None
    if message.missing:
        whole_size = len(data) + message.missing
    trailers = Headers()
    length = headers.declared_length or 0
    if "chunked" in headers.get("transfer-encoding", "").lower():
        if _CHUNK_SIZE.match(data):  # Otherwise the tool took the framing away.
            data, after_last = _join_chunks(data)
            if after_last is None:
                whole_size = whole_size or len(data)
            trailers = _headers((after_last or b"")[:MAX_HEAD_SIZE])
    elif length and not data:
        return Body.unrecorded(length), trailers
    elif length > len(data) and not bodies.content_encoding(headers):
        whole_size = length
    return bodies.body_under_headers(data, headers, whole_size), trailers


def _join_chunks(framed: bytes) -> tuple[bytes, bytes | None]:
    """Return the chunks' data, and what follows the last chunk. That is None if the body ends before its last chunk."""
    data = bytearray()
    position = 0
    while True:
        size_line = _CHUNK_SIZE.match(framed, min(position, len(framed)))
        if not size_line:
            return bytes(data), None
        size = int(size_line[1], 16)
        if not size:
            return bytes(data), framed[size_line.end() :]
        position = size_line.end() + size
        data += framed[size_line.end() : position]
