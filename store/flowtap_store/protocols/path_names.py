"""Finding the segments of one host's paths that are names, as `ada` is in `/profiles/ada`.

The paths are walked as a tree, from the left. At each place:

1. It holds names if enough siblings got like responses. How many are enough depends on the segment before them, and
   on whether they bear a mark of a name: the response repeats them, or they are spelled as slugs.
2. If it does, each sibling is a name unless its spelling, its method or its response tells it apart.

The result follows from the set of routes, and not from their order.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from flowtap_store.model.flow import Flow
from flowtap_store.protocols import path_words
from flowtap_store.protocols.endpoints import ID_PLACEHOLDER, name_template
from flowtap_store.protocols.path_words import Parent
from flowtap_store.protocols.shapes import Shape, are_alike, shape_of, texts_in
from flowtap_store.units import KB

LARGEST_BODY = 256 * KB
"""A larger one is not read, and so is like any other."""
_MOST_SEGMENTS = 30
_MOST_SAMPLES = 100
"""The responses that are read to judge a place, for each method and length of path."""
_MOST_CHECKED = 200
"""The responses that are read to tell routes from names. Routes are busy and short, so those come first."""
_MANY_ALIKE = 10
_ENVELOPE_KEYS = frozenset({"ok", "success", "status", "code", "message", "msg", "error", "data", "result", "items"})


class _Enough(NamedTuple):
    marked: int
    unmarked: int


_ENOUGH_SIBLINGS = {Parent.COLLECTION: _Enough(2, 3), Parent.UNKNOWN: _Enough(3, 5), Parent.NAMESPACE: _Enough(3, 50)}

type Typical = set[tuple[str, Shape | None]]
"""The outcomes and shapes that names get."""


@dataclass(eq=False)
class Route:
    """The calls of one method to one path, whose ids are merged already. Sets of segments are bit masks."""

    method: str
    segments: tuple[str, ...]
    calls: int = 0
    succeeded: bool = False
    outcome: str = ""
    """The media type of a successful response or, without one, a status."""
    settled_names: int = 0
    """The segments that are known to be names."""
    names: int = 0
    """The result."""
    typical: Typical = field(default_factory=set)
    """What the siblings of its last name get from the same method."""


class BodyClues(NamedTuple):
    """What the body of a route's response shows."""

    shape: Shape | None = None
    repeated: int = 0
    """The segments of the path that it repeats."""


type CluesReader = Callable[[Sequence[Route]], dict[Route, BodyClues]]
type _ByResponse = dict[tuple[str, Shape | None], list[Route]]
"""Routes by the outcome and the shape of their responses."""


def name_positions(names: int) -> list[int]:
    """Return the positions of the segments in a bit mask."""
    return [position for position in range(names.bit_length()) if names >> position & 1]


def response_shape(flow: Flow) -> Shape | None:
    """Return the shape of the response's body, unless that is too large or has no fields."""
    if flow.response is None:
        return None
    content = flow.response.content
    if len(content.data) > LARGEST_BODY or not content.has_fields:
        return None
    return shape_of(content.value)


def is_typical(outcome: str, shape: Shape | None, typical: Typical) -> bool:
    """Whether a response is like one of those that names get."""
    return any(outcome == other_outcome and are_alike(shape, other) for other_outcome, other in typical)


def clues_in(flow: Flow) -> BodyClues:
    shape = response_shape(flow)
    if flow.response is None or shape is None:
        return BodyClues()
    words: set[str] = set()
    for text in texts_in(flow.response.content.value):
        if len(text) < 200 and not text.startswith("/"):  # A server may repeat any path.
            words.update(map(_letters, text.split("/", 1)))  # As in `owner/repository`.
    repeated = 0
    for position, segment in enumerate(flow.request.path.split("/")[:_MOST_SEGMENTS]):
        if _letters(unquote(segment.removesuffix(path_words.format_ending(segment)))) in words:
            repeated |= 1 << position
    return BodyClues(shape, repeated)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text).lower()


