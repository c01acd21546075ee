"""The action that edits fields. Each path is applied by itself: one that cannot be is left out, with the reason."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

from mitmproxy import http
from mitmproxy.net.http.status_codes import RESPONSES

from flowtap_addon.convert import mitmproxy_headers
from flowtap_addon.rules.marks import keep_originals
from flowtap_store.errors import FlowtapError, RefusedError
from flowtap_store.http.editing import edit_request, edit_response
from flowtap_store.model.actions import EditAction, is_body_path
from flowtap_store.model.body import EMPTY_BODY, Body
from flowtap_store.model.content import Content, SideName
from flowtap_store.model.edit import Edit, read_edits
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import FRAMING, Headers
from flowtap_store.model.originals import Originals
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import to_bytes
from flowtap_store.secrets.label_edits import check_still_masked, not_carried_error, secrets_behind, with_secrets
from flowtap_store.secrets.masking import Mask
from flowtap_store.secrets.vault import Vault

_STATUSES_WITHOUT_BODY = (204, 304)
_MESSAGE_PATH = "messages[*].data"
_BODY_PATH = "response.body"

type PlacedSecrets = list[tuple[list[Edit], dict[str, str]]]
"""The edits with labels that were applied, each with the secret behind each label."""


@dataclass
class Edited:
    flow: Flow
    paths: list[str] = field(default_factory=list)
    """Those that were applied, as they were written."""
    problems: list[str] = field(default_factory=list)
    """Why the others were not. It is masked."""


@dataclass(frozen=True)
class Editor:
    """Applies one rule's edits to immutable flows. It may wait for a decoder, so keep it off the event loop."""

    action: EditAction
    vault: Vault
    origin: str
    """Where the request goes, or went."""
    placed_secrets: PlacedSecrets
    """Shared by all that edit one side or message, since a later edit could unmask what an earlier one set."""

    def edit_side(self, flow: Flow, side: SideName, why_no_body: str | None) -> Edited:
        """Edit the request or the response. `why_no_body` says why its body is not at hand, if it is not."""
        result = Edited(flow)
        paths = self.action.paths_in(side)
        why_no_body = why_no_body or _why_bodiless(flow, side)
        if why_no_body:
            result.problems += [f"Cannot edit {path}: {why_no_body}." for path in paths if is_body_path(path)]
            paths = [path for path in paths if not is_body_path(path)]

        def apply(flow: Flow, edits: list[Edit]) -> Flow:
            if side == "request":
                return replace(flow, request=_edited_request(flow, edits))
            return replace(flow, response=_edited_response(flow, edits))

        self._apply_each(result, side, {path: path for path in paths}, lambda flow: flow.view, apply)
        return result

    def edit_message(self, flow: Flow) -> Edited:
        """Edit the flow's only frame. The editing code knows only sides, so it is given the frame as a response."""

        def view_of(flow: Flow) -> dict[str, Any]:
            return {"response": {"body": flow.messages[0].data}}

        def apply(flow: Flow, edits: list[Edit]) -> Flow:
            [message] = flow.messages
            frame = _Frame(status=None, body=message.body).with_context(message.context)
            return replace(flow, frames=(replace(message, body=edit_response(frame, edits).body),))

        result = Edited(flow)
        paths = {path.replace(_MESSAGE_PATH, _BODY_PATH, 1): path for path in self.action.paths_in("messages")}
        self._apply_each(result, "response", paths, view_of, apply)
        result.problems = [problem.replace(_BODY_PATH, _MESSAGE_PATH) for problem in result.problems]
        return result

    def _apply_each(
        self,
        result: Edited,
        side: SideName,
        paths: dict[str, str],
        view_of: Callable[[Flow], dict[str, Any]],
        apply: Callable[[Flow, list[Edit]], Flow],
    ) -> None:
        """Apply the edits, path by path. `paths` has each path within `side`, and that path as the action has it."""
        if not paths:
            return
        view = view_of(result.flow)
        edits = []
        removals = []
        for path, written in paths.items():
            with self._noting_problem(result):
                if written in self.action.set:
                    edits += read_edits(side, view, {path: self.action.set[written]}, ())
                elif read_edits(side, view, {}, [path]):
                    removals.append(path)
        edits += read_edits(side, view, {}, removals)  # Together, so that each index means what it does in the view.
        for path, group in groupby(edits, lambda edit: edit.written):
            with self._noting_problem(result):
                result.flow = self._apply_with_secrets(result.flow, list(group), view_of, apply)
                result.paths.append(paths[path])

    def _apply_with_secrets(
        self,
        flow: Flow,
        edits: list[Edit],
        view_of: Callable[[Flow], dict[str, Any]],
        apply: Callable[[Flow, list[Edit]], Flow],
    ) -> Flow:
        secrets = secrets_behind(self.vault, [edits[0].value])
        for label in secrets:
            if self.origin not in self.action.label_origins.get(label, ()):
                raise not_carried_error(label, self.origin)
        edited = apply(flow, [with_secrets(edit, secrets) for edit in edits])
        placed = list(self.placed_secrets)
        if secrets:
            placed.append((edits, secrets))
        if placed:
            masked_view = view_of(Mask(self.vault, edited).flow())
            for label_edits, label_secrets in placed:
                check_still_masked(masked_view, label_edits, label_secrets)
        self.placed_secrets[:] = placed
        return edited

    @contextmanager
    def _noting_problem(self, result: Edited) -> Iterator[None]:
        try:
            yield
        except FlowtapError as error:
            result.problems.append(Mask(self.vault, result.flow).text(str(error)))


