"""What a name says about its value.

A name is mostly judged by its last words, so `X-Auth-Token` and `newPassword` hold credentials, while `token_type`,
`X-RateLimit-Tokens-Left` and `nextPageToken` do not.
"""

import json
import re
import unicodedata
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from urllib.parse import quote

from flowtap_store.secrets.values import looks_generated
from flowtap_store.settings import settings


class NameKind(IntEnum):
    """Which values are secrets under a name. A higher kind needs less evidence from the value."""

    SPARED = -1
    """None: the user said so."""
    NONE = 0
    PARAMETER = 1
    """A generated value, in a query, a form or a login: `code`, `key`."""
    GENERATED = 2
    """A generated value: `primaryKey`."""
    NOT_WORDS = 3
    """Any value that means nothing to a reader: `auth`."""
    CODE = 4
    """Any value but a status: `otp`, `cvv`."""
    TOKEN = 5
    """Any value but the other things that are called tokens, such as a ticker symbol."""
    SECRET = 6
    """Any value but a placeholder or a message: `password`, `api_key`."""
    CHOSEN = 7
    """Any value: the user said so."""


_PASSWORD_IN_OTHER_LANGUAGES = """
    passwort kennwort wachtwoord contraseña contrasenya senha palavra_passe mot_de_passe parola parool hasło heslo
    jelszó lozinka geslo salasana lösenord adgangskode kodeord passord şifre kata_sandi kata_laluan mật_khẩu
    slaptažodis parol wagwoord pasahitza fjalëkalim lykilorð
    nenosiri mima 密码 密碼 口令 密钥 パスワード 暗証番号 비밀번호 암호 пароль парола лозинка κωδικός סיסמה
    كلمة_المرور كلمة_السر رمز_عبور گذرواژه पासवर्ड পাসওয়ার্ড รหัสผ่าน
""".split()  # noqa: SIM905
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\x00-\x7f]+")


def words_of(name: str) -> str:
    """Return a name as lower-case words without accents: `newPassword` gives `new password`."""
    name = name[-100:]
    if not name.isascii():
        letters = unicodedata.normalize("NFKD", name.replace("ł", "l"))
        name = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return " ".join(_WORD.findall(name)).lower()


