"""What the `traffic` fixture gives a test: the analysis API over that test's flows."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, override

from flowtap.analysis.listing import read_page
from flowtap.analysis.mocking import Mock, Mocks
from flowtap.analysis.read_context import ReadContext
from flowtap.analysis.rewriting import Rewrites
from flowtap.analysis.rules import ListedRule
from flowtap.api import Traffic
from flowtap.charles.throttling import ThrottleResult
from flowtap.render.listing import row_line
from flowtap.rules_file import AllRules
from flowtap.testing.proxy import Proxy
from flowtap_store.db.queries import Order, Query
from flowtap_store.db.store import Store
from flowtap_store.errors import RefusedError
from flowtap_store.filter.attributes import ID
from flowtap_store.filter.filter import EVERYTHING, Filter, any_of
from flowtap_store.units import counted

if TYPE_CHECKING:
    from flowtap.analysis.problems.result import Problems

_MOST_ROWS = 40


class ScopedStore(Store):
    """A store whose queries see only the current test. One serves the whole run, since opening it is slow."""

    _scope = EVERYTHING

    def limit_to(self, id_ranges: Iterable[tuple[int, int | None]]) -> None:
        """Let queries see only the flows in these ranges. Each has its first id and, unless it is open, its last."""
        self._scope = any_of(ID.between(first, last) for first, last in id_ranges)

    @override
    def query(self, filter: str | Filter = "", order: Order = Order.NEWEST) -> Query:
        return super().query(self._scope & self.parse(filter), order)


class TestTraffic(Traffic):
    """The flows of one test, raw. Every query first waits until the store holds all that has passed."""

    __test__ = False  # A test module may import it for an annotation.

    def __init__(self, proxy: Proxy, store: ScopedStore) -> None:
        super().__init__(store)
        self._proxy = proxy
        self.proxy_url = f"http://127.0.0.1:{proxy.port}"
        self.ca_file = proxy.ca_file
        self.environment = dict(proxy.environment)
        """The variables that are set for the test, for a subprocess that is given an environment of its own."""
        self.problems_found = ""
        """What the last call of `problems` found, for the report of a failed test."""

    @override
    def _fresh(self) -> ReadContext:
        self._proxy.call("flush")
        self.store.name_merging.update()
        return self._context

    @property
    @override
    def mocks(self) -> Mocks:
        return Mocks(self._fresh(), notify=lambda: self._proxy.call("load_rules"))

    @property
    @override
    def rules(self) -> AllRules:
        return AllRules(self._fresh(), notify=lambda: self._proxy.call("load_rules"))

    @property
    @override
    def rewrites(self) -> Rewrites:
        return Rewrites(self._fresh(), notify=lambda: self._proxy.call("load_rules"))

    def rewrite(self, filter: str, **rule: Any) -> ListedRule:
        """Edit, redirect or pause traffic until the test ends. The arguments are those of `rewrites.add`."""
        return self.rewrites.add(filter, **rule)

    def mock(self, url: str | None = None, **rule: Any) -> Mock:
        """Add a rule until the test ends. It overrides the recording. The arguments are those of `mocks.add`."""
        return self.mocks.add(url, **rule)

    @override
    def problems(self, filter: str | Filter = "") -> "Problems":
        from flowtap.render.problems import render_problems

        problems = super().problems(filter)
        self.problems_found = render_problems(problems) if problems else ""
        return problems

    @override
    def throttle(self, preset: str | None = None, *, via: str | None = "tap", **link: Any) -> ThrottleResult:
        """Slow this test's tap until the test ends. The arguments are those of `Traffic.throttle`."""
        if via != "tap":
            raise RefusedError("A test throttles only its own tap, never Charles. Leave out via.")
        return super().throttle(preset, via=via, **link)

    @override
    def replay(self, *_: Any, **__: Any) -> NoReturn:
        raise RefusedError("replay goes past the tap, to the real origin. In a test, send the request with a client.")

    def listing(self) -> str:
        """Return a line for each flow. It is always masked, since test logs are kept and shared."""
        page = read_page(replace(self._fresh(), masked=True), EVERYTHING, Order.NEWEST, _MOST_ROWS, None)
        if not page.total:
            return "No request came through the tap. A client made before the test began does not know of it."
        heading = counted(page.total, "flow")
        if page.total > len(page.rows):
            heading += f"; the last {len(page.rows)}"
        return "\n".join([f"{heading}:", *map(row_line, reversed(page.rows))])
