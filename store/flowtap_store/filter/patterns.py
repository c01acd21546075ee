"""Text and regex matching, without regard to case and in linear time."""

import re
from collections.abc import Iterable

import re2

from flowtap_store.errors import UsageError
from flowtap_store.filter.parser import Value


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "replace")


class Pattern:
    """Matches any of a term's values."""

    def __init__(self, values: Iterable[Value]) -> None:
        values = list(values)
        options = re2.Options()
        options.case_sensitive = options.log_errors = False
        source = "|".join(f"(?:{value.text})" if value.is_regex else re2.escape(value.text) for value in values)
        try:
            self._regex = re2.compile(utf8(f"(?m){source}"), options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace").partition(":")[0]
            raise UsageError(
                f"A regex in the filter is invalid: {reason}. It is RE2, without lookaround or backreferences."
            ) from None
        literal = not any(value.is_regex for value in values)
        plain = literal and all(value.text.isascii() for value in values)
        self._needles = [value.text.lower().encode() for value in values] if plain else None
        self.is_alphanumeric = plain and all(re.fullmatch(r"[A-Za-z0-9_.-]+", value.text) for value in values)
        """No encoder has a reason to escape any of its characters."""

    def occurs_in(self, data: bytes) -> bool:
        if self._needles is None:
            return self._regex.search(data) is not None
        return any(map(data.lower().__contains__, self._needles))  # Several times faster than RE2's wrapper.

    def locate(self, text: str) -> tuple[int, int] | None:
        """The first match, in characters."""
        data = utf8(text)
        if not self.occurs_in(data) or not (match := self._regex.search(data)):
            return None
        return len(data[: match.start()].decode(errors="ignore")), len(data[: match.end()].decode(errors="ignore"))
