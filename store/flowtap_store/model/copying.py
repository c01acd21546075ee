"""Changed copies of flows and their sides, for code that makes them for every flow that it reads."""

from typing import Any


def quick_replace[Value](value: Value, **changes: Any) -> Value:
    """Do what `dataclasses.replace` does for a frozen dataclass without slots, in a fifth of the time."""
    kind: Any = type(value)
    old = vars(value)
    copy = object.__new__(kind)
    vars(copy).update({name: old[name] for name in kind.__dataclass_fields__ if name in old}, **changes)
    if hasattr(kind, "__post_init__"):
        copy.__post_init__()
    changed: Value = copy
    return changed
