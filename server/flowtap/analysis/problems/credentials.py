"""The credentials that a request carries: those of its secrets that open an account or an API.

Masking hides far more, such as tracking cookies, CSRF tokens and the signatures of links. Those are no findings.
"""

import re
from functools import lru_cache

from flowtap.analysis.evidence.shapes import jwt_expiry
from flowtap.analysis.problems.call import ASSETS, CheckedCall, Credential
from flowtap_store.model.url import split_url
from flowtap_store.secrets.discovery import header_secrets, text_secrets
from flowtap_store.secrets.names import NameKind, is_password_name, is_secret_name, kind_of, words_of
from flowtap_store.secrets.values import is_placeholder, looks_generated

SHORTEST_SECRET = 8

_NOT_CREDENTIALS = re.compile(r"[cx]srf|forgery|verification.?token|captcha|^proxy-|^cookie$|^x-(?:amz|goog)-", re.I)
_SESSION_WORDS = re.compile(
    r"sess(?:ion)?(?:id)?\b|\b(?:sid|auth|authtoken|token|jwt|remember|sso|aspxauth|identity)\b"
)
_NOT_SESSIONS = re.compile(
    r"[cx]srf|^(?:_(?:ga|hj|uet|cl|pk|dd)|ajs_|amp_|mp_|ph_)|(?:state|time|count|expir\w+)$", re.I
)
_SIGNED_LINK = re.compile(r"(?:^|&)(?:[\w-]*(?:signature|expires)|sig|exp)=", re.IGNORECASE)
_PUBLISHABLE_KEY = re.compile(r"pk[._]|pub[_0-9a-f]|phc_")
_CARRIES_STATE = re.compile(r"state|request|response|hint|cursor|page|next|continu", re.IGNORECASE)
_SHORT_KEY_NAMES = ("key", "appid")


def credentials_of(call: CheckedCall) -> list[Credential]:
    """Return the credentials in a request's headers, cookies and URL."""
    if call.credentials is None:
        call.credentials = [*_in_headers(call), *_in_url(call)]
    return call.credentials


@lru_cache(maxsize=4096)
def session_in_cookie(name: str, value: str) -> str | None:
    """Return the secret of a cookie that seems to hold a login, and None for any other."""
    if len(value) < SHORTEST_SECRET or _NOT_SESSIONS.search(name) or not _SESSION_WORDS.search(words_of(name)):
        return None
    return _longest_secret("cookie", f"{name}={value}")


def _longest_secret(header: str, value: str) -> str | None:
    return max(header_secrets(header, value, is_request=True).secrets, key=len, default=None)


def is_credential_field(name: str, value: str) -> bool:
    """Whether a parameter or a field holds a credential by its name alone. Telemetry has a `sessionId` of its own."""
    if kind_of(name) < NameKind.SECRET or _NOT_CREDENTIALS.search(name) or name.lower().replace("_", "") == "sessionid":
        return False
    return not is_placeholder(value) and (len(value) >= SHORTEST_SECRET or is_password_name(name))


def _in_headers(call: CheckedCall) -> list[Credential]:
    found = []
    for name, value in call.sent.items():
        if _is_credential_header(name):
            secret = _longest_secret(name, value)
            if secret and not _PUBLISHABLE_KEY.match(secret):
                found.append(Credential(secret, "header", name))
    if "cookie" in call.sent:
        for name, value in call.flow.request.cookies:
            secret = session_in_cookie(name, value)
            if secret:
                found.append(Credential(secret, "cookie", name))
    return found


@lru_cache(maxsize=1024)
def _is_credential_header(name: str) -> bool:
    return is_secret_name(name) and not _NOT_CREDENTIALS.search(name)


def _in_url(call: CheckedCall) -> list[Credential]:
    request = call.flow.request
    found = []
    if "@" in request.url:
        password = (split_url(request.url)["userinfo"] or "").partition(":")[2]
        if not is_placeholder(password):
            found.append(Credential(password, "parameter", "user info"))
    if ";" in request.path:
        found += [Credential(secret, "parameter", "the path") for secret in text_secrets(request.path)]
    for name, value in call.query:
        if _is_credential_parameter(name, value, call):
            found.append(Credential(value, "parameter", name))
    return found


def _is_credential_parameter(name: str, value: str, call: CheckedCall) -> bool:
    kind = kind_of(name)
    if kind == NameKind.NONE and jwt_expiry(value) and not _CARRIES_STATE.search(name):
        kind = NameKind.TOKEN
    if kind <= NameKind.NONE or is_placeholder(value) or _PUBLISHABLE_KEY.match(value) or _NOT_CREDENTIALS.search(name):
        return False
    if is_credential_field(name, value):
        return True
    if not looks_generated(value) or call.is_housekeeping:
        return False
    if name.lower() in _SHORT_KEY_NAMES:
        return not call.is_from_browser  # A key that a page holds is public anyway.
    is_link = call.bucket.resource_class in (*ASSETS, "media") or _SIGNED_LINK.search(
        call.flow.request.query_string or ""
    )
    return kind in (NameKind.SECRET, NameKind.TOKEN, NameKind.NOT_WORDS) and not is_link
