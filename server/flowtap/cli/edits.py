"""The options that change fields, which `replay` and `mock` share."""

import json
import re
from typing import Annotated, Any

from typer import Option

from flowtap_store.errors import UsageError
from flowtap_store.model.edit import Untyped
from flowtap_store.model.json_values import JSON_STRING

Set = Annotated[
    list[str] | None,
    Option("--set", metavar="PATH=VALUE", help="Set a field. A string stays a string; PATH:=JSON gives any type."),
]
Remove = Annotated[list[str] | None, Option("--remove", metavar="PATH", help="Remove a field.")]

_ASSIGNMENT = re.compile(rf'(?P<path>(?:{JSON_STRING}|[^"=])+?)(?P<typed>:?)=(?P<value>.*)', re.DOTALL)


def read_assignments(assignments: list[str] | None) -> dict[str, Any]:
    fields = {}
    for assignment in assignments or ():
        if not (match := _ASSIGNMENT.fullmatch(assignment)):
            raise UsageError("Write --set as PATH=VALUE, such as --set body.country=GB.")
        try:
            fields[match["path"]] = json.loads(match["value"]) if match["typed"] else Untyped(match["value"])
        except (ValueError, RecursionError):
            raise UsageError(f"The value after {match['path']}:= is not JSON. Use = for plain text.") from None
    return fields
