"""Which secrets a flow holds."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple
from urllib.parse import unquote_plus
from weakref import WeakKeyDictionary

import re2

from flowtap_store.codecs.big_json import BigJson, ByteRange, big_json
from flowtap_store.codecs.form import FormCodec
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.json_values import to_json
from flowtap_store.model.text import to_text, utf8
from flowtap_store.secrets.excerpts import JudgedExcerpt, judge_excerpt
from flowtap_store.secrets.finding import find_secrets, telling_names
from flowtap_store.secrets.hints import Hints, current_hints
from flowtap_store.secrets.judging import NO_CONTEXT, Context
from flowtap_store.secrets.names import is_password_name, is_secret_name, words_of
from flowtap_store.secrets.places import (
    basic_password,
    in_form,
    in_header,
    in_url,
    is_telling_header,
    mqtt_password,
    suspects_in_header,
)
from flowtap_store.secrets.recurrence import SHAPE_REACH, Recurrence, TooManyPlacesError
from flowtap_store.secrets.spans import SPARED, Span, find_spans
from flowtap_store.secrets.values import is_placeholder, looks_generated

_MAX_CACHED_LENGTH = 2000
_BIG_BODY_BYTES = 10_000
_SLOW_BODY_BYTES = 50_000
_MOST_PARTIAL_SEARCHES = 6
"""For more, it is quicker to find all the secrets of a big body once."""
_PATH_HINT = re.compile(r"log|sign|auth|token|sess|verif|otp|fa\b|passw|regist|secret|keys|refresh")
_LOGIN_PATH = re.compile(
    r"\b(?:log ?[io]n|sign ?(?:in|on|up)|authenticate|otp|[mt]?fa)\b(?! (?:history|events|attempts|logs?)\b)"
    r"|\b(?:o?auth|authorize|token|session|verify|password|register|refresh)$"
)
_LOGIN_FIELD = re.compile(rb"grant_type|assword")
_SECRET_STORE_PATH = re.compile(r"(?i)/secrets?(?:[/:]|$)|/(?:list|regenerate)keys?$")
_NEVER_LEARNT_FROM = ("image/", "font/", "audio/", "video/", "text/css", "text/javascript", "application/javascript")
_BYTES = re2.Options()
_BYTES.encoding = re2.Options.Encoding.LATIN1
_NAMED_TOKEN = re2.compile(
    rb"(?i)(?:token|secret|passw|pwd|(?:api|access|private|session).?key|jwt|authorization|credential)[\w-]*"
    rb"""(?:(?:[\s\\"':=>,\[{\x00-\x1f\x80-\xff]|%3D|%22|%3A|&quot;)+(?:value|content|bearer|basic)?)+"""
    rb"""[^\s"'<\\]{16}[^\s"<]*|\x00\x04MQTT|\x00\x06MQIsdp""",
    _BYTES,
)
_WINDOW_BYTES = 200
_TOKEN_FIELD = re.compile(r"""(?<![\w$-])([\w$-]{0,60}[tT]oken)(?:"\s*:\s*"|=)([^\s"&]{16,})""")


class _HeaderSecrets(NamedTuple):
    spans: tuple[Span, ...]
    secrets: frozenset[str]
    suspects: frozenset[str]


_NO_SECRETS = _HeaderSecrets((), frozenset(), frozenset())


@dataclass
class _Searched:
    """What has been found in a big body. Masks share it: a filter masks a flow, and then the flow's row does."""

    spans: list[Span] | None = None
    """All of them, once the whole has been judged."""
    texts: set[str] = field(default_factory=set)
    secrets: set[str] = field(default_factory=set)
    """Among these are all of its secrets that the `texts` hold."""
    partial_searches: int = 0


_BIG_BODIES: WeakKeyDictionary[Content, dict[Hints, _Searched]] = WeakKeyDictionary()


def _searched(content: Content) -> _Searched:
    return _BIG_BODIES.setdefault(content, {}).setdefault(current_hints(), _Searched())


def _secrets_of(spans: Iterable[Span]) -> set[str]:
    return {span.secret for span in spans if span.secret and not is_placeholder(span.secret)}


def text_secrets(text: str) -> set[str]:
    """Return the secrets in a text."""
    return _secrets_of(find_spans(text, placed=find_secrets(text)))


def url_spans(url: str, context: Context = NO_CONTEXT) -> list[Span]:
    """Find the secrets in a URL."""
    if not context.is_login and not current_hints().in_text(url):
        return []
    return [*in_url(url, context), *find_secrets(url)]


def header_secrets(name: str, value: str, *, is_request: bool) -> _HeaderSecrets:
    """Find the secrets in a header's value."""
    if len(value) > _MAX_CACHED_LENGTH:
        return _header_secrets(name, value, is_request, current_hints())
    return _cached_header_secrets(name, value, is_request, current_hints())


@lru_cache(maxsize=1024)
def _is_telling_header(name: str, _settings: Hints) -> bool:
    return is_telling_header(name)


def _header_secrets(name: str, value: str, is_request: bool, hints: Hints) -> _HeaderSecrets:
    if not _is_telling_header(name, hints) and not hints.in_text(value):
        return _NO_SECRETS
    suspected = list(suspects_in_header(name, value, is_request=is_request))
    placed = list(in_header(name, value))
    inside = find_secrets(value)
    spared = [span for span in placed if span.secret == SPARED]
    suspects = _secrets_of(suspected)
    secrets = _secrets_of(placed) - suspects
    if secrets and value[:6].lower() == "basic ":
        secrets |= _secrets_of([Span(0, 0, basic_password(placed[0].secret) or "")])
    secrets |= _secrets_of(find_spans(value, placed=spared + inside))
    return _HeaderSecrets((*placed, *suspected, *inside), frozenset(secrets), frozenset(suspects))


_cached_header_secrets = lru_cache(maxsize=2048)(_header_secrets)  # An app sends the same headers over and over.


def _headers(flow: Flow) -> dict[tuple[bool, str, str], _HeaderSecrets]:
    """Return the secrets of the headers that may have some, by whether each is the request's, its name and its value.

    One scan rules out most headers together.
    """
    hints = current_hints()
    telling: list[tuple[bool, str, str]] = []
    others: list[tuple[bool, str, str]] = []
    for side in flow.sides.values():
        for name, value in (*side.headers, *side.trailers):
            (telling if _is_telling_header(name, hints) else others).append((side is flow.request, name, value))
    if hints.in_text("\n".join([value for _, _, value in others])):
        telling += others
    return {header: header_secrets(header[1], header[2], is_request=header[0]) for header in telling}


def _flow_context(flow: Flow) -> Context:
    """Return what a flow's path says about all its parts."""
    if not _PATH_HINT.search(flow.url.partition("?")[0].lower()):
        return NO_CONTEXT
    path = flow.request.path[-200:]
    words = words_of("/".join(path.rstrip("/").split("/")[-2:]))
    is_login = _LOGIN_PATH.search(words) or (flow.method == "POST" and words.endswith(("sessions", "tokens")))
    return Context(is_login=bool(is_login), is_secret_store=bool(_SECRET_STORE_PATH.search(path)))


class Findings:
    """The secrets that one flow shows by itself. Each part of the flow is searched once."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._spans: dict[Content, list[Span]] = {}

    @cached_property
    def context(self) -> Context:
        context = _flow_context(self._flow)
        if not context.is_login and self._flow.method == "POST" and _sends_a_login(self._flow.request.content):
            return context._replace(is_login=True)
        return context

    @cached_property
    def in_url(self) -> list[Span]:
        return url_spans(self._flow.url, self.context)

    def in_content(self, content: Content) -> list[Span]:
        """Find the secrets in the `scannable_text` of a body or a frame."""
        if content not in self._spans:
            self._spans[content] = self._search_once(content)
        return self._spans[content]

    def _search_once(self, content: Content) -> list[Span]:
        if len(content.data) < _BIG_BODY_BYTES:
            return self._search(content)
        searched = _searched(content)
        if searched.spans is None:
            searched.spans = self._search(content)
        return searched.spans

    def _context_of(self, content: Content) -> Context:
        context = self.context
        if "html" in content.media_type or "script" in content.media_type:
            context = Context(is_script=True)  # A login's page is full of generated values that it does not issue.
        is_request = content.side == "request"
        is_error = not is_request and (self._flow.status or 0) >= 400
        return context._replace(is_request=is_request, is_error=is_error, is_binary=not content.is_text)

    def _search(self, content: Content) -> list[Span]:
        text = scannable_text(content)
        if not text:
            return []
        context = self._context_of(content)
        spans = find_secrets(text, context)
        if isinstance(content.codec, FormCodec) and (context.tells_of_secrets or telling_names(text)):
            return [*in_form(text, context=context), *spans]
        if context.is_login and not context.is_request and not content.has_fields:
            token = re.fullmatch(r'\s*+"?([\w.~+/=-]++)"?\s*', text)
            if token and looks_generated(token[1]):
                spans.append(Span(*token.span(1), token[1]))
        return spans

    def of_content(self, content: Content) -> set[str]:
        """Return the secrets in a body or a frame."""
        if not content.body.data:
            return set()
        spans = self.in_content(content)
        if spans:
            return _secrets_of(find_spans(scannable_text(content), placed=spans))
        password = mqtt_password(content.data)
        return {password} if password else set()

    @cached_property
    def in_headers(self) -> dict[tuple[bool, str, str], _HeaderSecrets]:
        return _headers(self._flow)

    @cached_property
    def secrets(self) -> set[str]:
        """All but the values that are only suspected, which are masked in their place and nowhere else."""
        return self._secrets_with(_contents(self._flow))

    @property
    def is_slow(self) -> bool:
        """Whether finding all the `secrets` would mean searching a big body."""
        return any(_is_slow_to_search(side.content) for side in self._flow.sides.values())

    def secrets_for(self, texts: Collection[str]) -> set[str]:
        """Return the `secrets`, perhaps without those of big bodies that cannot be in some short texts."""
        found: set[str] = set()
        to_judge = []
        for content in _contents(self._flow):
            if _is_slow_to_search(content):
                with suppress(TooManyPlacesError):
                    found |= self._recurring(content, texts)
                    continue
            to_judge.append(content)
        return found | self._secrets_with(to_judge)

    def _recurring(self, content: Content, texts: Collection[str]) -> set[str]:
        """Return at least those secrets of a big body that the texts hold."""
        searched = _searched(content)
        if searched.texts.issuperset(texts):
            return searched.secrets
        searched.partial_searches += 1
        if searched.partial_searches > _MOST_PARTIAL_SEARCHES:
            raise TooManyPlacesError
        # A row asks about its URL and its client next, and one search does for all.
        unsearched = {*texts, self._flow.url, self._flow.client or ""} - searched.texts
        document = big_json(content)
        recurrence = Recurrence(unsearched, in_json=document is not None)
        if document:
            places = recurrence.places_in_json(document.data)
            if places:
                excerpt = judge_excerpt(document, places, self._context_of(content))
                searched.secrets |= _secrets_of(find_spans(excerpt.text, placed=excerpt.spans))
        else:
            data = content.data if content.charset == "utf-8" else utf8(content.text)
            if recurrence.is_possible_in_text(data, is_script="script" in content.media_type):
                raise TooManyPlacesError
        searched.texts |= unsearched
        return searched.secrets

    def around(self, content: Content, document: BigJson, member: ByteRange) -> JudgedExcerpt | None:
        """Judge the surroundings of a member of a big body. None if the whole is, or must be, judged instead."""
        if _is_slow_to_search(content):
            with suppress(TooManyPlacesError):
                wanted = ByteRange(member.start - SHAPE_REACH, member.end + SHAPE_REACH)
                return judge_excerpt(document, [wanted], self._context_of(content))
        return None

    def _secrets_with(self, contents: Iterable[Content]) -> set[str]:
        flow = self._flow
        found = _secrets_of(find_spans(flow.url, placed=self.in_url))
        for header in self.in_headers.values():
            found |= header.secrets
        for content in contents:
            found |= self.of_content(content)
        for joined in flow.joined.values():
            found |= text_secrets(joined.text)
        return found


def _is_slow_to_search(content: Content) -> bool:
    """Whether a body is a big text that has not been searched yet."""
    is_big = len(content.data) >= _SLOW_BODY_BYTES and not content.is_frame
    return is_big and _searched(content).spans is None and content.is_text and not mqtt_password(content.data)


def _sends_a_login(content: Content) -> bool:
    """Whether a request is a short one that has a password or an OAuth grant, whatever its path."""
    if not 0 < len(content.body.data) <= _MAX_CACHED_LENGTH or not _LOGIN_FIELD.search(content.body.data):
        return False
    return isinstance(content.value, dict) and any(
        name == "grant_type" or is_password_name(name) for name in content.value
    )


def flow_secrets(flow: Flow) -> set[str]:
    """Return every value that is masked because of what this flow shows."""
    findings = Findings(flow)
    return findings.secrets.union(*(header.suspects for header in findings.in_headers.values()))


def carried_secrets(flow: Flow) -> set[str]:
    """Return the secrets in the URL, headers, cookies and a tool's arguments. It runs for every flow that is saved."""
    found: set[str] = set()
    in_the_url = url_spans(flow.url)
    if in_the_url:
        found = _secrets_of(find_spans(flow.url, placed=in_the_url))
    for header in _headers(flow).values():
        found |= header.secrets
    if flow.source == Source.MCP and flow.tool:
        found |= Findings(flow).of_content(flow.request.content)
    return found


def issued_secrets(flow: Flow) -> set[str]:
    """Return the generated secrets in the bodies and frames. Another flow may hold them under any name.

    It runs for every flow that is saved. So only a login is read in full, and any other body around its named tokens.
    """
    findings = Findings(flow)
    found: set[str] = set()
    for content in _contents(flow):
        if not content.body.data or content.media_type.startswith(_NEVER_LEARNT_FROM):
            continue
        if findings.context.tells_of_secrets:
            found |= findings.of_content(content)
        elif _NAMED_TOKEN.search(content.data):
            found |= _around_named_tokens(content.data) if content.is_text else findings.of_content(content)
    return set(filter(looks_generated, found))


def _contents(flow: Flow) -> list[Content]:
    contents = [side.content for side in flow.sides.values()]
    if flow.frames:  # Other messages are parts of the bodies.
        contents += [message.content for message in flow.messages]
    return contents


def _around_named_tokens(data: bytes) -> set[str]:
    found: set[str] = set()
    runs: list[list[int]] = []  # The start and the end of hits that are close together.
    for hit in _NAMED_TOKEN.finditer(data):
        if runs and hit.start() - runs[-1][1] < 2 * _WINDOW_BYTES:
            runs[-1][1] = hit.end()
        else:
            runs.append([hit.start(), hit.end()])
    for start, end in runs:
        before = to_text(data[max(0, start - _WINDOW_BYTES) : start])
        named = before + to_text(data[start:end])
        window = named + to_text(data[end : end + _WINDOW_BYTES])
        # What is beside the hits may have been cut.
        spans = find_spans(window, placed=find_secrets(window))
        found |= _secrets_of(span for span in spans if len(before) <= span.start < len(named))
    return found


def harmless_values(flow: Flow) -> set[str]:
    """Return the generated values that version 0.1.0 learnt from this flow, although they are no credentials."""
    values: set[str] = set().union(*(header.suspects for header in _headers(flow).values()))
    texts = [flow.url, *(f"{name}={value}" for side in flow.sides.values() for name, value in side.headers)]
    if flow.response and b"oken" in flow.response.content.data:
        texts.append(flow.response.content.text)
    for text in texts:
        for name, value in _TOKEN_FIELD.findall(text):
            if not is_secret_name(name):
                values |= {value, unquote_plus(value)}
    return values


def scannable_text(content: Content) -> str:
    """Return the text in which a body's secrets can be found."""
    if content.is_text:
        return content.text
    if not content.codec.is_length_prefixed:
        return to_text(content.data)
    if has_packed_fields(content):
        return to_json(content.value)
    return ""


def has_packed_fields(content: Content) -> bool:
    """Whether the body decodes to values that masking cannot put labels into."""
    return content.codec.is_length_prefixed and not content.is_opaque and not content.is_empty
