"""Labels: stable names for secrets, keyed per store so that they cannot be brute-forced."""

import hmac
from functools import lru_cache


def digest_of(key: bytes, secret: str) -> str:
    """Return the keyed hash under which a secret is stored."""
    return hmac.digest(key, secret.encode("utf-8", "surrogatepass"), "sha256")[:16].hex()


@lru_cache(maxsize=256)  # Each flow of a session has the same few.
def label_of(key: bytes, secret: str) -> str:
    """Return the label that stands for a secret in masked text."""
    return f"<secret:{digest_of(key, secret)[:12]}>"


def digest_prefix(label: str) -> str:
    """Return the start of the digest that a label holds."""
    return label.removeprefix("<secret:").removesuffix(">")
