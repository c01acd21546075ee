"""Values that are new in every message, such as clocks and nonces. Messages that differ only in those are the same."""

import re
from functools import lru_cache

from flowtap_store.units import KB

type KeptReply = bytes | int | None
"""A small reply, or the hash of a bigger one. None if it is not known."""

_LARGEST_REQUEST = 64 * KB
_CLOCK = r"[0-9][0-9.:TZ%AB+-]{9,}+"
_ANY_VALUE = r'[^"&,}]++'
_LONG_VALUE = r'[^"&,}]{16,}+'
# A plain `time` may be that of a booking, a short `sign` that of the zodiac, and a short request id that of a record.
_NAMES_AND_VALUES = (
    (r"_?ts?|(?:oauth_)?timestamp(?:_?ms)?|(?:client|request|req|local)_?(?:time\w*+|ts)|now|sent_?at", _CLOCK),
    (r"_|cb|nocache|cachebust\w*+|rnd|rand(?:om)?", _CLOCK),
    (r"(?:oauth_|client_?)?nonce(?:_?str)?|idempotency_?key", _ANY_VALUE),
    (r"(?:attempts?|retry|retries)(?:_?(?:count|no|number))?", _ANY_VALUE),
    (r"(?:client_?)?(?:req(?:uest)?|trace|correlation)_?id", _LONG_VALUE),
    (r"(?:oauth_|api_?)?sig(?:n|nature)?|hmac", _LONG_VALUE),
)
_FRESH_FIELD = "|".join(rf'(?:{name})(?:=|"\s*+:\s*+"?){value}' for name, value in _NAMES_AND_VALUES)
_FRESH_IN_A_REQUEST = re.compile(rf'(?<![^&"])(?:{_FRESH_FIELD})'.encode(), re.IGNORECASE)
_FRESH_IN_A_REPLY = re.compile(
    rb'"(?:now|ts|time|timestamp|took|(?:server|current)_?time|(?:generated|checked|fetched|polled)_?at|as_?of'
    rb'|(?:request|trace)_?id)"\s*:\s*[^,}]+',
    re.IGNORECASE,
)


def request_without_fresh_values(data: bytes) -> bytes:
    """Take out of a query, a form or JSON what a client renews when it sends a request again."""
    if len(data) > _LARGEST_REQUEST:
        return data
    return _FRESH_IN_A_REQUEST.sub(b"", data)


def are_same_replies(one: KeptReply, other: KeptReply) -> bool:
    """Whether two replies are the same, apart from fields such as `now` and `request_id`."""
    if one == other:
        return True
    if isinstance(one, bytes) and isinstance(other, bytes):
        return _reply_without_fresh_values(one) == _reply_without_fresh_values(other)
    return False


@lru_cache(maxsize=64)
def _reply_without_fresh_values(data: bytes) -> bytes:
    return _FRESH_IN_A_REPLY.sub(b"", data)
