"""Binary frames that are mostly text, such as Jupyter's, which put a table of offsets before some JSON."""

import re
from typing import Any

from flowtap_store.model.codec import Codec, check_value_count
from flowtap_store.model.content import Content
from flowtap_store.model.text import to_text
from flowtap_store.units import KB

_TEXT_RUN = re.compile("[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f\udc80-\udcff]{4,}")
_SAMPLE_BYTES = 4 * KB
_MIN_TEXT_LENGTH = 16


class MostlyTextCodec(Codec):
    """Shows the text, with `[binary N B]` for the bytes in between."""

    name = "binary with text"

    def accepts(self, content: Content) -> bool:
        if not content.is_frame or content.looks_like_text:
            return False
        sample = to_text(content.data[:_SAMPLE_BYTES])
        # Random bytes have many short runs of text, but hardly a long one.
        text_length = sum(len(run) for run in _TEXT_RUN.findall(sample) if len(run) >= 8)
        return text_length >= max(_MIN_TEXT_LENGTH, len(sample) / 2)

    def decode(self, content: Content) -> Any:
        text = to_text(content.data)
        pieces = []
        position = 0
        for run in _TEXT_RUN.finditer(text):
            pieces += [_gap(text[position : run.start()]), run[0]]
            position = run.end()
            check_value_count(len(pieces))
        return "".join([*pieces, _gap(text[position:])])


def _gap(text: str) -> str:
    if not text:
        return ""
    return f"[binary {len(text.encode('utf-8', 'surrogateescape'))} B]"
