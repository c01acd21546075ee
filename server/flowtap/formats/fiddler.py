"""Fiddler's session archive, `.saz`.

Session N has its request in `raw/N_c.txt`, its response in `raw/N_s.txt`, its timers and flags in `raw/N_m.xml`, and
the frames of a WebSocket in `raw/N_w.txt`.
"""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from zipfile import ZipInfo

from flowtap.formats import raw_http, websocket
from flowtap.formats.archive import Archive
from flowtap.formats.entries import EntryError, EntryResult, RecordingError, convert_each
from flowtap.formats.fields import as_count, as_lines, as_milliseconds, as_phases, as_start
from flowtap.formats.xml_stream import XmlLayout, xml_entries
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Flow, Phase, Source
from flowtap_store.model.message import Sender
from flowtap_store.model.text import to_text
from flowtap_store.settings import settings

_MEMBER_NAME = re.compile(r"raw/(?P<number>[0-9]{1,9})_(?P<role>[csmw])\.(?:txt|xml)")
_METADATA = XmlLayout(root="Session", entries=("SessionTimers", "SessionFlags"))
_BIT_FLAGS = re.compile(rb'<Session\s[^<>]*?BitFlags="([0-9a-fA-F]{1,16})"')
_FRAME_HEAD = re.compile(rb"(Request|Response)-Length: ([0-9]{1,12})\r\n((?:[^\r\n]{1,200}+\r\n){0,20}+)\r\n")
_FRAME_TIME = re.compile(rb"DoneRead: (\S+)")
_SENDERS: dict[bytes, Sender] = {b"Request": "client", b"Response": "server"}

# Bits of `BitFlags`, from FiddlerCore's enum `SessionFlags`.
_IS_HTTPS = 0x1
_IS_DECRYPTED_TUNNEL = 0x2000
_RESPONSE_BODY_DROPPED = 0x20000
_REQUEST_BODY_DROPPED = 0x100000

_SETUP_TIMERS: dict[Phase, str] = {"dns": "DNSTime", "connect": "TCPConnectTime", "ssl": "HTTPSHandshakeTime"}
_PHASE_BOUNDS: dict[Phase, tuple[str, str]] = {
    "send": ("FiddlerBeginRequest", "ServerGotRequest"),
    "wait": ("ServerGotRequest", "ServerBeginResponse"),
    "receive": ("ServerBeginResponse", "ServerDoneResponse"),
}

type _Members = dict[str, ZipInfo]
"""The members of one session, by the letter in their names."""


@dataclass
class _Metadata:
    bits: int = 0
    timers: dict[str, str] = field(default_factory=dict)
    flags: dict[str, str] = field(default_factory=dict)

    def moment(self, timer: str) -> float:
        """Return epoch seconds, or 0 if it never came. Fiddler then writes the year 1."""
        return as_start(self.timers.get(timer))

    def milliseconds(self, start: float, end_timer: str) -> float | None:
        if not start:
            return None
        return as_milliseconds(round((self.moment(end_timer) - start) * 1000, 3))

    def timings(self) -> dict[Phase, float]:
        timings = {phase: time for phase, time in as_phases(self.timers, _SETUP_TIMERS).items() if time}
        for phase, (start, end) in _PHASE_BOUNDS.items():
            time = self.milliseconds(self.moment(start), end)
            if time is not None:
                timings[phase] = time
        return timings


def read_saz(file: io.BufferedReader) -> Iterator[EntryResult]:
    archive = Archive(file)
    by_number: dict[int, _Members] = defaultdict(dict)
    for path, member in archive.members.items():
        name = _MEMBER_NAME.fullmatch(path.lower())
        if name:
            by_number[int(name["number"])][name["role"]] = member
    sessions = [by_number[number] for number in sorted(by_number)]
    if archive.is_cut:
        sessions = [members for members in sessions if members.keys() >= {"c", "s", "m"}]
    yield from convert_each(enumerate(sessions, 1), partial(_flow, archive=archive))
    archive.check_whole(len(sessions))


def _flow(members: _Members, key: str, source: Source, *, archive: Archive) -> Flow:
    def read(role: str) -> Body:
        if role not in members:
            return Body()
        return archive.read(members[role], raw_http.MAX_HEAD_SIZE + settings().max_body)

    metadata = _read_metadata(read("m").data)
    scheme = "https" if metadata.bits & _IS_HTTPS else "http"
    request = raw_http.read_request(raw_http.split_message(read("c")), scheme)
    response = raw_http.read_response(raw_http.split_message(read("s")), request.method)
    if metadata.bits & _REQUEST_BODY_DROPPED:
        request = replace(request, body=Body.unrecorded(request.headers.declared_length))
    if response and metadata.bits & _RESPONSE_BODY_DROPPED:
        response = replace(response, body=Body.unrecorded(response.headers.declared_length))
    if request.method == "CONNECT":  # In place of a tunnel's bodies, Fiddler describes the TLS handshake.
        request = replace(request, body=Body() if metadata.bits & _IS_DECRYPTED_TUNNEL else Body.unrecorded())
        if response and response.status == 200:
            response = replace(response, body=Body())

    started = metadata.moment("ClientBeginRequest") or metadata.moment("ClientConnected")
    flow = Flow(
        key=key,
        source=source,
        started=started,
        request=request,
        response=response,
        duration_ms=metadata.milliseconds(started, "ClientDoneResponse"),
        timings=metadata.timings(),
        client=metadata.flags.get("x-clientip", "").removeprefix("::ffff:") or None,
        client_port=as_count(metadata.flags.get("x-clientport")) or None,
        server_address=metadata.flags.get("x-hostip") or None,
        notes=tuple(as_lines(metadata.flags.get("ui-comments"))),
    )
    log = read("w")
    if log.data:
        return websocket.with_logged_frames(flow, list(_logged_frames(log.data)), log.state)
    return flow


def _read_metadata(xml: bytes) -> _Metadata:
    metadata = _Metadata()
    if not xml:
        return metadata
    bits = _BIT_FLAGS.search(xml, 0, 1000)
    if bits:
        metadata.bits = int(bits[1], 16)
    try:
        for _, entry in xml_entries(io.BufferedReader(io.BytesIO(xml)), _METADATA):
            if isinstance(entry, EntryError):
                raise entry
            metadata.timers |= entry.element.attrib
            metadata.flags |= {flag.get("N", "").lower(): flag.get("V", "") for flag in entry.element}
    except (RecordingError, UnicodeError):
        raise EntryError("its metadata is not valid XML, is too large, or declares XML entities") from None
    return metadata


def _logged_frames(log: bytes) -> Iterator[websocket.LoggedFrame]:
    """Read a WebSocket's log. Each frame comes after header lines with its length and its times."""
    head = _FRAME_HEAD.search(log)
    while head:
        end = head.end() + int(head[2])
        done_reading = _FRAME_TIME.search(head[3])
        time = None
        if done_reading:
            time = as_start(to_text(done_reading[1])) or None
        yield websocket.LoggedFrame(_SENDERS[head[1]], time, log[head.end() : end])
        head = _FRAME_HEAD.search(log, end)
