"""Which header and field names hold credentials.

A name is judged by its last words, so `X-Auth-Token` and `newPassword` do, while `token_type`,
`X-RateLimit-Tokens-Left`, `session_id` and `signature` do not.
"""

import re
from functools import lru_cache

HINT = re.compile(rb"pass|pwd|secret|token|key|auth|jwt|otp|cv[vc]|pin|credential|cookie|sess|sid|bearer|[cx]srf")
"""Occurs in every secret name, in lower case. It lets a scan skip the rest of a text."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET = re.compile(
    r"""
    (?: pass(?:word|wd|phrase|code)s? | pwd | secrets? | (?<!progress\ )token | authorization | authentication
      | jwt | credentials? | cookies? | (?:j|php)sess(?:ion)?id
      | (?:api|access|secret|private|auth|session|subscription|app|application|client|consumer|master|license
          |signing|encryption|functions|service|admin|account) \ ?keys?
      | (?:access|refresh|auth|api|id|bearer|session|device) \ ?tokens
      | \b(?:pass|auth|bearer|[th]?otp|cvv|cvc|pin|sessionid|[cx]srf)
      | \b(?:auth|authorization|otp|pin) \ code )
    (?: \ (?:confirm|confirmation|repeat|again|new|old|plain|hash|value|string|header|v|md|sha|base|b) )* $
    """,
    re.VERBOSE,
)
_ABOUT_A_SECRET = re.compile(
    r"^(?:has|is|max|min|num|total|per|use|show|allow|require|requires|with|www|proxy authenticate)\b"
    r"|\b(?:allow credentials|per token|first token)$"
)
_SECRET_WHEN_LONG = frozenset({"key", "code", "sid", "session", "ticket"})


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    words = " ".join(_WORD.findall(name[-100:])).lower()
    return bool(_SECRET.search(words)) and not _ABOUT_A_SECRET.search(words)


def is_secret_parameter(name: str, value: str) -> bool:
    """In a query or form, some everyday names hold a credential when the value is long: OAuth's `code`."""
    return is_secret_name(name) or (name.lower() in _SECRET_WHEN_LONG and len(value) >= 16)
