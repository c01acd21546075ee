"""A checkout, tested offline against a recording of the example shop.

pytest examples/pytest                    plays checkout.har back
pytest examples/pytest --flowtap-record   starts the shop, and records the file again
"""

import time

import httpx2
import pytest

# The shop is recorded on a free port, and every checkout has a new time.
pytestmark = pytest.mark.recording("checkout.har", ignore=["request.host", "request.query.ts"])


@pytest.fixture(scope="module")
def shop(pytestconfig):
    if not pytestconfig.getoption("--flowtap-record"):
        yield "https://api.shop.test"
        return
    from examples.shop.server import running_shop

    with running_shop() as url:
        yield url


def place_order(shop, country):
    """The code under test. It knows nothing of flowtap, and tries again after a 503."""
    with httpx2.Client(base_url=shop) as app:
        session = app.post("/login", json={"email": "ada@shop.test", "password": "correct horse"}).json()
        app.headers["Authorization"] = f"Bearer {session['access_token']}"
        order = {"cart": session["cart"], "shipping": {"address": {"country": {"UK": "GB"}.get(country, country)}}}
        for _ in range(3):
            placed = app.post("/checkout", params={"ts": round(time.time())}, json=order)
            if placed.status_code != 503:
                break
        return placed.raise_for_status().json()


def test_checkout_sends_an_iso_country_code(shop, traffic):
    assert place_order(shop, "UK")["shipping"] == 399

    [call] = traffic.flows("path:checkout method:POST")
    assert call.status == 200
    assert call["request.body.shipping.address.country"] == "GB"


def test_checkout_survives_a_busy_shop(shop, traffic):
    traffic.mock("*/checkout", status=503, times=2)

    assert place_order(shop, "DE")["shipping"] == 599
    assert [call.status for call in traffic.flows("path:checkout")] == [503, 503, 200]
