"""JSON with a few characters of script around it. Paths, edits and masking see only the JSON."""

import re

from flowtap_store.codecs.json import JsonCodec
from flowtap_store.model.content import Content

_XSSI_PREFIX = re.compile(
    r"""\ufeff?\s*+(?:
        \)\]\}'?,? | (?:while\s?\((?:1|true)\)|for\s?\(;;\));? | \{\}\s?&& | &&&START&&& | throw\ 1;\s?(?:<[^>]*+>)?
    )(?=\s*+\S)""",
    re.VERBOSE,
)
_CALLBACK = r"[\w$.\[\]]++"
_JSONP_START = re.compile(
    rf"""\ufeff?\s*+(?:/\*\*/\s*+)?
    (?:typeof\ {_CALLBACK}\ ?===?\ ?['"]function['"]\ ?&&\ ?|{_CALLBACK}\ ?&&\ ?)?
    {_CALLBACK}\s*+\((?=\s*+[\[{{])""",
    re.VERBOSE,
)


class XssiCodec(JsonCodec):
    """JSON behind a prefix such as `)]}'`, which keeps other sites from running it as a script."""

    def accepts(self, content: Content) -> bool:
        return _XSSI_PREFIX.match(content.sample) is not None and (
            self.is_declared(content) or self.can_decode(content)
        )

    def json_span(self, text: str) -> tuple[int, int]:
        prefix = _XSSI_PREFIX.match(text)
        assert prefix, "it was accepted"
        return prefix.end(), len(text)


class JsonpCodec(JsonCodec):
    """JSON as the one argument of a call. Any other script stays text."""

    name = "jsonp"

    def accepts(self, content: Content) -> bool:
        return _JSONP_START.match(content.sample) is not None and self.can_decode(content)

    def json_span(self, text: str) -> tuple[int, int]:
        call = _JSONP_START.match(text)
        end = text.rfind(")")
        if not call or text[end + 1 :].strip() not in ("", ";"):
            raise ValueError("not one call")
        return call.end(), end
