"""Every test gets a scratch home, a store of its own, and a Charles address at which nothing listens."""

import gc
import os
import shutil
import signal
import socket
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings
from mitmproxy.certs import CertStore
from sqlalchemy import NullPool, create_engine, make_url

import flowtap
from flowtap_store.db.store import Store
from flowtap_store.model.flow import Source
from flowtap_store.settings import settings
from tests.support.compiled_sql import share_compiled_sql
from tests.support.origin import serve_origin
from tests.support.reused_server import ReusedServer
from tests.support.tap import run_tap

hypothesis_settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")

OUTSIDE_SETTINGS = ("FLOWTAP_", "CHARLES_", "XDG_", "CLAUDE_CONFIG_", "CODEX_HOME", "COPILOT_HOME", "GEMINI_CLI_HOME")
POSTGRES = os.environ.get("TEST_POSTGRES_URL")
"""A server on which the tests may create databases. With it set, they use those instead of SQLite."""


def pytest_configure(config):
    config.addinivalue_line("markers", "new_store: the test's store does not exist until something creates it.")
    config.addinivalue_line("markers", "database: it runs on PostgreSQL when there is one. Its fixtures decide that.")
    gc.set_threshold(50_000)  # By default, the collector takes a tenth of a run.
    share_compiled_sql()
    restore_signals()


def restore_signals():
    """A shell ignores these signals for a job in the background, and the tests' processes would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in ("SIGHUP", "SIGQUIT"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, to use the time in which a test waits for a tap."""
    return (yield) + 1


def pytest_itemcollected(item):
    if {"db", "postgres"}.intersection(item.fixturenames):
        item.add_marker("database")


def pytest_collection_finish():
    gc.freeze()


def pytest_make_parametrize_id(val, argname):
    """Bodies make poor test names, and gzip's clock would make them differ between xdist's workers."""
    return argname if isinstance(val, bytes) or (isinstance(val, str) and len(val) > 80) else None


@pytest.fixture(scope="session")
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def use_scratch_home(monkeypatch, home, charles_port):
    for name in list(os.environ):
        if name.upper().startswith(OUTSIDE_SETTINGS) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv("CHARLES_PROXY_PORT", str(charles_port))
    monkeypatch.setenv("FLOWTAP_INDEX", "false")  # A large store would start a builder, which outlives its test.


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch, closed_port):
    home = Path(tempfile.mkdtemp(prefix="home", dir=tmp_path_factory.getbasetemp()))  # `mktemp` lists all earlier ones.
    use_scratch_home(monkeypatch, home, closed_port)
    settings.cache_clear()
    return home


@pytest.fixture
def configure(monkeypatch):
    """Set FLOWTAP_ variables, for this process and its children: `configure(secrets="raw")`."""

    def set_variables(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"FLOWTAP_{name.upper()}", str(value))
        settings.cache_clear()

    return set_variables


@contextmanager
def postgres_database(template="template1"):
    url, name = make_url(POSTGRES), f"flowtap_{uuid.uuid4().hex}"
    engine = create_engine(url.set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT", poolclass=NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name} TEMPLATE {template}")
    yield url.set(database=name).render_as_string(hide_password=False)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """A migrated store, to be copied. Migrating one for each test would take minutes in all."""
    with ExitStack() as stack:
        location = tmp_path_factory.mktemp("empty") / "store.db"
        if POSTGRES:
            location = stack.enter_context(postgres_database())
        with Store(location) as store:
            store.last_change()
        yield location


@pytest.fixture
def db(home, configure, request):
    """The store's location, which FLOWTAP_DB names too. With `api` it is empty, and otherwise it does not exist."""
    empty = None
    if "api" in request.fixturenames and not request.node.get_closest_marker("new_store"):
        empty = request.getfixturevalue("empty_store")
    if not POSTGRES:
        configure(db=home / "store.db")
        if empty:
            shutil.copy(empty, home / "store.db")
        yield settings().db
        return
    with postgres_database(make_url(empty).database if empty else "template1") as url:
        configure(db=url)
        yield settings().db


@pytest.fixture
def api(db):
    """The Python API, with raw values."""
    with flowtap.open(db) as traffic:
        yield traffic


@pytest.fixture
def store(api):
    return api.store


@pytest.fixture
def save(store):
    """Save flows into one capture, and return their ids."""
    return lambda *flows: store.save(store.captures.open(Source.TAP, "test", key="test"), flows)


@pytest.fixture(scope="session")
def tool_server():
    return ReusedServer()


@pytest.fixture
def agent(api, tool_server):
    """A real MCP client on the default tools: `agent("list_flows", filter="status:500")`."""
    with tool_server.connect(api.masked()) as connected:
        yield connected


@pytest.fixture(scope="session")
def shared_origin(tmp_path_factory):
    with serve_origin(tmp_path_factory.mktemp("origin")) as running:
        yield running


@pytest.fixture
def origin(shared_origin):
    """A loopback origin that has received nothing yet."""
    shared_origin.reset()
    yield shared_origin
    shared_origin.release.set()


@pytest.fixture(scope="session")
def confdir(tmp_path_factory):
    """mitmproxy's folder, shared so that its CA is generated once."""
    folder = tmp_path_factory.mktemp("mitmproxy")
    CertStore.create_store(folder, "mitmproxy", 2048)
    return folder


@pytest.fixture
def start_tap(db, origin, confdir):
    """Start a real mitmdump on this test's store, with these further arguments. It stops with the test."""
    with ExitStack() as stack:
        defaults = {"confdir": confdir, "origin": origin}
        yield lambda *arguments, **options: stack.enter_context(run_tap(*arguments, **defaults | options))


@pytest.fixture(scope="session")
def run_shared_tap(tmp_path_factory, shared_origin, confdir, closed_port):
    """Like `run_tap`, for a tap that outlasts a test. It has a home of its own, and a SQLite store at `tap.db`."""

    @contextmanager
    def run(*arguments, db=None, **options):
        home = tmp_path_factory.mktemp("tap")
        db = db or home / "store.db"
        with ExitStack() as stack:
            with pytest.MonkeyPatch.context() as monkeypatch:
                use_scratch_home(monkeypatch, home, closed_port)
                tap = stack.enter_context(run_tap(*arguments, confdir=confdir, origin=shared_origin, db=db, **options))
            tap.db = db
            yield tap

    return run


@pytest.fixture(scope="module")
def tap(run_shared_tap):
    """One tap for all the tests of a module. A module that needs other options has its own version of this."""
    with run_shared_tap() as running:
        yield running


@pytest.fixture
def client(tap):
    with tap.client() as through_tap:
        yield through_tap


@pytest.fixture
def tap_traffic(tap):
    """The API on `tap`'s store. This test's flows are `since:test`, and its rules end with it."""
    with flowtap.open(tap.db) as traffic:
        traffic.mark("test")
        yield traffic
        traffic.rules.clear()
