"""The arguments that the analysis tools share, and the filter that they stand for."""

import inspect
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from flowtap.tools.compat.charles_mcp.priority import CLASS_NAMES, TIERS, ClassName, Tier
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import EVERYTHING, Filter, TermValue
from flowtap_store.filter.name_resolver import NameResolver
from flowtap_store.filter.terms import term
from flowtap_store.model.expression import parse_expression

Preset = Literal["api_focus", "errors_only", "all_http", "page_bootstrap"]
ScanLimit = Annotated[int | None, Field(ge=1, description="Look at only the first so many. Default: all")]
JsonQuery = Annotated[str, Field(description="JMESPath over the body")]

_HIDDEN_CLASSES: tuple[ClassName, ...] = ("static_asset", "font", "media", "connect_tunnel")


class Criterion(NamedTuple):
    """One argument as a filter, with the field and the reason that a result names for a match."""

    field: str
    reason: str
    filter: Filter


@dataclass(frozen=True, kw_only=True)
class Criteria:
    preset: Preset = "api_focus"
    host_contains: str = ""
    path_contains: str = ""
    method_in: list[str] | None = None
    status_in: list[Annotated[int, Field(ge=0)]] | None = None
    resource_class_in: list[ClassName] | None = None
    min_priority_score: int | None = None
    request_header_name: str = ""
    request_header_value_contains: str = ""
    response_header_name: str = ""
    response_header_value_contains: str = ""
    request_content_type: str = ""
    response_content_type: str = ""
    request_body_contains: str = ""
    response_body_contains: str = ""
    request_json_query: JsonQuery = ""
    response_json_query: JsonQuery = ""
    max_preview_chars: Annotated[int, Field(ge=32, le=4096)] = 128
    max_headers_per_side: Annotated[int, Field(ge=1, le=32)] = 6
    scan_limit: ScanLimit = None

    @property
    def hidden_classes(self) -> tuple[ClassName, ...]:
        if self.preset == "all_http":
            return ()
        return _HIDDEN_CLASSES

    @property
    def tiers(self) -> list[Tier]:
        """The tiers that reach `min_priority_score`."""
        return [tier for tier in TIERS if tier.score >= (self.min_priority_score or 0)]

    @property
    def json_queries(self) -> dict[str, str]:
        """The JSON queries by side, as expressions over the whole flow."""
        queries = {"request": self.request_json_query, "response": self.response_json_query}
        return {side: f"{side}.body | ({query})" for side, query in queries.items() if query}

    def filter(self, names: NameResolver) -> Filter:
        """Combine everything but `min_priority_score`, which `tiers` stands for."""
        combined = EVERYTHING
        if self.hidden_classes:
            combined = ~_in_classes(self.hidden_classes)
        for criterion in self.given(names):
            combined &= criterion.filter
        return combined

    def given(self, names: NameResolver) -> list[Criterion]:
        """Return a criterion for each argument that was given."""
        return [*self._on_request_line(names), *self._on_outcome(), *self._on_headers(names), *self._on_bodies(names)]

    def _on_request_line(self, names: NameResolver) -> Iterator[Criterion]:
        for key, text in (("host", self.host_contains), ("path", self.path_contains)):
            if text:
                yield Criterion(key, f"{key} contains `{text[:80]}`", term(key, text, names=names))
        if self.method_in:
            yield Criterion("method", "method is listed", term("method", *self.method_in))

    def _on_outcome(self) -> Iterator[Criterion]:
        if self.status_in:
            yield Criterion("response_status", "status is listed", term("status", *map(str, self.status_in)))
        if self.preset == "errors_only":
            yield Criterion("error", "it failed", attributes.FAILED.is_true())
        if self.resource_class_in:
            yield Criterion("resource_class", "resource class is listed", _in_classes(self.resource_class_in))
        if self.min_priority_score is not None:
            yield Criterion("priority_score", f"priority is at least {self.min_priority_score}", EVERYTHING)

    def _on_headers(self, names: NameResolver) -> Iterator[Criterion]:
        for side, name, value in (
            ("request", self.request_header_name, self.request_header_value_contains),
            ("response", self.response_header_name, self.response_header_value_contains),
        ):
            if name or value:
                has_header = _has_header(side, name, names.resolve_labels(value))
                yield Criterion(f"{side}.headers", f"a {side} header matches", has_header)
        if self.request_content_type:
            has_type = _has_header("request", "content-type", self.request_content_type)
            yield Criterion("request.content_type", "request content type matches", has_type)
        if self.response_content_type:
            has_type = term("type", self.response_content_type)
            yield Criterion("response.content_type", "response content type matches", has_type)

    def _on_bodies(self, names: NameResolver) -> Iterator[Criterion]:
        for side, text in (("request", self.request_body_contains), ("response", self.response_body_contains)):
            if text:
                has_text = _body_contains(side, names.resolve_labels(text))
                yield Criterion(f"{side}.body", f"{side} body has the text", has_text)
        for query in (self.request_json_query, self.response_json_query):
            if query:
                parse_expression(query)  # It must be valid alone, and not only between our brackets.
        for side, expression in self.json_queries.items():
            holds = f"contains(['object', 'array'], type({side}.body)) && ({expression})"
            yield Criterion(f"{side}.body.json", f"{side} JSON query holds", term("json", holds, names=names))


def with_criteria(function: Callable[..., str]) -> Callable[..., str]:
    """Offer the fields of a tool's `criteria` as arguments of their own."""
    criteria_parameters = inspect.signature(Criteria).parameters

    @wraps(function)
    def wrapper(state: Any, **arguments: Any) -> str:
        fields = {name: arguments.pop(name) for name in criteria_parameters if name in arguments}
        return function(state, criteria=Criteria(**fields), **arguments)

    signature = inspect.signature(function)
    parameters = [parameter for name, parameter in signature.parameters.items() if name != "criteria"]
    parameters += criteria_parameters.values()
    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return wrapper


def _has_header(side: str, name: str, value: str) -> Filter:
    """Match a header whose value contains `value`. An empty `name` stands for any header."""
    name_pattern = re.escape(name) or ".+?"
    return term(f"{side}.header", TermValue(f"^{name_pattern}: .*{re.escape(value)}", is_regex=True))


def _body_contains(side: str, text: str) -> Filter:
    """Match text in a body. Previews show JSON without spaces, so a piece of JSON matches with any spacing."""
    values = [TermValue(text)]
    if '":' in text or '","' in text:
        pieces = [re.escape(piece) for piece in re.split(r"([][{}:,])", text) if piece]
        values.append(TermValue(r"\s*".join(pieces), is_regex=True))
    return term(f"{side}.body", *values)


def _in_classes(class_names: Collection[ClassName]) -> Filter:
    our_classes = [str(ours) for ours, theirs in CLASS_NAMES.items() if theirs in class_names]
    return attributes.RESOURCE_CLASS.one_of(*our_classes)
