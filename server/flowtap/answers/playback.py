"""Why a request was not answered from a recording."""

from collections.abc import Iterable

from flowtap.analysis.lens import Lens
from flowtap.answers.text import one_line
from flowtap_addon.matching import Fields, Miss, body_fields, url_fields
from flowtap_store.flow import Flow
from flowtap_store.paths import Path, as_text, format_path
from flowtap_store.secrets.discovery import carried_secrets
from flowtap_store.secrets.vault import WIDESPREAD_LENGTH
from flowtap_store.units import counted

_MOST_DIFFERENCES = 8


def learn_secrets(recording: Iterable[Flow], lens: Lens) -> None:
    """A recording is not in the store, which so would not know to mask its secrets in every flow."""
    for secret in {secret for flow in recording for secret in carried_secrets(flow)}:
        if len(secret) >= WIDESPREAD_LENGTH:
            lens.store.vault.widespread.add(secret)


def render_miss(miss: Miss, lens: Lens) -> str:
    lens.catch_up()
    masks = [lens.mask(flow) for flow in (miss.sent, miss.nearest) if flow]

    def shown(text: str, room: int) -> str:
        for mask in masks:
            text = mask.text(text)
        return one_line(text, room)

    def value(fields: Fields, path: Path) -> str:
        if path not in fields:
            return "nothing"
        text = shown(as_text(fields[path]), 160)
        return f'"{text}"' if isinstance(fields[path], str) else text

    sent, *others = (mask.flow() for mask in masks)
    lines = [f"{shown(f'{sent.method} {sent.url}', 400)} {miss.problem}."]
    for nearest in others:
        lines.append(f"  Nearest recorded request: {shown(f'{nearest.method} {nearest.url}', 400)}")
        then, now = (url_fields(flow.request) | body_fields(flow.request) for flow in (nearest, sent))
        for path in miss.differences[:_MOST_DIFFERENCES]:
            lines.append(f"  {shown(format_path(path), 120)}: recorded {value(then, path)}, sent {value(now, path)}")
    if rest := miss.differences[_MOST_DIFFERENCES:]:
        lines.append(f"  and {counted(len(rest), 'more difference')}")
    return "\n".join(lines)
