"""Whether a field is a secret, judged by its name, its value and its context together."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from flowtap_store.secrets.fields import Field, FieldGroup
from flowtap_store.secrets.names import IS_IDENTIFIER, IS_METADATA, LOGIN_VERB, VERB_FIELD, NameKind, kind_of, words_of
from flowtap_store.secrets.spans import SPARED, Span
from flowtap_store.secrets.values import (
    UUID,
    is_location,
    is_placeholder,
    is_readable,
    is_sentence,
    is_words,
    looks_generated,
)


class Context(NamedTuple):
    """What is known of the exchange that a text belongs to."""

    is_request: bool = False
    is_parameter: bool = False
    """The field is in a query, a form or a command line."""
    is_error: bool = False
    is_login: bool = False
    """The exchange logs in, verifies a code or issues tokens."""
    is_secret_store: bool = False
    is_script: bool = False
    """The text is a script, or a page that may have some."""
    is_binary: bool = False
    """A field whose name is a number has lost its name, as in protobuf without a schema."""

    @property
    def tells_of_secrets(self) -> bool:
        """Whether a field may be a secret although nothing in the text says so."""
        return self.is_login or self.is_secret_store


NO_CONTEXT = Context()
SCHEMES = "bearer|basic|token|apikey|api-key|jwt|key|bot|oauth|negotiate|ntlm"
SCHEME = re.compile(rf"(?:{SCHEMES}) +(?=\S)", re.I)

_OTHER_TOKEN = re.compile(
    r"""[ ][^\W\d]+  # A word of a model's reply.
      | [a-z]{0,3}[A-Z]{2,6}(?:\.e)? | 0x[0-9a-fA-F]{40} | \#[0-9a-fA-F]{3,8}  # A ticker, a wallet, a colour.
      | [$-]*+[a-z]+(?:\.(?:[a-z-]{1,20}|\d{1,4}))+ | [$-]*+(?:colou?r|font|spac(?:e|ing)|size|radius)[/_-][\w/-]{1,40}
    """,
    re.VERBOSE,
)
_STATUS = re.compile(r"[a-z_]+|[A-Z]+(?:_[A-Z]+)+|.{1,2}")
_NAMES_A_FIELD = re.compile(r"\b(?:name|key|type|field|label|element|selector|id|header|param|variable|path)$")
_HOLDS_A_VALUE = re.compile(r"\b(?:values?|val|content|text|data|default|input)$|^value\b")
_HOLDS_THE_CREDENTIAL = re.compile(r"values?|raw|data|plain|text|new|old|current|key|access|refresh")
_HOLDS_SEVERAL = re.compile(r"(?:passwords|secrets?|credentials?|keys|tokens|codes)$")
_SECRET_TYPES = frozenset({"securestring", "secret", "secret_text", "encrypted", "sensitive", "concealed"})
_PRIVATE_JWK_PARTS = frozenset({"d", "p", "q", "dp", "dq", "qi", "k"})
_BESIDE_AN_OAUTH_CODE = frozenset({"grant type", "redirect uri", "client id", "code verifier", "state"})
_BESIDE_A_TEXT_TOKEN = frozenset({"logprob", "prob", "score", "bytes", "start offset", "position", "symbol"})
_BESIDE_A_POSTAL_CODE = frozenset({"city", "state", "district", "address", "street", "country"})
_PAGING = frozenset({"paging", "pagination", "page", "page info", "cursor", "continuation", "next page"})
_VERB_FIELDS = VERB_FIELD.split("|")
_LOGIN_VERB = re.compile(LOGIN_VERB, re.IGNORECASE)
_ARGUMENTS = frozenset({"params", "args", "arguments", "data", "payload", "value"})
_GRAPHQL_ARGUMENT = re.compile(r"\b(\w++)\s*+:\s*+\$(\w++)")
_SESSION_COOKIE = re.compile(r"sess|auth|login|remember|sid\b|sso|saml|jwt")
_PREFERENCE_COOKIE = re.compile(r"lang|locale|theme|currency|consent|variant|country|region|zone|\btz\b|pref|mode")

_words = lru_cache(maxsize=4096)(words_of)


def is_secret(kind: NameKind, value: str, context: Context = NO_CONTEXT) -> bool:
    """Whether a value is a secret, under a name of this kind."""
    if kind <= NameKind.NONE or is_placeholder(value):
        return False
    if kind == NameKind.CHOSEN:
        return True
    if kind == NameKind.PARAMETER:
        return (context.is_parameter or context.is_login) and looks_generated(value)
    if kind == NameKind.GENERATED:
        return looks_generated(value) and not _OTHER_TOKEN.fullmatch(value)
    if kind == NameKind.NOT_WORDS:
        return not is_readable(value) or (":" in value and " " not in value and not is_location(value))
    if not context.is_request and _is_message(value, context):
        return False
    if kind == NameKind.CODE:
        return not _STATUS.fullmatch(value)
    if kind == NameKind.TOKEN and not (context.is_login and context.is_request):
        return not _OTHER_TOKEN.fullmatch(value) and not (value.startswith("/") and is_location(value))
    return True


def _is_message(value: str, context: Context) -> bool:
    """Whether a value speaks about a credential, as a validation message or a caption does."""
    if is_sentence(value):
        return True
    if not is_words(value):
        return False
    if context.is_error and (" " in value or "_" in value or not value.isascii() or value in ("required", "invalid")):
        return True
    is_caption = not value.islower() and value.replace(" ", "").isalpha()
    return is_caption and len(value.split()) == len(_words(value).split()) and kind_of(value) == NameKind.SECRET


def cookie_kind(name: str, value: str) -> NameKind:
    """Return what a cookie's name says. Any cookie may hold a session, so an unknown name says much."""
    kind = kind_of(name)
    words = _words(name)
    if kind == NameKind.SPARED or kind >= NameKind.CODE:
        return kind
    if _SESSION_COOKIE.search(words) and not is_location(value):
        return NameKind.SECRET
    if _PREFERENCE_COOKIE.search(words):
        return NameKind.GENERATED
    return NameKind.NOT_WORDS


