"""Numbers in a filter keep their digits and their commas."""

import pytest

from tests.support.flows import make_flow


@pytest.mark.parametrize(
    ("filter", "ids"),
    [
        ("json:contains(request.body.v,1.000000000000000000001)", [1]),
        ("json:contains(request.body.v,1)", [2]),
        ("json:to_string(request.body.v)=='[1.000000000000000000001]'", [1]),
        ("json:request.body.limit>0.12345678901234567890123", [2]),
        ("url:max=1,299.00", [1]),
        ("path:/price/7,299", []),
        ("url:10.0.0.1,192.168.0.1", [1, 2]),
    ],
)
def test_numbers(api, save, filter, ids):
    headers = {"Content-Type": "application/json"}
    save(
        make_flow(
            url="http://10.0.0.1/price/1,299?max=1,299.00",
            body=b'{"v":[1.000000000000000000001],"limit":"N/A"}',
            headers=headers,
        ),
        make_flow(url="http://192.168.0.1/?max=5,299.00", body=b'{"v":[1.0],"limit":"3"}', headers=headers),
    )
    assert [flow.id for flow in api.flows(filter)] == ids
