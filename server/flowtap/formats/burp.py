"""The XML that Burp Suite writes for "Save items". An item has its request and its response, in base64 or as text."""

import io
import re
from collections.abc import Iterator
from functools import partial

from flowtap.formats import bodies, raw_http
from flowtap.formats.entries import EntryResult, convert_each
from flowtap.formats.fields import as_body_text, as_count, as_epoch, as_http_date, as_lines, from_base64
from flowtap.formats.xml_stream import XmlEntry, XmlLayout, xml_entries
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import to_bytes, to_text
from flowtap_store.model.url import host_in_url

_LAYOUT = XmlLayout(root="items", entries=("item",), bodies=("request", "response"), head_size=raw_http.MAX_HEAD_SIZE)
_JAVA_TIME = re.compile(r"\w+ (?P<month>\w+) (?P<day>\d+) (?P<clock>[\d:]+) (?P<zone>\S+) (?P<year>\d{4})")
_NUMERIC_ZONE = re.compile(r"(?:GMT|UTC)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?")
_HOUR = 3600
_ZONE_STEP = _HOUR // 4
_MAX_CLOCK_ERROR = 60
_USUAL_ZONES = {
    -8: "PST",
    -7: "PDT MST",
    -6: "MDT CST",
    -5: "CDT EST",
    -4: "EDT",
    -3: "BRT ART",
    1: "CET BST WEST WAT",
    2: "CEST EET SAST",
    3: "EEST MSK IDT TRT",
    5.5: "IST",
    7: "ICT WIB",
    8: "HKT SGT AWST",
    9: "JST KST",
    10: "AEST",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_USUAL_OFFSETS = {name: hours * _HOUR for hours, names in _USUAL_ZONES.items() for name in names.split()}


def read_burp(file: io.BufferedReader) -> Iterator[EntryResult]:
    return convert_each(xml_entries(file, _LAYOUT), partial(_flow, clock=_Clock()))


def _flow(item: XmlEntry, key: str, source: Source, *, clock: "_Clock") -> Flow:
    element = item.element
    # Where Burp sent it, whatever the Host header says.
    target = Request(method="GET", url=element.findtext("url", "").strip())
    scheme = target.scheme or element.findtext("protocol") or "http"
    host = target.host or element.findtext("host", "")
    port = target.port or as_count(element.findtext("port"))
    authority = host and f"{host_in_url(host)}:{port or ''}"
    request = raw_http.read_request(_message(item, "request"), scheme, authority)
    response = raw_http.read_response(_message(item, "response"), request.method)
    return Flow(
        key=key,
        source=source,
        started=clock.read(element.findtext("time", ""), response),
        request=request,
        response=response,
        server_address=next((host.get("ip") for host in element.iterfind("host")), None) or None,
        notes=tuple(as_lines(element.findtext("comment"))),
    )


def _message(item: XmlEntry, side: str) -> raw_http.RawMessage:
    element = item.element.find(side)
    if element is None:
        return raw_http.split_message(Body())
    text = item.bodies[element]
    is_base64 = element.get("base64") == "true"
    if is_base64:
        data = from_base64(text, f"its {side}")
    else:
        data = to_bytes(as_body_text(text))
    message = raw_http.split_message(Body(data, wire_size=bodies.size_if_cut(text, data, None)))
    if is_base64:
        return message
    for candidate in bodies.line_end_variants(to_text(message.data)):
        for encoded in (to_bytes(candidate), bodies.latin1_bytes(candidate)):
            if len(encoded) == message.headers.declared_length:
                return message._replace(data=encoded)
    return message


class _Clock:
    """Reads the local times of one file, such as `Tue Jan 10 17:55:22 CST 2023`.

    A zone's short name is not enough: CST is in China too. So the first response with a fresh `Date` sets its offset.
    """

    def __init__(self) -> None:
        self._offsets: dict[str, float] = {}

    def read(self, text: str, response: Response | None) -> float:
        """Return epoch seconds, or 0 if the text is no such time."""
        time = _JAVA_TIME.fullmatch(text.strip())
        if not time:
            return 0
        local = as_http_date(f"{time['day']} {time['month']} {time['year']} {time['clock']} GMT")
        if local is None:
            return 0
        return as_epoch(local - self._offset(time["zone"], local, response)) or 0

    def _offset(self, zone: str, local: float, response: Response | None) -> float:
        numeric = _NUMERIC_ZONE.fullmatch(zone)
        if numeric:
            seconds = int(numeric["hours"] or 0) * _HOUR + int(numeric["minutes"] or 0) * 60
            return -seconds if numeric["sign"] == "-" else seconds
        if response and response.headers.get("age") is None:
            difference = local - (as_http_date(response.headers.get("date")) or 0)
            offset = round(difference / _ZONE_STEP) * _ZONE_STEP
            if abs(offset) <= 14 * _HOUR and abs(difference - offset) <= _MAX_CLOCK_ERROR:
                self._offsets.setdefault(zone, offset)
        return self._offsets.get(zone, _USUAL_OFFSETS.get(zone, 0))