def judge_value(kind: NameKind, field: Field, context: Context) -> Span | None:
    """Return the span of a field's secret, without a scheme such as `Bearer`. None if it holds no secret."""
    if kind == NameKind.SPARED:
        return Span(field.start, field.end, SPARED)
    if kind == NameKind.NONE:
        return None
    value = field.value
    start = field.start
    scheme = SCHEME.match(value)
    if scheme and not is_sentence(value[scheme.end() :]):
        value = value[scheme.end() :]
        start += scheme.end()
        is_as_long_as_written = len(field.value) == field.end - field.start
        if not is_as_long_as_written and context.is_parameter:
            start = field.start  # The space may be an escape.
    if is_secret(kind, value, context):
        return Span(start, field.end, value)
    return None


def judge_group(group: FieldGroup, context: Context) -> Iterator[Span]:
    """Find the secrets among the fields of a group."""
    if group.is_in_errors:
        context = context._replace(is_error=True)
    beside = {_words(field.name): field.value for field in group.fields}
    paired = _kind_of_pair(group)
    previous = ""
    for field in group.fields:
        kind = _kind_in_group(field, group, beside, context)
        if kind != NameKind.SPARED:
            if group.is_list:
                kind = max(kind, _kind_after(previous, group))
            elif paired and _HOLDS_A_VALUE.search(_words(field.name)):
                kind = _kind_of_paired_value(field, paired, kind)
        previous = field.value
        span = judge_value(kind, field, context)
        if span:
            yield span
    for kind, field in _telling_members(group, beside):
        span = judge_value(kind, field, context._replace(is_request=True))
        if span:
            yield span


def _kind_in_group(field: Field, group: FieldGroup, beside: dict[str, str], context: Context) -> NameKind:
    """Return the kind of a field's name, as its group and its exchange change it."""
    kind = kind_of(field.name)
    words = _words(field.name)
    if kind in (NameKind.SPARED, NameKind.CHOSEN):
        return kind
    if context.is_login and context.is_request and words in ("code", "token") and field.value.isdigit():
        return NameKind.CODE
    if not field.is_string:  # A number is judged by its own name alone, and `pass` may count tests.
        return kind if kind in (NameKind.SECRET, NameKind.CODE) else NameKind.NONE
    if context.is_binary and context.is_login and field.name.isdigit():
        return NameKind.CHOSEN
    if "kty" in beside and field.name in _PRIVATE_JWK_PARTS:
        return NameKind.SECRET
    if words == "code" and not _BESIDE_AN_OAUTH_CODE.isdisjoint(beside):
        kind = NameKind.GENERATED
    if _has_another_meaning(kind, words, group, beside):
        return NameKind.NONE
    if kind == NameKind.TOKEN and not _BESIDE_A_TEXT_TOKEN.isdisjoint(beside):
        return NameKind.GENERATED
    if context.is_secret_store and _is_stored_value(words, group):
        return NameKind.SECRET
    if context.is_login and not context.is_request and _is_issued(words, field.value):
        kind = max(kind, NameKind.GENERATED)
    if group.is_list:
        return kind
    return max(kind, _kind_within(group, field))


def _has_another_meaning(kind: NameKind, words: str, group: FieldGroup, beside: dict[str, str]) -> bool:
    """Whether a `token` is that of a page, or a `pin_code` that of a postal address."""
    if kind == NameKind.TOKEN:
        return _words(group.name) in _PAGING
    return words in ("pin code", "pincode") and not _BESIDE_A_POSTAL_CODE.isdisjoint(beside)