class _Frame(Response):
    @cached_property
    def content(self) -> Content:
        return Content(self.body, context=self.context, is_frame=True)


def needs_body(action: EditAction, flow: Flow, side: SideName) -> bool:
    """Whether a side must be held for the edits. A status that has no body changes the framing too."""
    if action.edits_body(side):
        return True
    if side == "request" or "response.status" not in action.set:
        return False
    statuses = {str(flow.status), str(action.set["response.status"])}
    return not statuses.isdisjoint(map(str, _STATUSES_WITHOUT_BODY))


def _why_bodiless(flow: Flow, side: SideName) -> str | None:
    if side == "response" and (flow.method == "HEAD" or flow.status in (101, 304)):
        return f"a {flow.status} response to {flow.method[:20]} has no body"
    return None


def _check_has_fields(flow: Flow, side: SideName, edit: Edit) -> None:
    """Keep a field from becoming a whole new body, as it would in a CORS preflight. An empty protobuf has fields."""
    if edit.part == "body" and edit.steps and flow.sides[side].content.is_empty and not flow.message_types:
        raise edit.rejected(f"the {side} has no body.")


def _edited_request(flow: Flow, edits: list[Edit]) -> Request:
    _check_has_fields(flow, "request", edits[0])
    edited = edit_request(flow.request, edits)
    if (edited.method == "HEAD") != (flow.method == "HEAD"):
        raise RefusedError("Cannot change the method to or from HEAD: the client could not read the response.")
    return edited


def _edited_response(flow: Flow, edits: list[Edit]) -> Response:
    assert flow.response, "it has arrived"
    _check_has_fields(flow, "response", edits[0])
    edited = edit_response(flow.response, edits)
    if edits[0].part == "trailers" and flow.request.version != "HTTP/2":
        raise edits[0].rejected("the tap sends trailers only over HTTP/2.")
    if edited.status == flow.status:
        return replace(edited, reason=edited.reason or flow.response.reason)
    if flow.status == 101:
        raise edits[0].rejected("the origin has switched protocols already. Mock the handshake instead.")
    if edited.status in _STATUSES_WITHOUT_BODY and not edited.body.is_recorded:
        raise edits[0].rejected("that status has no body, and this body streams.")
    if edited.status in _STATUSES_WITHOUT_BODY:
        return edited.with_body(EMPTY_BODY)
    return edited


def write_back(flow: http.HTTPFlow, before: Flow, after: Flow) -> None:
    """Put what was edited into mitmproxy's flow, and keep the original beside it."""
    if after.sides == before.sides:
        return
    keep_originals(flow, after.with_original(before.original or before).originals or Originals())
    if after.request != before.request:
        _write_request(flow.request, before.request, after.request)
    if flow.response and before.response and after.response and after.response != before.response:
        _write_response(flow.response, before.response, after.response)


def _write_request(message: http.Request, before: Request, after: Request) -> None:
    if after.origin != before.origin:
        message.scheme = after.scheme
        message.data.host = after.host
        message.data.port = after.port or 0
        if message.authority:
            message.authority = after.authority
    if after.target != before.target:
        message.data.path = to_bytes(after.target)
    message.data.method = to_bytes(after.method)
    _write_headers(message, after)
    if after.body != before.body:
        _write_body(message, after.body)


def _write_response(message: http.Response, before: Response, after: Response) -> None:
    _write_headers(message, after)
    if after.status and (after.status, after.reason) != (before.status, before.reason):
        message.status_code = after.status
        message.reason = after.reason or RESPONSES.get(after.status, "")
    if after.trailers != before.trailers:
        message.trailers = mitmproxy_headers(Headers((name.lower(), value) for name, value in after.trailers)) or None
    if message.raw_content is None:
        return
    if after.status in _STATUSES_WITHOUT_BODY and (after.status != before.status or after.body != before.body):
        message.raw_content = b""
        for name in FRAMING:
            message.headers.pop(name, None)
    elif after.body != before.body or (before.status in _STATUSES_WITHOUT_BODY and after.status != before.status):
        _write_body(message, after.body)


def _write_headers(message: http.Message, side: Request | Response) -> None:
    message.headers = mitmproxy_headers(side.headers)
    if not message.http_version.startswith("HTTP/1"):
        message.headers.fields = tuple((name.lower(), value) for name, value in message.headers.fields)


def _write_body(message: http.Message, body: Body) -> None:
    message.raw_content = body.data
    is_framed_otherwise = "transfer-encoding" in message.headers or not message.http_version.startswith("HTTP/1")
    if "content-length" in message.headers or not is_framed_otherwise:
        message.headers["Content-Length"] = str(len(body.data))
