import pytest

from flowtap.analysis.charles_diff import twin_differences
from flowtap_store.model.flow import Source
from tests.support.flows import make_flow

URL = "https://api.shop.test/cart"


def differences(at_tap, at_charles):
    return twin_differences(
        make_flow(URL, source=Source.TAP, **at_tap), make_flow(URL, source=Source.CHARLES, **at_charles)
    )


def test_headers_that_each_proxy_sets_are_no_difference():
    headers = {"Connection": "close", "Host": "api.shop.test", "Content-Length": "0", ":path": "/cart"}
    assert differences({}, {"headers": headers}) == []
    assert differences({}, {"headers": {"Debug": "1"}}) == ["request.headers.debug: absent at tap, 1 at charles"]


@pytest.mark.parametrize(
    ("at_tap", "at_charles", "line"),
    [
        ({"id": 1, "coupon": None}, {"id": 1}, "response.body.coupon: null at tap, absent at charles"),
        ({"paid": True}, {"paid": 1}, "response.body.paid: true at tap, 1 at charles"),
        ({"id": 1}, {"id": 1, "user": {"a": 1, "b": 2}}, 'response.body.user: absent at tap, {"a":1,"b":2} at charles'),
    ],
)
def test_a_rewritten_body_is_a_difference(at_tap, at_charles, line):
    assert differences({"reply": at_tap}, {"reply": at_charles}) == [line]


def test_a_response_that_one_proxy_never_got_is_listed_from_its_status():
    assert differences({"status": None, "error": "reset"}, {"reply": {"id": 1}}) == [
        "error: reset at tap, absent at charles",
        "response.status: absent at tap, 200 at charles",
        'response.headers."content-type": absent at tap, application/json at charles',
        'response.body: absent at tap, {"id":1} at charles',
    ]
    assert differences({"status": None, "pending": True}, {"reply": {"id": 1}}) == []
