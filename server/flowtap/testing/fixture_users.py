"""Which marked tests use which of the fixtures that outlive a test."""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from types import CodeType
from typing import Any

import pytest

from flowtap.testing.marker import RecordingMarker, is_marked, read_marker
from flowtap_store.errors import UsageError

type Definition = pytest.FixtureDef[Any]

_MATCH_BODY_BY_STRICTNESS = (False, None, True)


def fixtures_of(item: pytest.Item) -> list[Definition]:
    """Return the fixtures that a test is known to need before it runs."""
    if not isinstance(item, pytest.Function):
        return []
    needed: list[Definition] = []
    for name, definitions in item._fixtureinfo.name2fixturedefs.items():
        needed += _definitions_in_use(name, definitions)
    return needed + _fetched_fixtures(item, needed)


def _definitions_in_use(name: str, definitions: Sequence[Definition]) -> Iterator[Definition]:
    for definition in reversed(definitions):  # The last overrides the others, unless it asks for them.
        yield definition
        if name not in definition.argnames:
            break


def is_from_project(definition: Definition) -> bool:
    """Whether a fixture is the project's own, and not one of pytest or of an installed plugin."""
    code = getattr(inspect.unwrap(definition.func), "__code__", None)
    return code is not None and not re.search(r"\b(site|dist)-packages\b", code.co_filename)


def _fetched_fixtures(item: pytest.Function, declared: list[Definition]) -> list[Definition]:
    """Return the fixtures that a test or its fixtures name for `getfixturevalue`, and those that they need."""
    names = _names_to_fetch(item.function, item)
    for definition in filter(is_from_project, declared):
        names += _names_to_fetch(definition.func, item)
    fetched: list[Definition] = []
    while names:
        name = names.pop()
        for definition in _definitions_in_use(name, item.session._fixturemanager.getfixturedefs(name, item) or ()):
            if definition in declared or definition in fetched:
                continue
            fetched.append(definition)
            names += definition.argnames
            if is_from_project(definition):
                names += _names_to_fetch(definition.func, item)
    return fetched


def _names_to_fetch(function: Callable[..., Any], item: pytest.Function) -> list[str]:
    """If a function calls `getfixturevalue`, return the texts in its code and among the test's parameters."""
    code: CodeType | None = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or "getfixturevalue" not in code.co_names:
        return []
    values = list(code.co_consts)
    if hasattr(item, "callspec"):
        values += item.callspec.params.values()
    return [value for value in values if isinstance(value, str)]


def has_teardown(item: pytest.Function) -> bool:
    """Whether any of the test's own code could still run after the test function."""
    if "request" in item._fixtureinfo.argnames:
        return True
    return any(definition.scope == "function" and _may_tear_down(definition) for definition in fixtures_of(item))


def _may_tear_down(definition: Definition) -> bool:
    function = definition.func
    # pytest's fixtures whose names start with an underscore run the project's `teardown_method` and the like.
    is_builtin = function.__module__.startswith("_pytest.") and not definition.argname.startswith("_")
    if is_builtin or function.__module__ == "flowtap.pytest_plugin":
        return False
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    return yields or "request" in definition.argnames


class FixtureUsers:
    def __init__(self, selected: Iterable[pytest.Item], deselected: Iterable[pytest.Item]) -> None:
        self._selected = set(selected)
        self._users: defaultdict[tuple[Definition, object], list[pytest.Item]] = defaultdict(list)
        for item in filter(is_marked, [*selected, *deselected]):
            wider = [definition for definition in fixtures_of(item) if definition.scope != "function"]
            for node in item.listchain():
                for definition in wider:
                    self._users[definition, node].append(item)

    def first_user(self, definition: Definition, request: pytest.FixtureRequest) -> pytest.Item | None:
        """Return the first marked test of this run that needs the fixture as `request` is about to set it up."""
        for item in self._users.get((definition, request.node), ()):
            if item in self._selected and _wants_parameter(item, request):
                return item
        return None

    def marker_for(
        self, definition: Definition, request: pytest.FixtureRequest, user: pytest.Item
    ) -> RecordingMarker | None:
        """Return the marker of `user`, made as lenient as any other user's, so that their order does not matter.

        Return None if the marker is wrong, which the test itself reports.
        """
        try:
            own = read_marker(user)
        except UsageError:
            return None
        markers = [own]
        for item in self._users.get((definition, request.node), ()):
            with suppress(UsageError):
                markers.append(read_marker(item))
        ignore: list[str] = []
        for marker in markers:
            ignore += marker.ignore
        used = {marker.match_body for marker in markers}
        match_body = next(value for value in _MATCH_BODY_BY_STRICTNESS if value in used)
        return replace(own, ignore=list(dict.fromkeys(ignore)), match_body=match_body)


def _wants_parameter(item: pytest.Item, request: pytest.FixtureRequest) -> bool:
    if not hasattr(request, "param") or not hasattr(item, "callspec"):
        return True
    wanted = item.callspec.params.get(request.fixturename, request.param)
    return wanted is request.param or repr(wanted) == repr(request.param)  # Not every value can be compared by `==`.
