"""Ids, tokens and URLs that a response issued, and that a later request sent."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

from flowtap.analysis.evidence.arrival import ArrivalTime, body_arrival
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path, is_number, leaves
from flowtap_store.model.sides import Side
from flowtap_store.protocols.resource_class import ResourceClass, resource_class

_MOST_VALUES_PER_BODY = 1000
_MOST_REMEMBERED = 50_000
_CLOCK_ERROR_SECONDS = 0.002
_ID_NAME = re.compile(r"(?i:(?:.*[_-])?(?:u?u?ids?|slug|sku|username|token|cursor))|.*[a-z](?:Ids?|ID|Token|Cursor)")
_SHORTEST_TOKEN = 8
_SHORTEST_TOKEN_WITHOUT_DIGITS = 20
_DIGIT = re.compile(r".*[0-9]")
_OWN_HEADER = re.compile(r"x-.*|.*(?:token|key|id)|authorization|if-match")


class Issued(NamedTuple):
    source: int
    """The index of the flow."""
    path: Path
    arrival: ArrivalTime


class CopiedValues:
    """Is given flows in the order of their starts. A short value counts only if both ends treat it as an id."""

    def __init__(self) -> None:
        self._first_seen: dict[int, Issued | None] = {}
        """By the value's hash. None if the client had the value before any response did."""

    def sources_of(self, flow: Flow) -> list[Issued]:
        """Return the responses that first had the values in this flow's request."""
        sources = []
        for text in _sent_values(flow):
            issued = self._first_seen.get(hash(text))
            if issued and issued.arrival.earliest <= flow.started + _CLOCK_ERROR_SECONDS:
                sources.append(issued)
            else:
                self._remember(text, None)
        return sources

    def add_response(self, flow: Flow, index: int) -> None:
        if flow.response is None or resource_class(flow) != ResourceClass.API:
            return
        values = list(_body_values(flow.response, ("response", "body")))
        values += [(("response", "cookies", name), text) for name, text in flow.response.cookies if _is_token(text)]
        values += [(("response", "headers", name), text) for name, text in _own_headers(flow.response)]
        arrival = body_arrival(flow)
        for path, text in values:
            # A long poll starts before the real source of a value, and answers after it.
            earlier = self._first_seen.get(hash(text))
            if hash(text) not in self._first_seen or (earlier and arrival.time < earlier.arrival.time):
                self._remember(text, Issued(index, path, arrival))

    def _remember(self, text: str, issued: Issued | None) -> None:
        if len(self._first_seen) >= _MOST_REMEMBERED:  # Forget the older half.
            self._first_seen = dict(islice(self._first_seen.items(), _MOST_REMEMBERED // 2, None))
        self._first_seen[hash(text)] = issued


def _sent_values(flow: Flow) -> Iterator[str]:
    request = flow.request
    yield flow.url
    yield request.target
    yield from filter(None, map(unquote, request.path.split("/")))
    yield from (text for name, text in request.query if _may_be_copied(name, text))
    yield from (text for _, text in request.cookies if _is_token(text))
    yield from (text for _, text in _own_headers(request))
    yield from (text for _, text in _body_values(request, ()))


def _own_headers(side: Side) -> Iterator[tuple[str, str]]:
    """Yield the tokens in the headers that an API may have defined, each without a scheme such as `Bearer`."""
    for name, value in side.headers:
        text = value.rpartition(" ")[2]
        if _OWN_HEADER.fullmatch(name.lower()) and _is_token(text):
            yield name.lower(), text


def _body_values(side: Side, start: Path) -> Iterator[tuple[Path, str]]:
    if not side.body.data or not side.content.has_fields:
        return
    for path, value in islice(leaves(side.content.value, start), _MOST_VALUES_PER_BODY):
        if isinstance(value, str):
            text = value
        elif is_number(value):
            text = str(value)
        else:
            continue
        if _may_be_copied(_last_name(path), text):
            yield path, text


def _last_name(path: Path) -> str:
    for step in path[::-1]:
        if isinstance(step, str):
            return step
    return ""


def _may_be_copied(name: str, text: str) -> bool:
    return text != "" and (_is_id_name(name) or _is_token(text))


@lru_cache(maxsize=4096)
def _is_id_name(name: str) -> bool:
    return _ID_NAME.fullmatch(name[-100:]) is not None


def _is_token(text: str) -> bool:
    """Whether a text is unlikely to be in two flows by chance: it is one word, which is long or has a digit."""
    if len(text) < _SHORTEST_TOKEN or " " in text:
        return False
    return len(text) >= _SHORTEST_TOKEN_WITHOUT_DIGITS or _DIGIT.match(text) is not None
