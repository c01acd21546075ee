"""Applying edits to a request or a response. No edit can change where a request goes."""

import re
from dataclasses import replace
from urllib.parse import quote

from flowtap_store.errors import RefusedError
from flowtap_store.http.body_editing import edit_body
from flowtap_store.http.header_editing import TOKEN, edit_cookies, edit_headers, edit_urlencoded
from flowtap_store.model.edit import Edit
from flowtap_store.model.sides import Request, Response, split_url, to_bytes

_UNFIT_FOR_TARGET = re.compile(r"[^!-~]|#")


def edit_request(request: Request, edits: list[Edit]) -> Request:
    edited = request
    for edit in edits:
        if edit.part != "body":
            edited = _edit_head(edited, edit)
    return _with_body(request, edited, edits)


def edit_response(response: Response, edits: list[Edit]) -> Response:
    edited = response
    for edit in edits:
        if edit.part == "headers":
            edited = replace(edited, headers=edit_headers(edited.headers, edit))
        elif edit.part == "status":
            if not re.fullmatch(r"[2-5][0-9][0-9]", _whole_value(edit)):
                raise edit.rejected("a status is a number from 200 to 599.")
            edited = replace(edited, status=int(edit.text), reason="")
    return _with_body(response, edited, edits)


def _with_body[S: (Request, Response)](recorded: S, edited: S, edits: list[Edit]) -> S:
    """The body is read under the recorded headers, which are the ones that describe it."""
    return replace(edited, body=edit_body(recorded, [edit for edit in edits if edit.part == "body"]).body)


def _edit_head(request: Request, edit: Edit) -> Request:
    if edit.part == "host" or edit.path[1:3] in (("headers", "host"), ("headers", ":authority")):
        raise _other_origin(request)
    match edit.part:
        case "headers":
            return replace(request, headers=edit_headers(request.headers, edit))
        case "cookies":
            return replace(request, headers=edit_cookies(request.headers, edit))
        case "method":
            if not TOKEN.fullmatch(method := _whole_value(edit).upper()) or method == "CONNECT":
                raise edit.rejected("give a method such as GET or POST.")
            return replace(request, method=method)
        case "query":
            is_cleared = edit.removes and not edit.steps
            query = "" if is_cleared else edit_urlencoded(request.query_string or "", edit)
            return _aimed_at(request, request.path, query or None)
        case "path":
            if not (path := _whole_value(edit)).startswith("/") or "?" in path:
                raise edit.rejected("a path starts with / and has no query. Set request.query.NAME for that.")
            return _aimed_at(request, _escaped(path), request.query_string)
        case _:
            wanted = replace(request, url=_whole_value(edit))
            if wanted.origin != request.origin or split_url(wanted.url)["userinfo"] is not None:
                raise _other_origin(request)
            return _aimed_at(request, _escaped(wanted.path), wanted.query_string and _escaped(wanted.query_string))


def _whole_value(edit: Edit) -> str:
    if edit.removes or edit.steps:
        raise edit.rejected("it can only be set, and only as a whole.")
    return edit.text


def _escaped(text: str) -> str:
    return _UNFIT_FOR_TARGET.sub(lambda match: quote(to_bytes(match[0])), text)


def _aimed_at(request: Request, path: str, query: str | None) -> Request:
    origin = request.url[: split_url(request.url).start("path")]
    return replace(request, url=origin + path + ("" if query is None else f"?{query}"))


def _other_origin(request: Request) -> RefusedError:
    return RefusedError(
        f"A replay goes only to the flow's own origin, {request.origin}, so its scheme, host and port cannot be "
        "changed. Replay a flow of the other origin instead."
    )
