import pytest

from flowtap_store.protocols.resource_class import resource_class
from tests.support.flows import make_flow


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("text/html, application/xhtml+xml, */*", "document"),
        ("image/avif,image/webp,*/*", "image"),
        ("text/css,*/*;q=0.1", "style"),
        ("application/json, text/plain, */*", "api"),
        ("*/*", "api"),
    ],
)
def test_a_304_without_a_media_type_is_what_its_request_prefers(accept, expected):
    flow = make_flow("https://a.test/things/", status=304, headers={"Accept": accept})
    assert not flow.response.media_type
    assert resource_class(flow) == expected
