import jmespath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtap_store.errors import NotFoundError, UsageError
from flowtap_store.model.expression import select
from flowtap_store.model.field_path import format_path, parse_path
from flowtap_store.model.json_values import leaves
from tests.support.flows import make_flow

FLOW = make_flow(
    "https://api.shop.test/cart?page=2&tag=a&tag=b",
    headers={"X-API-Version": "7", "Cookie": "theme=dark"},
    reply={"items": [{"id": 1, "a.b": None}, {"id": 2}], "价格": 5},
    reply_headers=[("Set-Cookie", "a=1"), ("Set-Cookie", "b=2; Path=/")],
)
documents = st.recursive(st.integers(), lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner))


@given(documents)
def test_a_printed_path_reads_back_and_is_jmespath(document):
    view = {"body": document}
    for path, value in leaves(view):
        printed = format_path(path)
        assert parse_path(printed) == path
        assert select(view, printed) == jmespath.search(printed, view) == value


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("request.query.page", "2"),
        ("request.query.tag", ["a", "b"]),
        ("request.headers.X-Api-Version", "7"),
        ('request.headers."x-api-version"', "7"),
        ("request.cookies.theme", "dark"),
        ("response.headers.set-cookie[1]", "b=2; Path=/"),
        ("response.body.items[-1].id", 2),
        ('response.body.items[0]."a.b"', None),
        ("response.body.价格", 5),
        ("response.body.items[*].id", [1, 2]),
        ("request.headers.x-api-version == 'a.b-c' || length(response.body.items)", 2),
    ],
)
def test_paths_select(path, value):
    assert FLOW[path] == value


def test_a_wrong_path_says_what_is_there():
    with pytest.raises(NotFoundError, match=r"response.body has items, \"价格\"\. Did you mean items\?"):
        FLOW["response.body.itmes[0]"]
    with pytest.raises(NotFoundError, match="items is a list of 2"):
        FLOW["response.body.items[2]"]
    with pytest.raises(UsageError, match="not a field path"):
        FLOW["response.body.items[?"]
