"""What a protocol is. The protocols themselves, and their registry, are in `flowtap_store.protocols`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowtap_store.model.flow import Flow


class Protocol:
    """Says what an exchange means beyond HTTP. This base class is plain HTTP, which adds nothing.

    All but `reply` run for every flow that is saved, so they must be quick.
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
