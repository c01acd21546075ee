import pytest

from flowtap_store.errors import UsageError
from flowtap_store.filter.url_glob import UrlGlob
from flowtap_store.model.sides import Request


@pytest.mark.parametrize(
    ("glob", "url", "matches"),
    [
        ("https://api.shop.test/cart", "https://api.shop.test/cart?page=2", True),
        ("https://api.shop.test/cart", "https://api.shop.test/cart/1", False),
        ("https://api.shop.test/cart", "http://api.shop.test/cart", False),
        ("https://api.shop.test/cart", "https://api.shop.test:8443/cart", False),
        ("HTTPS://API.shop.test:443/Cart*", "https://api.shop.test/cart/1", True),
        ("*://api.shop.test/cart?page=*", "http://api.shop.test/cart?page=2", True),
        ("api.shop.test/cart?page=2", "http://api.shop.test/cart?page=3", False),
        ("api.shop.test", "https://api.shop.test/any/path", True),
        ("api.shop.test", "https://api.shop.test.other.test/", False),
        ("*.shop.test/*", "https://a.b.shop.test/x", True),
        ("*.shop.test/*", "https://other.test/a.shop.test/x", False),
        ("*/cart", "http://127.0.0.1:81/v1/cart", True),
        ("/cart", "http://127.0.0.1:81/cart", True),
        ("/cart", "http://127.0.0.1:81/v1/cart", False),
        ("*.png", "https://cdn.test/a/b.png", True),
        ("127.0.0.1:*/v1/*", "http://127.0.0.1:81/v1/cart", True),
        ("http://[::1]:81/a[0]", "http://[::1]:81/a[0]", True),
        ("*/orders/{id}", "https://a.test/orders/17", True),
        ("*/支付 x", "https://a.test/%E6%94%AF%E4%BB%98%20x", True),
        ("wss://a.test/socket", "https://a.test/socket", True),
        ("*a" * 500 + "b", "https://a.test/" + "a" * 5000, False),
    ],
    ids=lambda value: str(value)[:40],
)
def test_matching(glob, url, matches):
    request, compiled = Request(method="GET", url=url), UrlGlob(glob)
    assert compiled.matches_url(request.scheme, request.host, request.port, request.target) == matches
    assert compiled.covers(request.host, request.port) or not matches


@pytest.mark.parametrize("glob", ["https://api.shop.test/*", "api.shop.test*", "*.shop.test/cart"])
def test_a_glob_that_names_hosts_covers_no_others(glob):
    assert UrlGlob(glob).names_hosts
    assert UrlGlob(glob).covers("api.shop.test", 443)
    assert not UrlGlob(glob).covers("bank.test", 443)


@pytest.mark.parametrize("glob", ["", "https://", "ftp://a.test/*", "a" * 3000], ids=len)
def test_a_glob_that_can_match_nothing_is_refused(glob):
    with pytest.raises(UsageError, match="such as"):
        UrlGlob(glob)
