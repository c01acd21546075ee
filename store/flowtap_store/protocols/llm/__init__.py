"""Calls to language models, recognised by their shape, so at any host.

Each provider has a module with two functions. `recognises` says whether a decoded chunk is in its format, and `read`
makes a `ModelCall` of all the chunks. A reply that was not streamed is one chunk.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path
from flowtap_store.model.protocol import JoinedText, Protocol, quoted_words
from flowtap_store.protocols.failures import as_batch, error_event, error_message, replies_with, shorten
from flowtap_store.protocols.llm import anthropic, gemini, openai_chat, openai_responses
from flowtap_store.protocols.llm.call import ModelCall, Node, Reply
from flowtap_store.protocols.llm.prompt import asks_a_model, read_prompt

type _Reader = Callable[[list[Node]], ModelCall]

_PROVIDERS: dict[Callable[[Any], bool], _Reader] = {
    openai_chat.recognises: openai_chat.read,
    openai_responses.recognises: openai_responses.read,
    anthropic.recognises: anthropic.read,
    gemini.recognises: gemini.read,
}
# Nothing is decoded unless the request and the response each have one of these words.
_REQUEST_WORDS = frozenset(b"model messages contents input prompt role parts max_tokens anthropic_version".split())
_RESPONSE_WORDS = frozenset(
    b"choices response output_index response.output_text.delta assistant stop_reason message_start content_block_delta "
    b"candidates usageMetadata promptFeedback".split()
)
_CHUNKS_TRIED = 5
"""A stream may begin with a ping, or with the results of a content filter."""


class Llm(Protocol):
    """Reads a model's reply into the fields of `llm`."""

    is_llm = True

    def accepts(self, flow: Flow) -> bool:
        if _is_responses_socket(flow):
            return True
        was_not_recorded = flow.method == "POST" and not flow.request.body.is_recorded
        if flow.request_words.isdisjoint(_REQUEST_WORDS) and not flow.is_sse and not was_not_recorded:
            return False
        if _reader(flow):
            return True
        # Without a reply, the request decides. A reply in another shape is something else, such as a count of tokens.
        if flow.response is None or flow.pending or flow.error or (flow.status or 0) >= 400:
            return asks_a_model(flow)
        if not flow.response.content.complete:
            return asks_a_model(flow)
        return b"error" in _response_words(flow) and asks_a_model(flow) and self.failure(flow) is not None

    def failure(self, flow: Flow) -> str | None:
        for reply in replies_with(flow, b'"error"'):
            match reply:
                case {"response": {"error": error}} | {"error": error} if error:
                    return shorten(f"LLM: {error_message(error)}")
                case {"type": "error"}:
                    return shorten(f"LLM: {error_message(reply)}")
        return error_event(flow)

    def llm(self, flow: Flow) -> dict[str, Any]:
        call = _read_call(flow)
        prompt = read_prompt(flow)
        reply, *others = call.ordered_replies()
        return {
            "model": call.model or prompt.model or None,
            **reply.view(),
            "usage": {"input": call.input, "output": call.output, "cached": call.cached},
            "first_token_ms": _first_token_ms(reply, prompt.time),
            "other_replies": [other.view() for other in others],
        }

    def joined(self, flow: Flow) -> dict[Path, JoinedText]:
        reply, *others = _read_call(flow).ordered_replies()
        texts = reply.joined(("llm",))
        for index, other in enumerate(others):
            texts |= other.joined(("llm", "other_replies", index))
        return texts


def _is_responses_socket(flow: Flow) -> bool:
    """Whether this is the Responses API over a WebSocket. A snapshot lacks the first frames, so the path decides."""
    return flow.request.path.endswith("/responses") and flow.is_websocket


def _response_words(flow: Flow) -> frozenset[bytes]:
    if flow.response is None:
        return frozenset()
    return quoted_words(flow.response.content)


def _reader(flow: Flow) -> _Reader | None:
    """Return the reader for the provider whose shape the reply has."""
    if _is_responses_socket(flow):
        return openai_responses.read
    if flow.response is None or _response_words(flow).isdisjoint(_RESPONSE_WORDS):
        return None
    content = flow.response.content
    chunks: Iterator[Any] = iter(as_batch(content.value))
    if flow.is_sse:
        chunks = (message.data for message, _ in content.codec.messages(content, "server"))
    for chunk in islice(chunks, _CHUNKS_TRIED):
        for recognises, read in _PROVIDERS.items():
            if recognises(chunk):
                return read
    return None


def _read_call(flow: Flow) -> ModelCall:
    read = _reader(flow)
    if read is None:
        return ModelCall()
    return read(_chunks(flow))


def _chunks(flow: Flow) -> list[Node]:
    if flow.messages or flow.response is None:
        return [
            Node(message.data, ("messages", index, "data"), time=message.time)
            for index, message in enumerate(flow.messages)
            if message.sender == "server"
        ]
    body = Node(flow.response.content.value, ("response", "body"))
    arrivals = flow.response.body.arrivals
    if body.items and arrivals:  # An array that grew. Its first bytes are its first chunk.
        _, body.time = arrivals[0]
    return body.items or [body]


def _first_token_ms(reply: Reply, asked: float) -> float | None:
    if reply.first_token_time is None:
        return None
    return round(max(0, reply.first_token_time - asked) * 1000, 1)
