"""gRPC, gRPC-Web and Connect. The URL names a method, and a failure may come at the end of a 200 response."""

import re
from typing import Any
from urllib.parse import unquote

from flowtap_store.codecs.grpc import is_framed
from flowtap_store.codecs.grpc_framing import read_trailers
from flowtap_store.model.flow import Flow
from flowtap_store.model.protocol import Protocol
from flowtap_store.model.sides import Request, Response

_METHOD_PATH = re.compile(r"/[A-Za-z_][\w.]*+/(?P<method>[A-Za-z_]\w*+)$", re.ASCII)
_USUAL_METHOD_PATH = re.compile(r"/(?:[a-z]\w*+\.)++[A-Z]\w*+/[A-Z]\w*+$", re.ASCII)
_UNARY_MEDIA_TYPES = ("application/json", "application/proto", "application/protobuf")
_MAX_ERROR_BYTES = 65536


class Grpc(Protocol):
    """Reads the method of a call, and its status from wherever the protocol puts it."""

    def accepts(self, flow: Flow) -> bool:
        return method_of(flow.request) is not None or _status_block(flow.response) is not None

    def operation(self, flow: Flow) -> str | None:
        return method_of(flow.request)

    def failure(self, flow: Flow) -> str | None:
        response = flow.response
        if response is None:
            return None
        ending = _status_block(response) or _ending_in_body(response)
        code = ending.get("grpc-status", "0")
        if code != "0":
            return f"gRPC status {code} {unquote(str(ending.get('grpc-message', '')))}".rstrip()
        error = ending.get("error")
        if isinstance(error, dict):
            return f"RPC error {error.get('code', 'unknown')} {error.get('message') or error.get('msg', '')}".rstrip()
        return None


def method_of(request: Request) -> str | None:
    """Return the method that a request calls, or None if it is no call."""
    if request.method != "POST" and "connect=v1" not in request.url:
        return None
    path = _METHOD_PATH.search(request.path)
    if path and _is_call(request):
        return path["method"]
    return None


def _is_call(request: Request) -> bool:
    if request.method != "POST":
        return request.method == "GET" and ("connect", "v1") in request.query
    media_type = request.media_type
    if media_type not in _UNARY_MEDIA_TYPES:
        return is_framed(media_type)
    # A unary call of Connect need not have its header, so a telling path counts too.
    return bool(_USUAL_METHOD_PATH.search(request.path) or request.headers.get("connect-protocol-version"))


def _status_block(response: Response | None) -> dict[str, str] | None:
    """Return the status from the trailers or the headers. A call that fails at once has it in its headers."""
    if response is None:
        return None
    for block in (response.trailers, response.headers):
        code = block.get("grpc-status")
        if code is not None:
            return {"grpc-status": code, "grpc-message": block.get("grpc-message", "")}
    return None


def _ending_in_body(response: Response) -> dict[str, Any]:
    """Return the trailers that the body holds. A unary call's error is returned in the form that a stream has."""
    if response.body.offset:  # A piece of a stream in flight may start inside a frame.
        return {}
    if response.media_type.startswith(("application/grpc-web", "application/connect+")):
        return read_trailers(response.content)
    if (response.status or 0) >= 400 and response.media_type == "application/json":
        error = response.content.value if response.body.size <= _MAX_ERROR_BYTES else None
        if isinstance(error, dict) and isinstance(error.get("code"), str):
            return {"error": error}
    return {}
