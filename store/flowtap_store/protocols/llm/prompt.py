"""What a model was asked."""

import re
from typing import NamedTuple

from flowtap_store.model.flow import Flow
from flowtap_store.protocols.llm.call import Node

_MODEL_IN_PATH = re.compile(r"/(?:models?|deployments)/([^/]+?)(?::[A-Za-z]+$|/)")
_MODEL_ROLES = ("assistant", "model")


class Prompt(NamedTuple):
    request: Node
    """The request's body or, on a WebSocket, the latest frame that asked for a response."""
    time: float
    model: str

    @property
    def conversation(self) -> Node:
        """The turns so far: a list, or one text."""
        request = self.request
        return request["messages"] or request["contents"] or request["input"] or request["prompt"]

    @property
    def last_turn(self) -> list[Node]:
        """What was added since the model last spoke: a user's message, or the results of tools."""
        turns = self.conversation.items
        if not turns:
            return [self.conversation] if self.conversation else []
        start = len(turns) - 1
        while start > 0 and _is_new(turns[start - 1]):
            start -= 1
        return turns[start:]


def _is_new(turn: Node) -> bool:
    """Whether a turn is neither the model's own, nor instructions that every request repeats."""
    if turn["role"]:
        return turn["role"].text not in (*_MODEL_ROLES, "system", "developer")
    return turn["type"].text.endswith("_output")


def read_prompt(flow: Flow) -> Prompt:
    request = Node(flow.request.content.value, ("request", "body"))
    time = flow.started
    for index, frame in enumerate(flow.frames):
        if frame.sender == "client" and b'"response.create"' in frame.body.data:
            request = Node(flow.messages[index].data, ("messages", index, "data"))
            time = frame.time or time
    model = request["model"].text
    in_path = _MODEL_IN_PATH.search(flow.request.path)
    if in_path and not model:
        model = in_path[1]
    return Prompt(request["request"] or request, time, model)  # Some of Gemini's servers wrap the request.


def asks_a_model(flow: Flow) -> bool:
    """Whether the request alone shows that this is a model call."""
    words = flow.request_words
    if flow.request.path.endswith("/responses"):  # A request for embeddings has the same members.
        return b"model" in words or b"input" in words
    if words.isdisjoint((b"role", b"parts", b"messages", b"contents")):
        return False
    prompt = read_prompt(flow)
    match prompt.conversation.value:
        case [{"role": str()} | {"parts": list()}, *_]:
            return bool(prompt.model)
    return False
