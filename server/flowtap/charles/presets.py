"""The names of throttling presets. Charles reports success for an unknown one, so they are checked here."""

from flowtap_store.errors import choose

ON = "on"
OFF = "off"

_FASTEST = "100 Mbps Fibre"
_SHORT_NAMES = {
    "56k": "56 kbps Modem",
    "256k": "256 kbps ISDN/DSL",
    "fibre": _FASTEST,
    "100mbps": _FASTEST,
    "5G": _FASTEST,
}


def resolve_preset(name: str, offered: list[str]) -> tuple[str, str | None]:
    """Return one of the `offered` presets, `ON` or `OFF`, and a remark if it stands in for what was asked.

    Raises:
        UsageError: `name` is none of them.
    """
    short = {alias: preset for alias, preset in _SHORT_NAMES.items() if preset in offered}
    chosen = choose("preset", " ".join(name.split()), [*short, ON, OFF, *offered])
    if chosen in offered:
        return chosen, None
    if chosen == "5G":
        return _FASTEST, f"Charles has no 5G preset, so {_FASTEST} stands in for it."
    return short.get(chosen, chosen), None
