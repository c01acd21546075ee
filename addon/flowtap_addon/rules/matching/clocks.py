"""Recognising a time that a client read from its clock, by how it relates to the time of its own request."""

import re
import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME_OF_DAY = r"[0-9]{2}:?[0-9]{2}(?::?[0-9]{2}(?:[.,][0-9]{1,9})?)?(?:Z|[+-][0-9]{2}:?[0-9]{2})?"
_HTTP_DATE = r"[A-Z][a-z]{2}, [0-9]{2} [A-Z][a-z]{2} [0-9]{4} [0-9:]{8} (?:GMT|[+-][0-9]{4})"
_NUMBER = r"[0-9]{10,19}(?:\.[0-9]{1,9})?"
TIME = re.compile(
    rf"(?<![0-9])(?:(?P<iso>(?:{_DATE}[T ]|[0-9]{{8}}T){_TIME_OF_DAY})|(?P<date>{_DATE})|(?P<http>{_HTTP_DATE})"
    rf"|(?P<number>{_NUMBER}))(?![0-9])"
)

_MINUTE = 60
_QUARTER_HOUR = 15 * _MINUTE
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR
_LONGEST_BEFORE_REQUEST = 5 * _MINUTE
"""A client may queue an event for a while before it sends it."""
_CLOCK_ERROR_SECONDS = 20
_LONGEST_DURATION = 400 * _DAY
_WIDEST_TIME_ZONE = 14 * _HOUR
_EPOCH_UNITS_BY_DIGITS = {10: 1, 13: 10**3, 16: 10**6, 19: 10**9}
_DIGITS_OF_DATE_AND_TIME = 14


class _Time(NamedTuple):
    epoch: float
    """A time without a zone is read as UTC."""
    form: str
    has_zone: bool = True


def are_clock_readings(recorded: str, recorded_at: float, sent: str, sent_at: float) -> bool:
    """Whether both are the time of their own request, or lie the same round duration from it, as an expiry does."""
    recorded_time = _read_time(recorded)
    sent_time = _read_time(sent)
    if not recorded_time or not sent_time:
        return False
    if recorded_time.form != sent_time.form or recorded_time.has_zone != sent_time.has_zone:
        return False
    zones = {0}
    if not sent_time.has_zone:
        zones.add(time.localtime(sent_at).tm_gmtoff)
    if sent_time.form == "date":
        return _is_same_day(recorded_time, recorded_at, zones) and _is_same_day(sent_time, sent_at, zones)

    recorded_offset = recorded_time.epoch - recorded_at
    sent_offset = sent_time.epoch - sent_at
    if any(is_near_request(sent_offset - zone) for zone in zones):
        # A local time may have been recorded on a machine in another zone.
        return is_near_request(recorded_offset) or (not recorded_time.has_zone and _is_time_zone(recorded_offset))
    if recorded_time.epoch % _MINUTE == 0 and sent_time.epoch % _MINUTE == 0:  # A person chose these times.
        return False
    duration = _round_duration(recorded_offset)
    return duration is not None and duration == _round_duration(sent_offset)


def is_near_request(offset: float) -> bool:
    """Whether a time, given in seconds after its request began, was read from the clock for that request."""
    return -_LONGEST_BEFORE_REQUEST <= offset <= _CLOCK_ERROR_SECONDS


def _is_same_day(date: _Time, request_time: float, zones: set[int]) -> bool:
    return any(0 <= request_time + zone - date.epoch < _DAY for zone in zones)


def _is_time_zone(offset: float) -> bool:
    duration = _round_duration(offset)
    return duration is not None and duration % _QUARTER_HOUR == 0 and abs(duration) <= _WIDEST_TIME_ZONE


def _round_duration(offset: float) -> int | None:
    """Return the round duration, such as 15 minutes or 30 days, that the offset is close to, if any."""
    for step, longest in ((_MINUTE, _HOUR), (_QUARTER_HOUR, 2 * _DAY), (_DAY, _LONGEST_DURATION)):
        duration = round(offset / step) * step
        if abs(duration) <= longest and abs(offset - duration) <= _CLOCK_ERROR_SECONDS:
            return duration
    return None


def _read_time(text: str) -> _Time | None:
    found = TIME.fullmatch(text)
    if not found:
        return None
    form = str(found.lastgroup)
    digits = len(text.partition(".")[0])
    if form == "number" and digits in _EPOCH_UNITS_BY_DIGITS:
        return _Time(float(text) / _EPOCH_UNITS_BY_DIGITS[digits], f"{digits} digits")
    try:
        if form == "http":
            moment = parsedate_to_datetime(text)
        elif form == "number" and digits == _DIGITS_OF_DATE_AND_TIME:
            moment = datetime.fromisoformat(f"{text[:8]}T{text[8:]}")
        elif form == "number":
            return None
        else:
            moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    has_zone = moment.tzinfo is not None
    return _Time(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), form, has_zone)
