"""A server that is stopped with SIGSTOP keeps its connections open, and enforces none of its timeouts."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from flowtap_store.db.backends import postgres_deadlines
from flowtap_store.db.store import Store
from flowtap_store.errors import StoreBusyError
from tests.support.flows import make_flow
from tests.support.postgres import run_sql


@pytest.fixture
def db(postgres, database, configure, monkeypatch):
    """Its deadlines are as short as libpq allows."""
    monkeypatch.setattr(postgres_deadlines, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr(postgres_deadlines, "ANSWER_SECONDS", 2)
    configure(db=f"{postgres.url(database)}?connect_timeout=2")
    return f"{postgres.url(database)}?connect_timeout=2"


@contextmanager
def frozen(*processes):
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def test_a_call_fails_clearly_and_works_again_afterwards(postgres, agent, save):
    save(make_flow())
    with frozen(*postgres.processes()):
        assert "is unavailable: connection timeout expired. Check its server" in agent.error("list_flows")
    assert agent("list_flows").startswith("1 flow")


@pytest.mark.parametrize("row_count", [0, 1, 30], ids=["commit", "statement", "batch that fills the socket"])
def test_a_transaction_gives_up_and_closing_does_not_wait(postgres, store, row_count):
    def write(stack):
        with store.database.write() as connection:
            stack.enter_context(frozen(*postgres.processes()))
            if row_count:
                connection.exec_driver_sql("SELECT length(%s)", [(bytes(2**20),)] * row_count)

    with ExitStack() as stack:
        with pytest.raises(StoreBusyError, match="the server has stopped answering"):
            write(stack)
        store.close()
    store.marks.set("after")
    assert store.marks.find("after")


def test_one_frozen_session_is_given_up(store):
    with store.database.read() as connection:
        session = psutil.Process(connection.exec_driver_sql("SELECT pg_backend_pid()").scalar())
    with frozen(session):
        assert store.query().count() == 0


def test_calls_that_wait_for_the_first_connection_all_fail(postgres, db, monkeypatch):
    monkeypatch.setattr("flowtap_store.db.database._OPENING_WAIT_SECONDS", 0.5)
    with Store(db) as store, frozen(*postgres.processes()), ThreadPoolExecutor(40) as pool:
        calls = [pool.submit(store.last_id) for _ in range(40)]
        assert {type(call.exception(60)) for call in calls} == {StoreBusyError}


@pytest.mark.parametrize("may_connect", [True, False])
def test_a_long_statement_is_waited_for(postgres, database, store, may_connect):
    with store.database.read() as connection:
        run_sql(postgres.url(), f"ALTER DATABASE {database} ALLOW_CONNECTIONS {may_connect}")
        assert connection.exec_driver_sql("SELECT 7 FROM pg_sleep(1.5)").scalar() == 7
