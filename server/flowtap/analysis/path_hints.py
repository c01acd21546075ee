"""For a field path that leads nowhere: the paths that the flows do have."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice
from typing import Any

from flowtap.analysis.evidence.quoting import shortened
from flowtap.analysis.read_context import ReadContext
from flowtap_store.db.queries import Query
from flowtap_store.errors import UsageError
from flowtap_store.model.field_path import PathPattern, Wildcard, format_path, parse_pattern

_SAMPLE_SECONDS = 2
_LEAST_SAMPLE_SECONDS = 0.2
"""So that a question which has used up its time still gets a hint."""
_FLOWS_SAMPLED = 200
_FLOWS_PER_BUCKET = 2
_ITEMS_PER_LIST = 5
_FIELDS_PER_OBJECT = 100
_PATHS_PER_PART = 1000
_SIMILAR_SHOWN = 4
_NEIGHBOURS_SHOWN = 12
_LONGEST_PATH = 100
_NAME = re.compile(r"[\w$@#-]+")
_LEADING_PATH = re.compile(r'(?:\w+\()*\[?((?:[\w$:."-]|\[[*0-9]*])*)')


@contextmanager
def with_path_hint(context: ReadContext, query: Query, text: str) -> Iterator[None]:
    """Add the flows' own paths to the error that `text` is no field."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{error} {path_hint(context, query, text)}".strip()) from None


def path_hint(context: ReadContext, query: Query, text: str) -> str:
    """Name paths of the matches that have a name like one in `text`, or else those next to where it ends."""
    paths = _sample_paths(context, query)
    if parse_pattern(text) in paths:
        return ""
    similar = _similar_paths(paths, text)
    if similar:
        return f"These flows have {_listed(similar, _SIMILAR_SHOWN)}."
    written = _LEADING_PATH.match(text.strip())
    pattern = (written and parse_pattern(written[1].rstrip("."))) or ()
    pattern = tuple(Wildcard.EACH_ITEM if isinstance(step, int) else step for step in pattern)
    starts = [pattern[:length] for length in range(len(pattern), 0, -1)]
    for start in [*starts, ("response", "body"), ("request", "body")]:
        below = [path[len(start) :] for path in paths if path[: len(start)] == start and path != start]
        if below:
            return f"In these flows, {format_path(start)} has {_listed(sorted(below, key=len), _NEIGHBOURS_SHOWN)}."
    return ""


def _similar_paths(paths: list[PathPattern], text: str) -> list[PathPattern]:
    """Return the paths that end in the last name of `text`, or in a name like one of its unknown names."""
    by_last_name: dict[str, list[PathPattern]] = {}
    known = set()
    for path in paths:
        names = [step[:_LONGEST_PATH].lower() for step in path if isinstance(step, str)]
        by_last_name.setdefault(names[-1], []).append(path)
        known.update(names)
    written = _NAME.findall(text[:1000].lower())
    endings = written[-1:]
    for name in [name for name in written if name not in known][-3:]:
        endings += get_close_matches(name, by_last_name, n=2, cutoff=0.75)
        endings += [ending for ending in by_last_name if len(name) > 3 and name in ending]
    return [path for ending in dict.fromkeys(endings) for path in by_last_name.get(ending, ())]


def _sample_paths(context: ReadContext, query: Query) -> list[PathPattern]:
    """Return the paths of the values in a few flows of each kind, the commonest first."""
    context.catch_up()
    sampled = Counter[int]()
    paths = Counter[PathPattern]()
    seconds: float = _SAMPLE_SECONDS
    if context.seconds_left is not None:
        seconds = max(_LEAST_SAMPLE_SECONDS, min(seconds, context.seconds_left))
    for entry, flow in islice(query.scan(seconds=seconds), _FLOWS_SAMPLED):
        sampled[entry.bucket_id] += 1
        if sampled[entry.bucket_id] <= _FLOWS_PER_BUCKET:
            for name, part in context.mask(flow).flow().view.items():
                paths.update(dict.fromkeys(islice(_paths_in(part, (name,)), _PATHS_PER_PART), 1))
    return [path for path, _ in paths.most_common()]


def _paths_in(value: Any, path: PathPattern) -> Iterator[PathPattern]:
    if isinstance(value, dict):
        for name, child in islice(value.items(), _FIELDS_PER_OBJECT):
            yield from _paths_in(child, (*path, str(name)))
    elif isinstance(value, list):
        for item in value[:_ITEMS_PER_LIST]:
            yield from _paths_in(item, (*path, Wildcard.EACH_ITEM))
    elif value is not None:
        yield path


def _listed(paths: list[PathPattern], most: int) -> str:
    shown = [shortened(format_path(path), _LONGEST_PATH) for path in paths[:most]]
    if len(paths) > most:
        return f"{', '.join(shown)} and more"
    return ", ".join(shown)