def find_names(routes: Iterable[Route], read_clues: CluesReader) -> None:
    """Set the `names` of each route, and what is `typical` of them."""
    waiting = [(1, list(routes))]
    while waiting:
        position, branch = waiting.pop()
        siblings = defaultdict(list)
        for route in branch:
            if position < min(len(route.segments), _MOST_SEGMENTS):
                siblings[route.segments[position]].append(route)
        place = _Place(position, siblings, read_clues)
        names = place.names()
        branches: dict[str, list[Route]] = defaultdict(list)
        for segment, below in siblings.items():
            if segment in names:
                segment = name_template(segment)
                for route in below:
                    route.names |= 1 << position
                    route.typical = place.typical.get(_group_of(route), set())
            branches[segment] += below
        waiting += [(position + 1, below) for below in branches.values()]


class _Place:
    """One position in the paths that agree up to it. `siblings` has the routes by their segment there."""

    def __init__(self, position: int, siblings: dict[str, list[Route]], read_clues: CluesReader) -> None:
        self._position = position
        self._siblings = {segment: siblings[segment] for segment in siblings if not path_words.is_route_word(segment)}
        self._routes = [route for routes in self._siblings.values() for route in routes]
        self._read_clues = read_clues
        self._clues: dict[Route, BodyClues] = {}
        self.typical: dict[tuple[str, int], Typical] = defaultdict(set)
        """By method and length of path."""
        self._endings: set[tuple[str, ...]] = set()
        """The methods that names are called with, each with the rest of the path."""

    def names(self) -> set[str]:
        """Return the siblings that are names."""
        if len(self._siblings) < 2 and not any(map(self._is_settled, self._routes)):
            return set()
        groups = defaultdict(list)
        for route in self._routes:
            groups[_group_of(route)].append(route)
        for group in groups.values():
            self._learn_from(group)
        if not self.typical:
            return {self._segment(route) for route in self._routes if self._is_settled(route)}
        comparable = [route for route in self._routes if route.succeeded and _group_of(route) in self.typical]
        comparable.sort(key=lambda route: (-route.calls, len(self._segment(route)), route.segments, route.method))
        self._clues |= self._read_clues(comparable[:_MOST_CHECKED])
        return {segment for segment in self._siblings if self._is_name(segment)}

    def _learn_from(self, group: list[Route]) -> None:
        """Note each kind of response that enough siblings in the group got."""
        if len({self._segment(route) for route in group}) < 2 and not any(map(self._is_settled, group)):
            return
        group.sort(key=lambda route: (not self._is_settled(route), not route.succeeded, route.segments[::-1]))
        samples = group[:_MOST_SAMPLES]
        self._clues |= self._read_clues(samples)
        by_response: _ByResponse = defaultdict(list)
        for route in samples:
            by_response[route.outcome, self._clues[route].shape].append(route)
        telling: _ByResponse = {}
        silent: _ByResponse = {}
        for (outcome, shape), routes in by_response.items():
            if shape and shape.parts:
                telling[outcome, shape] = routes
            else:
                silent[outcome, shape] = routes
        self._note_typical(telling, telling)
        self._learn_from_silent(silent, telling)

    def _learn_from_silent(self, silent: _ByResponse, telling: _ByResponse) -> None:
        """Learn from the responses whose bodies are empty or unread. Such a body is like any other.

        So it counts only if it is like no typical response, and it stands only for a media type whose bodies all say
        nothing, such as HTML.
        """
        telling_outcomes = {outcome for outcome, _ in telling}
        candidates = dict(telling)
        evidence = dict(telling)
        for (outcome, shape), routes in silent.items():
            if self._answers_as_names_do(routes[0]):
                self._endings.update(map(self._ending, routes))
                continue
            evidence[outcome, shape] = routes
            is_other_media_type = routes[0].succeeded and outcome not in telling_outcomes
            if not telling or is_other_media_type or any(map(self._is_settled, routes)):
                candidates[outcome, shape] = routes
        if len(evidence) > len(telling):
            self._note_typical(candidates, evidence)

    def _note_typical(self, candidates: _ByResponse, evidence: _ByResponse) -> None:
        """Note each of the candidates that enough responses in the evidence are like."""
        decided: set[Route] = set()  # Comparing each pair is slow, and optional fields make many like shapes.
        for outcome, shape in candidates:
            if candidates[outcome, shape][0] in decided:
                continue
            alike = []
            for (other_outcome, other_shape), routes in evidence.items():
                if outcome == other_outcome and are_alike(shape, other_shape):
                    alike += routes
            are_enough = self._are_enough(alike)
            if are_enough:
                self.typical[_group_of(alike[0])].add((outcome, shape))
                self._endings.update(map(self._ending, alike))
            if are_enough or len(alike) >= _MANY_ALIKE:
                decided.update(alike)

    def _are_enough(self, alike: list[Route]) -> bool:
        """Whether these routes, whose responses are alike, show that this place holds names."""
        if any(map(self._is_settled, alike)):
            return True
        parent = self._parent(alike[0])
        if not alike[0].succeeded and parent != Parent.COLLECTION:
            return False  # When a server is down, all of its routes answer alike.
        # `[]` and `{"ok":true}` are alike at any route, so they are no evidence.
        say_nothing = all(_is_bare(self._clues[route].shape) for route in alike)
        marked = self._unique_to_their_parents(alike)
        counted = set(marked)
        for route in alike:
            segment = self._segment(route)
            is_repeated = self._clues[route].repeated >> self._position & 1
            may_be_resource = path_words.is_plural(segment) and (say_nothing or parent != Parent.COLLECTION)
            if is_repeated and self._follows_name(route):
                may_be_resource = False
            if may_be_resource or path_words.may_be_command(segment):
                continue
            counted.add(segment)
            if is_repeated or (parent != Parent.NAMESPACE and path_words.is_slug(segment)):
                marked.add(segment)
        enough = _ENOUGH_SIBLINGS[parent]
        if say_nothing and parent == Parent.UNKNOWN:
            enough = _ENOUGH_SIBLINGS[Parent.NAMESPACE]
        return len(marked) >= enough.marked or len(counted) >= enough.unmarked

    def _unique_to_their_parents(self, alike: list[Route]) -> set[str]:
        """After a name, return the siblings that follow only one. Owners differ in repositories; all have `stars`."""
        if not self._follows_name(alike[0]):
            return set()
        parents = defaultdict(set)
        for route in alike:
            parents[self._segment(route)].add(route.segments[self._position - 1])
        unique = {segment for segment in parents if len(parents[segment]) == 1}
        if len({parent for segment in unique for parent in parents[segment]}) < 2:
            return set()
        return unique

    def _is_name(self, segment: str) -> bool:
        routes = self._siblings[segment]
        if segment.startswith(ID_PLACEHOLDER):
            return False
        if any(self._is_settled(route) or self._answers_as_names_do(route) for route in routes):
            return True
        called_as_names = [route for route in routes if self._ending(route) in self._endings]
        if any(route.succeeded for route in called_as_names):
            return False
        if called_as_names:
            return True
        return any(self._parent(route) == Parent.COLLECTION or self._follows_name(route) for route in routes)

    def _answers_as_names_do(self, route: Route) -> bool:
        shape = self._clues.get(route, BodyClues()).shape
        return is_typical(route.outcome, shape, self.typical.get(_group_of(route), set()))

    def _parent(self, route: Route) -> Parent:
        """Judge the segment before this place. What may be a command or a file needs as much evidence as any."""
        is_command = route.method == "POST" and not any(route.segments[self._position + 1 :])
        if is_command or self._follows_name(route) or path_words.format_ending(self._segment(route)):
            return Parent.NAMESPACE
        return path_words.parent_kind(route.segments[self._position - 1])

    def _segment(self, route: Route) -> str:
        return route.segments[self._position]

    def _ending(self, route: Route) -> tuple[str, ...]:
        return (route.method, *route.segments[self._position + 1 :])

    def _follows_name(self, route: Route) -> bool:
        return bool(route.names >> (self._position - 1) & 1)

    def _is_settled(self, route: Route) -> bool:
        return bool(route.settled_names >> self._position & 1)


def _is_bare(shape: Shape | None) -> bool:
    """Whether a body is known to be an empty list or an empty envelope, such as `{"ok":true,"data":{}}`."""
    if shape is None:
        return False
    return all(key in _ENVELOPE_KEYS and (part is None or _is_bare(part)) for key, part in shape.parts)


def _group_of(route: Route) -> tuple[str, int]:
    return route.method, len(route.segments)
