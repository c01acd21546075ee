"""How each request field behaves from one call to the next, with the evidence."""

import re
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise

from flowtap.analysis.describe.signatures import Verdict, digest_in, judge_signatures, may_be_signature
from flowtap.analysis.describe.sources import Source
from flowtap.analysis.evidence.columns import Column, commonest
from flowtap.analysis.evidence.fields import EACH, Field
from flowtap.analysis.evidence.quoting import Quoter, literal
from flowtap.analysis.evidence.shapes import UUID, blob_in, jwt_claims, number_in, rises
from flowtap_store.bodies.entropy import is_encoded_ciphertext
from flowtap_store.units import counted, format_size

_MOST_CANDIDATES = 30
_MOST_CHOICES = 12
_CHOICES_SHOWN = 5
_CIPHER_BLOCK = 16
_NUMBERED = re.compile(r"(\D{1,40})([0-9]{1,18})")


class Behaviour(StrEnum):
    """From the hardest to reproduce to the easiest."""

    SIGNATURE = "likely signature"
    POSSIBLE_SIGNATURE = "possible signature"
    ENCRYPTED = "encrypted"
    COPIED = "copied"
    TIMESTAMP = "timestamp"
    COUNTER = "counter"
    RANDOM = "random"
    ENUM = "enum"
    VARIES = "varies"
    CONSTANT = "constant"
    SEEN_ONCE = "seen once"


@dataclass(frozen=True, kw_only=True)
class RequestField:
    path: str
    behaviour: Behaviour
    evidence: str
    count: int
    """The flows that had it."""


type _Judgement = tuple[Behaviour, str]


def judge_fields(
    columns: list[Column], sources: dict[Field, Source], ciphertext: set[int], quoter: Quoter, most: int
) -> list[RequestField]:
    """The first `most`, in the order of `Behaviour`. `ciphertext` are the flows whose whole body looks encrypted."""
    candidates = [column for column in columns if column.field not in sources and may_be_signature(column)]
    verdicts = judge_signatures(candidates[:_MOST_CANDIDATES], columns)
    signatures = {verdict.column: _signature(verdict, verdicts) for verdict in verdicts}
    fields = []
    for column in list(dict.fromkeys([*signatures, *columns]))[:most]:
        behaviour, evidence = (
            signatures.get(column)
            or _copied(column, sources.get(column.field), quoter)
            or _encrypted(column, ciphertext)
            or _by_series(column, quoter)
            or _by_spread(column, quoter)
        )
        path = quoter.field(column.scalars[0].spot.flow, column.field)
        fields.append(RequestField(path=path, behaviour=behaviour, evidence=evidence, count=len(column.flows)))
    return sorted(fields, key=_order)


def _order(field: RequestField) -> tuple[int, bool]:
    is_boilerplate = field.behaviour == Behaviour.CONSTANT and field.path.startswith(("request.head", "request.cook"))
    return list(Behaviour).index(field.behaviour), is_boilerplate


def _signature(verdict: Verdict, ranked: list[Verdict]) -> _Judgement:
    best, column = ranked[0], verdict.column
    if not verdict.strength:
        return (Behaviour.RANDOM, _randomness(column)) if column.novelty > 0.9 else (Behaviour.VARIES, verdict.evidence)
    if verdict.strength == best.strength:
        is_likely = verdict.is_convincing and len(column.flows) > 2
        return (Behaviour.SIGNATURE if is_likely else Behaviour.POSSIBLE_SIGNATURE), verdict.evidence
    own, other = digest_in(column), digest_in(best.column)
    if own and other and own.size > other.size:
        return Behaviour.POSSIBLE_SIGNATURE, verdict.evidence
    return Behaviour.RANDOM, _randomness(column)


def _copied(column: Column, source: Source | None, quoter: Quoter) -> _Judgement | None:
    if source is None or column.clock_offset is not None:
        return None
    place = f"{quoter.field(source.flow, source.field)} of {quoter.text(source.flow, str(source.endpoint))}"
    # The word in front may itself be part of a secret.
    is_shown = source.scheme and str(quoter.value(column.scalars[0].spot)).startswith(source.scheme)
    prefix = f", after {literal(source.scheme)}" if is_shown else ""
    return Behaviour.COPIED, f"from {place} (#{source.flow}){prefix}, in {source.copies} of {len(column.series)}"


