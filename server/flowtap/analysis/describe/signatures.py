"""Which field is the signature? One that looks like a digest, and changes when and only when other fields do.

Only repeated requests can show the second. Without them a signature and a nonce of its size look alike.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from enum import IntEnum

from flowtap.analysis.describe.digests import Digest, digest_in
from flowtap.analysis.evidence.columns import Column
from flowtap.analysis.evidence.fields import URL_PATH
from flowtap.analysis.evidence.shapes import rises
from flowtap_store.jobs import stop_if_cancelled

_MOST_CANDIDATES = 30

type _Values = dict[int, Hashable]
"""A field's values, by flow."""


class Size(IntEnum):
    """The points that a size earns. The more usual it is for ids too, the fewer."""

    UNDER_8_BYTES = 1
    TRUNCATED = 2
    LIKE_AN_ID = 3
    LIKE_A_DIGEST = 6


class Proof(IntEnum):
    """The points that repeats earn. The better an id could explain them, the fewer."""

    NONE = 0
    LIKE_A_NAME = 1
    """It goes with one other field, as an account's id does with the account's name."""
    WEAK = 2
    """It leaves some of the payload out, or is short and only lasts through retries."""
    STRONG = 6


@dataclass(frozen=True)
class Candidate:
    column: Column
    digest: Digest
    proof: Proof
    follows: list[Column]
    """The fields that never changed without it, the payload first."""
    repeats: int
    is_echoed: bool

    @property
    def size(self) -> Size:
        return _size(self.digest)

    @property
    def strength(self) -> tuple[int, bool]:
        """A server has reason to send back an id or a nonce, but not a signature."""
        return self.size + self.proof, not self.is_echoed

    @property
    def is_convincing(self) -> bool:
        return self.size + self.proof >= Size.LIKE_AN_ID + Proof.WEAK and len(self.column.flows) > 2


def find_signatures(columns: list[Column], copied: set[Column], echoed: set[Column]) -> list[Candidate]:
    """The fields whose behaviour allows it, the likeliest first. `columns` are all the request's fields."""
    digests = [(column, digest) for column in columns if column not in copied and (digest := _digest(column))]
    digests.sort(key=lambda pair: -_size(pair[1]))
    varying = {column: _by_flow(column) for column in columns if _varies(column)}
    # In a tie the later field leads, since a signature is made after what it signs.
    judged = (_judge(*pair, varying, is_echoed=pair[0] in echoed) for pair in reversed(digests[:_MOST_CANDIDATES]))
    return sorted(filter(None, judged), key=lambda found: (found.strength, found.digest.size), reverse=True)


def _digest(column: Column) -> Digest | None:
    """A request has one signature, not one for each item, and an id in the path names what is asked for."""
    is_placed = column.is_single and column.field[:2] != URL_PATH
    return digest_in(column) if is_placed and (len(column.scalars) > 1 or len(column.flows) == 1) else None


def _size(digest: Digest) -> Size:
    if digest.is_truncated:
        return Size.UNDER_8_BYTES if digest.size < 8 else Size.TRUNCATED
    return Size.LIKE_AN_ID if digest.size == 16 else Size.LIKE_A_DIGEST


def _judge(column: Column, digest: Digest, varying: dict[Column, _Values], *, is_echoed: bool) -> Candidate | None:
    stop_if_cancelled()
    own = _by_flow(column)
    flows, distinct = set(own), len(column.scalars)
    repeats, is_seldom_new = len(flows) - distinct, distinct < len(flows) / 2
    others = {other: values for other, values in varying.items() if other is not column}
    # It can sign only the fields that never changed without it.
    covered = {other: values for other, values in others.items() if _distinct(flows, own, values) == distinct}
    payload = [other for other, values in others.items() if _is_payload(other) and _distinct(flows, values) > 1]
    missed = [other for other in payload if other not in covered]
    follows = [other for other, values in covered.items() if _distinct(flows, values) > 1]
    is_determined = bool(repeats and follows) and _distinct(flows, *covered.values()) == distinct
    is_like_a_name = is_seldom_new and any(_distinct(flows, covered[other]) == distinct for other in follows)

    def candidate(proof: Proof) -> Candidate:
        return Candidate(column, digest, proof, sorted(follows, key=_is_payload, reverse=True), repeats, is_echoed)

    if len(missed) > len(payload) / 2 or (is_seldom_new and not payload):
        return None
    if is_like_a_name and (missed or digest.is_truncated):
        return None
    if is_determined and (is_seldom_new or not missed):
        if is_like_a_name:
            return candidate(Proof.LIKE_A_NAME)
        is_weak = missed or (digest.is_truncated and not column.recurs)
        return candidate(Proof.WEAK if is_weak else Proof.STRONG)
    if (is_seldom_new and missed) or (digest.is_truncated and repeats) or _size(digest) == Size.UNDER_8_BYTES:
        return None
    # It might sign a nonce. But beside no timestamp, and of an id's size, it is far likelier one itself.
    may_sign_a_nonce = _size(digest) == Size.LIKE_A_DIGEST or any(other.clock_offset is not None for other in others)
    causes = [values for other, values in covered.items() if may_sign_a_nonce or not _is_nonce(other)]
    return candidate(Proof.NONE) if _distinct(flows, *causes) == distinct else None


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
