import json

from hypothesis import given
from hypothesis import strategies as st

from flowtap.render.json_layout import indented_json
from flowtap_store.model.json_values import JSON_DECODER, to_json

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


@given(VALUES)
def test_the_layout_is_that_of_the_json_module(value):
    assert to_json(value, ascii_only=True, spaced=True) == json.dumps(value)
    assert "".join(indented_json(value)) == json.dumps(value, indent=2, ensure_ascii=False)


def test_numbers_keep_their_digits():
    value = JSON_DECODER.decode("[10.50, 0.123456789012345678901]")
    assert to_json(value, ascii_only=True, spaced=True) == "[10.50, 0.123456789012345678901]"
    assert "".join(indented_json(value)) == "[\n  10.50,\n  0.123456789012345678901\n]"
