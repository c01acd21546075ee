"""A flow as a masked answer shows it, and which of its secrets a question names whole."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import override
from urllib.parse import quote, quote_plus

from flowtap_store.model.flow import Flow
from flowtap_store.model.text import utf8
from flowtap_store.secrets.masking import SearchMask
from flowtap_store.secrets.vault import Vault

FIRST_MARK = 0xF0000
"""A search sees each secret as one private-use character, so that it cannot match a part of a label either."""
_ANY_SECRET = chr(FIRST_MARK)
LABEL_IN_ANY_ESCAPING = re.compile(r"(?:<|&lt;|%3[cC])secret(?::|%3[aA])([0-9a-f]{12})(?:>|&gt;|%3[eE])")
_SHORT_SECRET = 8
"""A shorter one is named only as a word of its own. Otherwise the cookie `en` would be named by `content`."""

type Marker = Callable[[str], str]
"""Puts one character in place of each label in a masked text."""


class _NotingVault(Vault):
    """Shares all that another vault knows, and notes the secrets that it is asked to label."""

    def __init__(self, vault: Vault) -> None:
        vars(self).update(vars(vault))
        self._shared = vault
        self.noted: dict[str, str] = {}

    @override
    def label(self, secret: str) -> str:
        label = self._shared.label(secret)
        self.noted[label] = secret
        return label


class MaskedFlow:
    """Masks each part of a flow when it is first asked for."""

    def __init__(self, vault: Vault, raw: Flow) -> None:
        self._noting = _NotingVault(vault)
        self.mask = SearchMask(self._noting, raw)

    @property
    def flow(self) -> Flow:
        return self.mask.flow()

    @property
    def secrets(self) -> Mapping[str, str]:
        """The value of each label in the masked flow."""
        self.mask.flow()  # That notes them.
        return self._noting.noted

    def with_labels(self, question: str) -> str:
        """Put labels in place of the secrets that a question names whole."""
        for label, spellings in _named_in(question, self.secrets):
            question = spellings.sub(label, question)
        return question

    def readings(self, question: str) -> Iterator[tuple[str, Marker]]:
        """Yield the question as it is, and then with a mark for one more of the secrets that it names whole.

        Each comes with the marker that gives those secrets the same marks in the flow's texts. Only the secrets of
        what has been masked so far count.
        """
        yield question, self.with_one_mark
        marks: dict[str, str] = {}
        for label, spellings in _named_in(question, self._noting.noted):
            marks = marks | {label: chr(FIRST_MARK + len(marks) + 1)}
            question = spellings.sub(marks[label], question)
            yield question, partial(self._with_marks, marks)

    def with_one_mark(self, text: str) -> str:
        """Put the same mark in place of every label in a masked text."""
        return self._with_marks({}, text)

    def _with_marks(self, marks: Mapping[str, str], text: str) -> str:
        def mark(found: re.Match[str]) -> str:
            label = f"<secret:{found[1]}>"
            if label not in self._noting.noted:  # It came in with a masked recording, where it is plain text.
                return found[0]
            return marks.get(label, _ANY_SECRET)

        if "secret" not in text:
            return text
        return LABEL_IN_ANY_ESCAPING.sub(mark, text)


def _named_in(question: str, secrets: Mapping[str, str]) -> Iterator[tuple[str, re.Pattern[str]]]:
    """Yield the label of each secret that the question holds whole, and a regex for it. The longest is first."""
    lowered = question.lower()
    for label, secret in sorted(secrets.items(), key=lambda item: -len(item[1])):
        forms = [label]
        if 0 < len(secret) <= len(question):
            forms += [secret, re.escape(secret), quote(utf8(secret), safe=""), quote_plus(utf8(secret))]
        written = "|".join(re.escape(form) for form in forms if form.lower() in lowered)
        if written and len(secret) < _SHORT_SECRET:
            written = f"(?<![a-z0-9])(?:{written})(?![a-z0-9])"
        if written:
            yield label, re.compile(written, re.IGNORECASE)
