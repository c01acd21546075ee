import pytest

from flowtap_store.protocols.endpoints import endpoint_path, path_template
from flowtap_store.protocols.resource_class import resource_class
from tests.support.flows import make_flow


@pytest.mark.parametrize(
    "identifier",
    [
        *("17", "2026-03-01", "3fa9c1d07b52", "123e4567-e89b-12d3-a456-426614174000", "ord_8f3k2j9x", "SKU-1042"),
        *("01ARZ3NDEKTSV4RRFFQ69G5FAV", "dQw4w9WgXcQ", "ada%40shop.test", "A10023"),
    ],
)
def test_ids_in_paths_are_merged(identifier):
    assert path_template(f"/v2/orders/{identifier}/items") == "/v2/orders/{id}/items"


@pytest.mark.parametrize(
    "path",
    ["/oauth2/token", "/1.1/statuses", "/v1beta1/s3", "/shop.Cart/GetShippingAddressById", "/app-config", "/feed"],
)
def test_names_are_not(path):
    assert path_template(path) == path


def test_a_file_keeps_its_extension():
    assert path_template("/images/17.png") == "/images/{id}.png"


@pytest.mark.parametrize("body", [{"operationName": "GetCart", "query": "…"}, {"query": "query GetCart { id }"}])
def test_graphql_operations_are_separate_endpoints(body):
    assert endpoint_path(make_flow("https://shop.test/graphql", "POST", body=body)) == "/graphql (GetCart)"


@pytest.mark.parametrize(
    ("method", "path", "status", "content_type", "expected"),
    [
        ("GET", "/cart", 200, "application/json", "api"),
        ("GET", "/", 200, "text/html; charset=utf-8", "document"),
        ("POST", "/pay", 502, "text/html", "api"),
        ("GET", "/logo", 200, "image/svg+xml", "image"),
        ("GET", "/app.js", 304, "", "script"),
        ("GET", "/a.woff2", 200, "application/octet-stream", "font"),
        ("GET", "/a", 200, "text/css", "style"),
        ("GET", "/a", 200, "video/mp4", "media"),
        ("GET", "/a", 200, "application/zip", "other"),
        ("CONNECT", "", 200, "", "tunnel"),
    ],
)
def test_classes(method, path, status, content_type, expected):
    flow = make_flow(f"https://shop.test{path}", method, status, reply_headers={"Content-Type": content_type})
    assert resource_class(flow) == expected
