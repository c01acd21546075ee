"""The names of throttling presets. Charles takes an unknown one for a success, so they are checked here."""

from flowtap_store.errors import choose

ON, OFF = "on", "off"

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
        UsageError: `name` spells none of them.
    """
    short = {alias: preset for alias, preset in _SHORT_NAMES.items() if preset in offered}
    chosen = choose("preset", " ".join(name.split()), [*short, ON, OFF, *offered])
    if chosen in offered:
        return chosen, None
    remark = f"Charles has no 5G preset, so {_FASTEST} stands in for it." if chosen == "5G" else None
    return short.get(chosen, chosen), remark
