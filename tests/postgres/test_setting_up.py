"""Roles, schemas and passwords, as docs/postgresql.md has them, and what is said when they are wrong."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import flowtap
from flowtap.tools.default import toolset
from flowtap.tools.toolset import ToolServer
from flowtap_store.db.store import Store
from flowtap_store.errors import FlowtapError, StoreBusyError, StoreError, UsageError
from flowtap_store.model.flow import Source
from tests.support.agent import connect
from tests.support.charles import entry, run_charles
from tests.support.flows import make_flow
from tests.support.postgres import PASSWORD, run_sql
from tests.support.processes import run_flowtap
from tests.support.tap import FLOWTAP_TAP

PAGE = Path(__file__).parents[2] / "docs" / "postgresql.md"
SHOP = Path(__file__).parents[1] / "recordings" / "shop.mitm"
THEIR_TABLES = "CREATE TABLE flow AS SELECT 1 AS theirs; CREATE TABLE alembic_version AS SELECT 'ab12' AS version_num"
QUERIES = [
    ("list_captures", {}),
    ("summarize_flows", {"filter": "since:start,2000-01-01"}),
    ("list_flows", {"filter": "checkout", "wait": 1}),
    ("get_flow", {"id": 2}),
    ("export_flows", {"filter": "id:2", "format": "curl"}),
    ("compare_flows", {"a": "path:checkout is:error", "b": "path:checkout"}),
    ("trace_value", {"value": "UK"}),
    ("describe_endpoint", {"filter": "path:checkout"}),
    ("mock", {"action": "list"}),
    ("reset_environment", {}),
]


@pytest.fixture(scope="module")
def roles(postgres):
    """The URLs of the page's writer and reader, in a database that has tables of the user's own."""
    database = postgres.create_database()
    [sql] = re.findall(r"```sql\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    run_sql(postgres.url(database), f"{THEIR_TABLES}; {sql}")
    writer, reader = (postgres.url(database, f"flowtap_{role}:change-me-{role}") for role in ("writer", "reader"))
    with flowtap.open(writer) as traffic:
        traffic.import_file(SHOP)
        traffic.store.marks.set("start")
    return writer, reader


def answers(url):
    with flowtap.open(url) as traffic, connect(ToolServer(toolset(traffic.masked()))) as agent:
        assert "Store: 67 flows" in agent("status")
        return [re.sub(r"\S+ ago", "", agent(tool, **arguments)) for tool, arguments in QUERIES]


def test_the_reader_gets_every_answer_that_the_writer_gets(roles):
    writer, reader = roles
    assert answers(reader) == answers(writer)
    assert run_sql(reader, "SELECT count(*) FROM traffic") == [(67,)]


def test_the_reader_is_answered_beside_a_charles_that_it_cannot_sync(roles, tmp_path, monkeypatch):
    with run_charles(tmp_path, monkeypatch) as charles:
        charles.add(entry())
        assert "may be stale" in answers(roles[1])[0]


def test_the_reader_cannot_write(roles, start_tap):
    with flowtap.open(roles[1]) as traffic, pytest.raises(StoreError, match="Connect as a role that may write"):
        traffic.mark("mine")
    tap = start_tap(db=roles[1], command=FLOWTAP_TAP)
    assert tap.process.wait(60) == 1
    assert "Connect as a role that may write" in tap.log


def test_the_writer_can_prune(roles):
    with flowtap.open(roles[0]) as traffic:
        capture = traffic.store.captures.open(Source.FILE, "doomed")
        traffic.store.save(capture, [make_flow(reply=b"gone")])
        traffic.prune(traffic.plan_pruning(captures=[capture]))
        assert (traffic.count(), len(traffic.captures())) == (67, 1)


def test_a_schema_in_the_url_keeps_clear_of_the_user_s_tables(db):
    run_sql(db, f"{THEIR_TABLES}; CREATE SCHEMA flowtap")
    with pytest.raises(StoreError, match=r"another program's table named flow\..*search_path=flowtap"):
        Store(db).database.open()
    with pytest.raises(StoreError, match="Create the schema"):
        Store(f"{db}?options=-csearch_path=absent").database.open()
    for search_path in ("flowtap,public", "flowtap"):
        with flowtap.open(f"{db}?options=-csearch_path={search_path}") as traffic:
            traffic.import_file(SHOP)
            assert traffic.status().flows == 67
    assert run_sql(db, "SELECT * FROM flow, alembic_version") == [(1, "ab12")]


def test_a_narrow_encoding_is_refused(postgres):
    with pytest.raises(StoreError, match="is in LATIN1"):
        Store(postgres.url(postgres.create_database("ENCODING LATIN1"))).database.open()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://postgres:hunter2@{}/postgres", "password authentication failed"),
        ("postgresql://{}/postgres?user=postgres&password=hunter2", "password authentication failed"),
        (f"postgresql://postgres:{PASSWORD}@{{}}/absent", '"absent" does not exist'),
        (f"postgresql://postgres:{PASSWORD}@{{}}/postgres?colour=red", "invalid connection option"),
    ],
)
def test_a_login_that_will_never_work_says_why_without_its_password(postgres, url, cause):
    with pytest.raises(FlowtapError, match=cause) as raised:
        Store(url.format(f"127.0.0.1:{postgres.port}")).database.open()
    assert not isinstance(raised.value, StoreBusyError)
    assert "hunter2" not in str(raised.getrepr(style="native"))


@pytest.mark.parametrize(
    "location",
    [
        "postgresql://ada:x@hunter2/y@127.0.0.1:1/db",
        "postgresql://127.0.0.1:1/db?password=x@hunter2",
        "postgresql:/ada:hunter2@127.0.0.1:1/db",
        "host=127.0.0.1 port=1 password=hunter2",
    ],
)
def test_a_mistyped_url_is_refused_unseen(location):
    with pytest.raises(UsageError, match="postgresql://USER:PASSWORD@HOST/NAME") as raised:
        Store(location)
    assert "hunter2" not in str(raised.value)


def test_no_command_prints_the_password(db, start_tap, agent):
    shown = [start_tap(command=FLOWTAP_TAP).log, agent("status")]
    for command in ("status --json", "config show --json"):
        done = run_flowtap(*command.split())
        shown.append(done.stdout + done.stderr)
    assert all("postgresql://postgres:***" in text and PASSWORD not in text for text in shown)


def test_without_the_extra_the_message_names_it(closed_port):
    code = "import sys; sys.modules['psycopg'] = None; from flowtap.__main__ import main; main()"
    command = [sys.executable, "-c", code, "status", "--db", f"postgresql://ada:hunter2@127.0.0.1:{closed_port}/db"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=False)
    message = "flowtap: PostgreSQL needs flowtap's `postgres` extra. Install flowtap[postgres].\n"
    assert (done.returncode, done.stderr) == (1, message)
