import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtap_store.errors import UsageError
from flowtap_store.filter.filter import EVERYTHING, TermValue
from flowtap_store.filter.parser import parse_filter
from flowtap_store.filter.terms import filter_text, term
from tests.support.flows import make_flow


@given(st.lists(st.text(min_size=1), min_size=1, max_size=3), st.sampled_from(["host", "body"]), st.booleans())
def test_terms_are_written_as_text_that_parses_back(values, key, negated):
    filter = term(key, *values, negated=negated) & term("id", ">5", "2")
    assert parse_filter(filter_text(filter)) == filter


def test_a_string_is_literal_and_a_regex_must_be_asked_for():
    flow = make_flow(reply='a,b "c" ~d')
    assert term(None, 'a,b "c" ~d').matches(flow)
    assert not term("body", "~a.b").matches(flow)
    assert term("body", TermValue("a.b", is_regex=True)).matches(flow)
    assert not term("body", "a,b", negated=True).matches(flow)


def test_only_terms_have_text():
    assert filter_text(EVERYTHING) == ""
    with pytest.raises(ValueError, match="Only terms"):
        filter_text(term("host", "a") | term("path", "b"))


@pytest.mark.parametrize("values", [["GET"] * 251, ["x" * 20_001]])
def test_the_limits_of_typed_filters_apply(values):
    with pytest.raises(UsageError, match="at most"):
        term("method", *values)
