"""Shrinking an SQLite file that has no auto_vacuum, on a disk that has no room for VACUUM's copies.

SQLite has no way to do that. So this module does what auto_vacuum does: it moves the last pages of the file into free
ones, corrects the one pointer to each, and cuts the end off. These rules keep the data safe:

- The caller holds `sole_use`, so nobody else reads or writes.
- Before a page that matters is overwritten, it is saved in a rollback journal of SQLite's own format. After a crash or
  an error, whatever opens the file next rolls the change back.
- The change is committed only if SQLite's own check passes, before it and after it.
- No descriptor of the file is closed before the end. On POSIX, that would release the caller's lock.
"""

import os
import secrets
import shutil
import sqlite3
from array import array
from collections.abc import Collection
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from flowtap_store.db.backends import sqlite_format
from flowtap_store.db.backends.sqlite_files import file_uri, side_file
from flowtap_store.db.backends.sqlite_format import PageKind, read_number
from flowtap_store.errors import StoreError
from flowtap_store.private_files import create_private_file

_MIN_JOURNAL_PAGES = 4


def shrink_in_place(path: Path) -> None:
    """Remove all free pages, in rounds whose journals fit on the disk. Each round makes room for a larger one."""
    with ExitStack() as descriptors:
        file = descriptors.enter_context(path.open("r+b"))
        _check_structure(path, descriptors)
        pages = _Pages(file)
        while pages.header_field(sqlite_format.FREE_PAGE_COUNT):
            journal_pages = max(_MIN_JOURNAL_PAGES, shutil.disk_usage(path).free // pages.size // 2)
            pointers = _find_pointers(pages)
            plan = _plan_round(pages, pointers, journal_pages)
            _write_journal(path, pages, plan.pages_to_save)
            _apply(pages, pointers, plan)
            _check_structure(path, descriptors)
            side_file(path, "-journal").unlink()  # This is the commit.
            _sync_folder(path)
            pages.cut_off_rest()
        pages.cut_off_rest()  # An earlier run may have been killed just after its commit.


class _Pages:
    """A database file, as numbered pages."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        header = file.read(sqlite_format.HEADER_BYTES)
        self.size = sqlite_format.page_size_of(header)
        self.usable_size = sqlite_format.usable_size_of(header)
        self.lock_page = sqlite_format.LOCK_BYTE // self.size + 1

    @property
    def count(self) -> int:
        return self.header_field(sqlite_format.PAGE_COUNT)

    def header_field(self, offset: int) -> int:
        return read_number(self.read(1), offset)

    def read(self, number: int) -> bytes:
        self._file.seek((number - 1) * self.size)
        return self._file.read(self.size)

    def write(self, number: int, data: bytes, offset: int = 0) -> None:
        self._file.seek((number - 1) * self.size + offset)
        self._file.write(data)

    def sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def cut_off_rest(self) -> None:
        self._file.truncate(self.count * self.size)


class _Pointers:
    """For each page, where the pointer to it is. Arrays keep this at 7 bytes a page."""

    def __init__(self, page_count: int) -> None:
        self.parents = array("I", [0]) * (page_count + 1)
        """0 for page 1, and for the pages that are not in use."""
        self.offsets = array("H", [0]) * (page_count + 1)
        self.widths = array("B", [0]) * (page_count + 1)


@dataclass(frozen=True)
class _Round:
    """The plan for one round of moving pages."""

    page_count: int
    """How many pages the file has afterwards."""
    destinations: "array[int]"
    """For each page, the number that it gets. 0 if it does not move."""
    free_pages: list[int]
    """The pages that are still free afterwards."""
    pages_to_save: set[int]


def _find_pointers(pages: _Pages) -> _Pointers:
    pointers = _Pointers(pages.count)
    unvisited = [(1, PageKind.SCHEMA)]
    while unvisited:
        number, kind = unvisited.pop()
        page = pages.read(number)
        for offset, width, child_kind in sqlite_format.pointers_in(page, number, kind, pages.usable_size):
            child = read_number(page, offset, width)
            pointers.parents[child] = number
            pointers.offsets[child] = offset
            pointers.widths[child] = width
            unvisited.append((child, child_kind))
    return pointers


def _find_trunks(pages: _Pages) -> set[int]:
    """Return the free pages that list the other free pages. The content of those others does not matter."""
    trunks = set()
    trunk = pages.header_field(sqlite_format.FIRST_TRUNK)
    while trunk:
        trunks.add(trunk)
        trunk = read_number(pages.read(trunk), 0)
    return trunks


def _plan_round(pages: _Pages, pointers: _Pointers, journal_pages: int) -> _Round:
    """Pair the last pages in use with the first free ones, until none is left or the journal is full."""
    last = pages.count
    free = [number for number in range(2, last + 1) if not pointers.parents[number] and number != pages.lock_page]
    if len(free) != pages.header_field(sqlite_format.FREE_PAGE_COUNT):
        raise StoreError(
            "The store's file has a layout that flowtap does not know. Make room on its disk to shrink it."
        )
    trunks = _find_trunks(pages)
    destinations = array("I", [0]) * (last + 1)
    to_save = {1}
    taken = 0
    while taken < len(free) and free[taken] <= last and len(to_save) < journal_pages:
        parent = pointers.parents[last]
        if parent:
            destinations[last] = free[taken]
            taken += 1
            to_save.discard(last)  # Its pointers are corrected in its copy.
            if not destinations[parent]:
                to_save.add(parent)
            if destinations[last] in trunks:
                to_save.add(destinations[last])
        last -= 1
    if last == pages.lock_page:
        last -= 1
    still_free = [number for number in free[taken:] if number <= last]
    to_save |= trunks & sqlite_format.freelist_trunks(still_free, pages.usable_size).keys()
    return _Round(last, destinations, still_free, to_save)


def _write_journal(path: Path, pages: _Pages, numbers: Collection[int]) -> None:
    nonce = secrets.randbits(32)
    with create_private_file(side_file(path, "-journal")) as journal:
        journal.write(sqlite_format.journal_header(len(numbers), nonce, pages.count, pages.size))
        for number in sorted(numbers):
            journal.write(sqlite_format.journal_record(number, pages.read(number), nonce))
        journal.flush()
        os.fsync(journal.fileno())
    _sync_folder(path)


def _apply(pages: _Pages, pointers: _Pointers, plan: _Round) -> None:
    moved = [number for number in range(plan.page_count + 1, pages.count + 1) if plan.destinations[number]]
    for number in moved:
        pages.write(plan.destinations[number], pages.read(number))
    for number in moved:
        parent = pointers.parents[number]
        new_pointer = plan.destinations[number].to_bytes(pointers.widths[number])
        pages.write(plan.destinations[parent] or parent, new_pointer, pointers.offsets[number])
    for number, start in sqlite_format.freelist_trunks(plan.free_pages, pages.usable_size).items():
        pages.write(number, start)

    # The two counters make other connections drop the pages and the root numbers that they remember.
    change = (pages.header_field(sqlite_format.CHANGE_COUNTER) + 1) % 2**32
    header = {
        sqlite_format.CHANGE_COUNTER: change,
        sqlite_format.VERSION_VALID_FOR: change,
        sqlite_format.SCHEMA_COOKIE: pages.header_field(sqlite_format.SCHEMA_COOKIE) + 1,
        sqlite_format.PAGE_COUNT: plan.page_count,
        sqlite_format.FIRST_TRUNK: next(iter(plan.free_pages), 0),
        sqlite_format.FREE_PAGE_COUNT: len(plan.free_pages),
    }
    for offset, value in header.items():
        pages.write(1, value.to_bytes(4), offset)
    pages.sync()


def _check_structure(path: Path, descriptors: ExitStack) -> None:
    """Have SQLite follow every pointer. With `immutable`, it ignores the lock and the journal."""
    connection = descriptors.enter_context(closing(sqlite3.connect(file_uri(path, "immutable=1"), uri=True)))
    [verdict] = connection.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise StoreError(f"{path} was not shrunk, as it fails SQLite's check. Export its flows into a new store.")


def _sync_folder(path: Path) -> None:
    """Make the journal's creation or removal survive a power cut. Like SQLite, it does nothing on Windows."""
    if os.name == "posix":
        folder = os.open(side_file(path, "").parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
