"""Arguments that several tools share."""

from typing import Annotated

from pydantic import BeforeValidator, Field


def _without_hash_sign(value: object) -> object:
    """Accept an id as listings print it: `#12`."""
    if isinstance(value, str):
        return value.removeprefix("#")
    return value


FilterText = Annotated[str, Field(description="As in list_flows")]
FlowId = Annotated[int, BeforeValidator(_without_hash_sign)]
Limit = Annotated[int, Field(ge=0)]
Reveal = Annotated[bool, Field(description="Show secrets raw, if the user agrees")]
Confirm = Annotated[bool, Field(description="The user agrees to empty Charles's session")]
