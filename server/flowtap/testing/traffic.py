"""What the `traffic` fixture gives a test: the analysis API over that test's flows."""

from typing import Any, NoReturn, override

from flowtap.analysis.listing import read_page
from flowtap.analysis.mocking import Mock, Mocks
from flowtap.analysis.read_context import ReadContext
from flowtap.api import Traffic
from flowtap.render.listing import row_line
from flowtap.testing.proxy import Proxy
from flowtap_store.db.queries import Order, Query
from flowtap_store.db.store import Store
from flowtap_store.errors import RefusedError
from flowtap_store.filter.filter import Filter
from flowtap_store.units import counted

_MOST_ROWS = 40


class ScopedStore(Store):
    """One store serves the whole run, since opening one takes longer than a test may. Queries see one test."""

    scope = ""
    """The filter that selects the flows of the current test."""

    @override
    def query(self, filter: str | Filter = "", order: Order = Order.NEWEST) -> Query:
        return super().query(self.parse(self.scope) & self.parse(filter), order)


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

    @override
    def _fresh(self) -> ReadContext:
        self._proxy.call("flush")
        return self._context

    @property
    @override
    def mocks(self) -> Mocks:
        return Mocks(self._fresh(), notify=lambda: self._proxy.call("load_mocks"))

    def mock(self, url: str | None = None, **rule: Any) -> Mock:
        """Add a rule until the test ends. It beats the recording. The arguments are those of `mocks.add`."""
        return self.mocks.add(url, **rule)

    @override
    def replay(self, *_: Any, **__: Any) -> NoReturn:
        raise RefusedError("replay goes past the tap, to the real origin. In a test, send the request with a client.")

    def listing(self) -> str:
        """A line for each flow, masked whatever the settings say, since test logs are kept and shared."""
        page = read_page(ReadContext(self._fresh().store, masked=True), "", Order.NEWEST, _MOST_ROWS, None)
        if not page.total:
            return "No request came through the tap. A client made before the test began does not know of it."
        heading = counted(page.total, "flow")
        if page.total > len(page.rows):
            heading += f"; the last {len(page.rows)}"
        return "\n".join([f"{heading}:", *map(row_line, reversed(page.rows))])
