"""OpenAPI 3.1, inferred from the flows. It holds names and types, and none of the recorded values."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote, unquote

from flowtap.analysis.evidence.schemas import JsonSchema, Schema
from flowtap_store.codecs.form import FormCodec
from flowtap_store.codecs.json import JsonCodec
from flowtap_store.codecs.multipart import MultipartCodec
from flowtap_store.codecs.xml import XmlCodec
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import gather
from flowtap_store.model.sides import Request, Side
from flowtap_store.protocols.endpoints import ID_PLACEHOLDER, path_template
from flowtap_store.secrets.names import is_secret_name, is_secret_parameter
from flowtap_store.secrets.places import in_header
from flowtap_store.units import counted

_METHODS = frozenset({"get", "put", "post", "delete", "options", "head", "patch", "trace"})
_HTTP_SCHEMES = frozenset({"basic", "bearer", "digest", "negotiate"})
_SESSION_COOKIE = re.compile(r"sess|sid\b|auth|token|jwt", re.IGNORECASE)
# OpenAPI describes these elsewhere, or any HTTP client sets them unasked.
_WITHOUT_SCHEMA = ("protobuf", "grpc", "graphql")
"""The codecs whose fields are our own notation, and not what a schema of the body would name."""
_ORDINARY_HEADER = re.compile(
    r":.*|accept(-.*)?|sec-.*|proxy-.*|content-(type|length|encoding)|authorization|cookie|host|connection|user-agent"
    r"|origin|referer|pragma|cache-control|priority|te|dnt|upgrade(-.*)?|keep-alive|transfer-encoding|expect"
)
_PLURAL = re.compile(r"(?:(?<=ss|ch|sh)|(?<=x))es$|(?<![su])s$")
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class _Credential(NamedTuple):
    place: str
    """`header`, `query`, `cookie`, or `http` for a scheme of the Authorization header."""
    name: str

    @property
    def key(self) -> str:
        return f"{self.name}Auth" if self.place == "http" else re.sub(r"[^A-Za-z0-9._-]", "_", "_".join(self))

    def scheme(self) -> dict[str, str]:
        if self.place == "http":
            return {"type": "http", "scheme": self.name}
        return {"type": "apiKey", "in": self.place, "name": self.name}


def _credentials(request: Request) -> Iterator[_Credential]:
    for name, value in request.headers:
        lowered, scheme = name.lower(), value.partition(" ")[0].lower()
        if lowered == "authorization" and scheme in _HTTP_SCHEMES:
            yield _Credential("http", scheme)
        elif lowered == "authorization" or (_is_parameter(lowered) and any(in_header(name, value))):
            yield _Credential("header", lowered)
    yield from (_Credential("query", name) for name, value in request.query if is_secret_parameter(name, value))
    cookies = (name for name, _ in request.cookies)
    yield from (_Credential("cookie", name) for name in cookies if is_secret_name(name) or _SESSION_COOKIE.search(name))


def _is_parameter(header: str) -> bool:
    return not _ORDINARY_HEADER.fullmatch(header)


class _Bodies:
    """One side's bodies, by media type."""

    def __init__(self) -> None:
        self.count = 0
        self._schemas: dict[str, Schema] = {}

    def add(self, side: Side) -> None:
        content = side.content
        if content.is_empty or (not content.body.is_recorded and not side.media_type):
            return
        self.count += 1
        media_type = side.media_type or ("application/json" if isinstance(content.codec, JsonCodec) else "*/*")
        schema = self._schemas.setdefault(media_type, Schema(spelt=isinstance(content.codec, FormCodec)))
        if content.problem or content.is_opaque or content.codec.name in _WITHOUT_SCHEMA:
            return
        if isinstance(content.codec, MultipartCodec):
            schema.add(_without_files(content.value))
        elif isinstance(content.codec, XmlCodec):
            schema.add(content.text)  # Attributes and namespaces would need OpenAPI's own notation for XML.
        else:
            schema.add(content.value)

    def content(self) -> dict[str, Any]:
        described = {name: {"schema": schema.json()} if schema.count else {} for name, schema in self._schemas.items()}
        return {"content": described} if described else {}


def _without_files(value: Any) -> Any:
    """The view describes an upload with an object. On the wire it is just a part."""
    if isinstance(value, list):
        return [_without_files(item) for item in value]
    if not isinstance(value, dict):
        return value
    return "" if {"filename", "content"} <= value.keys() else {name: _without_files(value[name]) for name in value}


