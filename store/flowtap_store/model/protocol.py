"""What a protocol is. The protocols themselves, and their registry, are in `flowtap_store.protocols`."""

from typing import TYPE_CHECKING, Any, NamedTuple

from flowtap_store.model.json_values import Path

if TYPE_CHECKING:
    from flowtap_store.model.flow import Flow


class Piece(NamedTuple):
    """One piece of a text that was streamed: the whole of one string field."""

    content: Path
    """Its key in `Flow.contents`: `("messages", 7, "data")`, or `("response", "body")` for a body that is a list."""
    path: Path
    """Where it is within that content's value, such as `("delta", "text")`."""
    text: str


class JoinedText(NamedTuple):
    """A text that was streamed in pieces. A word or a secret may be split over several of them."""

    pieces: tuple[Piece, ...]

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)


class Protocol:
    """Says what an exchange means beyond HTTP. This base class is plain HTTP, which adds nothing.

    All but `reply` and `joined` run for every flow that is saved, so they must be quick.
    """

    def accepts(self, flow: "Flow") -> bool:
        """Whether the flow speaks this protocol."""
        return True

    def operation(self, flow: "Flow") -> str | None:
        """Return the name of what was asked for, where one URL serves many purposes. Each name is an endpoint."""
        return None

    def failure(self, flow: "Flow") -> str | None:
        """Return what went wrong, where the HTTP status does not show it."""
        return None

    def reply(self, flow: "Flow") -> Any:
        """Return what `response.body` holds, if that is not simply the decoded body."""
        return None

    def joined(self, flow: "Flow") -> dict[Path, JoinedText]:
        """Return the texts that came in pieces, by the field path that shows each whole, such as `("llm", "text")`.

        A text may be JSON, as a tool's arguments are. Its field path then holds the parsed value. Those fields follow
        from the pieces, so a flow whose pieces are masked has them masked too.
        """
        return {}
