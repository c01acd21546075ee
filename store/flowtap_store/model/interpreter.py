"""The model's one way to the codecs and the protocols, which sit above it."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from flowtap_store.model.codec import Codec
    from flowtap_store.model.content import Content
    from flowtap_store.model.flow import Flow
    from flowtap_store.model.protocol import Protocol


class Interpreter(NamedTuple):
    codec_for: Callable[["Content"], "Codec"]
    protocol_for: Callable[["Flow"], "Protocol"]


_load: Callable[[], Interpreter]


def set_interpreter(load: Callable[[], Interpreter]) -> None:
    """Say how to get the interpreter. `load` is called when the first body is decoded."""
    global _load
    _load = cache(load)


def interpreter() -> Interpreter:
    return _load()
