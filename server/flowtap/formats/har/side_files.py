"""The files beside a HAR in which Playwright keeps bodies. An entry names one in `_file`.

A HAR may come from a stranger, so a name never leads out of the HAR's folder, through a link or to a hidden file.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from flowtap.formats.archive import Archive
from flowtap.formats.entries import EntryError, entry_limit, too_large
from flowtap.formats.fields import JsonObject, as_fields, as_string
from flowtap_store.model.body import Body, BodyState
from flowtap_store.settings import settings

type SideFileReader = Callable[[str, int], Body | None]
"""Takes a safe name and a limit in bytes. It returns None if there is no such file."""

ATTACHED_BODY = "_attached"
"""The field of a `content` or a `postData` into which its side file is put, as a `Body`."""

_SAFE_NAME = re.compile(r"\w[\w .+@-]*(?:/\w[\w .+@-]*)*")


def read_from_folder(folder: Path, name: str, limit: int) -> Body | None:
    """Read a side file. `folder` has no links in it."""
    path = folder / name
    try:
        if not path.is_file() or path.resolve() != path:
            return None
        with path.open("rb") as file:
            data = file.read(limit)
        size = path.stat().st_size
    except OSError:
        return None
    if size > len(data):
        return Body(data, BodyState.CUT, size)
    return Body(data)


def read_from_archive(archive: Archive, folder: PurePosixPath, name: str, limit: int) -> Body | None:
    member = archive.members.get(str(folder / name))
    if member is None:
        return None
    return archive.read(member, limit)


def attach_side_files(entry: JsonObject, read: SideFileReader) -> list[str]:
    """Put an entry's side files into it. Return a note for each one that is not there."""
    response = as_fields(entry.get("response"))
    contents = {"request": as_fields(entry["request"].get("postData")), "response": as_fields(response.get("content"))}
    notes = []
    for side, content in contents.items():
        name = as_string(content.get("_file")).removeprefix("./")
        if not name:
            continue
        has_messages = side == "response" and response.get("status") == 101
        body = None
        if _SAFE_NAME.fullmatch(name):
            body = read(name, entry_limit() if has_messages else settings().max_body)
        if body is None:
            content["_unrecorded"] = True
            notes.append(f"The {side}'s side file is not beside the HAR. Put it there, and import the HAR again.")
        elif has_messages:
            entry["_webSocketMessages"] = _messages(body)
        else:
            content.update({ATTACHED_BODY: body, "size": body.size})
    return notes


def _messages(log: Body) -> list[object]:
    """Read a WebSocket's side file, which has one message on each line."""
    if log.is_cut:
        raise too_large()
    try:
        return [json.loads(line) for line in log.data.splitlines() if line]
    except (ValueError, RecursionError):
        raise EntryError("the side file with its messages is not valid JSON") from None
