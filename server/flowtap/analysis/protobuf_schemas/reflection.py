"""gRPC server reflection: asking the origin of a flow for the schema of the service that the flow called.

Each question is the flow's own request with another path and body. It is prepared and sent as a replay is, so its
credentials go only where they went before.
"""

from dataclasses import replace

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from flowtap.analysis.protobuf_schemas.files import Files, as_descriptor_set, missing_imports
from flowtap.analysis.replay import TIMEOUT_SECONDS
from flowtap.analysis.replay.sending import send
from flowtap_store.codecs.grpc_framing import Frame, read_frames, write_frames
from flowtap_store.codecs.protobuf_wire import read_fields, write_delimited
from flowtap_store.errors import NotFoundError, UsageError
from flowtap_store.http.outbound import check_replayable, for_replay
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import FRAMING, HOP_BY_HOP
from flowtap_store.model.sides import Request
from flowtap_store.model.text import to_bytes, to_text
from flowtap_store.protocols.grpc import method_of

_VERSIONS = ("v1", "v1alpha")
_MAX_ROUNDS = 20
_ABOUT_THE_RECORDED_CALL = ("content-encoding", "grpc-encoding", "grpc-timeout", "accept", "connect-protocol-version")
# Field numbers from grpc/reflection/v1/reflection.proto.
_FILE_BY_FILENAME = 3
_FILE_CONTAINING_SYMBOL = 4
_FILE_DESCRIPTOR_RESPONSE = 4
_FILE_DESCRIPTOR_PROTO = 1
_ERROR_RESPONSE = 7
_ERROR_MESSAGE = 2


class _NoReflectionError(NotFoundError):
    """The origin gave no schema."""

    def __init__(self, origin: str, cause: str) -> None:
        super().__init__(f"{origin} gave no schema: {cause[:300].rstrip('.')}. Add its file with `flowtap schema add`.")


def reflect(flow: Flow) -> bytes:
    """Return the descriptor set of a flow's service.

    Raises:
        UsageError: The flow is no call of a method.
        NotFoundError: The origin cannot be reached, or does not give the schema.
    """
    check_replayable(flow)
    if not method_of(flow.request):
        raise UsageError(f"Flow #{flow.id} is no gRPC, gRPC-Web or Connect call. Choose one, to ask for its service.")
    prefix, service, _ = flow.request.path.rsplit("/", 2)
    for version in _VERSIONS:
        url = f"{flow.request.origin}{prefix}/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        request = _reflection_request(flow.request, url)
        answer = _ask(request, _FILE_CONTAINING_SYMBOL, [service])
        if not _is_unimplemented(answer):
            break
    else:
        raise _NoReflectionError(flow.request.origin, "it does not offer server reflection")
    files = _files_in(answer)
    for _ in range(_MAX_ROUNDS):  # A server may leave out the imports.
        missing = missing_imports(files)
        if not missing:
            break
        try:
            files |= _files_in(_ask(request, _FILE_BY_FILENAME, missing))
        except _NoReflectionError:
            break  # They may be standard files, which are added next.
    return as_descriptor_set(files)


def _reflection_request(recorded: Request, url: str) -> Request:
    headers = recorded.headers.without(*_ABOUT_THE_RECORDED_CALL, *FRAMING, *HOP_BY_HOP)
    headers = headers.with_value("content-type", "application/grpc").with_value("te", "trailers")
    return Request(method="POST", url=url, version="HTTP/2", headers=headers)


def _ask(request: Request, field_number: int, names: list[str]) -> Flow:
    """Send one question for each name, in one call."""
    frames = [Frame(0, write_delimited(field_number, to_bytes(name))) for name in names]
    prepared, _ = for_replay(replace(request, body=Body(write_frames(frames, request.content))))
    return send(prepared, seconds=TIMEOUT_SECONDS, stream_seconds=0)


def _is_unimplemented(answer: Flow) -> bool:
    response = answer.response
    if response is None:
        return False
    return response.status == 404 or (response.trailers or response.headers).get("grpc-status") == "12"


def _files_in(answer: Flow) -> Files:
    origin = answer.request.origin
    if answer.failed or not answer.response:
        raise _NoReflectionError(origin, answer.failure or f"it answered with status {answer.status}")
    files = {}
    cause = "its answer holds no file"
    try:
        for frame in read_frames(answer.response.content):
            for data in _values_at(frame.payload, _FILE_DESCRIPTOR_RESPONSE, _FILE_DESCRIPTOR_PROTO):
                file = FileDescriptorProto.FromString(data)
                files[file.name] = file
            for message in _values_at(frame.payload, _ERROR_RESPONSE, _ERROR_MESSAGE):
                cause = f"it answered {to_text(message)!r}"
    except (ValueError, DecodeError):
        raise _NoReflectionError(origin, "its answer is not valid") from None
    if not files:
        raise _NoReflectionError(origin, cause)
    return files


def _values_at(message: bytes, *numbers: int) -> list[bytes]:
    """Return the length-delimited values that these field numbers lead to."""
    values = [message]
    for wanted in numbers:
        fields = [field for data in values for field in read_fields(data)]
        values = [value for number, value in fields if number == wanted and isinstance(value, bytes)]
    return values
