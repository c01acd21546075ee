"""Finding many known secrets in a text, in time that does not grow with their number."""

import base64
import binascii
import sys
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from flowtap_store.model.text import utf8
from flowtap_store.secrets.spans import Span
from flowtap_store.secrets.wrapped_lines import Unwrapped, is_wrapped

MIN_LENGTH = 8
"""A shorter secret is not searched for by its value, since it would match ordinary text."""
_MAX_SEPARATE_SEARCHES = 24
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class _Alphabet:
    """A set of characters. Those beyond ASCII all count as one."""

    def __init__(self, characters: str = "") -> None:
        self._marks = bytearray(256)
        self.add(characters)

    def add(self, characters: str) -> None:
        for byte in set(characters.encode("ascii", "replace")):
            self._marks[byte] = 1

    def runs(self, text: str, shortest: int) -> Iterator[tuple[int, int]]:
        """Yield the stretches of a text that have only these characters. A regex would take ten times as long."""
        marks = text.encode("ascii", "replace").translate(self._marks) + b"\0"
        wanted = b"\1" * shortest
        start = marks.find(wanted)
        while start >= 0:
            end = marks.find(0, start)
            yield start, end
            start = marks.find(wanted, end)


_BASE64 = _Alphabet("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_")


def base64_forms(value: str) -> set[str]:
    """Return what must appear in the base64 of any data that holds `value`, at each of the three alignments."""
    data = utf8(value)
    forms = {base64.b64encode(data).decode()}
    for bytes_before, characters_to_skip in ((0, 0), (1, 2), (2, 3)):
        encoded = base64.b64encode(bytes(bytes_before) + data).decode()
        end = (bytes_before + len(data)) * 4 // 3  # Later characters depend on the bytes that follow.
        forms.add(encoded[characters_to_skip:end])
    url_safe_forms = {form.replace("+", "-").replace("/", "_") for form in forms}
    return forms | url_safe_forms


def decode_any_base64(text: str, shortest: int = MIN_LENGTH) -> bytes:
    """Decode all in a text that could be base64, wherever its groups of four characters start.

    Most of the result is noise. It holds each value of `shortest` bytes or more that the text has in base64.
    """
    runs = [text[start:end] for start, end in _BASE64.runs(text, shortest * 4 // 3)]
    if not runs:
        return b""
    digits = "AAAA".join([*runs, ""])
    digits += "A" * ((1 - len(digits)) % 4)  # So that each of the four copies starts one place later in a group.
    return binascii.a2b_base64(digits.encode().translate(_FROM_URL_SAFE) * 4)


class KnownValues:
    """Secrets to search for, each in the forms in which a text may hold it."""

    def __init__(self) -> None:
        self.are_ascii = True
        self.longest_with_a_quote = 0
        """Only such a secret can reach from one string of JSON into another."""
        self._secrets_by_form: dict[str, str] = {}
        self._lengths_by_ending: dict[str, tuple[int, ...]] = {}
        self._alphabet = _Alphabet()
        self._shortest = sys.maxsize
        self._lacks_base64_forms = False

    def __bool__(self) -> bool:
        return bool(self._secrets_by_form)

    def add(self, secret: str, *, thoroughly: bool = False) -> None:
        """Search for this secret from now on, also in base64.

        `thoroughly` is for a few secrets. It adds the lower-case form, and the base64 forms in place of decoding texts.
        """
        if len(secret) < MIN_LENGTH:
            return
        # A plus and a space stand for each other in a query, and cookies are often percent-encoded.
        forms = {secret, secret.replace(" ", "+"), secret.replace("+", " "), unquote(secret)}
        if thoroughly:
            forms |= {secret.lower(), *base64_forms(secret), *base64_forms(unquote(secret))}
        else:
            self._lacks_base64_forms = True
        self._add_forms(forms, secret)

    def find(self, text: str) -> list[Span]:
        """Find every occurrence of every secret."""
        if len(text) < self._shortest:
            return []
        spans = self._find_as_written(text)
        if is_wrapped(text):
            unwrapped = Unwrapped(text)
            spans += unwrapped.across_lines(self._find_as_written(unwrapped.text))
        return spans

    def _find_as_written(self, text: str) -> list[Span]:
        if len(self._secrets_by_form) <= _MAX_SEPARATE_SEARCHES:
            spans = self._find_each(text)
        else:
            spans = self._find_by_ending(text)
        if self._lacks_base64_forms:
            spans += self._find_in_base64(text)
        return spans

    def _add_forms(self, forms: Iterable[str], secret: str) -> None:
        for form in forms:
            if len(form) < MIN_LENGTH or (form != secret and form in self._secrets_by_form):
                continue
            self._secrets_by_form[form] = secret
            self.are_ascii &= form.isascii()
            if '"' in form:
                self.longest_with_a_quote = max(self.longest_with_a_quote, len(form))
            self._alphabet.add(form)
            self._shortest = min(self._shortest, len(form))
            ending = form[-MIN_LENGTH:]
            lengths = self._lengths_by_ending.get(ending, ())
            if len(form) not in lengths:
                self._lengths_by_ending[ending] = (*lengths, len(form))

    def _find_each(self, text: str) -> list[Span]:
        spans = []
        for form in filter(text.__contains__, list(self._secrets_by_form)):  # Another thread may be adding.
            start = text.find(form)
            while start >= 0:
                spans.append(Span(start, start + len(form), self._secrets_by_form[form]))
                start = text.find(form, start + len(form))
        return spans

    def _find_by_ending(self, text: str) -> list[Span]:
        endings = self._lengths_by_ending
        possible_ends = [
            end
            for run_start, run_end in self._alphabet.runs(text, self._shortest)
            for end in range(run_start + self._shortest, run_end + 1)
            if text[end - MIN_LENGTH : end] in endings
        ]
        spans = []
        for end in possible_ends:
            for length in endings[text[end - MIN_LENGTH : end]]:
                start = end - length
                if start >= 0 and text[start:end] in self._secrets_by_form:
                    spans.append(Span(start, end, self._secrets_by_form[text[start:end]]))
        return spans

    def _find_in_base64(self, text: str) -> list[Span]:
        decoded = decode_any_base64(text, self._shortest)
        if not decoded:
            return []
        plain = decoded.decode("latin-1" if self.are_ascii else "utf-8", "replace")
        secrets_by_form = {plain[start:end]: secret for start, end, secret in self._find_by_ending(plain)}
        if not secrets_by_form:
            return []
        encoded = KnownValues()
        for form, secret in secrets_by_form.items():
            encoded._add_forms(base64_forms(form), secret)
        return encoded._find_as_written(text)
