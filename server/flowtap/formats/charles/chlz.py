"""Charles 5's zip session, `.chlz`. Entry N has the member `N-meta.json`, and one more member for each body."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath
from zipfile import ZipInfo

from flowtap.formats.archive import Archive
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
from flowtap.formats.fields import JsonObject, as_fields, as_string
from flowtap_store.settings import settings

_MEMBER_NAME = re.compile(r"(?:.*/)?(?P<number>[0-9]{1,9})-(?P<role>meta|req|res|req-enc|res-enc)(?:\.[^/]*)?")

type _Members = dict[str, ZipInfo]
"""The members of one entry, by their role: `meta`, `req` and so on."""


def read_chlz(file: io.BufferedReader) -> Iterator[EntryResult]:
    archive = Archive(file)
    reader = _EntryReader(archive)
    entries = _members_by_entry(archive)
    if archive.is_cut and entries:
        last = next(reversed(entries))
        if not _is_complete(reader.read(entries[last])):
            del entries[last]
    in_order = (reader.read(entries[number]) for number in sorted(entries))
    yield from convert_each(enumerate(in_order, 1), flow_unless_control)
    archive.check_whole(len(entries))


def _members_by_entry(archive: Archive) -> dict[int, _Members]:
    entries: dict[int, _Members] = defaultdict(dict)
    for member in archive.members.values():
        name = _MEMBER_NAME.fullmatch(member.filename)
        if name:
            entries[int(name["number"])][name["role"]] = member
    if archive.members and not any("meta" in members for members in entries.values()):
        raise RecordingError("it is a zip, but of no tool that flowtap knows. If it holds a recording, unpack it first")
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
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._members_by_name = {PurePosixPath(name).name: member for name, member in archive.members.items()}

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
            return as_fields(json.loads(self._archive.read(member, entry_limit()).data, strict=False))
        except RecursionError:
            raise too_deep() from None
        except ValueError:
            raise EntryError("its metadata is not valid JSON") from None

    def _attach_body(self, side: JsonObject, decoded: ZipInfo | None, encoded: ZipInfo | None) -> None:
        body_file = as_string(side.get("bodyFile") or as_fields(side.get("body")).get("bodyFile"))
        member = self._members_by_name.get(PurePosixPath(body_file).name) or decoded or encoded
        if member is None:
            return
        body = self._archive.read(member, settings().max_body)
        side["body"] = {"bytes": body.data, "cut": body.is_cut}
        if member is encoded:
            side["body"]["decoded"] = False
        if body.is_cut:
            side["sizes"] = {"body": member.file_size}
