"""What a body means: its bytes, text and fields, each computed on first use. Nothing here raises on bad input."""

import re
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.charsets import charset_of
from flowtap_store.model.codec import MAX_VALUES, Codec, TooManyValuesError
from flowtap_store.model.compression import GZIP_MAGIC, Decompressed, decompress, inflate_frame
from flowtap_store.model.headers import NO_HEADERS, Headers, split_content_type
from flowtap_store.model.interpreter import interpreter
from flowtap_store.model.json_values import is_nested_deeper
from flowtap_store.settings import settings
from flowtap_store.units import format_size

if TYPE_CHECKING:
    from flowtap_store.model.flow import Flow

type SideName = Literal["request", "response"]

_SAMPLE_BYTES = 1024
_NOT_TEXT = re.compile("[\x00-\x06\x0e-\x1a\x1c-\x1f\udc80-\udcff]")


class BodyContext(NamedTuple):
    """Where a body belongs."""

    flow: "Flow"
    side: SideName


class FlowPart:
    """A part of a flow that has a body: a side, or a message."""

    context: BodyContext | None = None
    """Given by the flow that holds this part."""

    def with_context(self, context: BodyContext | None) -> Self:
        """Return a copy of this part whose body will be decoded again, in this context."""
        part = object.__new__(type(self))  # A frozen dataclass's constructor would slow down every search.
        part.__dict__.update(self.__dict__, context=context)
        part.__dict__.pop("content", None)
        return part


class Content:
    """A decoded body. A corrupt one has a `problem`, and text or a placeholder for its `value`."""

    def __init__(
        self,
        body: Body,
        content_type: str = "",
        headers: Headers = NO_HEADERS,
        context: BodyContext | None = None,
        *,
        is_frame: bool = False,
    ) -> None:
        self.body = body
        self.content_type = content_type
        self.headers = headers
        self.context = context
        self.is_frame = is_frame
        self.media_type, _ = split_content_type(content_type)
        self._declared_encoding = ",".join(headers.get_all("content-encoding"))

    @property
    def flow(self) -> "Flow | None":
        """The flow that the body belongs to. Its own bodies decode without one, so a codec may read them."""
        return self.context and self.context.flow

    @property
    def side(self) -> SideName | None:
        """The side that the body belongs to. A message belongs to the side of its sender."""
        return self.context and self.context.side

    @cached_property
    def encoding(self) -> str:
        """The Content-Encoding that the recorded bytes are under."""
        if self._declared_encoding and not self.body.decompressed:
            return self._declared_encoding
        if self.body.data.startswith(GZIP_MAGIC) and "zip" not in self.media_type:
            return "gzip"  # Apps compress uploads and WebSocket frames without saying so.
        if self._inflated:
            return "deflate"
        return ""

    @cached_property
    def _inflated(self) -> Decompressed | None:
        if not self.is_frame or self.body.data.isascii():
            return None
        return inflate_frame(self.body.data, settings().max_decompressed)

    @cached_property
    def _decompressed(self) -> Decompressed:
        if not self.encoding:
            return Decompressed(self.body.data)
        return self._inflated or decompress(self.body.data, self.encoding, settings().max_decompressed)

    @cached_property
    def charset(self) -> str:
        """Python's name for the charset of its text."""
        return charset_of(self.data, self.content_type)

    @property
    def decoding_errors(self) -> str:
        """The `errors` argument for decoding its text. Only UTF-8 can keep invalid bytes."""
        if self.charset == "utf-8":
            return "surrogateescape"
        return "replace"

    @cached_property
    def data(self) -> bytes:
        """The bytes with the Content-Encoding undone, if they are `readable`."""
        return self._decompressed.data

    @property
    def size(self) -> int:
        """The size after decompression. For a masked body, the size before masking."""
        if self.body.unmasked_size is not None:
            return self.body.unmasked_size
        if self._declared_encoding or self.encoding or self.body.is_cut:
            return len(self.data)
        return self.body.size

    @property
    def readable(self) -> bool:
        """Whether the Content-Encoding could be undone."""
        return self._decompressed.readable

    @property
    def complete(self) -> bool:
        """Whether `data` is all that was sent."""
        return self.body.state == BodyState.WHOLE and not (self.body.problem or self._decompressed.problem)

    @property
    def is_empty(self) -> bool:
        """Whether nothing was sent. A body that was not recorded is not empty."""
        return self.body.is_recorded and not self.data

    @cached_property
    def text(self) -> str:
        """The data as text in its charset, without a byte order mark."""
        return self._to_text(self.data)

    @cached_property
    def sample(self) -> str:
        """The start of the text, from which a codec can tell the format."""
        return self._to_text(self.data[:_SAMPLE_BYTES])

    @property
    def looks_like_text(self) -> bool:
        """Whether at most a tenth of the sample is control characters or invalid bytes."""
        sample = self.sample
        return sample.isprintable() or len(_NOT_TEXT.findall(sample)) <= len(sample) / 10

    def _to_text(self, data: bytes) -> str:
        return data.decode(self.charset, self.decoding_errors).removeprefix("\ufeff")

    @cached_property
    def codec(self) -> Codec:
        if self.body.codec and self.body.codec.accepts(self):
            return self.body.codec
        return interpreter().codec_for(self)

    @property
    def plain(self) -> "Content":
        """What a user's decoder made of this body, or else the body itself."""
        if self.body.codec and self.codec is self.body.codec:
            return self.body.codec.plain
        return self

    @property
    def is_text(self) -> bool:
        return self.codec.is_text

    @property
    def is_opaque(self) -> bool:
        """Whether something was sent that is neither text nor fields, so that `value` is only a placeholder."""
        return not self.is_text and self.value == self.placeholder

    @property
    def has_fields(self) -> bool:
        return isinstance(self.value, dict | list)

    @property
    def placeholder(self) -> str:
        """A few words that stand for the body, such as `[image/png 45.2 KB]`."""
        if not self.body.is_recorded:
            if self.body.size:
                return f"[not recorded, {format_size(self.body.size)}]"
            return "[not recorded]"
        size = self.body.size
        if self.complete:
            size = len(self.data)
        return f"[{self.media_type[:60] or 'binary'} {format_size(size)}]"

    @property
    def value(self) -> Any:
        """Fields where it decodes to some, else text, else a placeholder. None when it is empty."""
        if self.body.fields is not None:
            return self.body.fields
        return self._decoded[0]

    @property
    def problem(self) -> str | None:
        """Why `value` is less than what was sent."""
        if self.body.is_cut and not self.body.problem:
            return f"cut: {format_size(len(self.body.data))} of {format_size(self.body.size)} recorded"
        decoder_problem = self.body.codec and self.body.codec.problem(self)
        return self.body.problem or self._decompressed.problem or decoder_problem or self._decoded[1]

    @cached_property
    def _decoded(self) -> tuple[Any, str | None]:
        """The value, and the problem that decoding it met."""
        max_nesting = settings().max_nesting
        problem = None
        try:
            value = self.codec.decode(self)
            if self.codec.may_be_nested_deeper(self, max_nesting) and is_nested_deeper(value, max_nesting):
                raise RecursionError
            return value, None
        except RecursionError:
            problem = f"not decoded: nested deeper than the limit of {max_nesting}"
        except TooManyValuesError:
            problem = f"not decoded: more than {MAX_VALUES:,} values"
        except ValueError:
            if self.codec.is_declared(self):
                problem = f"corrupt: not valid {self.codec.name}"
        if self.is_text:
            return self.text, problem
        return self.placeholder, problem
