"""How each request field behaves from one call to the next, with the evidence."""

import re
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice, pairwise
from typing import NamedTuple

from flowtap.analysis.describe.signatures import Candidate, Proof, Size, find_signatures
from flowtap.analysis.describe.sources import Source
from flowtap.analysis.evidence.columns import Column, commonest
from flowtap.analysis.evidence.quoting import Quoter, literal
from flowtap.analysis.evidence.shapes import UUID, blob_in, jwt_claims, number_in, rises
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.entropy import is_encoded_ciphertext
from flowtap_store.units import counted, format_size

_FOLLOWED_NAMED = 3
_MOST_CHOICES = 12
_CHOICES_SHOWN = 5
_CIPHER_BLOCK = 16
_HEX = re.compile(r"[0-9a-fA-F]+")
_NUMBERED = re.compile(r"(\D{1,40})([0-9]{1,18})")


class Behaviour(StrEnum):
    """From the hardest to reproduce to the easiest."""

    SIGNATURE = "likely signature"
    POSSIBLE_SIGNATURE = "possible signature"
    RANDOM_OR_TRUNCATED = "random or a truncated digest"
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
    """How many had it, of the `total` requests or messages that were read."""
    total: int


class Evidence(NamedTuple):
    """What a field's own values do not show."""

    sources: dict[Column, Source]
    echoed: set[Column]
    ciphertext: set[int]
    """The flows whose whole body looks encrypted."""


type _Judgement = tuple[Behaviour, str]


def judge_fields(tables: list[list[Column]], known: Evidence, quoter: Quoter, most: int) -> list[RequestField]:
    """The first `most` columns, in the order of `Behaviour`. A signature covers only columns of its own table."""
    candidates = [one for columns in tables for one in find_signatures(columns, {*known.sources}, known.echoed)]
    candidates.sort(key=lambda candidate: candidate.strength, reverse=True)
    signatures = {candidate.column: _signature(candidate, candidates[0], quoter) for candidate in candidates}
    columns = dict.fromkeys([*signatures, *(column for columns in tables for column in columns)])
    fields = []
    for column in islice(columns, most):
        stop_if_cancelled()
        behaviour, evidence = (
            signatures.get(column)
            or _copied(column, known.sources.get(column), quoter)
            or _encrypted(column, known.ciphertext)
            or _by_series(column, quoter)
            or _by_spread(column, quoter)
        )
        path = _place(column, quoter)
        count, total = len(column.flows), len(column.started)
        fields.append(RequestField(path=path, behaviour=behaviour, evidence=evidence, count=count, total=total))
    return sorted(fields, key=_order)


def _place(column: Column, quoter: Quoter) -> str:
    return quoter.place(column.scalars[0].spot.flow, column.field)


def _order(field: RequestField) -> tuple[int, bool]:
    is_boilerplate = field.behaviour == Behaviour.CONSTANT and field.path.startswith(("request.head", "request.cook"))
    return list(Behaviour).index(field.behaviour), is_boilerplate


def _signature(candidate: Candidate, best: Candidate, quoter: Quoter) -> _Judgement | None:
    """One that is outranked stays in the running only if it beats the best in size or in proof."""
    is_tied = candidate.strength == best.strength
    has_an_edge = candidate.size > best.size or candidate.proof > max(best.proof, Proof.LIKE_A_NAME)
    if candidate.size == Size.TRUNCATED and candidate.proof == Proof.NONE:
        behaviour, is_named = Behaviour.RANDOM_OR_TRUNCATED, is_tied
    elif is_tied and candidate.is_convincing:
        behaviour, is_named = Behaviour.SIGNATURE, True
    else:
        behaviour, is_named = Behaviour.POSSIBLE_SIGNATURE, is_tied or has_an_edge
    if not is_named:
        return None
    return behaviour, f"{candidate.digest}; {_how_it_changes(candidate, quoter)}"


def _how_it_changes(candidate: Candidate, quoter: Quoter) -> str:
    if candidate.proof == Proof.NONE:
        if candidate.repeats:
            return "changes with most other fields"
        return "new in every request, so judged by its looks alone"
    counts = f"{counted(len(candidate.column.scalars), 'value')}, {counted(candidate.repeats, 'repeat')}"
    names = [_place(column, quoter) for column in candidate.follows[:_FOLLOWED_NAMED]]
    if len(candidate.follows) > len(names):
        names.append(f"{len(candidate.follows) - len(names)} more")
    return f"changes when and only when other fields do ({counts}): {', '.join(names)}"


