"""Which header and field names hold credentials.

A name is mostly judged by its last words, so `X-Auth-Token` and `newPassword` do, while `token_type`,
`X-RateLimit-Tokens-Left`, `session_id` and `signature` do not.
"""

import re
from functools import lru_cache

HINT = re.compile(
    rb"pass|pwd|secret|token|key|auth|jwt|otp|cv[vc]|pin|credential|cookie|sess|sid|bearer|[cx]srf|code=|ticket="
)
"""Occurs in every secret name, in lower case. It lets a scan skip the rest of a text."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"""
    pass(?:word|wd|phrase)  # This one counts anywhere in a name.
    | (?: passcode | pwd | secrets? | (?<!progress\ )token | authorization | authentication
        | jwt | credentials? | cookies? | (?:j|php)sess(?:ion)?id
        | (?:api|access|secret|private|auth|session|subscription|app|application|client|consumer|master|license
            |signing|encryption|functions|service|admin|account) \ ?keys?
        | (?:access|refresh|auth|api|id|bearer|session|device) \ ?tokens
        | \b(?:pass|auth|bearer|[th]?otp|cvv|cvc|pin|sessionid|[cx]srf)
        | \b(?:auth|authorization|otp|pin) \ code )
      (?: \ (?:confirm(?:ation)?|new|old|current|plain|hash|value|str(?:ing)?|text|header|access|refresh|v|base|b) )* $
    """,
    re.VERBOSE,
)
_METADATA_NAME = (
    r"(?:id|type|kind|name|user|username|email|login|at|in|date|time|ttl|expires|expiry|expired|created|changed|scopes?"
    r"|status|state|code|error|errors|message|reason|hint|label|placeholder|title|description|format|pattern|length"
    r"|count|policy|strength|rules|required|enabled|url|link|path|domain|provider|method|mode|region|reset|ref)$"
)
_ABOUT_A_SECRET = re.compile(
    r"^(?:has|is|max|min|num|total|per|use|show|allow|require|requires|forgot|www)\b|rate ?limit|remaining|passwordless"
    rf"|\b(?:allow credentials|per token|first token)$|pass(?:word|wd|phrase).*\b(?<!reset ){_METADATA_NAME}"
)
_HOLDS_SEVERAL = re.compile(r"pass(?:word|wd|phrase)|secret|credential|cookie|key|tokens")
_HOLDS_THE_VALUE = re.compile(r"values?|raw|data|plain|text|new|old|current|key|access|refresh")
SECRET_WHEN_LONG = frozenset({"key", "code", "sid", "session", "ticket"})
"""Common parameter names that hold a secret only if their value looks generated."""


def _words(name: str) -> str:
    """Return a name as lower-case words: `newPassword` gives `new password`."""
    return " ".join(_WORD.findall(name[-100:])).lower()


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a header or a field of this name holds a credential."""
    words = _words(name)
    return bool(_SECRET_NAME.search(words)) and not _ABOUT_A_SECRET.search(words)


def is_secret_within(container: str, name: str) -> bool:
    """Whether the field `name` is a secret, inside an object that has the secret's name `container`.

    Inside `passwords` or `api_keys`, every field is one except metadata. Inside `token` or `auth`, few are.
    """
    words = _words(name)
    if is_secret_name(name) or _HOLDS_THE_VALUE.fullmatch(words):
        return True
    return bool(_HOLDS_SEVERAL.search(container.lower())) and not re.search(rf"\b{_METADATA_NAME}", words)


def looks_generated(value: str) -> bool:
    """Whether a value is long, and more than plain words."""
    return len(value) >= 16 and not re.fullmatch(r"[A-Z_ .-]+|[a-z_ .-]+", value)


def is_secret_parameter(name: str, value: str) -> bool:
    """Whether a parameter of a query or a form is a credential. For OAuth's `code`, the value decides."""
    return is_secret_name(name) or (name.lower() in SECRET_WHEN_LONG and looks_generated(value))
