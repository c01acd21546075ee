"""The lenient rules, which serve a real app.

- The method and the URL must match, query order aside.
- Among the flows that do, the one whose body differs in the fewest fields wins.
- Flows that fit equally well are served in recorded order. After that, the last of them is repeated.
- A secret's label in the recording stands for any value.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import Any

from flowtap_addon.rules.matching.fields import Fields, RawBytes, RequestFields, parse_ignored_path
from flowtap_addon.rules.matching.slots import fill_slots, label_slots
from flowtap_store.model.diff import ABSENT, differing_fields
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path, as_text, same_value
from flowtap_store.model.text import LABEL


@dataclass(frozen=True)
class RecordedAnswer:
    """The recorded flow that answers a request."""

    flow: Flow
    differences: list[Path]
    """The fields of the body that are not as recorded."""


@dataclass(frozen=True)
class Miss:
    """A request that was not answered."""

    sent: Flow
    problem: str = "is not in the recording"
    nearest: Flow | None = None
    differences: tuple[Path, ...] = ()


class Matcher:
    """One pass through a recording: it remembers what it has served.

    With `match_body`, the body must be as recorded too.
    """

    def __init__(self, flows: Iterable[Flow] = (), *, ignore: Iterable[str] = (), match_body: bool = False) -> None:
        self.flows = sorted((flow for flow in flows if flow.method != "CONNECT"), key=lambda flow: flow.started)
        self._ignored = [parse_ignored_path(text) for text in ignore]
        self._match_body = match_body
        self._recorded = [RequestFields(flow, self._ignored) for flow in self.flows]
        self._served: set[RequestFields] = set()
        self._positions_by_path: defaultdict[str, list[int]] = defaultdict(list)
        for position, recorded in enumerate(self._recorded):
            self._positions_by_path[recorded.path].append(position)
        self._masked_paths = [path for path in self._positions_by_path if LABEL.search(path)]

    def take(self, flow: Flow) -> RecordedAnswer | Miss:
        """Find the recorded flow that answers a request, and count it as served."""
        sent = RequestFields(flow, self._ignored)
        return self._take_closest(sent, self._with_same_url(sent))

    def add_mocked(self, flow: Flow) -> None:
        """Note a request that a mock has answered. Only the strict rules use this."""

    def _take_closest(self, sent: RequestFields, candidates: list[RequestFields]) -> RecordedAnswer | Miss:
        if self._match_body:
            candidates = [recorded for recorded in candidates if not self._body_differences(recorded, sent)]
        if not candidates:
            return self._miss(sent)
        distances = [self._distance(recorded, sent) for recorded in candidates]
        least = min(distances)
        closest = [recorded for recorded, distance in zip(candidates, distances, strict=True) if distance == least]
        chosen = next((recorded for recorded in closest if recorded not in self._served), closest[-1])
        self._served.add(chosen)
        return RecordedAnswer(chosen.flow, self._body_differences(chosen, sent))

    def _distance(self, recorded: RequestFields, sent: RequestFields) -> tuple[int, bool, int, bool]:
        """Return how badly a recorded flow fits a request. The most important reason comes first."""
        has_cached_copy = any(name.lower().startswith("if-") for name, _ in sent.flow.request.headers)
        is_unwanted_304 = recorded.flow.status == 304 and not has_cached_copy
        sent_fields = sent.url | sent.body
        labels_used = 0
        for path, value in (recorded.url | recorded.body).items():
            if isinstance(value, str) and value != sent_fields.get(path) and LABEL.search(value):
                labels_used += 1
        is_reordered = recorded.repeated_query != sent.repeated_query  # `sort=a&sort=b` is not `sort=b&sort=a`.
        return len(self._body_differences(recorded, sent)), is_unwanted_304, labels_used, is_reordered

    def _miss(self, sent: RequestFields) -> Miss:
        similar = self._with_same_path(sent) or self._with_similar_path(sent)
        if not similar:
            return Miss(sent.flow)

        def distance(recorded: RequestFields) -> tuple[int, int, bool]:
            in_url = self._url_differences(recorded, sent)
            in_body = self._body_differences(recorded, sent)
            return len(in_url), len(in_body), recorded in self._served

        nearest = min(similar, key=distance)
        differences = self._url_differences(nearest, sent) + self._body_differences(nearest, sent)
        return Miss(sent.flow, nearest=nearest.flow, differences=tuple(differences))

    def _with_same_url(self, sent: RequestFields) -> list[RequestFields]:
        return [recorded for recorded in self._with_same_path(sent) if not self._url_differences(recorded, sent)]

    def _with_same_path(self, sent: RequestFields) -> list[RequestFields]:
        masked = [path for path in self._masked_paths if _fits_masked_path(path, sent.path)]
        return self._on_paths({sent.path, *masked})

    def _with_similar_path(self, sent: RequestFields) -> list[RequestFields]:
        by_start = {path[:200]: path for path in self._positions_by_path}  # difflib is quadratic.
        similar = get_close_matches(sent.path[:200], by_start, n=1, cutoff=0)
        return self._on_paths(by_start[start] for start in similar)

    def _on_paths(self, paths: Iterable[str]) -> list[RequestFields]:
        positions: list[int] = []
        for path in paths:
            positions += self._positions_by_path.get(path, ())
        return [self._recorded[position] for position in sorted(positions)]

    def _url_differences(self, recorded: RequestFields, sent: RequestFields) -> list[Path]:
        return self._differences(recorded.url, sent.url, recorded.flow)

    def _body_differences(self, recorded: RequestFields, sent: RequestFields) -> list[Path]:
        return self._differences(recorded.body, sent.body_to_compare_with(recorded), recorded.flow)

    def _differences(self, recorded: Fields, sent: Fields, flow: Flow) -> list[Path]:
        matches = partial(self._matches, flow)
        paths = []
        for path in recorded | sent:
            if any(differing_fields(recorded.get(path, ABSENT), sent.get(path, ABSENT), are_same=matches)):
                paths.append(path)
        return paths

    def _matches(self, flow: Flow, recorded: Any, sent: Any) -> bool:
        """Whether a sent value matches a value of the recorded `flow`."""
        if same_value(recorded, sent):
            return True
        if sent is ABSENT:
            return False
        if isinstance(recorded, RawBytes) and isinstance(sent, RawBytes):
            return self._text_matches(recorded.text, sent.text, flow)
        if not isinstance(recorded, str) or isinstance(sent, RawBytes):
            return False
        if isinstance(sent, str):
            return self._text_matches(recorded, sent, flow)
        # Masking turns a number, such as a PIN, into a string.
        return LABEL.search(recorded) is not None and self._text_matches(recorded, as_text(sent), flow)

    def _text_matches(self, recorded: str, sent: str, flow: Flow) -> bool:
        return _fits_masked_text(recorded, sent)


def _fits_masked_text(recorded: str, sent: str) -> bool:
    return fill_slots(recorded, label_slots(recorded), sent) is not None


def _fits_masked_path(recorded: str, sent: str) -> bool:
    """Whether a path matches a recorded one, in which a label stands for a part of one segment."""
    recorded_segments = recorded.split("/")
    sent_segments = sent.split("/")
    if len(recorded_segments) != len(sent_segments):
        return False
    return all(map(_fits_masked_text, recorded_segments, sent_segments))
