"""What MessagePack, CBOR and property lists share: a library reads them, and they have types that JSON lacks."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date
from decimal import Decimal
from typing import Any

from flowtap_store.codecs.placeholder import Placeholder
from flowtap_store.model.body import Body
from flowtap_store.model.codec import Codec, TooManyValuesError, check_value_count
from flowtap_store.model.content import Content
from flowtap_store.model.edit import Edit
from flowtap_store.model.json_values import JSON_DECODER, as_text, walk
from flowtap_store.settings import settings

_UNTYPED = ("", "application/octet-stream")


class PackedCodec(Codec):
    """A format that a library reads. An edit is made on the library's own values, so the others keep their types."""

    @abstractmethod
    def load(self, content: Content) -> Any:
        """Return the library's values.

        Raises:
            ValueError: The body is corrupt.
        """

    @abstractmethod
    def dump(self, value: Any, content: Content) -> bytes:
        """Write the library's values."""

    def simplify(self, value: Any) -> Any:
        """Turn a value of one of the library's own classes into plain values."""
        return str(value)

    def decode(self, content: Content) -> Any:
        return _Converter(self.simplify).convert(self.load(content))

    def edit(self, content: Content, edit: Edit) -> bytes:
        value = self.load(content)
        try:
            return self.dump(self._with_real_keys(edit, value).applied_to(value), content)
        except (ValueError, TypeError, OverflowError):
            raise edit.rejected(f"{self.name} cannot hold that value. Choose another.") from None

    def masked_data(self, content: Content, fields: Any) -> bytes | None:
        """Write the masked fields anew. Stars would miss a secret that is a number, in UTF-16, or in pieces."""
        try:
            return self.dump(fields, content)
        except (ValueError, TypeError, OverflowError):
            return as_text(fields).encode("utf-8", "replace")

    def is_recognised(self, content: Content) -> bool:
        """Whether a body without a type is in this format. Short random data often is valid, but holds no words."""
        if content.media_type not in _UNTYPED or not content.readable:
            return False
        try:
            fields = self.decode(content)
        except (RecursionError, TooManyValuesError):
            return True
        except ValueError:  # Read as text, a frame that was cut would show its passwords.
            return content.is_frame and content.body.is_cut
        return any(_is_word(value) or any(map(_is_word, path[-1:])) for path, value in walk(fields))

    def _with_real_keys(self, edit: Edit, value: Any) -> Edit:
        """Return the edit with the body's own keys in its path. A path has only text, and a key may be a number."""
        path = list(edit.path[: edit.start])
        for step in edit.steps:
            if isinstance(value, dict):
                keys = {_Converter(self.simplify).name(key): key for key in value}
                step = keys.get(str(step), step)
            path.append(step)
            try:
                value = value[step]
            except (LookupError, TypeError):
                value = None
        return replace(edit, path=tuple(path))


def _is_word(value: Any) -> bool:
    return type(value) is str and value.isascii() and value.isprintable() and value[:1].isalpha()


class _Converter:
    """Makes JSON values. A format may name one part many times, so each use of it counts towards the limits."""

    def __init__(self, simplify: Callable[[Any], Any]) -> None:
        self._simplify = simplify
        self._max_characters = settings().max_decompressed
        self._values = 0
        self._characters = 0
        self._done: dict[int, tuple[Any, Any, int, int]] = {}
        """By id: a part, what it became, and its values and characters. Holding the part keeps its id in use."""

    def convert(self, value: Any) -> Any:
        if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            self._count(1, 0)
            return value
        if isinstance(value, str):
            self._count(1, len(value))
            return value
        if id(value) in self._done:
            _, converted, values, characters = self._done[id(value)]
            self._count(values, characters)
            return converted
        values_before = self._values
        characters_before = self._characters
        converted = self._convert_part(value)
        self._done[id(value)] = value, converted, self._values - values_before, self._characters - characters_before
        return converted

    def name(self, key: Any) -> str:
        name = as_text(self.convert(key))
        self._values -= 1
        return name

    def _convert_part(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            self._count(1, 0)
            return {self.name(key): self.convert(child) for key, child in value.items()}
        if type(value) in (list, tuple, set, frozenset):
            self._count(1, 0)
            return [self.convert(child) for child in value]
        return self.convert(self._plain(value))

    def _plain(self, value: Any) -> Any:
        if isinstance(value, bytes):
            content = Content(Body(value))
            if content.looks_like_text:
                return content.text
            return Placeholder(content.placeholder)
        if isinstance(value, date):
            return value.isoformat()
        if isinstance(value, Decimal) and value.is_finite():
            return JSON_DECODER.decode(str(value))
        if isinstance(value, float):
            return str(value)  # JSON has no NaN or infinity.
        return self._simplify(value)

    def _count(self, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        check_value_count(self._values)
        if self._characters > self._max_characters:
            raise TooManyValuesError
