"""Credentials that are known by their shape, wherever they are: a vendor's key, a card number, a signed URL."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

from flowtap_store.model.text import LABEL
from flowtap_store.secrets.spans import Span
from flowtap_store.secrets.values import UUID, is_placeholder, is_words, looks_generated

ENCODED_TEXT = "base64"
"""The shape of JSON, a PEM block or a JWT in base64. It is a secret only if what it decodes to holds one."""
COMMAND = "password flag"

_BASE64_START = r"(?:ey[JIA]|ewo|ew0|W3s|LS0tLS1CRUdJT|ZXlK)[\w+/-]{13}"
_BASE64_ON_ONE_LINE = r"[\w+/-]++(?!\.[\w-])={0,2}"
_BASE64_IN_LINES = (
    r"(?:(?:[\w+/-]{76}|[\w+/-]{64}|[\w+/-]{60})\r?\n[ \t]*+)+"
    r"(?=[\w+/-])(?:[\w+/-]{4})*+(?:[\w+/-]{3}=|[\w+/-]{2}==)?(?![\w+/=-])"
)
_VENDOR_PREFIXES = r"""
    sk- [sr]k_(?:live|test|prod)_ sk_ whsec_ gh[pousr]_ github_pat_ gl(?:pat|ptt|rt|dt|cbt|oas)- gl(?:sa|c)_
    xox[a-z][.-] xapp- npm_ pypi-Ag hf_ shp(?:at|ss|ca|pa)_ AIza ya29\. GOCSPX- 1//0 gsk_ xai- pplx- r8_ nvapi- tvly-
    csk- fw_ pcsk_ lsv2_(?:pt|sk)_ hv[sbr]\. do[por]_v1_ lin_(?:api|oauth)_ ntn_ sbp_ sb_secret_ PMAK- dapi dckr_pat_
    dp\.(?:pt|st|sa|ct)\. sq0(?:atp|csp)- xkeysib- SG\. sntry[su]_ ph[xs]_ pul- pscale_(?:tkn|pw|oauth)_ figd_ ATATT3
    ATBB NRAK- tskey- nfp_ fo1_ rubygems_ bkua_ CCIPAT_ HRKU- da2- ops_eyJ AGE-SECRET-KEY-1 pat-(?:na|eu)1- EAA[A-Z]
    rnd_ vc[pkia]_ dt0c01\.
""".split()  # noqa: SIM905
_VENDOR_KEY = rf"(?:{'|'.join(_VENDOR_PREFIXES)})[\w-]{{10}}"
_LINK_WORDS = (
    "hook|reset|magic|verif|confirm|invit|activat|unsubscribe|recover|password|token|secret|key|login|signin|sign-in"
)
_CARD_NUMBER = re.compile(
    r"(?:4\d{3}|5[1-5]\d\d|2[2-7]\d\d|6011|6[245]\d\d|35\d\d)\d{12}|3[47]\d{13}|3(?:0[0-5]|[68]\d)\d{11}"
)
_AFTER_AN_ID_OR_AS_A_NUMBER = re.compile(r"""(?:(?:\b|_)id|Id|ID)s?\W{1,5}$|":\s*$|[\[,]$""")
_EXPIRY = re.compile(r"(?i)[?&~=](?:[\w-]*expir\w*|exp|se|policy|x-[\w-]+-credential)=")
_PATH_SEGMENT = re.compile(r"(?<=/)[^/]+")
_LINK_SEGMENT = re.compile(rf"(?:.*[_.-])?(?:incoming)?(?:web|api)?(?:{_LINK_WORDS})\w{{0,6}}(?:[_.-].*)?", re.I)
_STEP_IN_A_LINK = re.compile(r".{1,3}|accept|catch|e?mail|link|account|user|services|workflows|triggers")
_RESOURCE_ID = re.compile(rf"[a-z]{{2,8}}_\w+|0x\w+|\d+|{UUID.pattern}")
_YAML_DATA = re.compile(r"^( *+)(?:data|stringData): *+\r?\n(?:\1 ++.*+\n?)++", re.MULTILINE)


