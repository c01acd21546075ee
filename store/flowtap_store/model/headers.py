"""HTTP headers, and the facts about them that every part of flowtap agrees on."""

import re
from functools import lru_cache
from typing import Self, overload

TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
"""What HTTP allows as a method, or as the name of a header or a cookie."""

HOP_BY_HOP = ("connection", "keep-alive", "proxy-authorization", "proxy-connection", "transfer-encoding", "upgrade")
"""The headers that describe one connection and not the message, so that each proxy sets them anew."""
FRAMING = ("content-length", "transfer-encoding")
"""The headers that say where the body ends."""

_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)


@lru_cache(maxsize=256)
def split_content_type(value: str) -> tuple[str, str | None]:
    """Return the media type, in lower case, and the declared charset."""
    media_type = value.partition(";")[0].strip().lower()
    charset = _CHARSET.search(value)
    if charset:
        return media_type, charset[1]
    return media_type, None


class Headers(tuple[tuple[str, str], ...]):
    """Name and value pairs that keep their order, case and repeats. Look-ups ignore case."""

    __slots__ = ()

    def get_all(self, name: str) -> list[str]:
        """Return every value of a header, in order."""
        wanted = name.lower()
        return [value for found, value in self if found.lower() == wanted]

    @overload
    def get(self, name: str) -> str | None: ...
    @overload
    def get(self, name: str, default: str) -> str: ...
    def get(self, name: str, default: str | None = None) -> str | None:
        """Return the first value of a header."""
        wanted = name.lower()
        for found, value in self:
            if found.lower() == wanted:
                return value
        return default

    @property
    def declared_length(self) -> int | None:
        """The Content-Length, if there is a valid one."""
        written = self.get("content-length", "")
        if written.isdecimal() and len(written) < 19:
            return int(written)
        return None

    def without_pseudo_headers(self) -> Self:
        """Leave out `:path` and its like, which some recordings of HTTP/2 list."""
        return type(self)(pair for pair in self if not pair[0].startswith(":"))

    def without(self, *names: str) -> Self:
        """Return a copy without the headers of these names."""
        unwanted = {name.lower() for name in names}
        return type(self)(pair for pair in self if pair[0].lower() not in unwanted)

    def with_value(self, name: str, value: str) -> Self:
        """Return a copy with a header set: in place of its first occurrence, or else at the end."""
        for position, (found, _) in enumerate(self):
            if found.lower() == name.lower():
                later = Headers(self[position:]).without(name)
                return type(self)((*self[:position], (found, value), *later))
        return type(self)((*self, (name, value)))


NO_HEADERS = Headers()
