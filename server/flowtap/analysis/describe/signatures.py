"""Which field is the signature? One that has a digest's size, and changes when and only when other fields do.

Only repeated requests can prove the second. Without them a signature and a nonce of its size look alike.
"""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from flowtap.analysis.evidence.columns import Column, commonest
from flowtap.analysis.evidence.fields import EACH, INSIDE
from flowtap.analysis.evidence.shapes import Blob, blob_in, rises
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
    varying = {column: _by_flow(column) for column in columns if _varies(column)}
    # In a tie the later field leads, since a signature is made after what it signs.
    verdicts = (_judge(candidate, varying) for candidate in reversed(candidates))
    return sorted(verdicts, key=lambda verdict: -verdict.strength)


def _judge(column: Column, varying: dict[Column, _Values]) -> Verdict:
    digest, flows, own = digest_in(column), column.flows, _by_flow(column)
    assert digest, "only digest-sized fields are candidates"
    by_size = 1 if digest.size == _ALSO_USUAL_FOR_IDS else 3
    others = {other: values for other, values in varying.items() if other is not column}
    distinct = _distinct(flows, own)
    repeats, is_seldom_new = len(flows) - distinct, distinct < len(flows) / 2

    def verdict(behaviour: str, strength: int) -> Verdict:
        looks = f"{digest.size} bytes in {digest.alphabet} ({DIGESTS[digest.size]} size)"
        return Verdict(column, f"{looks}; {behaviour}", strength)

    # It can sign only the fields that never changed without it.
    covered = {other: values for other, values in others.items() if _distinct(flows, own, values) == distinct}
    payload = [other for other, values in others.items() if _is_payload(other) and _distinct(flows, values) > 1]
    missed = [other for other in payload if other not in covered]
    if len(missed) > len(payload) / 2 or (is_seldom_new and (missed or not payload)):
        return verdict("stays the same while other fields change", 0)
    if repeats and not missed and _distinct(flows, *covered.values()) == distinct:
        # An account's id also goes with one other field: the account's name.
        proof = 1 if is_seldom_new and len(payload) == 1 else 3
        counts = f"{distinct} values, {counted(repeats, 'repeat')}"
        return verdict(f"changes when and only when other fields do ({counts})", by_size + proof)
    # It might sign a nonce. But beside no timestamp, and of an id's size, it is far likelier one itself.
    needs_no_nonce = by_size == 1 and not any(other.clock_offset is not None for other in others)
    causes = [values for other, values in covered.items() if not (needs_no_nonce and _is_nonce(other))]
    if _distinct(flows, *causes) < distinct:
        return verdict("changes when nothing else does", 0)
    return verdict("changes with most other fields" if repeats else "new each time; no repeat proves it", by_size)


def _is_nonce(column: Column) -> bool:
    return column.is_random and column.novelty > 0.5


def _is_payload(column: Column) -> bool:
    """A client may well leave the rest unsigned, or renew it when it retries."""
    is_counter = column.novelty == 1 and rises(column.numbers)
    is_renewed = column.clock_offset is not None or _is_nonce(column) or is_counter
    return column.field[1] not in ("headers", "cookies") and not is_renewed


def _varies(column: Column) -> bool:
    return bool(column.scalars) and (len(column.scalars) > 1 or len(column.flows) < len(column.started))


def _by_flow(column: Column) -> _Values:
    values: dict[int, list[int]] = defaultdict(list)
    for number, cell in enumerate(column.scalars):
        for flow in cell.flows:
            values[flow].append(number)
    return {flow: tuple(numbers) for flow, numbers in values.items()}


def _distinct(flows: set[int], *fields: _Values) -> int:
    return len({tuple(values.get(flow) for values in fields) for flow in flows})


def may_be_signature(column: Column) -> bool:
    """A request has one signature, not one for each item, and an id in the path names what is asked for."""
    is_placed = EACH not in column.field and column.field[1:3] != ("path", INSIDE)
    return is_placed and (len(column.scalars) > 1 or len(column.flows) == 1) and digest_in(column) is not None
