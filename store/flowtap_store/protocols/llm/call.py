"""A model call in the same terms for every provider, and the JSON from which it is read."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

from flowtap_store.model.field_path import embedded_fields
from flowtap_store.model.json_values import Path
from flowtap_store.model.protocol import JoinedText, Piece

type PartKind = Literal["text", "reasoning", "refusal", "tool"]

_TEXT_KINDS: tuple[PartKind, ...] = ("text", "reasoning", "refusal")


@dataclass(slots=True)
class Node:
    """A JSON value that knows where it lies. A member that is missing, or of the wrong type, reads as empty."""

    value: Any
    content: Path
    path: Path = ()
    time: float | None = None

    def __getitem__(self, name: str) -> "Node":
        member = None
        if isinstance(self.value, dict):
            member = self.value.get(name)
        return Node(member, self.content, (*self.path, name), self.time)

    def __bool__(self) -> bool:
        return bool(self.value)

    @property
    def items(self) -> list["Node"]:
        if not isinstance(self.value, list):
            return []
        return [Node(item, self.content, (*self.path, index), self.time) for index, item in enumerate(self.value)]

    @property
    def text(self) -> str:
        if isinstance(self.value, str):
            return self.value
        return ""

    @property
    def number(self) -> int | None:
        if type(self.value) is int:
            return self.value
        return None


def total(*counts: int | None) -> int | None:
    """Add up the counts that are known. If none is, the total is unknown too, and not 0."""
    known = [count for count in counts if count is not None]
    if not known:
        return None
    return sum(known)


@dataclass
class Part:
    """A block of a reply: some text, or one call of a tool with its arguments."""

    kind: PartKind
    id: str = ""
    name: str = ""
    pieces: list[Piece] = field(default_factory=list)
    whole: Any = None
    """Its final value, where the provider sent that in one piece. It counts instead of the pieces."""

    @property
    def value(self) -> Any:
        if self.whole is not None:
            return self.whole
        text = "".join(piece.text for piece in self.pieces)
        # The two halves of an emoji may have come in two pieces.
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


@dataclass
class Reply:
    """One answer of a model. A call has several if it asked for several choices, or if it is a WebSocket."""

    parts: dict[Hashable, Part] = field(default_factory=dict)
    stop: str = ""
    first_token_time: float | None = None

    def part(self, kind: PartKind, key: Hashable = None) -> Part:
        """Return the part of this kind and key. It is added if it is new."""
        if (kind, key) not in self.parts:
            self.parts[kind, key] = Part(kind)
        return self.parts[kind, key]

    def add(self, kind: PartKind, piece: Node, key: Hashable = None) -> None:
        """Add a piece of text to a part, unless it is empty."""
        if piece.text:
            self.part(kind, key).pieces.append(Piece(piece.content, piece.path, piece.text))
            self.first_token_time = self.first_token_time or piece.time

    def add_tool_call(self, key: Hashable, id: Node, name: Node) -> Part:
        """Return the call of a tool with this key. It is added if it is new."""
        call = self.part("tool", key)
        call.id = call.id or id.text
        call.name = call.name or name.text
        self.first_token_time = self.first_token_time or name.time
        return call

    def _parts_of(self, kind: PartKind) -> list[Part]:
        return [part for part in self.parts.values() if part.kind == kind]

    def view(self) -> dict[str, Any]:
        """Return the reply as the fields of `llm`."""
        texts: dict[str, str] = {kind: "".join(part.value for part in self._parts_of(kind)) for kind in _TEXT_KINDS}
        tool_calls = [
            {"id": call.id or None, "name": call.name, "arguments": _arguments(call.value)}
            for call in self._parts_of("tool")
        ]
        return {**texts, "tool_calls": tool_calls, "stop": self.stop or None}

    def joined(self, root: Path) -> dict[Path, JoinedText]:
        """Return the texts that have several pieces. `root` is where `view` is shown."""
        pieces: dict[Path, list[Piece]] = {}
        for kind in _TEXT_KINDS:
            pieces[*root, kind] = [piece for part in self._parts_of(kind) for piece in part.pieces]
        for index, call in enumerate(self._parts_of("tool")):
            pieces[*root, "tool_calls", index, "arguments"] = call.pieces
        return {path: JoinedText(tuple(found)) for path, found in pieces.items() if len(found) > 1}


def _arguments(value: Any) -> Any:
    """Return a tool's arguments as fields. Text that is not a JSON object stays text."""
    if value == "":
        return {}
    if isinstance(value, str) and value.lstrip().startswith("{"):
        fields = embedded_fields(value.lstrip())
        if isinstance(fields, dict):
            return fields
    return value


@dataclass
class ModelCall:
    """What a provider's reader fills in. Token counts are None until the provider has sent them."""

    model: str = ""
    replies: dict[int, Reply] = field(default_factory=dict)
    """The one with the lowest number is the main one."""
    input: int | None = None
    """Including those that were cached."""
    output: int | None = None
    """Including those spent on reasoning."""
    cached: int | None = None

    def reply(self, number: int | None = None) -> Reply:
        """Return a reply. It is added if it is new."""
        number = number or 0
        if number not in self.replies:
            self.replies[number] = Reply()
        return self.replies[number]

    def ordered_replies(self) -> list[Reply]:
        """Return the main reply, which may be empty, and then the others."""
        return [self.replies[number] for number in sorted(self.replies)] or [Reply()]