class _Operation:
    def __init__(self) -> None:
        self.count = 0
        self._mocked = self._replayed = self._messages = 0
        self.origins: dict[str, None] = {}
        self.credentials: dict[tuple[_Credential, ...], bool] = {}
        """Each combination that was sent, and whether it ever succeeded."""
        self._parameters = {place: Schema(spelt=True) for place in ("path", "query", "header")}
        self._request = _Bodies()
        self._responses: dict[int, _Bodies] = defaultdict(_Bodies)

    def add(self, flow: Flow, in_path: dict[str, str]) -> None:
        request = flow.request
        self.count += 1
        self._mocked += flow.mocked
        self._replayed += flow.replayed
        self._messages += len(flow.messages)
        self.origins[request.origin] = None
        sent = tuple(sorted(set(_credentials(request))))
        self.credentials[sent] = self.credentials.get(sent, False) or not flow.failed
        headers = {name.lower(): value for name, value in request.headers if _is_parameter(name.lower())}
        for place, given in {"path": in_path, "query": gather(request.query), "header": headers}.items():
            self._parameters[place].add({name: given[name] for name in given if name and (place, name) not in sent})
        self._request.add(request)
        if flow.response and 100 <= (status := flow.status or 0) < 600:
            self._responses[status].add(flow.response)

    def describe(self, path_names: list[str]) -> dict[str, Any]:
        described: dict[str, Any] = {"description": self._basis()}
        if parameters := list(self._described_parameters(path_names)):
            described["parameters"] = parameters
        if self._request.count:
            described["requestBody"] = {"required": self._request.count == self.count, **self._request.content()}
        described["responses"] = {
            str(status): {"description": _PHRASES.get(status, f"Status {status}"), **bodies.content()}
            for status, bodies in sorted(self._responses.items())
        } or {"default": {"description": "No response was recorded."}}
        # A request that was turned away does not show how to get in.
        accepted = [sent for sent, succeeded in self.credentials.items() if succeeded] or list(self.credentials)
        if any(accepted):
            described["security"] = [{credential.key: [] for credential in sent} for sent in accepted]
        return described

    def _basis(self) -> str:
        """Say what the operation was inferred from, and what was not read."""
        sentences = [f"Seen in {counted(self.count, 'flow')}."]
        if self._mocked:
            sentences.append(f"{self._mocked} mocked.")
        if self._replayed:
            sentences.append(f"{self._replayed} replayed.")
        if self._messages:
            sentences.append(f"Not described: {counted(self._messages, 'message')}.")
        return " ".join(sentences)

    def _described_parameters(self, path_names: list[str]) -> Iterator[dict[str, Any]]:
        for place, merged in self._parameters.items():
            schema = merged.json()
            properties: dict[str, JsonSchema] = schema.get("properties", {})
            for name in path_names if place == "path" else properties:
                required = place == "path" or name in schema.get("required", [])
                yield {"name": name, "in": place, "required": required, "schema": _repeatable(properties.get(name, {}))}


def _repeatable(schema: JsonSchema) -> JsonSchema:
    """A parameter that is given once here and twice there is a list."""
    return {"type": "array", "items": schema["items"]} if "items" in schema else schema


def _templated(path: str) -> tuple[str, dict[str, str]]:
    """`/orders/17/items/3` gives `/orders/{orderId}/items/{itemId}`, and those parameters."""
    segments: list[str] = []
    parameters: dict[str, str] = {}
    for segment, merged in zip(path.split("/"), path_template(path).split("/"), strict=True):
        if not merged.startswith(ID_PLACEHOLDER):
            segments.append(quote(segment, safe="%!$&'()*+,;=:@", errors="replace"))
            continue
        noun = segments[-1] if segments and segments[-1].replace("-", "").replace("_", "").isalpha() else ""
        name = _unused(_camel_case(f"{_PLURAL.sub('', re.sub(r'ies$', 'y', noun))} id"), parameters)
        extension = merged.removeprefix(ID_PLACEHOLDER)
        parameters[name] = unquote(segment).removesuffix(extension)
        segments.append(f"{{{name}}}{extension}")
    return "/".join(segments), parameters


def _camel_case(text: str) -> str:
    first, *rest = re.findall(r"[A-Za-z0-9]+", text)
    return "".join([first, *(word[0].upper() + word[1:] for word in rest)])


def _unused(name: str, taken: dict[str, Any]) -> str:
    spellings = (f"{name}{number}" if number > 1 else name for number in range(1, len(taken) + 2))
    return next(spelling for spelling in spellings if spelling not in taken)


def write_openapi(flows: Iterable[Flow], out: BinaryIO) -> None:
    operations: dict[tuple[str, str], _Operation] = defaultdict(_Operation)
    left_out = 0
    for flow in flows:
        path, method = flow.request.path or "/", flow.method.lower()
        if method in _METHODS and flow.request.scheme in ("http", "https") and path.startswith("/"):
            template, in_path = _templated(path)
            operations[template, method].add(flow, in_path)
        else:
            left_out += 1
    out.write(json.dumps(_document(operations, left_out), indent=1).encode("ascii") + b"\n")


def _document(operations: dict[tuple[str, str], _Operation], left_out: int) -> dict[str, Any]:
    origins = sorted({origin for operation in operations.values() for origin in operation.origins})
    paths: dict[str, dict[str, Any]] = defaultdict(dict)
    names: dict[str, None] = {}
    for (template, method), operation in sorted(operations.items()):
        names[name := _unused(_camel_case(f"{method} {template.replace('{', 'by ')}"), names)] = None
        servers = {"servers": [{"url": origin} for origin in operation.origins]} if len(origins) > 1 else {}
        described = operation.describe(re.findall(r"\{(\w+)}", template))
        paths[template][method] = {"operationId": name, **servers, **described}
    credentials = {one for operation in operations.values() for sent in operation.credentials for one in sent}
    description = f"Inferred by flowtap from {counted(sum(one.count for one in operations.values()), 'flow')}."
    if left_out:
        description += (
            f" Left out: {counted(left_out, 'flow')} that OpenAPI cannot describe, such as tunnels and MCP calls."
        )
    return {
        "openapi": "3.1.0",
        "info": {
            "title": origins[0].partition("://")[2] if len(origins) == 1 else "Recorded traffic",
            "version": "recorded",
            "description": description,
        },
        "servers": [{"url": origin} for origin in origins],
        "paths": paths,
        "components": {"securitySchemes": {one.key: one.scheme() for one in sorted(credentials)}},
    }
