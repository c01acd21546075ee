"""Charles 5's zip session, `.chlz`. Entry N has the member `N-meta.json`, and one more member for each body."""

import io
import json
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from flowtap.formats.charles.chlsj import flow_unless_control
from flowtap.formats.entries import (
    EntryError,
    EntryResult,
    RecordingError,
    convert_each,
    entry_limit,
    too_deep,
    too_large,
)
from flowtap.formats.fields import JsonObject, as_fields, as_text
from flowtap_store.settings import settings

_MEMBER_NAME = re.compile(r"(?:.*/)?(?P<number>[0-9]{1,9})-(?P<role>meta|req|res|req-enc|res-enc)(?:\.[^/]*)?")
_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_LOCAL_HEADER_MAGIC = b"PK\x03\x04"
_DESCRIPTOR_MAGIC = b"PK\x07\x08"
_HAS_DESCRIPTOR = 0x08
_MAX_DEFLATE_EXPANSION = 1032
_ZIP_ERRORS = (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError, struct.error)

type _Members = dict[str, ZipInfo]
"""The members of one entry, by their role: `meta`, `req` and so on."""


def read_chlz(file: io.BufferedReader) -> Iterator[EntryResult]:
    if not file.seekable():
        raise RecordingError("it is a zip that was compressed once more. Decompress it first")
    size = file.seek(0, io.SEEK_END)
    is_cut = False
    try:
        archive = ZipFile(file)
    except _ZIP_ERRORS:
        archive = _open_cut_zip(file)
        is_cut = True
    with archive:
        reader = _EntryReader(archive, size)
        entries = _members_by_entry(archive)
        if is_cut and entries:
            last = next(reversed(entries))
            if not _is_complete(reader.read(entries[last])):
                del entries[last]
        in_order = (reader.read(entries[number]) for number in sorted(entries))
        yield from convert_each(enumerate(in_order, 1), flow_unless_control)
    if is_cut:
        raise RecordingError(f"it is cut short after entry {len(entries)}, at byte {size}")


def _members_by_entry(archive: ZipFile) -> dict[int, _Members]:
    entries: dict[int, _Members] = defaultdict(dict)
    for member in archive.infolist():
        name = _MEMBER_NAME.fullmatch(member.filename)
        if name:
            entries[int(name["number"])][name["role"]] = member
    if archive.infolist() and not any("meta" in members for members in entries.values()):
        raise RecordingError("it is a zip, but no Charles session. If it holds a recording, unpack it first")
    return entries


def _is_complete(entry: JsonObject | EntryError) -> bool:
    """Whether an entry is readable, and has each body that its metadata gives a size for."""
    if isinstance(entry, EntryError):
        return False
    for name in ("request", "response"):
        side = as_fields(entry.get(name))
        if as_fields(side.get("sizes")).get("body") and "body" not in side:
            return False
    return True


class _EntryReader:
    def __init__(self, archive: ZipFile, file_size: int) -> None:
        self._archive = archive
        self._members_by_name = {PurePosixPath(member.filename).name: member for member in archive.infolist()}
        self._budget = max(entry_limit(), _MAX_DEFLATE_EXPANSION * file_size)

    def read(self, members: _Members) -> JsonObject | EntryError:
        """Return the entry as the JSON session has it, but with its bodies as bytes."""
        try:
            entry = self._read_metadata(members.get("meta"))
            self._attach_body(as_fields(entry.get("request")), members.get("req"), members.get("req-enc"))
            self._attach_body(as_fields(entry.get("response")), members.get("res"), members.get("res-enc"))
        except EntryError as error:
            return error
        return entry

    def _read_metadata(self, member: ZipInfo | None) -> JsonObject:
        if member is None:
            raise EntryError("it has a body but no metadata")
        if member.file_size > entry_limit():
            raise too_large()
        try:
            return as_fields(json.loads(self._read_member(member, entry_limit()), strict=False))
        except RecursionError:
            raise too_deep() from None
        except ValueError:
            raise EntryError("its metadata is not valid JSON") from None

    def _attach_body(self, side: JsonObject, decoded: ZipInfo | None, encoded: ZipInfo | None) -> None:
        body_file = as_text(side.get("bodyFile") or as_fields(side.get("body")).get("bodyFile"))
        member = self._members_by_name.get(PurePosixPath(body_file).name) or decoded or encoded
        if member is None:
            return
        data = self._read_member(member, settings().max_body)
        is_cut = member.file_size > len(data)
        side["body"] = {"bytes": data, "cut": is_cut}
        if member is encoded:
            side["body"]["decoded"] = False
        if is_cut:
            side["sizes"] = {"body": member.file_size}

    def _read_member(self, member: ZipInfo, limit: int) -> bytes:
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile expands the others without limit.
            raise EntryError("it is compressed by a method that Charles does not use")
        try:
            with self._archive.open(member) as opened:
                data = opened.read(limit)
        except _ZIP_ERRORS:
            raise EntryError("its part of the archive is damaged or encrypted") from None
        self._budget -= len(data)
        if self._budget < 0:
            raise RecordingError("its entries use the same members again and again, and so expand past the limit")
        return data


def _open_cut_zip(file: io.BufferedReader) -> ZipFile:
    """Open a zip that was cut short. It has lost the list of members at its end, so find them by their headers."""
    empty = io.BytesIO()
    ZipFile(empty, "w").close()
    archive = ZipFile(empty)
    archive.fp = file
    archive.filelist = list(_whole_members(file))
    return archive


def _whole_members(file: io.BufferedReader) -> Iterator[ZipInfo]:
    file_size = file.seek(0, io.SEEK_END)
    file.seek(0)
    try:
        while True:
            offset = file.tell()
            header = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
            magic, flags, method, checksum, compressed_size, size, name_length, extra_length = header
            if magic != _LOCAL_HEADER_MAGIC:
                return
            member = ZipInfo(file.read(name_length).decode("cp437"))
            file.read(extra_length)
            if flags & _HAS_DESCRIPTOR:
                checksum, compressed_size, size = _read_descriptor(file)
            elif file.seek(compressed_size, io.SEEK_CUR) > file_size:
                return
            member.header_offset = offset
            member.compress_type = method
            member.CRC = checksum
            member.compress_size = compressed_size
            member.file_size = size
            yield member
    except (struct.error, zlib.error):
        return


def _read_descriptor(file: io.BufferedReader) -> tuple[int, ...]:
    """Skip a member's data, and return the checksum and the two sizes that Java writes after it.

    The only way to find the end of the data is to decompress it.
    """
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    while not inflater.eof:
        piece = file.read(4096)
        if not piece:
            break
        inflater.decompress(piece)
    file.seek(-len(inflater.unused_data), io.SEEK_CUR)
    start = file.read(4).removeprefix(_DESCRIPTOR_MAGIC)  # The magic number is optional.
    return struct.unpack("<III", start + file.read(12 - len(start)))
