"""Why a request was not answered from a recording."""

from flowtap.analysis.read_context import ReadContext
from flowtap.render.differences import without_common_start
from flowtap.render.text import one_line
from flowtap_addon.rules.matching.fields import Fields, RawBytes, body_fields, url_fields
from flowtap_addon.rules.matching.matcher import Miss
from flowtap_store.model.field_path import format_path
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path, as_text
from flowtap_store.secrets.masking import Mask
from flowtap_store.units import counted

_MOST_DIFFERENCES = 8
_URL_LENGTH = 400
_PATH_LENGTH = 120
_VALUE_LENGTH = 160
_LENGTH_BEFORE_DIFFERENCE = 40


def render_miss(miss: Miss, context: ReadContext) -> str:
    """Name the request, the nearest recorded one, and the fields in which they differ."""
    context.catch_up()
    masks = [context.mask(flow) for flow in (miss.sent, miss.nearest) if flow]
    sent = masks[0].flow()
    lines = [f"{_request_line(sent, masks)} {miss.problem}."]
    if miss.nearest:
        nearest = masks[1].flow()
        lines.append(f"  Nearest recorded request: {_request_line(nearest, masks)}")
        recorded_fields = _fields(nearest)
        sent_fields = _fields(sent)
        for path in miss.differences[:_MOST_DIFFERENCES]:
            lines.append(f"  {_difference(path, recorded_fields, sent_fields, masks)}")
    rest = miss.differences[_MOST_DIFFERENCES:]
    if rest:
        lines.append(f"  and {counted(len(rest), 'more difference')}")
    return "\n".join(lines)


def _fields(flow: Flow) -> Fields:
    return url_fields(flow.request) | body_fields(flow.request)


def _masked(text: str, masks: list[Mask]) -> str:
    """Mask with the secrets of both requests, since one may hold the other's under a harmless name."""
    for mask in masks:
        text = mask.text(text)
    return text


def _request_line(flow: Flow, masks: list[Mask]) -> str:
    return one_line(_masked(f"{flow.method} {flow.url}", masks), _URL_LENGTH)


def _difference(path: Path, recorded: Fields, sent: Fields, masks: list[Mask]) -> str:
    recorded_value, sent_value = (_masked(_value_text(fields, path), masks) for fields in (recorded, sent))
    longest = _VALUE_LENGTH - _LENGTH_BEFORE_DIFFERENCE
    texts = without_common_start(recorded_value, sent_value, longest=longest, kept=_LENGTH_BEFORE_DIFFERENCE)
    recorded_text, sent_text = (one_line(text, _VALUE_LENGTH) for text in texts)
    path_text = one_line(_masked(format_path(path), masks), _PATH_LENGTH)
    return f"{path_text}: recorded {recorded_text}, sent {sent_text}"


def _value_text(fields: Fields, path: Path) -> str:
    if path not in fields:
        return "nothing"
    value = fields[path]
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, RawBytes):
        return str(value)
    return as_text(value)