def _secret(match: re.Match[str]) -> Iterator[Span]:
    """Yield the last group that matched, or else the whole match."""
    group = match.lastindex or 0
    if not is_placeholder(match[group]):
        yield Span(*match.span(group), match[group])


def _vendor_key(match: re.Match[str]) -> Iterator[Span]:
    is_unmistakable = match[0].startswith(
        ("sk_live", "sk_test", "rk_", "xox", "gh", "glpat-", "AIza", "sk-proj", "sk-ant")
    )
    longest_run = max(re.split(r"[_.-]", match[0]), key=len)
    if is_unmistakable or (len(match[0]) >= 19 and len(longest_run) >= 12 and not is_words(longest_run)):
        yield from _secret(match)


def user_info(match: re.Match[str], group: str | int = 1) -> Iterator[Span]:
    """Yield the password of a URL, and its user where that may be a token."""
    if LABEL.search(match[group]):  # It is masked already.
        return
    start, end = match.span(group)
    user, _, password = match[group].partition(":")
    if looks_generated(user) or not (password or is_words(unquote(user))):
        yield Span(start, start + len(user), unquote(user))
    if not is_placeholder(password):
        yield Span(end - len(password), end, unquote(password))


def _card(match: re.Match[str]) -> Iterator[Span]:
    """Yield a card number. One in ten ids passes the Luhn check, so the issuer and the place must fit too."""
    digits = re.sub(r"\D", "", match[0])
    before = match.string[max(0, match.start() - 10) : match.start()]
    if _CARD_NUMBER.fullmatch(digits) and not _AFTER_AN_ID_OR_AS_A_NUMBER.search(before):
        doubled = "".join(str(int(digit) * 2) for digit in digits[-2::-2])
        if sum(map(int, digits[::-2] + doubled)) % 10 == 0:
            yield Span(*match.span(), match[0])


def _iban(match: re.Match[str]) -> Iterator[Span]:
    compact = match[0].replace(" ", "")
    number = "".join(str(int(letter, 36)) for letter in compact[4:] + compact[:4])
    if len(compact) >= 15 and int(number) % 97 == 1:
        yield from _secret(match)


def _signature(match: re.Match[str]) -> Iterator[Span]:
    """Yield the signature of a URL that works until it expires. That of one API call stays readable."""
    around = match.string[max(0, match.start() - 2000) : match.end() + 2000]
    value = unquote(match["value"])
    if looks_generated(value) and (match["vendor"] or match["name"] == "sig" or _EXPIRY.search(around)):
        yield Span(*match.span("value"), value)


def _link(match: re.Match[str]) -> Iterator[Span]:
    """Yield the generated segments of a path that follow a word such as `reset` or `webhooks`."""
    word = ""
    for segment in _PATH_SEGMENT.finditer("/" + match[0]):
        text = segment[0]
        if not looks_generated(text):
            if _LINK_SEGMENT.fullmatch(text):
                word = text
            elif text.islower() and is_words(text) and not _STEP_IN_A_LINK.fullmatch(text):
                word = ""
        elif word.endswith("s") and _RESOURCE_ID.fullmatch(text):
            continue  # `/webhooks/ID` names a webhook, and does not call it.
        elif word:
            yield Span(match.start() + segment.start() - 1, match.start() + segment.end() - 1, text)


def _generated(match: re.Match[str]) -> Iterator[Span]:
    if looks_generated(match[match.lastindex or 0]):
        yield from _secret(match)


