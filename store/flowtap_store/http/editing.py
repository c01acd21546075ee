"""Applying edits to a request or a response. No edit can change where a request goes."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from flowtap_store.codecs.form import edit_urlencoded
from flowtap_store.errors import RefusedError
from flowtap_store.http.body_editing import edit_body
from flowtap_store.http.header_editing import edit_cookies, edit_headers
from flowtap_store.model.body import Body
from flowtap_store.model.content import Content
from flowtap_store.model.edit import Edit
from flowtap_store.model.field_path import parts_of
from flowtap_store.model.headers import TOKEN
from flowtap_store.model.json_values import Path
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import to_bytes, to_text
from flowtap_store.model.url import split_url
from flowtap_store.model.view import SIDE_FIELDS

_UNFIT_FOR_TARGET = re.compile(r"[^!-~]|#")


def edit_request(request: Request, edits: list[Edit]) -> Request:
    return _edit_side(request, edits, _edit_request_head)


def edit_response(response: Response, edits: list[Edit]) -> Response:
    return _edit_side(response, edits, _edit_response_head)


def _edit_side[S: (Request, Response)](side: S, edits: list[Edit], edit_head: Callable[[S, Edit], S]) -> S:
    edits = _with_texts_as_wholes(side, edits)
    edited = side
    for edit in edits:
        if edit.part != "body":
            edited = edit_head(edited, edit)
    # The body is read under the recorded headers, which are the ones that describe it.
    return edited.with_body(edit_body(side, [edit for edit in edits if edit.part == "body"]).body)


def _with_texts_as_wholes(side: Request | Response, edits: list[Edit]) -> list[Edit]:
    """Turn the edits that reach into a text, such as JSON in a string, into edits that set the whole text."""
    texts: dict[Path, str] = {}
    rewritten = []
    for edit in edits:
        root = SIDE_FIELDS[str(edit.path[0])][edit.part](side) if edit.steps else None
        found = _first_text_on_path(root, edit)
        if not found:
            rewritten.append(edit)
            continue
        path, recorded_text = found
        texts[path] = _edit_text(texts.get(path, recorded_text), replace(edit, start=len(path)))
        rewritten.append(Edit(path, edit.written, texts[path]))
    return rewritten


def _first_text_on_path(value: Any, edit: Edit) -> tuple[Path, str] | None:
    """Find the text with parts that the edit's path goes into, if there is one."""
    for depth, step in enumerate(edit.steps, edit.start):
        if isinstance(value, str):
            is_whole_body = depth == edit.start and edit.part == "body"
            return None if is_whole_body or parts_of(value) is None else (edit.path[:depth], value)
        try:
            value = value[step]
        except (LookupError, TypeError):
            return None
    return None


def _edit_text(text: str, edit: Edit) -> str:
    if text.startswith("/"):
        if len(edit.steps) > 1:
            raise edit.rejected("a segment of a path has no fields.")
        segment = quote(to_bytes(edit.text), safe="%:@,=+") if edit.part == "path" else edit.text
        return "/".join(replace(edit, value=segment).applied_to(text.split("/")))
    content = Content(Body(to_bytes(text)))
    inner = _first_text_on_path(content.value, edit)
    if inner:
        path, inner_text = inner
        edit = Edit(path, edit.written, _edit_text(inner_text, replace(edit, start=len(path))), start=edit.start)
    return to_text(content.codec.edit(content, edit))


def _edit_response_head(response: Response, edit: Edit) -> Response:
    if edit.part == "headers":
        return replace(response, headers=edit_headers(response.headers, edit))
    if not re.fullmatch(r"[2-5][0-9][0-9]", _whole_value(edit)):
        raise edit.rejected("a status is a number from 200 to 599.")
    return replace(response, status=int(edit.text), reason="")


def _edit_request_head(request: Request, edit: Edit) -> Request:
    if edit.part == "host" or edit.path[1:3] in (("headers", "host"), ("headers", ":authority")):
        raise _other_origin(request)
    match edit.part:
        case "headers":
            return replace(request, headers=edit_headers(request.headers, edit))
        case "cookies":
            return replace(request, headers=edit_cookies(request.headers, edit))
        case "method":
            method = _whole_value(edit).upper()
            if not TOKEN.fullmatch(method) or method == "CONNECT":
                raise edit.rejected("give a method such as GET or POST.")
            return replace(request, method=method)
        case "query":
            is_cleared = edit.removes and not edit.steps
            query = "" if is_cleared else edit_urlencoded(request.query_string or "", edit)
            return _with_target(request, request.path, query or None)
        case "path":
            path = _whole_value(edit)
            if not path.startswith("/") or "?" in path:
                raise edit.rejected("a path starts with / and has no query. Set request.query.NAME for that.")
            return _with_target(request, _escaped(path), request.query_string)
        case _:
            wanted = replace(request, url=_whole_value(edit))
            if wanted.origin != request.origin or split_url(wanted.url)["userinfo"] is not None:
                raise _other_origin(request)
            return _with_target(request, _escaped(wanted.path), wanted.query_string and _escaped(wanted.query_string))


def _whole_value(edit: Edit) -> str:
    if edit.removes or edit.steps:
        raise edit.rejected("it can only be set, and only as a whole.")
    return edit.text


def _escaped(text: str) -> str:
    return _UNFIT_FOR_TARGET.sub(lambda match: quote(to_bytes(match[0])), text)


def _with_target(request: Request, path: str, query: str | None) -> Request:
    origin = request.url[: split_url(request.url).start("path")]
    return replace(request, url=origin + path + ("" if query is None else f"?{query}"))


def _other_origin(request: Request) -> RefusedError:
    return RefusedError(
        f"A replay goes only to the flow's own origin, {request.origin}, so its scheme, host and port cannot be "
        "changed. Replay a flow of the other origin instead."
    )
