"""A description: the endpoint and its signature, a line for each request field, then the schemas."""

from collections import defaultdict
from itertools import islice

from flowtap.analysis.describe import Description
from flowtap.analysis.describe.behaviours import Behaviour, RequestField
from flowtap.analysis.evidence.schemas import JsonSchema
from flowtap.render.findings import BRIEF, outcome_counts, size_of, unread_message_lines, with_ellipsis
from flowtap.render.text import coverage_line, fitting, listed, mocked_and_replayed_lines, one_line
from flowtap_store.model.field_path import format_path, parse_pattern
from flowtap_store.units import counted

_FEW_SAMPLES = 5
_SCHEMAS_SHOWN = 4
_SHORT_TYPES = {"string": "str", "integer": "int", "number": "num", "boolean": "bool"}
# Depth, and properties of an object: from generous to bare.
_DETAIL = ((12, 300), (5, 30), (4, 20), (3, 14), (2, 12), (1, 20), (1, 10), (1, 4), (0, 0))
_PLAIN = (Behaviour.CONSTANT, Behaviour.SEEN_ONCE, Behaviour.VARIES, Behaviour.ENUM)


def render_description(description: Description, room: int = BRIEF) -> str:
    head, closing = _head(description), _limits(description)
    room -= size_of(head) + size_of(closing)
    least = size_of(_schemas(description, room // 4))
    fields = _fields(description, room - least)
    return "\n".join([*head, *fields, *_schemas(description, room - size_of(fields)), *closing])


def _head(description: Description) -> list[str]:
    flows = f"{counted(description.count, 'flow')} ({outcome_counts(description.outcomes)})"
    lines = [f"{one_line(description.endpoint, 120)}: {flows}, e.g. #{description.example}.{_verdict(description)}"]
    samples = max([description.read, *(field.total for field in description.fields)])
    if samples < _FEW_SAMPLES:
        lines.append(f"Too few samples to judge behaviour well: {samples}. Record more calls, and a retry.")
    return lines


def _verdict(description: Description) -> str:
    for behaviour in (Behaviour.SIGNATURE, Behaviour.POSSIBLE_SIGNATURE):
        paths = [field.path for field in description.fields if field.behaviour == behaviour]
        if len(paths) > 1:
            return f" Signature candidates tie: {listed(paths, 3)}. Sending one payload twice may tell them apart."
        if paths:
            return f" {behaviour.capitalize()}: {one_line(paths[0], 120)}."
    unsure = [field.path for field in description.fields if field.behaviour == Behaviour.RANDOM_OR_TRUNCATED]
    return f" Random or a truncated digest: {listed(unsure, 3)}." if unsure else ""


def _fields(description: Description, room: int) -> list[str]:
    """Short of room, the plainest fields give up their own lines first."""
    fields = description.fields
    own = [_field(field) for field in fields]
    for kept in range(len(fields), sum(field.behaviour not in _PLAIN for field in fields) - 1, -1):
        lines = own[:kept] + _together(fields[kept:])
        if size_of(lines) <= room and len(fields) == description.field_count:
            return lines
    lines = fitting(own, room - 100)
    hidden = counted(description.field_count - len(lines), "plainer field")
    return [*lines, f"Not shown: {hidden}. See get_flow {description.example}, or `flowtap describe`."]


def _field(field: RequestField) -> str:
    presence = f"; only in {field.count} of {field.total}" if field.count < field.total else ""
    place = one_line(field.path, 120)
    separator = " " if field.behaviour in (Behaviour.COPIED, Behaviour.CONSTANT) else ", "
    return f"{place}: {field.behaviour}{separator}{one_line(field.evidence, 260)}{presence}"


def _together(fields: list[RequestField]) -> list[str]:
    names = defaultdict(list)
    for field in fields:
        path = parse_pattern(field.path) or ()
        depth = 3 if path[:1] == ("messages",) else 2
        part, name = format_path(path[:depth]), format_path(path[depth:])
        title = f"Also {field.behaviour}, in {one_line(part, 70)}"
        names[title].append(one_line(name or "itself", 60))
    return [f"{title}: {', '.join(found)}" for title, found in names.items()]


def _schemas(description: Description, room: int) -> list[str]:
    """Each gets an equal share of the room, and passes on what it does not need."""
    schemas = list(islice(description.schemas.items(), max(_SCHEMAS_SHOWN, room // 500)))
    if hidden := len(description.schemas) - len(schemas):
        room -= 70
    lines: dict[str, str] = {}
    for label, schema in sorted(schemas, key=lambda pair: len(str(pair[1]))):
        share = room // (len(schemas) - len(lines)) - 1
        title = one_line(label.removesuffix(" application/json").capitalize(), 70)
        sketches = (one_line(f"{title}: {_sketch(schema, *detail)}") for detail in _DETAIL)
        lines[label] = next((sketch for sketch in sketches if len(sketch) <= share), one_line(title, max(share, 2)))
        room -= len(lines[label]) + 1
    shown = [lines[label] for label, _ in schemas]
    if hidden:
        shown.append(f"Not shown: {counted(hidden, 'rarer schema')}; export_flows as openapi has all.")
    return shown


def _sketch(schema: JsonSchema, depth: int, most: int) -> str:
    """Like a TypeScript type: `{id:int,note?:str|null,items:[{…}]}`."""
    types = schema.get("type", [])
    sketches = []
    for name in [types] if isinstance(types, str) else types:
        if name == "object":
            sketches.append(f"{{{_properties(schema, depth, most)}}}")
        elif name == "array":
            sketches.append(f"[{_sketch(schema['items'], depth, most)}]")
        else:
            sketches.append((name == "string" and schema.get("format")) or _SHORT_TYPES.get(name, name))
    return "|".join(sketches)


def _properties(schema: JsonSchema, depth: int, most: int) -> str:
    required = set(schema.get("required", []))
    named = [
        (one_line(format_path((name,)), 60) + ("" if name in required else "?"), child)
        for name, child in schema.get("properties", {}).items()
    ]
    named += [("*", schema["additionalProperties"])] if "additionalProperties" in schema else []
    shown = [f"{name}:{_sketch(child, depth - 1, most)}" for name, child in named[: most if depth else 0]]
    return ",".join(with_ellipsis(shown, len(named)))


def _limits(description: Description) -> list[str]:
    lines = mocked_and_replayed_lines(description.mocked, description.replayed)
    if count := description.other_endpoint_count:
        others = [f"{one_line(name, 70)} ×{flows}" for name, flows in islice(description.other_endpoints.items(), 2)]
        lines.append(f"Also matched, not described: {counted(count, 'endpoint')}, such as {', '.join(others)}.")
    if description.read < description.count:
        lines.append(f"Based on the newest {description.read} of its {description.count} flows.")
    if description.partly_read:
        lines.append(f"{counted(description.partly_read, 'request')} had bodies that were read only in part.")
    lines += unread_message_lines(description.messages)
    earlier = description.source_messages
    if earlier.read < earlier.total:
        lines.append(f"Copied values were sought in only {earlier.read} of {earlier.total} earlier messages.")
    if searched := description.source_coverage:
        lines.append(f"Copied values were sought in only {searched.searched} of {searched.candidates} earlier flows.")
    if description.coverage:
        lines.append(coverage_line(description.coverage))
    return lines
