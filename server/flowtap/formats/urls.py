"""URLs, put together from the parts that proxies keep, and spelt for programs that are strict about them."""

import string
from urllib.parse import quote

from flowtap_store.parts import DEFAULT_PORTS, to_bytes


def join_url(scheme: str, host: str, port: int | None, target: str = "") -> str:
    name = f"[{host}]" if ":" in host and not host.startswith("[") else host
    authority = name if port in (None, DEFAULT_PORTS.get(scheme)) else f"{name}:{port}"
    return f"{scheme}://{authority}{target if target[:1] in '/?' else f'/{target}'}"


def percent_encoded(text: str) -> str:
    """Escape spaces, control characters and all but ASCII. Escapes that are there stay."""
    return quote(to_bytes(text), safe=string.punctuation)
