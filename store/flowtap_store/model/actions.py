"""What a rule does to the traffic that its filter matches."""

from dataclasses import dataclass

from flowtap_store.model.sides import Response


@dataclass(frozen=True, kw_only=True)
class Action:
    delay: float = 0
    """Seconds for which the request is held first."""


@dataclass(frozen=True, kw_only=True)
class Respond(Action):
    """Answer in place of the origin."""

    response: Response
    source_flow: int | None = None
    """The id of the flow that the response was taken from."""


@dataclass(frozen=True, kw_only=True)
class Drop(Action):
    """Close the connection with no answer."""


@dataclass(frozen=True, kw_only=True)
class Forward(Action):
    """Let the origin answer."""
