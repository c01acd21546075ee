"""Page loads, in the form of a HAR's `pages`."""

from contextlib import suppress

from flowtap.formats.entries import EntryError
from flowtap.formats.fields import (
    JsonObject,
    as_body_text,
    as_fields,
    as_milliseconds,
    as_objects,
    as_start,
    iso_time,
    valid_unicode,
)
from flowtap_store.model.flow import Flow
from flowtap_store.model.page_load import PageLoad

_MAX_TITLE_LENGTH = 8192  # Each flow of the page holds it, and it may be a `data:` URL.
_UNKNOWN = -1


def read_pages(listed: object) -> dict[str, PageLoad]:
    """Return the pages by their ids. They are numbered by their starts, since Chrome lists them in any order."""
    pages = [(as_body_text(fields.get("id")), read_page(fields, 0)) for fields in as_objects(listed)]
    if all(page.started for _, page in pages):
        pages.sort(key=lambda pair: pair[1].started or 0)
    return {name: page._replace(number=number) for number, (name, page) in enumerate(pages, 1)}


def read_page(fields: JsonObject, number: int) -> PageLoad:
    started = None
    with suppress(EntryError):
        started = as_start(fields.get("startedDateTime")) or None
    timings = as_fields(fields.get("pageTimings"))
    return PageLoad(
        number=number,
        title=as_body_text(fields.get("title"))[:_MAX_TITLE_LENGTH],
        started=started,
        content_load_ms=as_milliseconds(timings.get("onContentLoad")),
        load_ms=as_milliseconds(timings.get("onLoad")),
    )


class ExportedPages:
    """The pages of the flows in an export. They are numbered anew, since each capture has its own page 1."""

    def __init__(self) -> None:
        self._pages: dict[tuple[int, int], PageLoad] = {}

    def add(self, flow: Flow) -> PageLoad | None:
        """Return the flow's page, with its number in the export."""
        if flow.page is None:
            return None
        renumbered = flow.page._replace(number=len(self._pages) + 1)
        return self._pages.setdefault((flow.capture, flow.page.number), renumbered)

    def all(self) -> list[PageLoad]:
        return list(self._pages.values())


def page_id(page: PageLoad) -> str:
    return f"page_{page.number}"


def write_page(page: PageLoad) -> JsonObject:
    timings = {"onContentLoad": page.content_load_ms, "onLoad": page.load_ms}
    return {
        "id": page_id(page),
        "title": valid_unicode(page.title),
        "startedDateTime": iso_time(page.started or 0),
        "pageTimings": {name: _UNKNOWN if time is None else time for name, time in timings.items()},
    }
