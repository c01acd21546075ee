import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlmodel import SQLModel

from flowtap_store.db import migrations
from flowtap_store.db.store import Store
from flowtap_store.db.tables import METADATA
from flowtap_store.errors import FlowtapError, StoreBusyError, StoreError, StoreMissingError


@pytest.mark.new_store
def test_the_migrations_build_the_tables_as_declared(store):
    with store.database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": migrations.version_table(connection)})
        assert compare_metadata(context, METADATA) == []
    scripts = ScriptDirectory(str(Path(migrations.__file__).parent)).walk_revisions()
    assert tuple(script.revision for script in scripts)[::-1] == migrations.REVISIONS


def test_our_tables_stay_out_of_the_user_s_registry():
    assert "flow" not in SQLModel.metadata.tables


@pytest.mark.new_store
def test_several_processes_can_create_one_store_at_once(store):
    code = "import sys, flowtap; traffic = flowtap.open(); print(flush=True); input(); traffic.mark(sys.argv[1])"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", code, name], **pipes) for name in "abcd"]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    for process in processes:
        process.communicate(timeout=120)
    assert sorted(mark.name for mark in store.marks.all()) == list("abcd")


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('0999')", "newer flowtap"),
        ("CREATE TABLE customers (name)", "another program's database"),
    ],
)
def test_a_database_that_is_not_ours_to_change_is_left_untouched(tmp_path, setup, message):
    path = tmp_path / "theirs.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(setup)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        Store(path).database.open()
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, but long enough to have a header" * 5)
    with pytest.raises(StoreError, match=r"notes\.txt cannot be used: file is not a database"):
        Store(tmp_path / "notes.txt").database.open()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes")
def test_the_store_is_private(tmp_path):
    with Store(tmp_path / "new" / "a?b#c.db") as store:
        store.marks.set("start")
        modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert modes == {"new": 0o700} | {f"a?b#c.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm", ".lock")}


@pytest.mark.parametrize(
    "template", ["postgresql://ada:hunter2@{}/db", "postgres://{}/db?password=hunter2", "x://a:hunter2@{}"]
)
def test_a_database_password_is_never_shown(template, closed_port):
    with pytest.raises(FlowtapError) as raised:
        Store(template.format(f"127.0.0.1:{closed_port}")).database.open()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("name", [".", "file/store.db", "file/folder/store.db", "x" * 300])
def test_a_place_that_can_never_hold_a_store_is_refused_without_waiting(tmp_path, name, monkeypatch):
    monkeypatch.setattr("flowtap_store.db.database._CHECK_SECONDS", 0)
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="--db") as raised:
        Store(tmp_path / name).database.check_writable()
    assert not isinstance(raised.value, StoreBusyError)


def test_a_store_that_must_exist_is_looked_for_at_each_read(db, home):
    with Store(db, must_exist=True) as reader:
        for _ in range(2):
            with pytest.raises(StoreMissingError, match=r"There is no store at .* `flowtap tap`"):
                reader.query().count()
        assert list(home.iterdir()) == []
        with Store(db) as writer:
            writer.marks.set("start")
        assert [mark.name for mark in reader.marks.all()] == ["start"]


def test_a_write_creates_a_store_that_must_exist(db):
    with Store(db, must_exist=True) as store:
        store.marks.set("start")
        assert store.query().count() == 0


@pytest.mark.parametrize("name", ["typo/store.db", "empty.db"])
def test_reading_a_store_that_must_exist_creates_nothing(tmp_path, name):
    (tmp_path / "empty.db").touch()
    with pytest.raises(StoreMissingError):
        Store(tmp_path / name, must_exist=True).database.open()
    assert [(file.name, file.stat().st_size) for file in tmp_path.iterdir()] == [("empty.db", 0)]
