"""An XML element has one path, whether it occurs once or several times."""

import pytest

from flowtap.render.compare import render_comparison
from flowtap_store.errors import UsageError
from flowtap_store.http.editing import edit_request
from flowtap_store.model.edit import Untyped, read_edits
from tests.support.flows import make_flow


def order(*skus, status=200):
    items = "".join(f"<Item><Sku>{sku}</Sku><Qty>{len(sku)}</Qty></Item>" for sku in skus)
    body = f"<Order>{items}</Order>".encode()
    return make_flow(method="POST", body=body, headers={"Content-Type": "text/xml"}, status=status)


def edited(flow, set=None, remove=()):
    return edit_request(flow.request, read_edits("request", flow.view, set or {}, remove)).body.data.decode()


@pytest.mark.parametrize(
    ("expression", "ids"),
    [
        ("Item[?Sku=='BAD']", [1, 2]),
        ("Item.Sku=='BAD'", [1, 2]),
        ("Item.Sku!='BAD'", [3, 4]),
        ("Item.Qty>2", [1, 2]),
        ("Item[0].Sku=='BAD'", [1]),
        ("Item[1]", [2, 4]),
        ("Item.Price", []),
    ],
)
def test_expressions(api, save, expression, ids):
    save(order("BAD"), order("A", "BAD"), order("A"), order("A", "B"))
    assert [flow.id for flow in api.flows(f"json:request.body.Order.{expression}")] == ids


def test_paths():
    assert order("A")["request.body.Order.Item[*].Sku"] == order("A")["request.body.Order.Item[].Sku"] == ["A"]
    assert order("A")["request.body.Order.Item[0].Sku"] == order("A")["request.body.Order.Item.Sku"] == "A"
    assert order("A", "B")["request.body.Order.Item.Sku"] == ["A", "B"]
    assert order("AB")["length(request.body.Order.Item.Sku)"] == 2


def test_compare_sees_one_field(api, save):
    for sku in "ABCDEF":
        save(order("BAD", status=500), order(sku, "BAD", status=500), order(sku), order(sku, "G"))
    answer = render_comparison(api.compare("status:500", "status:200"))
    assert "request.body.Order.Item.Sku" in answer
    assert "BAD" in answer


def test_edits():
    assert edited(order("A", "B"), {"body.Order.Item[*].Sku": "C"}) == order("C", "C").request.body.data.decode()
    assert edited(order("A"), {"body.Order.Item[*].Sku": "C"}) == order("C").request.body.data.decode()
    assert edited(order("A"), remove=["body.Order.Item[0]"]) == "<Order></Order>"
    assert edited(order("A"), {"body.Order.Item": Untyped('{"Sku":"B"}')}) == "<Order><Item><Sku>B</Sku></Item></Order>"


def test_a_wildcard_edits_each_item_of_json():
    flow = make_flow(method="POST", body={"items": [{"n": 1}, {"n": 2}], "none": []})
    assert edited(flow, {"body.items[*].n": 0}).replace(" ", "") == '{"items":[{"n":0},{"n":0}],"none":[]}'
    with pytest.raises(UsageError, match="stands for no field"):
        edited(flow, {"body.none[*].n": 0})