def _kubernetes_secret(match: re.Match[str]) -> Iterator[Span]:
    if re.search(r"^[ -]*kind: Secret\s*$", match[0], re.MULTILINE):
        for block in _YAML_DATA.finditer(match[0]):
            offset = match.start() + block.start()
            for value in re.finditer(r"\n +(?:[\w.-]+: +)?(?![|>])[\"']?([^\s\"'][^\r\n\"']*)", block[0]):
                if not value[1].endswith(("|", "|-")):
                    yield Span(offset + value.start(1), offset + value.end(1), value[1])


class _Shape(NamedTuple):
    hint: str
    """An RE2 pattern that occurs wherever the shape does. One quick scan looks for the hints of all shapes."""
    pattern: str
    spans: Callable[[re.Match[str]], Iterable[Span]] = _secret


_ARGUMENT = r"""(?:'([^'\n]++)'|"([^"\n\\]++)"|([^\s"'\\-][^\s"'\\]*+))"""
_TAKES_USER_AND_PASSWORD = r"(?:auth ?= ?|(?:basic|digest|ntlm|proxy)_?auth|(?:network|password|basic)credentials?)\("
_SHAPES = {
    "jwt": _Shape(r"eyJ[\w-]{8,}\.", r"(?<![\w-])eyJ[\w-]{8,}+\.[\w-]*+\.[\w-]*+(?:\.[\w-]++\.[\w-]++)?"),
    "aws": _Shape(r"A[KS]IA[A-Z0-9]{16}", r"(?<![\w-])A[KS]IA[A-Z0-9]{16}\b"),
    "vendor": _Shape(rf"\b{_VENDOR_KEY}", rf"(?<![\w+-]){_VENDOR_KEY}[\w-]*+(?:\.[\w-]{{16,}}+)*+", _vendor_key),
    "private key": _Shape(
        "PRIVATE KEY",
        r"-----BEGIN[A-Z ]{0,20} PRIVATE KEY[A-Z ]{0,6}-----(?:[\w+/=\s:,.]|-(?!----))*+(?:-----END[A-Z ]{0,40}-----)?",
    ),
    # JSON may escape the slashes. Undoing that also undoes a `%2F` in the password, which would then end it.
    "user info": _Shape(r":\\*/\\*/[^\s/\"]+@", r""":\\*+/\\*+/([^\s/?#"'<>\\]{1,512})@""", user_info),
    "database": _Shape(r"@tcp\(|@unix\(|:thin:", r"""\w:([^\s:"]{1,200})@(?:tcp|unix)\(|:thin:\w+/([^\s@"]{1,200})@"""),
    "sql": _Shape(
        r"(?i)identified (?:by|with)|password '",
        r"""(?i:identified (?:with \w+ )?by|(?:with|encrypted|login) password) (?:'([^'\n]++)'|"([^"\n\\]++)")""",
    ),
    "curl": _Shape(
        r"\s(?:-u|--user|--proxy-user)\W[^\s:]*:",
        r"""\s(?:-u|--user|--proxy-user)[ =]["']?[^\s:"']{0,100}:(?!\d{1,5}\s)([^\s"'\\]++)""",
    ),
    "user and password": _Shape(
        rf"(?i){_TAKES_USER_AND_PASSWORD}",
        rf"""(?i){_TAKES_USER_AND_PASSWORD}\s*+[^\s,()]{{1,100}}+,\s*+(?:'([^'\n]++)'|"([^"\n\\]++)")\s*+[,)]""",
    ),
    COMMAND: _Shape(
        r"(?:mysql|mariadb|sshpass|login|mongo|redis-cli)[^\n]* -[pa]",
        r"\b(?:(?:mysql\w*|mariadb)\b[^\n]{0,200}? -p"
        r"|(?:sshpass|login|mongo\w*)\b[^\n]{0,200}? -p ?|redis-cli\b[^\n]{0,200}? -a )" + _ARGUMENT,
    ),
    "signature": _Shape(
        r"(?i)(?:sig|signature|hmac)=",
        r"(?i)[?&~](?:(?P<vendor>(?:\w++-){1,4})|\w{1,30}[_.])?(?P<name>sig|signature|hmac)=(?P<value>[\w%+/=~.-]++)",
        _signature,
    ),
    "link": _Shape(
        rf"(?i)(?:{_LINK_WORDS})[\w.-]*/(?:[\w.@-]*/)*[\w.=~-]{{16}}",
        r"(?<![\w.@=~/-])(?=[\w.-]*+/)[\w.@=~/-]{20,}+",
        _link,
    ),
    "key in a path": _Shape(
        r"/T[A-Z0-9]+/B[A-Z0-9]+/|/v\d/[\w-]{32}|\d:AA[\w-]{30}|/bot\d+:|/private-",
        r"/T[A-Z0-9]{6,}+/B[A-Z0-9]{6,}+/(\w++)|(?:^|\.[a-z]{2,9}+(?::\d+)?)(?:/ws)?/v\d/([\w-]{32})(?![\w/.-])"
        r"|\d{6}:(AA[\w-]{30,}+)|/bot\d++:([\w-]++)|/private-(\w++)/",
        _generated,
    ),
    "card": _Shape(
        r"\b[2-6]\d{3}[ +-]?\d{4}[ +-]?\d\d[ +-]?\d\d[ +-]?\d{2,4}\b",
        r"(?<![\w./-])[2-6]\d{3}(?:\d{10,12}|([ +-])\d{4}\1\d{4}\1\d{4}|[ -]\d{6}[ -]\d{4,5})(?![\w-]|\.\d)",
        _card,
    ),
    "iban": _Shape(
        r"\b[A-Z]{2}\d\d ?[A-Z0-9]{4} ?[A-Z0-9]\d\d",
        r"\b(?![A-F]{2}[0-9A-F]{30})[A-Z]{2}\d\d(?:[A-Z0-9]{11,30}|(?: [A-Z0-9]{4}){2,7}(?: [A-Z0-9]{0,2}\d)?)\b",
        _iban,
    ),
    "kubernetes": _Shape(r"kind: Secret", r"(?m)(?:^(?!---).*+\n?)++", _kubernetes_secret),
    ENCODED_TEXT: _Shape(
        _BASE64_START, rf"(?<![\w+.-])(?={_BASE64_START})(?:{_BASE64_IN_LINES}|{_BASE64_ON_ONE_LINE})"
    ),
}
_PERSONAL_SHAPES = {
    "e-mail": _Shape(
        r"\w@\w", r"(?<![\w.+-])[\w.+-]{1,64}+@(?:[A-Za-z0-9-]++\.)+(?!png|jpe?g|webp|svg|gif)[A-Za-z]{2,}+"
    ),
    "phone": _Shape(
        r"\+\d|\d{3}\)? ?[.-]?\d{3}[.-]\d{4}",
        r"(?<![\w+/=.:-])(?:\+[1-9](?:[ ()-]{0,2}\d){7,14}|(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4})(?![\w-])"
        r"|(?<==)\+[1-9]\d{7,14}\b",
    ),
}
WITHOUT_QUOTES = frozenset({"jwt", "aws", "vendor", "link", "card", "iban", "e-mail", ENCODED_TEXT})
"""The shapes that never have a double quote in them, or between them and their hint."""
_ALL_SHAPES = _SHAPES | _PERSONAL_SHAPES
_compiled = cache(lambda pattern: re.compile(pattern, re.ASCII))


def shape_hints(masks_personal: bool) -> dict[str, str]:
    """Return the hint of each shape, by its name."""
    shapes = _ALL_SHAPES if masks_personal else _SHAPES
    return {name: shape.hint for name, shape in shapes.items()}


def by_shape(text: str, name: str, start: int = 0, end: int = sys.maxsize) -> Iterator[Span]:
    """Find the values that have this shape, from `start` to `end`."""
    shape = _ALL_SHAPES[name]
    for match in _compiled(shape.pattern).finditer(text, start, end):
        yield from shape.spans(match)
