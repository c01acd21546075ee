"""charles-mcp's resource classes and priority scores: of one flow, and as filters.

A score follows from a few traits, so the flows fall into tiers that filters can select. Asking for the best tiers
first finds the top rows without reading the others.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from flowtap_store.filter import attributes
from flowtap_store.filter.filter import Filter, TermValue
from flowtap_store.filter.terms import term
from flowtap_store.model.flow import Flow
from flowtap_store.protocols.resource_class import ResourceClass, resource_class

ClassName = Literal[
    "api_candidate", "document", "script", "static_asset", "font", "media", "connect_tunnel", "control", "unknown"
]

CLASS_NAMES: dict[str, ClassName] = {
    ResourceClass.API: "api_candidate",
    ResourceClass.DOCUMENT: "document",
    ResourceClass.SCRIPT: "script",
    ResourceClass.STYLE: "static_asset",
    ResourceClass.IMAGE: "static_asset",
    ResourceClass.FONT: "font",
    ResourceClass.MEDIA: "media",
    ResourceClass.TUNNEL: "connect_tunnel",
    ResourceClass.OTHER: "unknown",
}
"""charles-mcp's name for each of our classes."""

_FIXED_SCORES = {"document": 40, "script": 35, "style": 5, "image": 5, "font": 5, "media": 5, "tunnel": 0}
_BASE_SCORE = 20
"""The flows of the other classes start with this, and get the points of their traits."""

_FAILED = attributes.FAILED.is_true()
_RECEIVES_JSON = term("type", "application/json")
_SENDS_JSON = term("request.header", TermValue("^content-type:.*application/json", is_regex=True))
_HAS_API_PATH = term("path", "/api/", "/graphql", "/rpc", "/auth", "/login", "/token", "/session")
_WRITES = term("method", "POST", "PUT", "PATCH", "DELETE")


@dataclass(frozen=True)
class _Trait:
    name: str
    points: int
    cases: tuple[Filter, ...]
    """A flow has the trait if it matches one of these. They are apart so that SQL alone can answer the first."""


_ERROR_TRAIT = _Trait("error_status", 20, (_FAILED,))
_TRAITS = (
    _Trait("json_content_type", 40, (_RECEIVES_JSON, _SENDS_JSON)),
    _Trait("api_path_hint", 25, (_HAS_API_PATH,)),
    _Trait("mutating_method", 15, (_WRITES,)),
    _ERROR_TRAIT,
)


class Priority(NamedTuple):
    score: int
    reasons: list[str]


class Tier(NamedTuple):
    score: int
    failed: bool
    filter: Filter

    @property
    def rank(self) -> tuple[int, bool]:
        return self.score, self.failed


def class_name(flow: Flow) -> ClassName:
    return CLASS_NAMES[resource_class(flow)]


def priority_of(flow: Flow) -> Priority:
    fixed_score = _FIXED_SCORES.get(resource_class(flow))
    if fixed_score is not None:
        return Priority(fixed_score, [])
    score = _BASE_SCORE
    reasons = []
    for trait in _TRAITS:
        if any(case.matches(flow) for case in trait.cases):
            score += trait.points
            reasons.append(trait.name)
    return Priority(score, reasons)


def _split(tiers: list[Tier], trait: _Trait) -> list[Tier]:
    """Split each tier into one for each case of the trait, and one for the flows without the trait."""
    parts = []
    for tier in tiers:
        rest = tier.filter
        for case in trait.cases:
            parts.append(Tier(tier.score + trait.points, tier.failed or trait is _ERROR_TRAIT, rest & case))
            rest &= ~case
        parts.append(Tier(tier.score, tier.failed, rest))
    return parts


def _all_tiers() -> list[Tier]:
    tiers = [Tier(_BASE_SCORE, False, term("class", "api", "other"))]
    for trait in _TRAITS:
        tiers = _split(tiers, trait)
    for name, score in _FIXED_SCORES.items():
        tiers.append(Tier(score, True, term("class", name) & _FAILED))
        tiers.append(Tier(score, False, term("class", name) & ~_FAILED))
    return sorted(tiers, key=lambda tier: tier.rank, reverse=True)


TIERS = _all_tiers()
"""The best first. Every flow is in exactly one."""
