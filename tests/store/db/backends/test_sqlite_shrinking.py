"""Shrinking a file in place, checked against SQLite's own reading of it."""

import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from flowtap_store.db.backends import sqlite_shrinking, sqlite_sole_use
from flowtap_store.db.backends.sqlite_shrinking import shrink_in_place
from flowtap_store.db.backends.sqlite_sole_use import sole_use
from flowtap_store.errors import StoreBusyError, StoreError
from tests.support.disks import check_integrity

# It dies at the nth write to the file or its journal, without any cleaning up.
KILLED_MIDWAY = """
import os, sys
from pathlib import Path
from flowtap_store.db.backends import sqlite_shrinking as shrinking
from flowtap_store.db.backends.sqlite_sole_use import sole_use

path, method, calls_left = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
original = getattr(shrinking._Pages, method)

def dying(pages, *arguments):
    global calls_left
    calls_left -= 1
    if not calls_left:
        pages._file.flush()
        os._exit(9)
    return original(pages, *arguments)

setattr(shrinking._Pages, method, dying)
with sole_use(path):
    shrinking.shrink_in_place(path)
"""


def make_file(path, seed=0, page_size=1024):
    """Deep trees, long index keys, scattered overflow pages, and roots and a schema that lie at the end of the file."""
    noise = random.Random(seed)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA page_size = {page_size}; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
        for table in range(12):
            connection.execute(f"CREATE TABLE t{table} (id INTEGER PRIMARY KEY, key UNIQUE, data /*{'-' * 900}*/)")
            connection.execute(f"CREATE VIEW v{table} AS SELECT * FROM t{table}")
            for _ in range(200):
                sizes = noise.choice([16, 40, 400, 3000]), noise.choice([0, 50, 950, 1000, 9000])
                row = noise.randrange(-(2**63), 2**63), *map(noise.randbytes, sizes)
                connection.execute(f"INSERT INTO t{noise.randint(0, table)} VALUES (?, ?, ?)", row)
            connection.execute(f"DELETE FROM t{noise.randint(0, table)} WHERE id % 3 = 0")
        for table in range(4):
            connection.execute(f"DELETE FROM t{table} WHERE id % 5 != 0")
        connection.commit()
    return path


def content_of(path):
    with closing(sqlite3.connect(path)) as connection:
        return [connection.execute(f"SELECT * FROM v{table} ORDER BY key").fetchall() for table in range(12)]


def pragma(path, name):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(f"PRAGMA {name}").fetchone()[0]


def shrink(path):
    with sole_use(path):
        shrink_in_place(path)


@pytest.mark.parametrize(("page_size", "room"), [(512, 2**30), (1024, 400_000), (4096, 300_000), (65536, 2**30)])
def test_every_free_page_goes_and_every_row_stays(tmp_path, monkeypatch, page_size, room):
    path = make_file(tmp_path / "a.db", seed=page_size, page_size=page_size)
    content, used_pages = content_of(path), pragma(path, "page_count") - pragma(path, "freelist_count")
    assert pragma(path, "freelist_count") > 10
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=room))
    shrink(path)
    check_integrity(path)
    assert (path.stat().st_size, pragma(path, "journal_mode")) == (used_pages * page_size, "wal")
    assert content_of(path) == content
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("method", "call"), [("write", 1), ("write", 700), ("sync", 1), ("cut_off_rest", 1)])
def test_a_crash_loses_nothing_and_the_next_run_finishes(tmp_path, method, call):
    path = make_file(tmp_path / "a.db")
    content, used_pages = content_of(path), pragma(path, "page_count") - pragma(path, "freelist_count")
    assert subprocess.run([sys.executable, "-c", KILLED_MIDWAY, path, method, str(call)], check=False).returncode == 9
    check_integrity(path)
    assert content_of(path) == content
    shrink(path)
    assert (path.stat().st_size, content_of(path)) == (used_pages * 1024, content)


def test_a_result_that_fails_the_check_is_rolled_back(tmp_path, monkeypatch):
    path = make_file(tmp_path / "a.db")
    content, apply = content_of(path), sqlite_shrinking._apply

    def apply_wrongly(pages, pointers, plan):
        apply(pages, pointers, plan)
        pages.write(max(plan.pages_to_save), bytes(pages.size))
        pages.sync()

    monkeypatch.setattr(sqlite_shrinking, "_apply", apply_wrongly)
    with pytest.raises((StoreError, sqlite3.DatabaseError)):
        shrink(path)
    check_integrity(path)
    assert content_of(path) == content


def test_a_file_that_another_program_has_open_is_left_alone(tmp_path, monkeypatch):
    path = make_file(tmp_path / "a.db")
    before = path.read_bytes()
    monkeypatch.setattr(sqlite_sole_use, "WAIT_SECONDS", 0.2)
    with closing(sqlite3.connect(path)) as other:
        other.execute("SELECT count(*) FROM t0").fetchall()
        with pytest.raises(StoreBusyError, match="stop that program and prune again"):
            shrink(path)
    assert path.read_bytes() == before


def test_nobody_else_gets_in_until_the_commit(tmp_path, monkeypatch):
    path = make_file(tmp_path / "a.db")
    reader = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('SELECT * FROM t0')"
    check, complaints = sqlite_shrinking._check_structure, []

    def check_and_try_to_read(*arguments):
        check(*arguments)
        complaints.append(subprocess.run([sys.executable, "-c", reader, path], capture_output=True, check=False).stderr)

    monkeypatch.setattr(sqlite_shrinking, "_check_structure", check_and_try_to_read)
    shrink(path)
    assert [b"database is locked" in complaint for complaint in complaints] == [True, True]
