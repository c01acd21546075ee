"""Rebuilding a request body that a HAR has only as its fields, in `postData.params`."""

import re
from collections.abc import Callable
from urllib.parse import urlencode

from flowtap.formats.bodies import encode_text
from flowtap.formats.entries import EntryError
from flowtap.formats.fields import JsonObject, as_body_text, as_string, from_base64
from flowtap.formats.long_text import CutText
from flowtap_store.codecs.form import FORM_TYPE
from flowtap_store.codecs.multipart import boundary_of, part_head

_DEFAULT_BOUNDARY = "flowtap-boundary"
TEXT_TYPE = re.compile(r"^$|^text/|json|xml|javascript", re.IGNORECASE)


def is_multipart(content_type: str) -> bool:
    return "multipart/" in content_type.lower()


def lacks_files(parameters: list[JsonObject]) -> bool:
    """Whether the content of an upload is missing, or was too long to keep."""
    for parameter in parameters:
        value = parameter.get("value")
        if isinstance(value, CutText) or (parameter.get("fileName") and not value):
            return True
    return False


def rebuild_form(parameters: list[JsonObject], content_type: str, sent_size: int | None) -> tuple[bytes, str]:
    """Return the body and its content type."""
    if not is_multipart(content_type):
        return _urlencoded(parameters, content_type), content_type or FORM_TYPE
    boundary = boundary_of(content_type)
    if not boundary:
        boundary = _DEFAULT_BOUNDARY.encode("ascii")
        content_type += f"; boundary={_DEFAULT_BOUNDARY}"
    data = _multipart(parameters, boundary, _text_content)
    # Charles writes a binary part in base64 without saying so. The only sign is that the body comes out too long.
    if sent_size and (len(data) > sent_size or lacks_files(parameters)):
        data = _multipart(parameters, boundary, _base64_content)
    return data, content_type


def _urlencoded(parameters: list[JsonObject], content_type: str) -> bytes:
    pairs = []
    for parameter in parameters:
        name = encode_text(as_string(parameter.get("name")), content_type)
        value = encode_text(as_body_text(parameter.get("value")), content_type)
        pairs.append((name, value))
    return urlencode(pairs).encode("ascii")


def _multipart(parameters: list[JsonObject], boundary: bytes, content_of: Callable[[JsonObject], bytes]) -> bytes:
    pieces = []
    for parameter in parameters:
        head = part_head(
            as_string(parameter.get("name")),
            as_string(parameter.get("fileName")),
            as_string(parameter.get("contentType")),
        )
        pieces += [b"--%s\r\n" % boundary, head, content_of(parameter), b"\r\n"]
    pieces.append(b"--%s--\r\n" % boundary)
    return b"".join(pieces)


def _text_content(parameter: JsonObject) -> bytes:
    return encode_text(as_body_text(parameter.get("value")), as_string(parameter.get("contentType")))


def _base64_content(parameter: JsonObject) -> bytes:
    """Decode a part from base64, unless it has a text type or is not valid base64."""
    if TEXT_TYPE.search(as_string(parameter.get("contentType"))):
        return _text_content(parameter)
    try:
        return from_base64(parameter.get("value"), "a part")
    except EntryError:
        return _text_content(parameter)
