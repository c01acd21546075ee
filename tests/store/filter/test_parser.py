import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtap_store.errors import FlowtapError, UsageError
from flowtap_store.filter.filter import TermValue
from flowtap_store.filter.parser import parse_filter, quote


def read(text):
    """Each term as its sign and key, and then its values."""
    return [
        (f"{'-' * term.is_negated}{term.key or ''}", *("~" * value.is_regex + value.text for value in term.values))
        for term in parse_filter(text).terms()
    ]


@pytest.mark.parametrize(
    ("text", "term"),
    [
        ("HOST:a,b", ("host", "a", "b")),
        ("-class:image", ("-class", "image")),
        ('"card declined"', ("", "card declined")),
        ("body:'a b',c", ("body", "a b", "c")),
        (r"path:~^/a\d{1,3}$", ("path", r"~^/a\d{1,3}$")),
        (r'body:~"a \d"', ("body", r"~a \d")),
        (r'body:"~a \d"', ("body", r"~a \d")),
        ('body:"ok":true', ("body", '"ok":true')),
        ("https://a.test/?ids=1,2", ("", "https://a.test/?ids=1,2")),
        ("<secret:3fa9c1d07b52>", ("", "<secret:3fa9c1d07b52>")),
        ("it's", ("", "it's")),
        ("json:contains(error, 'x y')", ("json", "contains(error, 'x y')")),
        ('json:"id > `1`"', ("json", "id > `1`")),
        ("json:id  >  1", ("json", "id  >  1")),
        ("1,299.00", ("", "1,299.00")),
        ("body:€1.299,00,$12,345,678", ("body", "€1.299,00", "$12,345,678")),
        ("total=1,29,999", ("", "total=1,29,999")),
        ("4821,4822", ("", "4821", "4822")),
        ("status:404,500", ("status", "404", "500")),
        ("id:1,299", ("id", "1", "299")),
        ("size:>1,500KB", ("size", ">1,500KB")),
        ("POST a.test/orders/{id}", ("endpoint", "POST a.test/orders/{id}")),
        ("-POST /mcp (tools/call add)", ("-endpoint", "POST /mcp (tools/call add)")),
    ],
)
def test_terms(text, term):
    assert read(f"  {text} last") == [term, ("", "last")]


@pytest.mark.parametrize(
    ("text", "message"),
    [('body:"open', "not closed"), ("status: 500", "no value"), ("x" * 30_000, "at most"), ("a," * 300, "at most")],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(UsageError, match=message):
        parse_filter(text)


@given(st.text(min_size=1) | st.text("~\"\\', -:a", min_size=1))
def test_any_text_can_be_quoted(text):
    [term] = parse_filter(f"body:{quote(text)}").terms()
    assert term.values == (TermValue(text),)


@given(st.lists(st.sampled_from([*"~\"\\', -:a`[]{}*1.", "json:", "path:", "id:", "GET ", "glob:"])).map("".join))
def test_any_filter_parses_or_is_refused(text):
    try:
        terms = parse_filter(text).terms()
    except FlowtapError:
        return
    assert all(value.text for term in terms for value in term.values)
