"""A segment's bits. Every five bytes of text hash to a slot, which has a bit in each column that holds them.

A block has one column, or several if it is big. The slots are stored in pages, so one small read tests five bytes
against all the blocks of a segment.
"""

from collections.abc import Iterator, Sequence

from flowtap_store.model.text import to_bytes, to_text, utf8
from flowtap_store.units import KB

COLUMN_BYTES = 64 * KB
"""About this much text sets a third of a column's bits."""
_SLOT_BITS = 17
_SLOTS_PER_PAGE = 64
PAGE_COUNT = 2**_SLOT_BITS // _SLOTS_PER_PAGE
_GRAM_BYTES = 5
"""Four would not narrow a search for a number: there are only 10,000 such runs of digits, and most blocks have all."""
_MULTIPLIER = 0x9E3779B97F << 24
"""Modulo 2**64, its three zero bytes cancel all but the first five of eight bytes."""
_SHIFT = 64 - _SLOT_BITS
_OVERLAP_BYTES = 128
"""The columns of a block overlap by this much. Only so much of a literal is tested, so that one column has it all."""


def _folded(text: bytes) -> bytes:
    """Spell alike all the letters that a search takes for the same."""
    if text.isascii():
        return text.lower()
    return to_bytes(to_text(text).casefold())


def slots_of(literal: str) -> list[int]:
    """Return the distinct slots that a text with this literal has set, in the literal's order."""
    data = _folded(utf8(literal))[-_OVERLAP_BYTES:]
    grams = (data[start : start + _GRAM_BYTES] for start in range(len(data) - _GRAM_BYTES + 1))
    slots = ((int.from_bytes(gram, "little") * _MULTIPLIER % 2**64) >> _SHIFT for gram in grams)
    return list(dict.fromkeys(slots))


def page_of(slot: int) -> int:
    return slot // _SLOTS_PER_PAGE


def read_slot(page: bytes, slot: int) -> int:
    """Return the bits of a slot, from its page."""
    width = len(page) // _SLOTS_PER_PAGE
    start = slot % _SLOTS_PER_PAGE * width
    return int.from_bytes(page[start : start + width], "little")


def columns_in(bits: int) -> Iterator[int]:
    """Yield the columns whose bits are set."""
    while bits:
        column = bits.bit_length() - 1
        yield column
        bits ^= 1 << column


def column_texts(block: bytes) -> list[bytes]:
    """Return the text of each column of a block."""
    folded = _folded(block)
    count = max(1, round(len(folded) / COLUMN_BYTES))
    step = len(folded) // count + 1
    return [folded[index * step : (index + 1) * step + _OVERLAP_BYTES] for index in range(count)]


def make_pages(columns: Sequence[bytes]) -> list[bytes]:
    """Return the pages for the texts of a segment's columns."""
    import numpy  # It is slow to load, and only the builder needs it.

    eights = numpy.zeros((-(-len(columns) // 8), 2**_SLOT_BITS), numpy.uint8)
    for column, text in enumerate(columns):
        grams = numpy.ndarray(len(text), "<u8", text + bytes(7), strides=(1,))  # Eight bytes from every offset.
        hashes = (grams * numpy.uint64(_MULTIPLIER)) >> numpy.uint64(_SHIFT)
        is_set = numpy.zeros(2**_SLOT_BITS, numpy.uint8)
        is_set[hashes.view(numpy.int64)] = 1 << column % 8
        eights[column // 8] |= is_set
    return [page.tobytes() for page in numpy.split(eights.T, PAGE_COUNT)]
