import pytest

from flowtap_store.protocols.graphql import Graphql
from tests.support.flows import make_flow


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ({"query": "query Cart($id: ID = 1) { cart(id: $id) { id } }"}, "Cart"),
        ({"query": "fragment F on Cart { id } mutation Pay @traced { pay { ...F } }"}, "Pay"),
        ({"query": "query A { a } query B { b }", "operationName": "B"}, "B"),
        ({"query": "query Cut { cart { i"}, "Cut"),
        ({"query": "# query Old\nquery New { a }"}, "New"),
        ({"query": '{ search(text: "query tea") { id } }'}, None),
        ({"query": "{ subscription status }"}, None),
        ({"query": "query @cached { a }"}, None),
        ({"query": "how to query tea"}, None),
    ],
)
def test_the_name_of_the_operation(call, name):
    assert Graphql().operation(make_flow("https://a.test/graphql", "POST", body=call)) == name
