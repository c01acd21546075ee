"""The protobuf type that a store's schemas give to one side of a flow."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class MessageType:
    """A message type, with the schema that defines it."""

    name: str
    """The full name, such as `ride.v1.Quote`."""
    descriptors: bytes = field(repr=False)
    """A FileDescriptorSet in which each file comes after those that it imports."""
