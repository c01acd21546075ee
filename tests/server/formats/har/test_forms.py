import pytest

from flowtap.formats.har.forms import rebuild_form
from flowtap_store.model.body import Body
from flowtap_store.model.content import Content


@pytest.mark.parametrize(
    "content_type",
    [
        "multipart/form-data",
        "multipart/form-data; boundary=",
        "multipart/form-data; BOUNDARY=x",
        'multipart/form-data; boundary="a;b"',
    ],
)
def test_a_rebuilt_form_decodes_to_its_fields(content_type):
    data, rebuilt_type = rebuild_form([{"name": "a", "value": "1"}, {"name": "b", "value": "é"}], content_type, None)
    assert Content(Body(data), rebuilt_type).value == {"a": "1", "b": "é"}


def test_quotes_and_line_breaks_in_names_are_escaped_as_browsers_do():
    data, _ = rebuild_form([{"name": 'a"\r\n', "fileName": '".txt', "value": "1"}], "multipart/form-data", None)
    assert b'name="a%22%0D%0A"; filename="%22.txt"\r\n\r\n1\r\n' in data
