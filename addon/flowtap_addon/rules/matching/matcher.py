"""The lenient rules, which serve a real app.

- The method and the URL must match, query order aside.
- Among the flows that do, the one whose body differs in the fewest fields wins.
- Equals are served in recorded order, and the last of them again once they have run out.
- A secret's label in the recording stands for any value.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from flowtap_addon.rules.matching.fields import Fields, RawBytes, RequestFields, ignored_path
from flowtap_addon.rules.matching.slots import fill_slots, label_slots
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path, as_text, same_value
from flowtap_store.model.text import LABEL


@dataclass(frozen=True)
class Match:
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
        self._ignored = [ignored_path(written) for written in ignore]
        self._match_body = match_body
        self._recorded = [RequestFields(flow, self._ignored) for flow in self.flows]
        self._served: set[RequestFields] = set()
        self._positions_by_path: defaultdict[str, list[int]] = defaultdict(list)
        for position, recorded in enumerate(self._recorded):
            self._positions_by_path[recorded.path].append(position)
        self._masked_paths = [path for path in self._positions_by_path if LABEL.search(path)]

    def take(self, flow: Flow) -> Match | Miss:
        """Find the recorded flow that answers a request, and count it as served."""
        sent = RequestFields(flow, self._ignored)
        return self._take_closest(sent, self._with_same_url(sent))

    def add_mocked(self, flow: Flow) -> None:
        """Learn of a request that a mock has answered. The lenient rules have no use for that."""

    def _take_closest(self, sent: RequestFields, candidates: list[RequestFields]) -> Match | Miss:
        if self._match_body:
            candidates = [recorded for recorded in candidates if not self._body_differences(recorded, sent)]
        if not candidates:
            return self._miss(sent)
        distances = [self._distance(recorded, sent) for recorded in candidates]
        least = min(distances)
        equals = [recorded for recorded, distance in zip(candidates, distances, strict=True) if distance == least]
        chosen = next((recorded for recorded in equals if recorded not in self._served), equals[-1])
        self._served.add(chosen)
        return Match(chosen.flow, self._body_differences(chosen, sent))

    def _distance(self, recorded: RequestFields, sent: RequestFields) -> tuple[int, bool, int, bool]:
        """How badly a recorded flow fits a request. The reasons are in order of weight."""
        has_cached_copy = any(name.lower().startswith("if-") for name, _ in sent.flow.request.headers)
        is_useless = recorded.flow.status == 304 and not has_cached_copy
        sent_fields = sent.url | sent.body
        labels_used = sum(
            isinstance(value, str) and value != sent_fields.get(path) and LABEL.search(value) is not None
            for path, value in (recorded.url | recorded.body).items()
        )
        is_reordered = recorded.repeated_query != sent.repeated_query  # `sort=a&sort=b` is not `sort=b&sort=a`.
        return len(self._body_differences(recorded, sent)), is_useless, labels_used, is_reordered

    def _miss(self, sent: RequestFields) -> Miss:
        similar = self._with_same_path(sent) or self._with_similar_path(sent)
        if not similar:
            return Miss(sent.flow)

        def distance(recorded: RequestFields) -> tuple[int, int, bool]:
            in_url, in_body = self._url_differences(recorded, sent), self._body_differences(recorded, sent)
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
        return self._on_paths(by_start[start] for start in get_close_matches(sent.path[:200], by_start, n=1, cutoff=0))

    def _on_paths(self, paths: Iterable[str]) -> list[RequestFields]:
        positions = sorted(position for path in paths for position in self._positions_by_path.get(path, ()))
        return [self._recorded[position] for position in positions]

    def _url_differences(self, recorded: RequestFields, sent: RequestFields) -> list[Path]:
        return self._differences(recorded.url, sent.url, recorded.flow)

    def _body_differences(self, recorded: RequestFields, sent: RequestFields) -> list[Path]:
        return self._differences(recorded.body, sent.body_to_compare_with(recorded), recorded.flow)

    def _differences(self, recorded: Fields, sent: Fields, flow: Flow) -> list[Path]:
        differences = []
        for path in recorded | sent:
            if path not in recorded or path not in sent or not self._matches(recorded[path], sent[path], flow):
                differences.append(path)
        return differences

    def _matches(self, recorded: Any, sent: Any, flow: Flow) -> bool:
        """Whether a sent value matches one of the recorded `flow`."""
        if same_value(recorded, sent):
            return True
        if isinstance(recorded, list) and isinstance(sent, list):
            pairs = zip(recorded, sent, strict=False)
            return len(recorded) == len(sent) and all(self._matches(then, now, flow) for then, now in pairs)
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
    """In a path, a label stands for a part of one segment."""
    then, now = recorded.split("/"), sent.split("/")
    return len(then) == len(now) and all(map(_fits_masked_text, then, now))
