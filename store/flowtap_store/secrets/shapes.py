"""Credentials that are known by their shape: JWTs, private keys, well-known prefixes and user info in URLs."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from flowtap_store.model.text import LABEL
from flowtap_store.secrets.spans import Span

_SHAPE = re.compile(
    r"""
    (?<![\w-]) (?=[eAsrgxnphyS])
    (?: eyJ[\w-]{8,}+ \. [\w-]*+ \. [\w-]*+ (?:\.[\w-]++\.[\w-]++)?
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{35,}+ | ya29\.[\w.-]{20,}+
      | [sr]k_(?:live|test)_\w{10,}+ | sk-(?=[\w-]{0,80}?\w{14})[\w-]{16,}+ | shp(?:at|ss|ca|pa)_\w{20,}+
      | gh[pousr]_\w{20,}+ | github_pat_\w{20,}+ | glpat-[\w-]{20,}+ | xox[abeprs]-[\w-]{10,}+ | xapp-[\w-]{20,}+
      | npm_[A-Za-z0-9]{30,}+ | pypi-Ag[\w-]{30,}+ | hf_[A-Za-z0-9]{30,}+ | SG\.[\w-]{16,}+\.[\w-]{16,}+ )
    """,
    re.VERBOSE | re.ASCII,
)
SHAPE_HINT = re.compile(r"eyJ|AKIA|ASIA|AIza|ya29|k_live|k_test|sk-|shp|gh._|github_|glpat|xox|xapp|npm_|pypi|hf_|SG\.")
_PRIVATE_KEY = re.compile(
    r"-----BEGIN[A-Z ]{0,20} PRIVATE KEY[A-Z ]{0,6}-----(?:[\w+/=\s:,.]|-(?!----))*+(?:-----END[A-Z ]{0,40}-----)?"
)
_USER_INFO = re.compile(r"""://([^\s/?#"'<>\\]{1,512})@""")


def by_shape(text: str) -> Iterator[Span]:
    """Find the credentials that are known by their shape, wherever they are."""
    if SHAPE_HINT.search(text):
        for match in _SHAPE.finditer(text):
            yield Span(*match.span(), match[0])
    for match in _PRIVATE_KEY.finditer(text):
        yield Span(*match.span(), match[0])
    for match in _USER_INFO.finditer(text):
        yield from user_info(match, 1)


def user_info(match: re.Match[str], group: str | int) -> Iterator[Span]:
    """Yield the user and the password of a URL. The user is masked too, since it is often a token."""
    if LABEL.search(match[group]):  # It is masked already.
        return
    start, end = match.span(group)
    user, _, password = match[group].partition(":")
    yield Span(start, start + len(user), unquote(user))
    yield Span(end - len(password), end, unquote(password))
