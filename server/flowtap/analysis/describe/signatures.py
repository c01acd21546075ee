"""Which field is the signature? One that has a digest's size, and changes when and only when other fields do.

Only repeated requests can prove the second. Without them a signature and a nonce of its size look alike.
"""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from flowtap.analysis.columns import Column, commonest
from flowtap.analysis.fields import EACH, INSIDE, Field
from flowtap.analysis.shapes import Blob, blob_in, rises
from flowtap_store.units import counted

DIGESTS = {16: "MD5", 20: "SHA-1", 28: "SHA-224", 32: "SHA-256", 48: "SHA-384", 64: "SHA-512"}
_ALSO_USUAL_FOR_IDS = 16
_BARE_UUID = re.compile(r"[0-9a-f]{12}[47][0-9a-f]{3}[89ab][0-9a-f]{15}", re.IGNORECASE)

type _Values = dict[int, Hashable]
"""A field's values, by flow."""


@dataclass(frozen=True)
class Verdict:
    column: Column
    evidence: str
    strength: int
    """0 if its behaviour rules it out. Proof counts for more than size, and a rare size for more than a usual one."""

    @property
    def is_convincing(self) -> bool:
        return self.strength > 1


def digest_in(column: Column) -> Blob | None:
    """A sample of the digest-sized bytes that nearly all its values hold."""
    blobs = [blob for cell in column.scalars[:200] if (blob := blob_in(cell.value))]
    if not blobs or (len(blobs) > 2 and all(_BARE_UUID.fullmatch(blob.text) for blob in blobs)):
        return None
    (alphabet, size), count = commonest([blob[:2] for blob in blobs])
    # A padded counter, or an id that starts with the time, is not random throughout.
    is_spread = len(blobs) < 4 or len({blob.text[:3] for blob in blobs}) > 1
    is_digest = size in DIGESTS and count >= 0.9 * len(column.scalars[:200]) and is_spread
    return next(blob for blob in blobs if blob[:2] == (alphabet, size)) if is_digest else None


def judge_signatures(candidates: list[Column], columns: list[Column]) -> list[Verdict]:
    """The likeliest first. `columns` are all the request's fields."""
    varying = {column.field: _by_flow(column) for column in columns if _varies(column)}
    plain = [column for column in columns if column.field in varying and not _is_bookkeeping(column)]
    payload = [column.field for column in plain if column.field[1] not in ("headers", "cookies")]
    verdicts = [_judge(candidate, varying, payload) for candidate in candidates]
    return sorted(verdicts, key=lambda verdict: -verdict.strength)


def _varies(column: Column) -> bool:
    return bool(column.scalars) and (len(column.scalars) > 1 or len(column.flows) < len(column.started))


def _is_bookkeeping(column: Column) -> bool:
    """A client may well leave these unsigned, or renew them when it retries."""
    is_fresh = column.novelty > 0.5 and (column.is_random or rises(column.numbers))
    return column.clock_offset is not None or (is_fresh and (column.is_random or column.novelty == 1))


def _by_flow(column: Column) -> _Values:
    values: dict[int, list[int]] = defaultdict(list)
    for number, cell in enumerate(column.scalars):
        for flow in cell.flows:
            values[flow].append(number)
    return {flow: tuple(numbers) for flow, numbers in values.items()}


def _distinct(flows: set[int], *fields: _Values) -> int:
    return len({tuple(values.get(flow) for values in fields) for flow in flows})


def _judge(column: Column, varying: dict[Field, _Values], payload: list[Field]) -> Verdict:
    digest, flows, own = digest_in(column), column.flows, _by_flow(column)
    assert digest, "only digest-sized fields are candidates"
    looks = f"{digest.size} bytes in {digest.alphabet} ({DIGESTS[digest.size]} size)"
    by_size = 1 if digest.size == _ALSO_USUAL_FOR_IDS else 2
    others = {field: values for field, values in varying.items() if field != column.field}
    distinct = _distinct(flows, own)
    repeats = len(flows) - distinct

    # It can sign only the fields that never changed without it.
    covered = {field: values for field, values in others.items() if _distinct(flows, own, values) == distinct}
    changing = [field for field in payload if field in others and _distinct(flows, others[field]) > 1]
    missed = [field for field in changing if field not in covered]
    if missed and (len(missed) > len(changing) / 2 or distinct < len(flows) / 2):
        return Verdict(column, f"{looks}, but stays the same while other fields change", 0)
    if _distinct(flows, *covered.values()) < distinct:
        return Verdict(column, f"{looks}, but changes when nothing else does", 0)
    if repeats and not missed and (changing or distinct >= len(flows) / 2):
        proof = f"changes when and only when other fields do ({distinct} values, {counted(repeats, 'repeat')})"
        return Verdict(column, f"{looks}; {proof}", by_size + 2)
    if distinct < len(flows) / 2:
        return Verdict(column, f"{looks}, but is kept for many requests", 0)
    unproven = "changes with most other fields" if repeats else "new in every request; no repeated request proves it"
    return Verdict(column, f"{looks}; {unproven}", by_size)


def may_be_signature(column: Column) -> bool:
    """A request has one signature, not one for each item, and an id in the path names what is asked for."""
    is_placed = EACH not in column.field and column.field[1:3] != ("path", INSIDE)
    return is_placed and (len(column.scalars) > 1 or len(column.flows) == 1) and digest_in(column) is not None
