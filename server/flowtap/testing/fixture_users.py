"""Which marked tests use which of the fixtures that outlive a test."""

import inspect
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pytest

from flowtap.testing.marker import Marker, is_marked, read_marker
from flowtap_store.errors import UsageError

type Definition = pytest.FixtureDef[Any]

_MATCH_BODY_BY_STRICTNESS = (False, None, True)


def fixtures_of(item: pytest.Item) -> list[Definition]:
    """Return the fixtures that a test is known to need before it runs."""
    if not isinstance(item, pytest.Function):
        return []
    needed = []
    for name, definitions in item._fixtureinfo.name2fixturedefs.items():
        for definition in reversed(definitions):  # The last overrides the others, unless it asks for them.
            needed.append(definition)
            if name not in definition.argnames:
                break
    return needed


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

    def marker_for(self, definition: Definition, request: pytest.FixtureRequest, user: pytest.Item) -> Marker | None:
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