def _copied(column: Column, source: Source | None, quoter: Quoter) -> _Judgement | None:
    if source is None or column.clock_offset is not None:
        return None
    place = f"{quoter.place(source.flow, source.field)} of {quoter.text(source.flow, str(source.endpoint))}"
    # The word in front may itself be part of a secret.
    is_shown = source.scheme and str(quoter.value(column.scalars[0].spot)).startswith(source.scheme)
    prefix = f", after {literal(source.scheme)}" if is_shown else ""
    total = f"its last {source.changes_checked} changes" if source.changes_checked else len(column.series)
    return Behaviour.COPIED, f"from {place} (#{source.flow}){prefix}, in {source.copies} of {total}"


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
    evidence = f"encoded random bytes, {span}"
    if in_blocks:
        evidence += ", in 16-byte blocks"
    elif set(sizes) in ({256}, {512}):
        evidence += ", as an RSA signature is too"
    return Behaviour.ENCRYPTED, evidence


def _by_series(column: Column, quoter: Quoter) -> _Judgement | None:
    if len(column.scalars) == 1 and len(column.flows) > 1:
        return Behaviour.CONSTANT, quoter.literal(column.scalars[0].spot)
    if (offset := column.clock_offset) is not None:
        return Behaviour.TIMESTAMP, f"{column.times[0][1].form}, {_against_the_clock(offset)}"
    numbers = column.numbers or _serial_numbers(column)
    if len(set(numbers)) < 3 or not column.is_single or not all(isinstance(number, int) for number in numbers):
        return None
    steps = [after - before for before, after in pairwise(numbers) if after != before]
    step, count = commonest(steps)
    is_steady = step > 0 and count >= max(2, 0.6 * len(steps))
    # Three rising numbers are luck, and a few that take turns are an enum.
    if not ((is_steady and column.novelty > 0.3) or (rises(numbers) and len(steps) >= 4)):
        return None
    first, last = (quoter.literal(column.series[end][1].spot) for end in (0, -1))
    evidence = f"{first} to {last}"
    if is_steady:
        evidence += f", mostly in steps of {step}" if count < len(steps) else f", in steps of {step}"
    return Behaviour.COUNTER, evidence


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
    if column.is_random and column.novelty > (0.5 if column.recurs else 0.3):
        return Behaviour.RANDOM, _randomness(column)
    if len(cells) <= _MOST_CHOICES and seen >= 2 * len(cells) and not column.is_random:
        choices = [f"{literal(quoter.value(cell.spot), 30)} ×{len(cell.flows)}" for cell in cells[:_CHOICES_SHOWN]]
        more = f" and {len(cells) - len(choices)} more" if len(cells) > len(choices) else ""
        return Behaviour.ENUM, ", ".join(choices) + more
    if len(column.numbers) == seen:
        ordered = sorted(cells, key=lambda cell: number_in(cell.value) or 0)
        low, high = (quoter.value(ordered[end].spot) for end in (0, -1))
        return Behaviour.VARIES, f"{len(cells)} values, {low} to {high}"
    return Behaviour.VARIES, f"{counted(len(cells), 'value')}, e.g. {literal(quoter.value(cells[0].spot), 40)}"


def _randomness(column: Column) -> str:
    texts = [str(cell.value) for cell in column.scalars]
    lengths = sorted(map(len, texts))
    span = " to ".join(dict.fromkeys(map(str, (lengths[0], lengths[-1]))))
    if UUID.fullmatch(texts[0]):
        looks = "UUID"
    elif jwt_claims(texts[0]) is not None:
        looks = "JWT"
    elif column.mostly(lambda value: str(value).isdecimal()):
        looks = f"{span} digits"
    elif column.mostly(lambda value: _HEX.fullmatch(str(value))):
        looks = f"{span} hex digits"
    else:
        looks = f"{span} characters"
    return f"{looks}, {counted(len(texts), 'value')}"
