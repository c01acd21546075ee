import pytest

from flowtap_store.http.outbound import for_http1, for_http_client, for_replay
from flowtap_store.model.body import Body
from flowtap_store.model.headers import Headers
from flowtap_store.model.sides import Request


def replayed_over_http1(request):
    prepared, _ = for_replay(request)
    return for_http1(prepared)


both_ways = pytest.mark.parametrize("prepare", [replayed_over_http1, for_http_client])


def post(headers=(), **fields):
    return Request(method="POST", url="https://shop.test/", headers=Headers(headers), **fields)


@both_ways
def test_a_proxys_password_never_goes_to_the_origin(prepare):
    assert prepare(post([("Proxy-Authorization", "Basic eDp5")])).headers.get("proxy-authorization") is None


@both_ways
def test_a_type_that_only_the_recording_states_becomes_a_header(prepare):
    typed = Body(b"{}", content_type="application/json")
    assert prepare(post(body=typed)).headers.get("content-type") == "application/json"
    assert prepare(post([("content-type", "text/plain")], body=typed)).headers.get_all("content-type") == ["text/plain"]
    assert prepare(post(body=Body(b"{}"))).headers.get("content-type") is None


@both_ways
def test_http2s_cookies_are_joined_and_its_pseudo_headers_left_out(prepare):
    headers = prepare(post([(":path", "/"), ("cookie", "a=1"), ("cookie", "b=2")], version="HTTP/3")).headers
    assert headers.without("host") == (("cookie", "a=1; b=2"),)
