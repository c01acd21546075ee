"""Stores that cannot be written to. Root may write anywhere, so each test runs flowtap bound by permissions."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import NullPool, create_engine

from flowtap_store.db import migrations
from flowtap_store.db.store import Store
from flowtap_store.model.flow import Source
from tests.support.disks import bound_by_permissions
from tests.support.flows import make_flow
from tests.support.processes import FLOWTAP
from tests.support.tap import FLOWTAP_TAP, MITMDUMP, SCRIPT

# For each line of input it lists the marks, after setting the one that the line names.
LONG_LIVED = """
import sys
from flowtap_store.errors import StoreError
from flowtap_store.db.store import Store

with Store(sys.argv[1]) as store:
    for line in sys.stdin:
        try:
            if line.strip():
                store.marks.set(line)
            print(*sorted(mark.name for mark in store.marks.all()), store.query().count(), flush=True)
        except StoreError as error:
            print(type(error).__name__, error, flush=True)
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "shelf").mkdir()
    yield tmp_path / "shelf" / "a?b#c%41.db"
    (tmp_path / "shelf").chmod(0o700)


@pytest.fixture(autouse=True)
def temporary_folder(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    return tmp_path / "temporary"


def record(store):
    store.save(store.captures.open(Source.FILE, "shop"), [make_flow(), make_flow()])
    store.marks.set("start")


def make_store(path, leftovers=()):
    """With `leftovers`, the flows are only in the log, as after a crash."""
    with Store(path.parent.parent / "original.db") as store:
        record(store)
        if not leftovers:
            store.close()
        for suffix in ("", *leftovers):
            shutil.copy(f"{store.database.path}{suffix}", f"{path}{suffix}")


def make_first_schema(path):
    with create_engine("sqlite://", creator=lambda: sqlite3.connect(path), poolclass=NullPool).begin() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(migrations.__file__).parent))
        command.upgrade(config, "0001")
    add_mark(path, "start")


def add_mark(path, name):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("INSERT INTO mark (folded_name, name, time, details) VALUES (?, ?, 0, '{}')", [name, name])


def protect(path, what="folder files"):
    if "files" in what:
        for file in path.parent.iterdir():
            file.chmod(0o400)
    if "folder" in what:
        path.parent.chmod(0o500)


def unprotect(path):
    for item in (path.parent, *path.parent.iterdir()):
        item.chmod(0o700)


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@contextmanager
def long_lived(path):
    program = bound_by_permissions([sys.executable, "-c", LONG_LIVED, path])
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:

        def ask(new_mark=""):
            print(new_mark, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        yield ask


@pytest.mark.parametrize(
    ("what", "leftovers"),
    [
        ("folder", ()),
        ("files", ()),
        ("folder", ("-wal",)),
        ("files", ("-wal",)),
        ("folder", ("-wal", "-shm")),
        ("folder files", ("-wal", "-shm")),
    ],
)
def test_it_is_read_whole_and_never_changed(path, temporary_folder, what, leftovers):
    make_store(path, leftovers)
    protect(path, what)
    before = files_in(path.parent)
    with long_lived(path) as ask:
        assert ask() == "start 2"
        assert ask("mine").startswith(f"StoreError The store at {path} cannot be written to, as ")
        assert ask() == "start 2"
    assert files_in(path.parent) == before
    assert files_in(temporary_folder) == {}


def test_an_older_schema_is_read_from_a_copy_that_follows_the_store(path, temporary_folder):
    make_first_schema(path)
    protect(path)
    before = files_in(path.parent)
    with long_lived(path) as ask:
        assert ask() == "start 0"
        assert files_in(path.parent) == before
        unprotect(path)
        add_mark(path, "later")
        os.utime(path, (0, 0))  # Whatever the resolution of the clock.
        protect(path)
        assert ask() == "later start 0"
        assert len(list(temporary_folder.iterdir())) == 1
    assert files_in(temporary_folder) == {}


def test_a_reader_follows_an_owner_who_starts_to_record_and_may_write_once_allowed(path):
    make_store(path)
    protect(path)
    with long_lived(path) as ask:
        assert ask() == "start 2"
        unprotect(path)
        with Store(path) as owner:
            record(owner)
            protect(path, "folder")
            assert ask() == "start 4"
            record(owner)
            assert ask() == "start 6"
            unprotect(path)
        assert ask("mine") == "mine start 6"


def test_the_commands_query_it(path):
    make_store(path)
    protect(path)
    for words, expected in (("flows", "2 flows"), ("status", "Store: 2 flows")):
        program = bound_by_permissions([*FLOWTAP, words, "--db", path])
        assert expected in subprocess.run(program, capture_output=True, encoding="utf-8", check=True).stdout


@pytest.mark.parametrize(
    ("what", "name", "tap_command", "cause"),
    [
        ("folder", "new.db", FLOWTAP_TAP, "Permission denied"),
        ("folder", "missing/new.db", [MITMDUMP, "-q", "-s", SCRIPT], "Permission denied"),
        ("folder", None, FLOWTAP_TAP, "shelf is read-only"),
        ("files", None, FLOWTAP_TAP, ".db is read-only"),
    ],
)
def test_a_tap_refuses_to_start(path, start_tap, what, name, tap_command, cause):
    make_store(path)
    protect(path, what)
    tap = start_tap(db=path.parent / (name or path.name), command=bound_by_permissions(tap_command))
    assert tap.process.wait(60) == 1
    assert cause in tap.log
    assert list(path.parent.iterdir()) == [path]