_FOREIGN = "|".join(words_of(word).replace(" ", "[ ]?") for word in _PASSWORD_IN_OTHER_LANGUAGES)
_PASSWORD = rf"pass[ ]?(?:word|wd|wrd|phrase)|(?<![a-z])(?:{_FOREIGN})(?![a-z])"
_CODE_PURPOSES = (
    "verif(?:y|ication)|recovery|backup|scratch|security|mfa|[2t]fa|factor|sms|e?mail|time|login|reset|access|otp"
    "|auth(?:orization|entication|enticator)?|activation"
)
_SUFFIXES = (
    r"(?:[ ](?:confirm(?:ation)?|repeat|again|new|old|current|plain|hash|value|str(?:ing)?|text|header|access|refresh"
    r"|data|bin(?:ary)?|pem|hex|v|base|b))*$"
)
_METADATA = (
    r"(?:id|type|kind|name|user|username|email|login|at|in|date|time|ttl|expires|expiry|expired|created|changed|scopes?"
    r"|status|state|code|error|errors|message|reason|hint|label|placeholder|title|description|format|pattern|length"
    r"|count|policy|strength|rules|required|enabled|url|link|path|file|domain|provider|method|mode|region|reset|ref"
    r"|version|arn|selector)$"
)
IS_METADATA = re.compile(rf"\b{_METADATA}")
"""Matches the words of a field that describes a credential, and does not hold it."""
IS_IDENTIFIER = re.compile(
    r"(?:id|ids|\b(?:sub|jti|etag|match|tag|nonce|state|hash|digest|checksum|sha|md|crc|signature|sig|sign|fingerprint"
    r"|challenge|version|revision|commit|build|release|slug|ref|reference|cursor|address|avatar|image|user|account"
    r"|customer|org|organization|tenant|workspace|project|device|client|request|context|for|data"
    r"|cart|basket|order|invoice|subscription|plan))$"
    r"|trace|span|correlation|idempoten|public|publishable|cache|surrogate|partition|shard|routing|websocket"
)
"""Matches the words of a field whose value is generated, but opens nothing."""
_HARMLESS = re.compile(
    rf"""
      ^(?:has|is|max|min|num|total|per|use|show|allow|require|requires|forgot|www)\b (?!.*reset\ token)
    | rate\ ?limit | remaining | passwordless | \b(?:(?:allow|with)\ credentials|mcp\ session\ id)$
    | (?:{_PASSWORD}) .* \b(?<!reset\ ){_METADATA}
    | (?: page | paging | pagination | continuation | idempoten\w+
        | \b(?: next | prev(?:ious)? | continue | sync | delta | skip | resum\w+ | cursor | scroll | marker | more
              | after | before | (?:next|prev(?:ious)?|delta)\ ?(?:link|batch|results?)
              | start(?:ing)? | forward | backward | change | dedup\w* | client\ request | progress | per
              | cancel\w* | first | [be]os | pad | unk | sep | cls | mask | stop | special | design | colou?r
              | from | to | sell | buy | base | quote | src | dst | reward | native ) ) \ ?tokens?$
    | \b(?: pub(?:lic)? | publishable | site | idempoten\w+ | dedup\w* | cache | surrogate | partition | shard | sort
          | row | range | hash | foreign | routing | object | s | file | request | rate | (?:web)?socket | next | start
          | evaluated | group | item | issue | project | flag | message | translation | lookup | unique
          | page | paging | pagination | continuation | cursor | marker | offset | scroll | after | before ) \ ?keys?$
    """,
    re.VERBOSE,
)
_NAMES_BY_KIND = {
    NameKind.SECRET: rf"""
        (?:{_PASSWORD}).* | pass\ ?code | secrets? | authorization | jwt | cookies?
        | (?:j|php)sess(?:ion)?id | mnemonic | code\ ?verifier
        | (?:seed|recovery|secret)\ (?:phrase|words) | (?:security|secret|challenge|recovery)\ answers?
        | \b(?:passw|ps?wrd|pswd?|pword|mdp|sessionid|bearer|[cx]srf)
        | \b(?:sam\ lart|saml\ ?(?:response|art|assertion)|wresult)
        | (?:api|access|secret|private|auth|session|subscription|app|application|client|consumer|master|license
            |signing|encryption|functions|service|admin|account) \ ?keys?
        | (?:access|refresh|auth|api|\bid|bearer|session|device|security|[cx]srf) \ ?token
        | (?:access|refresh|auth|api|\bid|bearer|session|device) \ ?tokens""",
    NameKind.TOKEN: r"token | pwd | \b(?:u|user|login|db|admin|new|old)?(?:pass|pw)",
    NameKind.CODE: rf"""
        \b(?: [th]?otp | cv[vcn] | csc | m?pin | iban | (?:card|cc)\ ?(?:number|num|no|code)
            | (?:{_CODE_PURPOSES}|fa|pin)\ ?codes? )""",
    NameKind.NOT_WORDS: r"\b(?:auth|authentication|credentials?|creds|clave|pat|(?:device|oob)\ ?code|oauth\ verifier)",
    NameKind.GENERATED: r"[a-z]\ ?keys? | tokens | secret\ id | \b(?:assertion|plaintext)",
    NameKind.PARAMETER: r"^(?:keys?|code|appid) | \b(?:sid|sess|session|session\ id|ticket)",
}
_KINDS = {kind: re.compile(f"(?:{names}){_SUFFIXES}", re.VERBOSE) for kind, names in _NAMES_BY_KIND.items()}
_PERSONAL = re.compile(r"\b(?:(?:tele|cell)?phone|mobile|tel|msisdn)(?: ?(?:number|no))?$")


def kind_of(name: str) -> NameKind:
    """Return what a header's or a field's name says about its value."""
    chosen = settings()
    return _kind_of(name[-200:], chosen.mask_names, chosen.spare_names, chosen.mask_personal)


@lru_cache(maxsize=8192)
def _kind_of(name: str, masked: tuple[str, ...], spared: tuple[str, ...], masks_personal: bool) -> NameKind:
    if _is_among(name, masked):
        return NameKind.CHOSEN
    if _is_among(name, spared):
        return NameKind.SPARED
    words = words_of(name)
    if _HARMLESS.search(words) or name == "ClientToken":  # That is AWS's name for an idempotency key.
        return NameKind.NONE
    if masks_personal and _PERSONAL.search(words):
        return NameKind.CODE
    for kind, pattern in _KINDS.items():
        if pattern.search(words):
            return kind
    return NameKind.NONE


