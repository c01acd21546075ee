"""Zip files. Nothing is unpacked to disk, and nothing expands without limit."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from flowtap.formats.entries import EntryError, RecordingError, check_expansion, entry_limit
from flowtap_store.model.body import Body, BodyState
from flowtap_store.settings import settings

_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_LOCAL_HEADER_MAGIC = b"PK\x03\x04"
_DESCRIPTOR_MAGIC = b"PK\x07\x08"
_IS_ENCRYPTED = 0x01
_HAS_DESCRIPTOR = 0x08
_MAX_DEFLATE_EXPANSION = 1032
_ZIP_ERRORS = (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError, struct.error)


class Archive:
    """An open zip file. Of one that was cut short, it has the members that are whole."""

    def __init__(self, file: io.BufferedReader) -> None:
        if not file.seekable():
            raise RecordingError("it is a zip that was compressed once more. Decompress it first")
        self._size = file.seek(0, io.SEEK_END)
        self._budget = max(entry_limit(), _MAX_DEFLATE_EXPANSION * self._size)
        self.is_cut = False
        try:
            self._zip = ZipFile(file)
        except _ZIP_ERRORS:
            self._zip = _open_cut_zip(file)
            self.is_cut = True
        self.members = {member.filename.replace("\\", "/"): member for member in self._zip.infolist()}
        if any(member.flag_bits & _IS_ENCRYPTED for member in self.members.values()):
            raise RecordingError("it is protected by a password. Save it again without one")
        max_body = settings().max_body
        check_expansion(sum(min(member.file_size, max_body) for member in self.members.values()), self._size)

    def read(self, member: ZipInfo, limit: int) -> Body:
        """Read a member, cut at `limit`.

        Raises:
            EntryError: It is damaged.
        """
        try:
            with self._open(member) as opened:
                data = opened.read(limit)
        except _ZIP_ERRORS:
            raise EntryError("its part of the archive is damaged") from None
        self._budget -= len(data)
        if self._budget < 0:
            raise RecordingError("its entries use the same members again and again, and so expand past the limit")
        if member.file_size > len(data):
            return Body(data, BodyState.CUT, member.file_size)
        return Body(data)

    @contextmanager
    def stream(self, member: ZipInfo) -> Iterator[io.BufferedReader]:
        """Open a member that is read to its end, however long it is."""
        check_expansion(member.file_size, self._size)
        try:
            opened = self._open(member)
        except _ZIP_ERRORS:
            raise RecordingError("its archive is damaged") from None
        try:
            with opened:
                yield opened
        except (BadZipFile, zlib.error, EOFError):
            raise RecordingError("its compressed data is damaged") from None

    def check_whole(self, entries_read: int) -> None:
        """Raise RecordingError if the file was cut short."""
        if self.is_cut:
            raise RecordingError(f"it is cut short after entry {entries_read}, at byte {self._size}")

    def _open(self, member: ZipInfo) -> Any:
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile expands the others without limit.
            raise EntryError("it is compressed by a method other than deflate")
        return self._zip.open(member)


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
