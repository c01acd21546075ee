import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtap_store.model.json_values import JSON_DECODER, same_value, to_json

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda children: st.lists(children) | st.dictionaries(st.text(), children),
    max_leaves=20,
)


@given(VALUES)
def test_plain_values_are_written_as_the_standard_library_writes_them(value):
    assert to_json(value) == json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    assert to_json(value, ascii_only=True) == json.dumps(value, separators=(",", ":"))


@given(st.from_regex(r"-?(0|[1-9][0-9]{0,25})(\.[0-9]{1,25})([eE][+-]?[0-9]{1,2})?", fullmatch=True))
def test_a_number_is_written_as_it_was_sent(number):
    text = f'{{"n":[{number}]}}'
    assert to_json(copy.deepcopy(JSON_DECODER.decode(text))) == text


def test_a_number_is_still_a_float_to_a_program():
    price = JSON_DECODER.decode("19.990")
    assert price == 19.99
    assert price * 2 == 39.98
    assert json.dumps(price) == "19.99"


@pytest.mark.parametrize(
    ("one", "other", "are_same"),
    [
        ("10.50", "10.5", True),
        ("1.0", "1", True),
        ('{"a":1,"b":[2]}', '{"b":[2.0],"a":1}', True),
        ("1.000000000000000001", "1.000000000000000002", False),
        ("[1.000000000000000001]", "[1.0]", False),
        ("true", "1", False),
        ('"1"', "1", False),
        ("[]", "{}", False),
    ],
)
def test_values_are_the_same_only_to_the_last_digit(one, other, are_same):
    assert same_value(JSON_DECODER.decode(one), JSON_DECODER.decode(other)) == are_same
