"""What a value looks like: generated, words, a sentence, a location or a placeholder."""

import re
from urllib.parse import unquote

GENERATED_LENGTH = 16
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
DEFAULT_PASSWORDS = frozenset({"password", "postgres", "administrator", "localhost", "rabbitmq", "minioadmin"})
"""These words are all over ordinary traffic, so they are masked only under a telling name."""

_LONGEST_READ = 400
_CHUNK = re.compile(r"[^\W_]+")
_WORD = re.compile(r"[a-z]{1,20}|[A-Z]{1,20}|(?:[a-z]{2,20}|[A-Z]{1,5})?(?:[A-Z][a-z]{2,20}){1,8}|\d{1,4}(?:x\d{3,4})?")
_UNPRONOUNCEABLE = re.compile(r"[^aeiouy\d]{6}", re.IGNORECASE)
_LOCATION = re.compile(
    r"""
      [a-z][a-z0-9+.-]{1,20}:// | arn: | (?:~|\.\.?)?/(?:[a-z_.-]{2,}+|Users)(?:[/?]|$) | [a-z]{4,}/ | [A-Z]:\\
    | [\w.+@/-]{1,200}\.[a-z]{2,5}(?::\d+)?$  # A host, an e-mail address or a file.
    | \d{4}-\d\d-\d\d(?:[T ][\d:.]+(?:Z|[+-][\d:]+)?)?$
    """,
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(
    r"""
      (?i: undefined | null | none | nil | nan | true | false | bearer | basic | redacted | str(?:ing)?!?
         | \[(?:object\ \w+|redacted|filtered|hidden|masked)] | [*•]+ | x{3,} | \.\.\. | …
         | (?:your|insert|replace)[_ -][a-z_ -]+ )
    | \$?\{\{[\w\s.$|-]*}} | [$\#]?\{[A-Za-z_][\w.:-]{0,60}} | \$\([\w -]+\) | \$[A-Z_]+ | \$[A-Z]+_[A-Z0-9_]+
    | %[A-Za-z_]+% | %s | <[|/]?[A-Za-z_ -]+\|?> | (?:<|&lt;)secret:\w{12}(?:>|&gt;)
    | (?:process\.env|os\.environ)\b.*
    """,
    re.VERBOSE,
)
_COMPLAINT = re.compile(
    r"\b(?:is|are|was|has|must|can't|cannot|should|does|not|too|required|invalid|incorrect|missing|expired)\b", re.I
)
_SHORTEST_MNEMONIC = 12


def is_placeholder(value: str) -> bool:
    """Whether a value stands where a credential should be, as `undefined` and `${API_TOKEN}` do."""
    return not value.strip() or _PLACEHOLDER.fullmatch(value) is not None


def is_location(value: str) -> bool:
    """Whether a value is a URL, a path, a host, a file, an e-mail address or a date."""
    return _LOCATION.match(value, 0, _LONGEST_READ) is not None


def is_words(value: str) -> bool:
    """Whether a value has only words and small numbers, as `checkout-b`, `eu-west-1a` and `WINTER-SALE-2026` do."""
    odd = [chunk for chunk in _CHUNK.findall(value, 0, _LONGEST_READ) if not _is_word(chunk)]
    return len(odd) <= 2 and all(len(chunk) <= 3 for chunk in odd)


def _is_word(chunk: str) -> bool:
    if not chunk.isascii():
        return chunk.isalpha()
    return _WORD.fullmatch(chunk) is not None and not _UNPRONOUNCEABLE.search(chunk)


def is_readable(value: str) -> bool:
    """Whether a value means something to a reader."""
    plain = unquote(value[:_LONGEST_READ])
    return is_location(plain) or is_words(plain)


def looks_generated(value: str) -> bool:
    """Whether a value is long and means nothing to a reader. Only such a value is a secret wherever it appears."""
    if len(value) < GENERATED_LENGTH or value.count(" ") > len(value) / GENERATED_LENGTH:
        return False
    return not value.startswith(('{"', '["')) and not is_readable(value)


def is_sentence(value: str) -> bool:
    """Whether a value is a message or a caption. Lower-case words that complain of nothing may be a passphrase."""
    words = value[:_LONGEST_READ].split()
    if len(words) < 2 or not is_words(value):
        return False
    if value.islower():
        return len(words) < _SHORTEST_MNEMONIC and _COMPLAINT.search(value) is not None
    return any(word.islower() for word in words) or _COMPLAINT.search(value) is not None
