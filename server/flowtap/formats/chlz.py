"""Charles 5's zip session, `.chlz`: for entry N, `N-meta.json` and a member for each body."""

import io
import json
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from flowtap.formats.chlsj import flow_unless_control
from flowtap.formats.entries import (
    EntryError,
    Outcome,
    RecordingError,
    convert_each,
    entry_limit,
    too_deep,
    too_large,
)
from flowtap.formats.fields import Fields, as_fields, as_text
from flowtap_store.settings import settings

_MEMBER = re.compile(r"(?:.*/)?(?P<number>[0-9]{1,9})-(?P<role>meta|req|res|req-enc|res-enc)(?:\.[^/]*)?")
_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_LOCAL_MAGIC, _DESCRIPTOR_MAGIC = b"PK\x03\x04", b"PK\x07\x08"
_HAS_DESCRIPTOR = 0x08
_UTMOST_EXPANSION = 1032  # Deflate can do no more.
_ZIP_ERRORS = (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError, struct.error)


def read_chlz(file: io.BufferedReader) -> Iterator[Outcome]:
    size = file.seek(0, io.SEEK_END)
    try:
        archive, is_cut = ZipFile(file), False
    except _ZIP_ERRORS:
        archive, is_cut = _without_directory(file), True
    with archive:
        session = _Session(archive, size)
        entries: dict[int, dict[str, ZipInfo]] = defaultdict(dict)
        for info in archive.infolist():
            if member := _MEMBER.fullmatch(info.filename):
                entries[int(member["number"])][member["role"]] = info
        if archive.infolist() and not any("meta" in members for members in entries.values()):
            raise RecordingError("it is a zip, but no Charles session. If it holds a recording, unpack it first")
        if is_cut and entries and not _has_its_bodies(session, entries[last := next(reversed(entries))]):
            del entries[last]
        ordered = (session.entry(entries[number]) for number in sorted(entries))
        yield from convert_each(enumerate(ordered, 1), flow_unless_control)
    if is_cut:
        raise RecordingError(f"it is cut short after entry {len(entries)}, at byte {size}")


class _Session:
    def __init__(self, archive: ZipFile, file_size: int) -> None:
        self._archive = archive
        self._by_name = {PurePosixPath(info.filename).name: info for info in archive.infolist()}
        self._room = max(entry_limit(), _UTMOST_EXPANSION * file_size)

    def entry(self, members: dict[str, ZipInfo]) -> Fields | EntryError:
        """The entry as the JSON session has it, but with its bodies as bytes."""
        try:
            entry = self._metadata(members.get("meta"))
            for name, role in (("request", "req"), ("response", "res")):
                self._attach_body(as_fields(entry.get(name)), members.get(role), members.get(f"{role}-enc"))
        except EntryError as error:
            return error
        return entry

    def _metadata(self, member: ZipInfo | None) -> Fields:
        if member is None:
            raise EntryError("it has a body but no metadata")
        if member.file_size > entry_limit():
            raise too_large()
        try:
            return as_fields(json.loads(self._read(member, entry_limit()), strict=False))
        except RecursionError:
            raise too_deep() from None
        except ValueError:
            raise EntryError("its metadata is not valid JSON") from None

    def _attach_body(self, side: Fields, decoded: ZipInfo | None, encoded: ZipInfo | None) -> None:
        named = as_text(side.get("bodyFile") or as_fields(side.get("body")).get("bodyFile"))
        if member := self._by_name.get(PurePosixPath(named).name) or decoded or encoded:
            data = self._read(member, settings().max_body)
            cut = member.file_size > len(data)
            side["body"] = {"bytes": data, "decoded": False if member is encoded else None, "cut": cut}
            if cut:
                side["sizes"] = {"body": member.file_size}

    def _read(self, member: ZipInfo, most: int) -> bytes:
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile expands the others without limit.
            raise EntryError("it is compressed by a method that Charles does not use")
        try:
            with self._archive.open(member) as opened:
                data = opened.read(most)
        except _ZIP_ERRORS:
            raise EntryError("its part of the archive is damaged or encrypted") from None
        self._room -= len(data)
        if self._room < 0:
            raise RecordingError("its entries use the same members again and again, and so expand past the limit")
        return data


def _has_its_bodies(session: _Session, members: dict[str, ZipInfo]) -> bool:
    entry = session.entry(members)
    if isinstance(entry, EntryError):
        return False
    sides = (as_fields(entry.get(name)) for name in ("request", "response"))
    return all("body" in side or not as_fields(side.get("sizes")).get("body") for side in sides)


def _without_directory(file: io.BufferedReader) -> ZipFile:
    """A zip lists its members at its end. For one that was cut short, list those that are whole."""
    empty = io.BytesIO()
    ZipFile(empty, "w").close()
    archive = ZipFile(empty)
    archive.fp, archive.filelist = file, list(_whole_members(file))
    return archive


def _whole_members(file: io.BufferedReader) -> Iterator[ZipInfo]:
    end = file.seek(0, io.SEEK_END)
    file.seek(0)
    try:
        while True:
            offset = file.tell()
            magic, flags, method, *sizes, name_length, extra_length = _LOCAL_HEADER.unpack(file.read(30))
            if magic != _LOCAL_MAGIC:
                return
            info = ZipInfo(file.read(name_length).decode("cp437"))
            file.read(extra_length)
            if flags & _HAS_DESCRIPTOR:
                sizes = _sizes_after_data(file)
            elif file.seek(sizes[1], io.SEEK_CUR) > end:
                return
            info.header_offset, info.compress_type = offset, method
            info.CRC, info.compress_size, info.file_size = sizes
            yield info
    except (struct.error, zlib.error):
        return


def _sizes_after_data(file: io.BufferedReader) -> list[int]:
    """Java writes a member's checksum and sizes behind it, so only inflating finds its end."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    while not inflater.eof and (piece := file.read(4096)):
        inflater.decompress(piece)
    file.seek(-len(inflater.unused_data), io.SEEK_CUR)
    first = file.read(4)
    return list(struct.unpack("<III", file.read(12) if first == _DESCRIPTOR_MAGIC else first + file.read(8)))
