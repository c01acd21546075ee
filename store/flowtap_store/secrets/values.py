"""Finding many known secrets in a text, in time that does not grow with their number."""

import base64
from collections.abc import Iterator
from urllib.parse import unquote

from flowtap_store.secrets.spans import Span

MIN_LENGTH = 8
_FEW = 64


def base64_spellings(value: str) -> set[str]:
    """What must appear in the base64 of any data that holds `value`, at each of the three alignments."""
    data = value.encode("utf-8", "replace")
    spellings = {base64.b64encode(data).decode()}
    for shift, skip in ((0, 0), (1, 2), (2, 3)):
        encoded = base64.b64encode(bytes(shift) + data).decode()
        spellings.add(encoded[skip : (shift + len(data)) * 4 // 3])
    return spellings | {spelling.replace("+", "-").replace("/", "_") for spelling in spellings}


class KnownValues:
    def __init__(self) -> None:
        self.are_ascii = True
        self._secrets: dict[str, str] = {}
        self._lengths_by_ending: dict[str, tuple[int, ...]] = {}

    def add(self, secret: str, *, thoroughly: bool = False) -> None:
        if len(secret) < MIN_LENGTH:
            return
        # A plus and a space stand for each other in forms, and cookies are often percent-encoded.
        spellings = {secret, secret.replace(" ", "+"), secret.replace("+", " "), unquote(secret)}
        if thoroughly:
            spellings |= {secret.lower(), *base64_spellings(secret), *base64_spellings(unquote(secret))}
        for spelling in spellings:
            if len(spelling) >= MIN_LENGTH and (spelling == secret or spelling not in self._secrets):
                self._secrets[spelling] = secret
                self.are_ascii &= spelling.isascii()
                lengths = self._lengths_by_ending.get(spelling[-MIN_LENGTH:], ())
                if len(spelling) not in lengths:
                    self._lengths_by_ending[spelling[-MIN_LENGTH:]] = (*lengths, len(spelling))

    def find(self, text: str) -> Iterator[Span]:
        return self._find_each(text) if len(self._secrets) <= _FEW else self._find_by_ending(text)

    def _find_each(self, text: str) -> Iterator[Span]:
        for spelling, secret in list(self._secrets.items()):  # Another thread may be adding.
            start = text.find(spelling)
            while start >= 0:
                yield Span(start, start + len(spelling), secret)
                start = text.find(spelling, start + len(spelling))

    def _find_by_ending(self, text: str) -> Iterator[Span]:
        endings = self._lengths_by_ending
        for end in [end for end in range(MIN_LENGTH, len(text) + 1) if text[end - MIN_LENGTH : end] in endings]:
            for length in endings[text[end - MIN_LENGTH : end]]:
                if length <= end and (secret := self._secrets.get(text[end - length : end])):
                    yield Span(end - length, end, secret)
