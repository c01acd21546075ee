"""Text that is a whole part of a URL's query. It is a part of a secret only if that secret has a separator in it."""

import re
from dataclasses import dataclass
from urllib.parse import unquote, unquote_plus

from flowtap_store.filter import attributes
from flowtap_store.filter.filter import AttributeCondition, Contains, Filter
from flowtap_store.model.flow import Flow

_PARAMETER = re.compile(r"[?&]?(?P<name>[^?&=/\n]+)(?:=(?P<value>[^?&\n]*))?")
_ESCAPE = re.compile(r"%(?:25)*[0-9a-f]{2}")
_MOST_WORDS = 10


@dataclass(frozen=True)
class HasParameter(AttributeCondition):
    """The URL as it was sent has this text, if a `&` is put after each `?` and at its end. A secret may hold a `?`."""

    text: str
    """`&name=` or `&name=value&`, in lower case."""

    def matches(self, flow: Flow) -> bool:
        as_sent = self.attribute.read(flow).partition("\n")[0]
        return self.text in as_sent.replace("?", "?&") + "&"

    @property
    def is_only_a_name(self) -> bool:
        return not self.text.endswith("&")

    def may_overlap(self, secret: str) -> bool:
        """Whether a URL could hold this secret so that it shares some text with the parameter."""
        parameter = unquote_plus(self.text[1:-1]).lower()
        text = unquote_plus(unquote(secret)).lower()
        parts = re.split(r"[?&]", text)
        if self.is_only_a_name:
            parts = [part.partition("=")[0] for part in parts]
        starts_within = parts[0] and parameter.endswith(parts[0])
        ends_within = parts[-1] and parameter.startswith(parts[-1])
        return bool(starts_within or ends_within) or parameter in text


def may_hold_secret(secret: str) -> Filter:
    """Match the flows whose URL has the secret's words in order, however the rest of it is escaped."""
    words = re.findall(r"[a-z0-9]{1,40}", _ESCAPE.sub(" ", secret.lower()))
    return Contains(attributes.URL, tuple(words[:_MOST_WORDS]))


def as_whole_parameter(condition: Contains) -> HasParameter | None:
    """Match the flows in which the condition's text is a parameter's whole name, or its whole name and value."""
    if condition.attribute != attributes.URL or len(condition.pieces) != 1:
        return None
    parameter = _PARAMETER.fullmatch(condition.pieces[0])
    if not parameter:
        return None
    text = f"&{parameter['name']}="
    if parameter["value"]:
        text += parameter["value"] + "&"
    return HasParameter(attributes.URL, text)
