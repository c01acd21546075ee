"""Making captured text safe to show, and making it fit."""

import re
from collections.abc import Callable, Iterable, Sequence

from flowtap.analysis.read_context import Coverage
from flowtap_store.units import counted, first_few

MAX_ANSWER = 8000
ANSWER_CHARACTERS = MAX_ANSWER - 700
"""The characters for an answer itself. The rest is kept for caveats."""
_NOTES_WIDTH = 60

# Control characters, line and paragraph separators, bidirectional overrides, and bytes that were not UTF-8.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE_IN_BLOCK = re.compile(f"[{_UNSAFE}]")
_UNSAFE_IN_LINE = re.compile(f"[\t\n{_UNSAFE}]")
_SHORT_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_BROKEN_LABEL = re.compile(r"<secret:[0-9a-f]*$")

type SectionWriter = Callable[[int], str]
"""A part of an answer. It is given a number of characters, and returns a text that is at most so long."""


def brief_notes(user_notes: tuple[str, ...]) -> str:
    """Return the start of the user's notes on a flow, to put at the end of its row."""
    if not user_notes:
        return ""
    return f" note: {one_line('; '.join(user_notes), _NOTES_WIDTH)}"


class Budget:
    """The characters that an answer may still use. Each line costs its length, plus one for its separator."""

    def __init__(self, characters: int) -> None:
        self.left = characters

    def fits(self, *lines: str) -> bool:
        """Whether all the lines fit together. Nothing is spent."""
        return _cost(lines) <= self.left

    def spend(self, *lines: str) -> None:
        """Pay for lines that are shown whether they fit or not."""
        self.left -= _cost(lines)

    def take(self, lines: Iterable[str]) -> list[str]:
        """Pay for the first lines that fit, and return them."""
        kept = []
        for line in lines:
            if not self.fits(line):
                break
            self.spend(line)
            kept.append(line)
        return kept

    def take_in_turns(self, lists: Sequence[Sequence[str]], lines_per_turn: Sequence[int]) -> list[list[str]]:
        """Take a few lines from each list in turn, so that a long list leaves space for the others."""
        kept: list[list[str]] = [[] for _ in lists]
        unfinished = list(range(len(lists)))
        while unfinished:
            for index in unfinished.copy():
                start = len(kept[index])
                taken = self.take(lists[index][start : start + lines_per_turn[index]])
                kept[index] += taken
                if len(taken) < lines_per_turn[index]:
                    unfinished.remove(index)
        return kept

    def share(self, sections: Sequence[SectionWriter]) -> list[str]:
        """Return the text of each section. Small sections get what they need, and large ones split the rest."""
        texts = [section(self.left) for section in sections]
        shortest_first = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        for done, index in enumerate(shortest_first):
            equal_share = self.left // (len(texts) - done) - 1
            if len(texts[index]) > equal_share:
                texts[index] = sections[index](equal_share)
            self.spend(texts[index])
        return texts


def _cost(lines: Iterable[str]) -> int:
    return sum(len(line) + 1 for line in lines)


def _escape(match: re.Match[str]) -> str:
    # These are JSON's escapes, so JSON stays valid.
    return _SHORT_ESCAPES.get(match[0]) or f"\\u{ord(match[0]):04x}"


def printable(text: str) -> str:
    """Escape the characters that could control a terminal. Line breaks and tabs stay."""
    return _UNSAFE_IN_BLOCK.sub(_escape, text)


def one_line(text: str, width: int | None = None) -> str:
    """Escape text and cut it to `width` characters. Line breaks are escaped too, so text cannot pass for a row."""
    if width is None:
        return _UNSAFE_IN_LINE.sub(_escape, text)
    line = _UNSAFE_IN_LINE.sub(_escape, text[: width + 1])
    if len(line) <= width:
        return line
    return _BROKEN_LABEL.sub("", line[: width - 1]) + "…"


def head_of(text: str, characters: int) -> tuple[str, int]:
    """Return a start of `text` that fits once it is escaped, and how many characters of `text` it covers."""
    taken = min(len(text), max(characters, 1))
    shown = printable(text[:taken])
    while len(shown) > characters and taken > 1:
        taken = max(1, taken * characters // len(shown))
        shown = printable(text[:taken])
    return shown, taken


def listed(items: list[str], most: int = 5) -> str:
    """Join the first items with commas, and count the rest."""
    return first_few(items, most, lambda item: one_line(item, 80))


def coverage_line(coverage: Coverage) -> str:
    return f"Incomplete: time ran out after searching {coverage.searched} of {coverage.candidates} flows."


def mocked_and_replayed_lines(mocked: int, replayed: int, subject: str = "This") -> list[str]:
    """Say how many of the flows were not the app's own exchanges with the real server. No line if there are none."""
    counts = {kind: count for kind, count in (("mocked", mocked), ("replayed", replayed)) if count}
    if not counts:
        return []
    flows = " and ".join(counted(count, f"{kind} flow") for kind, count in counts.items())
    return [f"{subject} includes {flows} (is:{','.join(counts)})."]


def unsearched_lines(ids: list[int]) -> list[str]:
    """Name the flows that a search could not read in full. No line if there are none."""
    if not ids:
        return []
    flows = listed([f"#{flow_id}" for flow_id in ids], 3)
    return [f"Not fully searched, as a body is cut, unrecorded or undecodable: {flows}."]
