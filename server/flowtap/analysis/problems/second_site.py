"""A credential that belongs to one site, and is sent to another.

It belongs to the site that set it as a cookie, or else to the first at which it was used. A site is a registrable
domain, so `api.shop.co.uk` and `cdn.shop.co.uk` are one.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple, override
from urllib.parse import unquote

from publicsuffix2 import PublicSuffixList

from flowtap.analysis.evidence.shapes import jwt_claims
from flowtap.analysis.problems.call import CheckedCall, is_loopback
from flowtap.analysis.problems.check import Check, Evidence, Secret
from flowtap.analysis.problems.credentials import credentials_of, session_in_cookie
from flowtap.analysis.problems.result import Severity
from flowtap.analysis.problems.runs import RecentValues
from flowtap.analysis.read_context import ReadContext
from flowtap_store.model.sides import Request
from flowtap_store.model.text import to_text
from flowtap_store.protocols.failures import as_batch
from flowtap_store.units import KB

_BODY_BYTES_SEARCHED = 64 * KB
_OTHER_HEADERS = frozenset({"cookie", "referer", "user-agent", "accept"})
"""These are searched by themselves, or are long and hold no secret."""
_LONG_WORD = re.compile(r"[\w-]{16,}", re.ASCII)
_LOGIN_HOST = re.compile(r"(?:auth|login|id|idp|identity|accounts?|sso|oauth2?)\.")
_ISSUER_PATHS = ("/userinfo", "/introspect", "/revoke", "/tokeninfo")
_ONE_OWNER = ("googleapis.com",)
"""The list has these as public suffixes, although one company answers at all their hosts."""


class _Home(NamedTuple):
    secret: str
    host: str
    flow_id: int


class CredentialsAtSecondSite(Check):
    kind = "credential_to_second_site"
    title = "Credential sent to a second site"
    subject = "credentials"
    severity = Severity.HIGH
    folds_from = 2

    def __init__(self, context: ReadContext) -> None:
        super().__init__(context)
        self._homes = RecentValues[Hashable, _Home]()
        """By the client and one word of the secret, so that one look-up finds it in any text."""
        self._home_sites: dict[Hashable, set[str]] = defaultdict(set)
        self._issuers = RecentValues[str, str]()

    @override
    def add(self, call: CheckedCall) -> None:
        if call.flow.originals or call.flow.request.scheme == "mcp":
            return
        if call.bucket.endpoint.endswith(_ISSUER_PATHS):
            return
        host = call.flow.request.host
        sites = self._home_sites.get(call.client, ())
        if any(site != site_of(host) for site in sites):
            for home, place in self._known_secrets(call):
                if not self._may_receive(host, home):
                    words = f"{{}} in its {place} belongs to {{}} (#{home.flow_id})"
                    self.report([call.seen], Evidence(words, Secret(home.secret), home.host))
                    break
        self._learn(call, host)

    def _known_secrets(self, call: CheckedCall) -> Iterator[tuple[_Home, str]]:
        """Yield the credentials of earlier requests that this one holds, under any name, and where it does."""
        texts = {"URL": call.flow.request.target, "Referer": call.sent.get("referer", "")}
        texts["headers"] = " ".join(value for name, value in call.sent.items() if name not in _OTHER_HEADERS)
        if call.flow.request.body.data:
            texts["body"] = to_text(call.flow.request.content.data[:_BODY_BYTES_SEARCHED])
        for secret, place, _ in credentials_of(call):
            home = self._homes.get((call.client, _lookup_word(secret)))
            # A browser sends a site only the cookies that this site has set.
            if home and home.secret == secret and not (place == "cookie" and call.is_from_browser):
                yield home, {"parameter": "URL"}.get(place, f"{place}s")
        for place, text in texts.items():
            plain = unquote(unquote(text))
            for word in set(_LONG_WORD.findall(plain)):
                home = self._homes.get((call.client, word))
                if home and unquote(home.secret) in plain:
                    yield home, place

    def _may_receive(self, host: str, home: _Home) -> bool:
        """Whether a host is of the credential's own site, of its issuer, or of an audience that it names."""
        if host == home.host:
            return True
        hosts = [home.host, self._issuers.get(home.secret, "")]
        claims = jwt_claims(home.secret) or {}
        for name in (claims.get("iss"), *as_batch(claims.get("aud"))):
            if isinstance(name, str):
                hosts.append(Request(method="GET", url=name).host or name)
        return site_of(host) in map(site_of, filter(None, hosts))

    def _learn(self, call: CheckedCall, host: str) -> None:
        secrets: list[str | None] = [credential.secret for credential in credentials_of(call)]
        if secrets and _LOGIN_HOST.match(host):
            secrets = []  # A token is shown to its issuer, but is meant for an API.
        if call.flow.response and "set-cookie" in call.received:
            secrets += [session_in_cookie(name, value) for name, value in call.flow.response.cookies]
        for secret in filter(None, secrets):
            key = (call.client, _lookup_word(secret))
            if key not in self._homes:
                self._homes[key] = _Home(secret, host, call.id)
                self._home_sites[call.client].add(site_of(host))
        if call.succeeded and call.bucket.method == "POST" and isinstance(call.reply, dict):
            for name in ("access_token", "id_token"):
                if isinstance(call.reply.get(name), str):
                    self._issuers[call.reply[name]] = host


@lru_cache(maxsize=1024)
def _lookup_word(secret: str) -> str:
    """Return the last long word of a secret. JWTs share their first."""
    words = _LONG_WORD.findall(unquote(secret))
    if not words:
        return secret
    return str(words[-1])


@cache
def _suffix_list() -> PublicSuffixList:
    return PublicSuffixList(idna=False)  # Encoding every rule would take ten times as long.


@lru_cache(maxsize=4096)
def site_of(host: str) -> str:
    """Return a host's registrable domain. An address is its own site, and all of loopback is one."""
    if is_loopback(host):
        return "localhost"
    if ":" in host or host.replace(".", "").isdecimal():
        return host
    host = host.rstrip(".")
    suffix = _suffix_list().get_tld(host) or host
    if suffix in _ONE_OWNER:
        return suffix
    return ".".join(host.split(".")[-suffix.count(".") - 2 :])
