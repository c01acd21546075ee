"""Text that a codec writes in place of bytes."""


class Placeholder(str):
    """A few words such as `[binary 4 KB]`. Two equal placeholders may stand for different bytes."""

    __slots__ = ()


Placeholder.__name__ = "str"  # The jmespath library knows a string by the name of its type.
