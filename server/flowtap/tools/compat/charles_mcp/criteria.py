"""The arguments that the analysis tools share, and the filter that they stand for."""

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from flowtap.tools.compat.charles_mcp.priority import CLASS_NAMES, TIERS, ClassName, Tier
from flowtap.tools.compat.id_ranges import NOTHING
from flowtap_store.errors import UsageError
from flowtap_store.filter.parser import quote
from flowtap_store.model.expression import parse_expression
from flowtap_store.secrets.vault import Vault

Preset = Literal["api_focus", "errors_only", "all_http", "page_bootstrap"]
ScanLimit = Annotated[int | None, Field(ge=1, description="Look at only the first so many. Default: all")]
JsonQuery = Annotated[str, Field(description="JMESPath over the body")]

_NOISE: tuple[ClassName, ...] = ("static_asset", "font", "media", "connect_tunnel")


class Condition(NamedTuple):
    field: str
    reason: str
    term: str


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
    def hidden(self) -> tuple[ClassName, ...]:
        return () if self.preset == "all_http" else _NOISE

    @property
    def tiers(self) -> list[Tier]:
        return [tier for tier in TIERS if tier.score >= (self.min_priority_score or 0)]

    @property
    def json_queries(self) -> dict[str, str]:
        """By side, as expressions over the whole flow."""
        queries = {"request": self.request_json_query, "response": self.response_json_query}
        return {side: f"{side}.body | ({query})" for side, query in queries.items() if query}

    def filter(self, vault: Vault) -> str:
        """All but `min_priority_score`, for which there are the `tiers`."""
        preset = [f"-{_of_classes(self.hidden)}"] if self.hidden else []
        return " ".join([*preset, *(condition.term for condition in self.conditions(vault))])

    def conditions(self, vault: Vault) -> list[Condition]:
        return [*self._on_routing(), *self._on_headers(vault), *self._on_bodies(vault)]

    def _on_routing(self) -> Iterator[Condition]:
        for name, text in (("host", self.host_contains), ("path", self.path_contains)):
            if text:
                yield Condition(name, f"{name} contains `{text[:80]}`", f"{name}:{quote(text)}")
        if self.method_in:
            yield Condition("method", "method is listed", f"method:{','.join(map(quote, self.method_in))}")
        if self.status_in:
            yield Condition("response_status", "status is listed", f"status:{','.join(map(str, self.status_in))}")
        if self.preset == "errors_only":
            yield Condition("error", "it failed", "is:error")
        if self.resource_class_in:
            yield Condition("resource_class", "resource class is listed", _of_classes(tuple(self.resource_class_in)))
        if self.min_priority_score is not None:
            yield Condition("priority_score", f"priority is at least {self.min_priority_score}", "")

    def _on_headers(self, vault: Vault) -> Iterator[Condition]:
        for side, name, value in (
            ("request", self.request_header_name, self.request_header_value_contains),
            ("response", self.response_header_name, self.response_header_value_contains),
        ):
            if name or value:
                term = _header_term(side, name, vault.resolve(value))
                yield Condition(f"{side}.headers", f"a {side} header matches", term)
        if self.request_content_type:
            term = _header_term("request", "content-type", self.request_content_type)
            yield Condition("request.content_type", "request content type matches", term)
        if self.response_content_type:
            term = f"type:{quote(self.response_content_type)}"
            yield Condition("response.content_type", "response content type matches", term)

    def _on_bodies(self, vault: Vault) -> Iterator[Condition]:
        for side, text in (("request", self.request_body_contains), ("response", self.response_body_contains)):
            if text:
                yield Condition(f"{side}.body", f"{side} body has the text", _body_term(side, vault.resolve(text)))
        for query in filter(None, (self.request_json_query, self.response_json_query)):
            parse_expression(query)  # It must be valid alone, and not only between our brackets.
        for side, expression in self.json_queries.items():
            holds = f"contains(['object', 'array'], type({side}.body)) && ({expression})"
            yield Condition(f"{side}.body.json", f"{side} JSON query holds", f"json:{quote(holds)}")


def with_criteria(function: Callable[..., str]) -> Callable[..., str]:
    """Offer the fields of a tool's `criteria` as arguments of their own."""
    shared = inspect.signature(Criteria).parameters

    @wraps(function)
    def flattened(subject: Any, **arguments: Any) -> str:
        criteria = Criteria(**{name: arguments.pop(name) for name in shared if name in arguments})
        return function(subject, criteria=criteria, **arguments)

    signature = inspect.signature(function)
    own = [parameter for name, parameter in signature.parameters.items() if name != "criteria"]
    flattened.__signature__ = signature.replace(parameters=[*own, *shared.values()])  # type: ignore[attr-defined]
    return flattened


def regex_value(pattern: str) -> str:
    """Write a regex as one value of a filter."""
    if (len(pattern) - len(pattern.rstrip("\\"))) % 2:
        raise UsageError("The regex ends in a lone backslash. Double it, or remove it.")
    escaped = re.sub(r'(\\.)|"', lambda found: found[1] or '\\"', pattern, flags=re.DOTALL)
    return f'~"{escaped}"'


def _header_term(side: str, name: str, value: str) -> str:
    return f"{side}.header:" + regex_value(f"^{re.escape(name) or '.+?'}: .*{re.escape(value)}")


def _body_term(side: str, text: str) -> str:
    """Previews show JSON without its spaces, and a piece of one must find the body that has them."""
    values = [quote(text)]
    if '":' in text or '","' in text:
        pieces = filter(None, re.split(r"([][{}:,])", text))
        values.append(regex_value(r"\s*".join(map(re.escape, pieces))))
    return f"{side}.body:{','.join(values)}"


def _of_classes(names: tuple[ClassName, ...]) -> str:
    ours = [kind for kind, name in CLASS_NAMES.items() if name in names]
    return f"class:{','.join(ours)}" if ours else NOTHING