def _encrypted(column: Column, ciphertext: set[int]) -> _Judgement | None:
    if column.field == ("request", "body") and len(ciphertext) > len(column.flows) / 2:
        return Behaviour.ENCRYPTED, "bytes as random as ciphertext, in no known format"
    sizes = sorted(blob.size for cell in column.scalars[:200] if (blob := blob_in(cell.value)))
    if not sizes or (len(column.scalars) == 1 and len(column.flows) > 1):
        return None
    in_blocks = len(set(sizes)) > 1 and all(size % _CIPHER_BLOCK == 0 for size in sizes)
    if not in_blocks and not column.mostly(lambda value: is_encoded_ciphertext(str(value)), 0.5):
        return None
    span = " to ".join(dict.fromkeys(map(format_size, (sizes[0], sizes[-1]))))
    remark = ", in 16-byte blocks" if in_blocks else ", as an RSA signature is too" * (set(sizes) in ({256}, {512}))
    return Behaviour.ENCRYPTED, f"encoded random bytes, {span}{remark}"


def _by_series(column: Column, quoter: Quoter) -> _Judgement | None:
    if len(column.scalars) == 1 and len(column.flows) > 1:
        return Behaviour.CONSTANT, quoter.literal(column.scalars[0].spot)
    if (offset := column.clock_offset) is not None:
        return Behaviour.TIMESTAMP, f"{column.times[0][1].form}, {_against_the_clock(offset)}"
    numbers = column.numbers or _serial_numbers(column)
    if len(set(numbers)) < 3 or EACH in column.field or not all(isinstance(number, int) for number in numbers):
        return None
    steps = [after - before for before, after in pairwise(numbers) if after != before]
    step, count = commonest(steps)
    is_steady = step > 0 and count >= max(2, 0.6 * len(steps))
    # Three rising numbers are luck, and a few that take turns are an enum.
    if not ((is_steady and column.novelty > 0.3) or (rises(numbers) and len(steps) >= 4)):
        return None
    first, last = (quoter.literal(column.series[end][1].spot) for end in (0, -1))
    pace = f", {'mostly ' * (count < len(steps))}in steps of {step}" if is_steady else ""
    return Behaviour.COUNTER, f"{first} to {last}{pace}"


def _against_the_clock(offset: float) -> str:
    units = (("day", 86_400), ("hour", 3600), ("minute", 60))
    for unit, seconds in units:
        if abs(offset) >= seconds:
            return f"{counted(round(abs(offset) / seconds), unit)} {'after' if offset > 0 else 'before'} the request"
    return "the time of the request"


def _serial_numbers(column: Column) -> list[float]:
    """Such as those of `req-17`, `req-18`."""
    matches = [found for _, cell in column.series if (found := _NUMBERED.fullmatch(str(cell.value)))]
    is_serial = len(matches) == len(column.series) and len({found[1] for found in matches}) == 1
    return [int(found[2]) for found in matches] if is_serial else []


def _by_spread(column: Column, quoter: Quoter) -> _Judgement:
    cells, seen = column.scalars, len(column.series)
    if seen == 1:
        return Behaviour.SEEN_ONCE, quoter.literal(cells[0].spot)
    if column.novelty > 0.5 and column.is_random:
        return Behaviour.RANDOM, _randomness(column)
    if len(cells) <= _MOST_CHOICES and seen >= 2 * len(cells) and not column.is_random:
        choices = [f"{literal(quoter.value(cell.spot), 30)} ×{len(cell.flows)}" for cell in cells[:_CHOICES_SHOWN]]
        more = f" and {len(cells) - len(choices)} more" * (len(cells) > len(choices))
        return Behaviour.ENUM, ", ".join(choices) + more
    if len(column.numbers) == seen:
        ordered = sorted(cells, key=lambda cell: number_in(cell.value) or 0)
        low, high = (quoter.value(ordered[end].spot) for end in (0, -1))
        return Behaviour.VARIES, f"{len(cells)} values, {low} to {high}"
    return Behaviour.VARIES, f"{counted(len(cells), 'value')}, e.g. {literal(quoter.value(cells[0].spot), 40)}"


def _randomness(column: Column) -> str:
    sample = str(column.scalars[0].value)
    lengths = sorted(len(str(cell.value)) for cell in column.scalars)
    span = " to ".join(dict.fromkeys(map(str, (lengths[0], lengths[-1]))))
    alphabet = (
        "digits" if sample.isdecimal() else "hex digits" if re.fullmatch(r"[0-9a-fA-F]+", sample) else "characters"
    )
    looks = "UUID" if UUID.fullmatch(sample) else "JWT" if jwt_claims(sample) is not None else f"{span} {alphabet}"
    return f"{looks}, {counted(len(column.scalars), 'value')}"
