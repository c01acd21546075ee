"""Building a filter's terms from values, with no text to quote or parse, and writing terms back as text."""

from flowtap_store.errors import UsageError
from flowtap_store.filter.attributes import in_captures
from flowtap_store.filter.filter import Filter, Term, TermValue
from flowtap_store.filter.keys import BARE_WORD, KEYS
from flowtap_store.filter.name_resolver import NameResolver
from flowtap_store.filter.parser import MAX_LENGTH, MAX_VALUES, quote


def term(key: str | None, *values: str | TermValue, names: NameResolver | None = None, negated: bool = False) -> Term:
    """Return the term `key:value,value`, or a bare word if `key` is None. A string is always literal text.

    Give `names` if a value may be a secret's label, a mark or a capture.

    Raises:
        UsageError: A value is wrong for this key, or the values are too many or too long.
    """
    typed = tuple(TermValue(value) if isinstance(value, str) else value for value in values)
    if len(typed) > MAX_VALUES:
        raise UsageError(f"A filter has at most {MAX_VALUES} values. List fewer.")
    if sum(len(value.text) for value in typed) > MAX_LENGTH:
        raise UsageError(f"A filter has at most {MAX_LENGTH} characters. Search for a part of the value.")
    definition = BARE_WORD if key is None else KEYS[key]
    meaning = definition.build(typed, names or NameResolver())
    if negated:
        meaning = ~meaning
    return Term(key, typed, negated, meaning)


def capture_term(capture_id: int) -> Term:
    """Return the term `capture:ID`, for an id that needs no look-up."""
    return Term("capture", (TermValue(str(capture_id)),), False, in_captures(capture_id))


def filter_text(filter: Filter) -> str:
    """Write a filter as text that parses back to it. It must consist of terms without regexes, joined by `&`."""
    words = []
    for part in filter.conjuncts():
        if not isinstance(part, Term) or any(value.is_regex for value in part.values):
            raise ValueError("Only terms with literal values can be written as text.")
        word = ",".join(quote(value.text) for value in part.values)
        if part.key:
            word = f"{part.key}:{word}"
        if part.is_negated:
            word = f"-{word}"
        words.append(word)
    return " ".join(words)