def _is_among(name: str, listed: tuple[str, ...]) -> bool:
    """Whether a name, or the last step of one such as `user[ssn]`, is listed. Case and separators do not count."""
    if not listed:
        return False
    last_step = re.split(r"[.\[]", name)[-1]
    return not {_letters(name), _letters(last_step)}.isdisjoint(map(_letters, listed))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def is_secret_name(name: str) -> bool:
    """Whether a header, a field or a variable of this name may hold a credential, wherever it is."""
    return kind_of(name) >= NameKind.GENERATED


def is_secret_parameter(name: str, value: str) -> bool:
    """Whether a parameter of a query or a form is meant for a credential. For `code` or `key`, the value decides."""
    kind = kind_of(name)
    return kind >= NameKind.CODE or (kind > NameKind.NONE and looks_generated(value))


def is_password_name(name: str) -> bool:
    """Whether a name, or a caption, has the word for a password in it."""
    return re.search(_PASSWORD, words_of(name)) is not None


_BARE_NAME_HINT = r"(?:key|code|sid|sess|session|ticket|appid)"
_HINTS = [
    r"pass|pwr?d|psw|pword|secret|token|jwt|cred|cookie|sess(?:ion)?.?id|bearer|[cx]srf|mnemonic|verifier|assertion",
    r"saml|wresult|plaintext|iban|clave|auth(?:[^o]|oriz)|[\w.-]key|keys|(?:seed|recovery).?(?:phrase|words)",
    r"(?:otp|cv[vcn]|csc|pin|pw|pat|mdp)(?:(?-i:[^a-z])|$)|(?:card|cc)\W?_?(?:num|no|code)|(?:security|challenge|recovery).?answer",
    rf"(?:{_CODE_PURPOSES}|pin|device|oob).?code",
    # These names are common, so a long value must follow.
    rf"{_BARE_NAME_HINT}(?:\W|%3D|%22|%3A|&quot){{1,6}}[\w+/%.~-]{{16}}|name=\W{{0,2}}(?:code|ticket)",
    _FOREIGN.replace("[ ]", "."),
]
VERB_FIELD = "action|op|method|type|event|cmd|command"
LOGIN_VERB = "auth(?:enticate|orize)?|log_?[io]n|sign_?in"
"""A message such as `{"op": "auth", "args": […]}` logs in."""
_OTHER_HINTS = [
    rf'"(?:{VERB_FIELD})\\?"\s*:\s*\\?"(?:{LOGIN_VERB})\\?"',
    r"\Wkty\W|SecureString|\Wsensitive\W{1,4}true|\"(?:encrypted|concealed)\\?\"",  # They tell of a field beside them.
    r"\\u00(?:6[1-9a-f]|7[0-9a])|%(?:6[1-9a-f]|7[0-9a])",  # An escaped letter may hide any name.
]


def _spellings(word: str) -> Iterator[str]:
    """Yield patterns for a name as it is, in JSON and in a URL. Only its longest part is needed for a hint."""
    part = max(re.split(r"[\s_.-]+", word), key=len)
    yield re.escape(part)
    if not part.isascii():
        if part[0].upper() != part[0].lower():  # An escaped capital has other digits.
            part = part[1:]
        yield re.escape(json.dumps(part)[1:-1])
        yield quote(part)


def name_hints(chosen: tuple[str, ...], masks_personal: bool) -> tuple[str, str]:
    """Return two RE2 patterns, of which one occurs in every telling name. `chosen` are those in the user's settings.

    Where the first matches, the place is worth a look whatever `kind_of` says of the word around it.
    """
    other_hints = list(_OTHER_HINTS)
    for word in _PASSWORD_IN_OTHER_LANGUAGES:
        if not word.isascii():
            other_hints += _spellings(word)
    for name in chosen:
        other_hints.append(".?".join(map(re.escape, _letters(name))))
        if not name.isascii():
            other_hints += _spellings(name)
    other_hints = list(filter(None, other_hints))  # A one-letter name gives one that would match everywhere.
    hints = list(_HINTS)
    if masks_personal:
        hints.append("phone|mobile|tel|msisdn")
    return f"(?i:{'|'.join(other_hints)})", f"(?i:{'|'.join(hints)})"
