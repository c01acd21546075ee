"""URLs, spelt for programs that are strict about them."""

import string
from urllib.parse import quote

from flowtap_store.model.text import to_bytes


def percent_encoded(text: str) -> str:
    """Escape spaces, control characters and all but ASCII. Escapes that are there stay."""
    return quote(to_bytes(text), safe=string.punctuation)
