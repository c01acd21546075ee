import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtap_store.errors import UsageError
from flowtap_store.filter.parser import Term, Value, parse_filter, quote


@pytest.mark.parametrize(
    ("text", "term"),
    [
        ("HOST:a,b", Term("host", (Value("a"), Value("b")))),
        ("-class:image", Term("class", (Value("image"),), negated=True)),
        ('"card declined"', Term(None, (Value("card declined"),))),
        ("body:'a b',c", Term("body", (Value("a b"), Value("c")))),
        (r"path:~^/a\d{1,3}$", Term("path", (Value(r"^/a\d{1,3}$", is_regex=True),))),
        (r'body:~"a \d"', Term("body", (Value(r"a \d", is_regex=True),))),
        (r'body:"~a \d"', Term("body", (Value(r"a \d", is_regex=True),))),
        ('body:"ok":true', Term("body", (Value('"ok":true'),))),
        ("https://a.test/?ids=1,2", Term(None, (Value("https://a.test/?ids=1,2"),))),
        ("<secret:3fa9c1d07b52>", Term(None, (Value("<secret:3fa9c1d07b52>"),))),
        ("it's", Term(None, (Value("it's"),))),
        ("json:contains(a, 'x y')", Term("json", (Value("contains(a, 'x y')"),))),
        ('json:"a > `1`"', Term("json", (Value("a > `1`"),))),
    ],
)
def test_terms(text, term):
    assert parse_filter(f"  {text} last") == [term, Term(None, (Value("last"),))]


@pytest.mark.parametrize(
    ("text", "message"),
    [('body:"open', "not closed"), ("status: 500", "no value"), ("x" * 30_000, "at most"), ("a," * 300, "at most")],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(UsageError, match=message):
        parse_filter(text)


@given(st.text(min_size=1) | st.text("~\"\\', -:a", min_size=1))
def test_any_text_can_be_quoted(text):
    assert parse_filter(f"body:{quote(text)}") == [Term("body", (Value(text),))]


@given(st.text("~\"\\', -:a`[json"))
def test_any_filter_parses_or_is_refused(text):
    try:
        terms = parse_filter(text)
    except UsageError:
        return
    assert all(value.text for term in terms for value in term.values)
