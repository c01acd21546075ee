"""Arguments that several tools share."""

from typing import Annotated

from pydantic import BeforeValidator, Field

Filter = Annotated[str, Field(description="As in list_flows")]
FlowId = Annotated[int, BeforeValidator(lambda value: value.removeprefix("#") if isinstance(value, str) else value)]
Limit = Annotated[int, Field(ge=0)]
Reveal = Annotated[bool, Field(description="Show secrets raw")]