def _is_stored_value(words: str, group: FieldGroup) -> bool:
    return words in ("value", "data") or (group.name == "data" and not IS_METADATA.search(words))


def _is_issued(words: str, value: str) -> bool:
    """Whether a field of a login's answer may be what the login gives, whatever it is called."""
    return not (IS_IDENTIFIER.search(words) or IS_METADATA.search(words) or UUID.fullmatch(value))


def _kind_within(group: FieldGroup, field: Field) -> NameKind:
    """Return what the name of an object says about a field in it.

    Inside `passwords` or `api_keys`, every field is a secret except metadata. Inside `token` or `auth`, few are.
    """
    container = _words(group.name)
    words = _words(field.name)
    if container in ("card", "credit card") and words == "number":
        return NameKind.CODE
    kind = kind_of(group.name)
    if group.parent and not group.parent.is_list and _words(group.parent.name) == "secrets":
        kind = NameKind.SECRET
    if kind <= NameKind.NONE or field.name == "#text":
        return NameKind.NONE
    if kind == NameKind.CHOSEN:
        return kind
    if container in ("cookie", "cookies") and not (group.parent and group.parent.is_list):
        return cookie_kind(field.name, field.value)
    if _HOLDS_THE_CREDENTIAL.fullmatch(words) or (kind == NameKind.CODE and words == "code"):
        if kind == NameKind.TOKEN and words == "text":
            return NameKind.GENERATED
        return max(kind, NameKind.GENERATED)
    if IS_METADATA.search(words):
        return NameKind.NONE
    if _HOLDS_SEVERAL.search(container) and kind > NameKind.PARAMETER:
        return kind
    return NameKind.NOT_WORDS if kind == NameKind.SECRET else NameKind.NONE


def _kind_of_pair(group: FieldGroup) -> NameKind:
    """Return the kind of the name that one field gives to another, as in `{"name": "password", "value": …}`."""
    strongest = NameKind.NONE
    if group.is_list:
        return strongest
    for field in group.fields:
        words = _words(field.name)
        is_flagged = words in ("secret", "is secret", "sensitive") and field.value == "true"
        if is_flagged or (words == "type" and field.value.lower() in _SECRET_TYPES):
            strongest = max(strongest, NameKind.SECRET)
        elif _NAMES_A_FIELD.search(words) and len(field.value) < 100:
            kind = kind_of(re.sub(r"(?i) (?:input|field|box|textbox)\b", "", field.value))
            if kind == NameKind.SPARED:
                return kind
            strongest = max(strongest, kind)
    return strongest


def _kind_of_paired_value(field: Field, paired: NameKind, own: NameKind) -> NameKind:
    if paired == NameKind.SPARED:
        return paired
    if paired == NameKind.PARAMETER:
        return max(own, NameKind.GENERATED)
    is_prose = field.name == "#text" or (paired == NameKind.TOKEN and field.name in ("text", "content", "data"))
    if is_prose and paired != NameKind.CHOSEN:  # A caption, or a piece of a model's reply.
        return max(own, min(paired, NameKind.NOT_WORDS))
    return max(own, paired)


def _kind_after(previous: str, items: FieldGroup) -> NameKind:
    """Return what an item of a list says about the next, as in `["--token", …]` or `[["x-api-key", …]]`."""
    if len(previous) > 60 or "=" in previous or " " in previous:
        return NameKind.NONE
    kind = max(kind_of(previous), NameKind.NONE)
    is_flag = previous.startswith("-")
    if is_flag and kind == NameKind.PARAMETER:
        return NameKind.GENERATED
    if is_flag or (len(items.fields) == 2 and items.parent and items.parent.is_list):
        return kind
    return min(kind, NameKind.NOT_WORDS)  # It may be a list of names.


def _telling_members(group: FieldGroup, beside: dict[str, str]) -> Iterator[tuple[NameKind, Field]]:
    """Yield the fields, in this group or one level down, that it says something about."""
    if any(_LOGIN_VERB.fullmatch(beside[name]) for name in _VERB_FIELDS if name in beside):
        for field in chain(group.fields, *group.members.values()):
            if field.name in _ARGUMENTS and kind_of(field.name) != NameKind.SPARED:
                yield NameKind.GENERATED, field
    if beside.get("kind") == "Secret":
        for field in group.members.get("data", []) + group.members.get("stringData", []):
            yield NameKind.SECRET, field
    if "query" in beside and "variables" in group.members:
        arguments = {variable: name for name, variable in _GRAPHQL_ARGUMENT.findall(beside["query"])}
        for field in group.members["variables"]:
            yield kind_of(arguments.get(field.name, "")), field
