"""charles-mcp's resource classes and priority scores: of one flow, and as filters.

A score follows from a few traits, so the flows fall into tiers that filters can name. Asking for the best tiers
first finds the top rows without reading the others.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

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

_FIXED_SCORES = {"document": 40, "script": 35, "style": 5, "image": 5, "font": 5, "media": 5, "tunnel": 0}
_BASE_SCORE = 20
_JSON = "application/json"
_SENDS_JSON = f"request.header:~^content-type:.*{_JSON}"
_API_PATHS = ("/api/", "/graphql", "/rpc", "/auth", "/login", "/token", "/session")
_WRITES = ("POST", "PUT", "PATCH", "DELETE")


@dataclass(frozen=True)
class _Trait:
    points: int
    holds: Callable[[Flow], bool]
    present: tuple[str, ...]
    """Filters that do not overlap."""
    absent: str


def _trait(points: int, holds: Callable[[Flow], bool], term: str) -> _Trait:
    return _Trait(points, holds, (term,), f"-{term}")


_TRAITS = {
    "json_content_type": _Trait(
        40,
        lambda flow: any(_JSON in side.media_type for side in flow.sides.values()),
        (f"type:{_JSON}", f"-type:{_JSON} {_SENDS_JSON}"),
        f"-type:{_JSON} -{_SENDS_JSON}",
    ),
    "api_path_hint": _trait(
        25, lambda flow: any(part in flow.request.path.lower() for part in _API_PATHS), f"path:{','.join(_API_PATHS)}"
    ),
    "mutating_method": _trait(15, lambda flow: flow.method.upper() in _WRITES, f"method:{','.join(_WRITES)}"),
    "error_status": _trait(20, lambda flow: flow.failed, "is:error"),
}


class Priority(NamedTuple):
    score: int
    reasons: list[str]


class Tier(NamedTuple):
    score: int
    failed: bool
    filter: str


def class_name(flow: Flow) -> ClassName:
    return CLASS_NAMES[resource_class(flow)]


def priority_of(flow: Flow) -> Priority:
    if (fixed := _FIXED_SCORES.get(resource_class(flow))) is not None:
        return Priority(fixed, [])
    reasons = [name for name, trait in _TRAITS.items() if trait.holds(flow)]
    return Priority(_BASE_SCORE + sum(_TRAITS[name].points for name in reasons), reasons)


def _tiers() -> Iterator[Tier]:
    for name, score in _FIXED_SCORES.items():
        yield Tier(score, True, f"class:{name} is:error")
        yield Tier(score, False, f"class:{name} -is:error")
    cases = ([(0, trait.absent), *((trait.points, term) for term in trait.present)] for trait in _TRAITS.values())
    for combination in product(*cases):
        points, terms = zip(*combination, strict=True)
        yield Tier(_BASE_SCORE + sum(points), "is:error" in terms, " ".join(["class:api,other", *terms]))


TIERS = sorted(_tiers(), reverse=True)
"""The best first. Every flow is in exactly one."""
