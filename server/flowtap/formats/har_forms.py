"""Request bodies that a HAR has only as their fields, in `postData.params`."""

import re
from urllib.parse import urlencode

from flowtap.formats.bodies import encode_text
from flowtap.formats.entries import EntryError
from flowtap.formats.fields import Fields, as_body_text, as_bytes, as_text
from flowtap.formats.long_text import CutText
from flowtap_store.model.text import to_bytes

_BOUNDARY = re.compile(r'boundary="?([^";]+)', re.IGNORECASE)
_TEXT_TYPE = re.compile(r"^$|^text/|json|xml|javascript", re.IGNORECASE)


def is_multipart(content_type: str) -> bool:
    return "multipart/" in content_type.lower()


def lacks_files(parameters: list[Fields]) -> bool:
    """Whether the content of an upload is missing, or was too long to keep."""
    values = ((one.get("fileName"), one.get("value")) for one in parameters)
    return any((file_name and not value) or isinstance(value, CutText) for file_name, value in values)


def rebuild_form(parameters: list[Fields], content_type: str, sent_size: int | None) -> tuple[bytes, str]:
    """Return the body, and its type."""
    if not is_multipart(content_type):
        pairs = [(as_text(one.get("name")), as_body_text(one.get("value"))) for one in parameters]
        form = urlencode([(encode_text(name, content_type), encode_text(value, content_type)) for name, value in pairs])
        return form.encode("ascii"), content_type or "application/x-www-form-urlencoded"
    if declared := _BOUNDARY.search(content_type):
        boundary = declared[1]
    else:
        boundary = "flowtap-boundary"
        content_type += f"; boundary={boundary}"
    data = _multipart(parameters, boundary, [_text_of(one) for one in parameters])
    if sent_size and (len(data) > sent_size or lacks_files(parameters)):
        data = _multipart(parameters, boundary, [_binary_of(one) for one in parameters])
    return data, content_type


def _text_of(parameter: Fields) -> bytes:
    return encode_text(as_body_text(parameter.get("value")), as_text(parameter.get("contentType")))


def _binary_of(parameter: Fields) -> bytes:
    """Charles writes a binary part in base64 without saying so. Only the size of the whole gives it away."""
    if _TEXT_TYPE.search(as_text(parameter.get("contentType"))):
        return _text_of(parameter)
    try:
        return as_bytes(parameter.get("value"), "a part")
    except EntryError:
        return _text_of(parameter)


def _multipart(parameters: list[Fields], boundary: str, contents: list[bytes]) -> bytes:
    parts = []
    for one, content in zip(parameters, contents, strict=True):
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{as_text(one.get("name"))}"'
        if file_name := as_text(one.get("fileName")):
            head += f'; filename="{file_name}"'
        if part_type := as_text(one.get("contentType")):
            head += f"\r\nContent-Type: {part_type}"
        parts += [to_bytes(head), b"", content]
    return b"\r\n".join([*parts, to_bytes(f"--{boundary}--"), b""])
