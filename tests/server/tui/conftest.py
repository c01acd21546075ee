import pyperclip
import pytest


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def clipboard(monkeypatch):
    """What went to the system's clipboard, which tests must leave alone."""
    copied = []
    monkeypatch.setattr(pyperclip, "copy", copied.append)
    return copied
