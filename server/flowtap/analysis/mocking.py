"""The rules by which a running tap answers in place of the origin."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, override

from flowtap.analysis.mock_responses import from_file, overridden, recorded_response
from flowtap.analysis.rule_text import split_url_terms
from flowtap.analysis.rules import ListedRule, Rules
from flowtap_store.errors import NotFoundError, UsageError
from flowtap_store.filter.filter import Filter
from flowtap_store.filter.terms import filter_text, term
from flowtap_store.http.answers import call_ids_of
from flowtap_store.http.caching import uncacheable
from flowtap_store.model.actions import Drop, Forward, Respond
from flowtap_store.model.field_path import format_path
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import TOKEN
from flowtap_store.model.json_values import to_json
from flowtap_store.model.sides import Response
from flowtap_store.model.text import storable
from flowtap_store.protocols.endpoints import operation_suffix
from flowtap_store.protocols.graphql import Graphql
from flowtap_store.units import parse_duration

MAX_DELAY_SECONDS = 300
_UNNAMED_QUERY_PATHS = [
    f"request.{part}.{name}"
    for name in ("query", "extensions.persistedQuery.sha256Hash", "documentId", "doc_id", "queryId", "id")
    for part in ("body", "query", "body[0]")
]

type Mock = ListedRule


class Mocks(Rules):
    """Adds, lists and removes mocks."""

    _kind = "mock"

    def add(
        self,
        url: str | None = None,
        *,
        method: str | None = None,
        filter: str | None = None,
        status: int | None = None,
        headers: Mapping[str, Any] | None = None,
        body: Any = None,
        file: str | os.PathLike[str] | None = None,
        flow: int | None = None,
        set: Mapping[str, Any] | None = None,
        remove: Collection[str] = (),
        delay: float | str = 0,
        drop: bool = False,
        times: int | None = None,
    ) -> Mock:
        """Add a rule, and wait until the running taps apply it. The `state` of the result says whether they do.

        A request must match all of `url`, `method` and `filter` that are given. `body` is bytes, text, or a value to
        send as JSON, and `file` is read for each request. `flow` answers with that flow's response, changed by `set`
        and `remove`; without a `url` or a `filter` it also says what to match. A `delay` alone lets the origin
        answer, late.
        """
        if isinstance(delay, str):
            delay = parse_duration(delay, default_unit="s")
        answers = any(given is not None for given in (status, body, file, flow))
        check_effect(answers=answers, has_headers=bool(headers), seconds=delay, drop=drop)
        if file is not None and (body is not None or flow is not None):
            raise UsageError("A file is the mock's body. Give only one of file, body and flow.")
        filter = (filter or "").strip()
        response = Response(status=200)
        call_ids: list[str] = []
        if flow is not None:
            recorded = self._context.store.get(flow)
            self._context.catch_up()
            response = recorded_response(self._context, recorded, set or {}, remove)
            call_ids = call_ids_of(recorded.request)
            masked = self._context.mask(recorded).flow()
            if not url and not filter:
                url = masked.request.origin + (masked.request.path or "/")  # In a glob, a label matches any value.
                method = method or recorded.method
            if not any(
                given.key in ("operation", "rpc", "tool") for given in self._context.store.parse(filter).terms()
            ):
                filter = f"{_same_operation(masked)} {filter}".strip()
        elif set or remove:
            raise UsageError("set and remove change a recorded response. Name its flow too, or give a body instead.")
        if not url and not filter:
            raise UsageError("Give the url as a glob such as https://api.shop.test/cart* or */cart, or give a filter.")
        filter = " ".join([*map(filter_text, url_terms(url, method)), filter])
        if drop:
            return self.add_action(filter, Drop(delay=delay), times)
        if not answers:
            return self.add_action(filter, Forward(delay=delay), times)
        if file is not None:
            file = str(Path(file).resolve())
            response = from_file(file)
        response = overridden(response, status, headers or {}, body)
        if flow is not None and (set or remove or status is not None or body is not None):
            header_paths = [format_path(("headers", name)) for name in headers or {}]
            response = uncacheable(response, [*(set or {}), *header_paths])
        answer = Respond(delay=delay, response=response, source_flow=flow, call_ids=call_ids, file=file)
        return self.add_action(filter, answer, times)

    @override
    def remove(self, id: int | None = None, *, url: str | None = None) -> list[Mock]:
        """Remove the mock with this id, or those with this glob, and wait until the taps have dropped them."""
        if id is not None or not url:
            return super().remove(id)
        mocks = [self._listed(rule) for rule in self.stored() if split_url_terms(rule)[0] == url.strip()]
        if not mocks:
            raise NotFoundError("No mock has that url. List the mocks to see their ids.")
        return self._remove(mocks)


def check_effect(*, answers: bool, has_headers: bool, seconds: float, drop: bool) -> None:
    if not 0 <= seconds <= MAX_DELAY_SECONDS:
        raise UsageError(f"The delay is in seconds, from 0 to {MAX_DELAY_SECONDS}. Write half a second as 0.5.")
    if drop and (answers or has_headers):
        raise UsageError("A dropped connection has no response. Give either drop, or status, headers, body and flow.")
    if has_headers and not answers:
        raise UsageError(
            "Headers alone would answer with an empty 200. To change a header of the real response, use rewrite with "
            "set response.headers.NAME. To answer in the origin's place, give a status or a body too."
        )
    if not (answers or drop or seconds):
        raise UsageError("Say what the mock does: give a status, a body, a flow, a delay or drop.")


def url_terms(url: str | None, method: str | None) -> list[Filter]:
    terms: list[Filter] = []
    if url:
        terms.append(term("glob", storable(url.strip())))
    method = (method or "").strip().upper()
    if method in ("", "*", "ANY"):
        return terms
    if not TOKEN.fullmatch(method) or "|" in method or method == "CONNECT":
        raise UsageError("Give one method, such as GET or POST, or leave it out to match any.")
    return [*terms, term("method", method)]


def _same_operation(flow: Flow) -> str:
    """Return the term that tells a flow's operation from the others at its URL, if that URL has several.

    `operation:` would also match a batch that has the operation among others.
    """
    if operation_suffix(flow.request.path, flow.operation):
        return _has_value("operation", flow.operation)
    if flow.operation or not isinstance(flow.protocol, Graphql):
        return ""
    for path in _UNNAMED_QUERY_PATHS:
        with suppress(NotFoundError):
            return _has_value(path, flow[path])
    return _has_value("operation", None)


def _has_value(path: str, value: Any) -> str:
    if isinstance(value, str) and re.fullmatch(r"[\w ,./:-]+", value):
        return f"json:{path}=='{value}'"
    literal = to_json(value, ascii_only=True).replace("`", "\\u0060")
    return f"json:{path}==`{literal}`"
