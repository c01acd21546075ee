"""The hits of a search under masking. They follow from the masked flow alone, so they cannot spell out a secret.

Raw hits would: `shop,"Bearer a"` matches by its first value, and would name the header only if its token starts with a.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from flowtap_store.codecs.big_json import big_json
from flowtap_store.filter.filter import TermValue
from flowtap_store.filter.masked_flow import MaskedFlow
from flowtap_store.filter.secret_guard import MaskedPattern, candidate_pattern
from flowtap_store.filter.text_hits import HitFinder, TextHit
from flowtap_store.filter.text_search import TextSearch
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text

_MOST_MEMBERS = 5
"""For more, it is quicker to mask a big body whole."""
_IN_EVERY_LABEL = TermValue("secret")


def masked_hits(search: TextSearch, raw: Flow, masked: MaskedFlow) -> Iterator[TextHit]:
    """Yield where a search finds its pattern in a masked flow. The paths and texts are the masked ones."""
    in_members = _hits_in_big_json(search, raw, masked)
    if in_members is not None:
        return iter(in_members)
    flow = masked.flow  # First, so that all its secrets are known.
    return _finder(search, masked).hits(flow)


def _finder(search: TextSearch, masked: MaskedFlow) -> HitFinder:
    pattern = MaskedPattern(search.pattern, masked)
    values = search.pattern.values
    if pattern.names_a_secret:
        values += (_IN_EVERY_LABEL,)
    return HitFinder(replace(search, pattern=candidate_pattern(values)), pattern.occurs_in)


def _hits_in_big_json(search: TextSearch, raw: Flow, masked: MaskedFlow) -> list[TextHit] | None:
    """Return the same hits by masking only some members of big JSON bodies, or None if that cannot tell them all."""
    if not any(big_json(side.content) for side in raw.sides.values()):
        return None
    widened = replace(search, pattern=candidate_pattern(search.pattern.values))
    candidates = list(islice(HitFinder(widened).hits(raw), _MOST_MEMBERS + 1))
    if len(candidates) > _MOST_MEMBERS:
        return None
    hits = []
    for candidate in candidates:
        member = masked.mask.member_of_big_json(candidate.path)
        if member is None:
            return None
        value = as_text(member.value)
        is_in_name = candidate.text is None
        if not _finder(search, masked).occurs(str(candidate.path[-1]) if is_in_name else value):
            return None
        hits.append(TextHit(candidate.path, text=value))
    return hits
