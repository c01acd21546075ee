"""The walks that are written for speed give what the plain way gives, on seeded random values."""

import random
from collections import defaultdict
from decimal import Decimal

import pytest

from flowtap.analysis.evidence.fields import read_fields
from flowtap.analysis.measures import Numbers
from flowtap.analysis.problems import type_changes
from flowtap.analysis.selection import FieldReader
from flowtap_store.model.diff import ABSENT
from flowtap_store.model.field_path import Wildcard, parse_pattern, values_at
from flowtap_store.model.json_values import leaves, walk
from flowtap_store.secrets.masking import NoMask
from tests.support.flows import make_flow

SCALARS = [None, True, 0, 7, 2.5, "", "7", "tea"]
TYPE_NAMES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def random_value(chance, depth, names=("a", "b", "c")):
    kind = chance.choice(["scalar", "list", "object", "object"])
    if kind == "scalar" or not depth:
        return chance.choice(SCALARS)
    if kind == "list":
        return [random_value(chance, depth - 1, names) for _ in range(chance.randrange(4))]
    return {name: random_value(chance, depth - 1, names) for name in names if chance.random() < 0.7}


def random_bodies(names=("a", "b", "c")):
    chance = random.Random(1)
    return [{"items": [random_value(chance, 3, names) for _ in range(chance.randrange(5))]} for _ in range(200)]


def field_of(path):
    return tuple(Wildcard.EACH_ITEM if isinstance(step, int) else step for step in path)


def flattened(value):
    if isinstance(value, list):
        return [inner for item in value for inner in flattened(item)]
    return [value]


def test_leaves_are_the_values_without_children():
    for body in [*random_bodies(), 7, [], {}]:
        expected = [(path, value) for path, value in walk(body) if not (value and isinstance(value, dict | list))]
        assert list(leaves(body)) == expected


def test_fields_hold_every_value_in_order():
    for body in random_bodies():
        expected = defaultdict(list)
        for path, value in walk(body, ("response", "body")):
            expected[field_of(path)].append((path, value))
        assert read_fields({("response", "body"): body}, most_items=10) == (expected, False)


def test_the_types_of_fields_are_those_of_their_values():
    tree = type_changes._FieldTree()
    for body in random_bodies(names=("a", "b", "value", "1234", "5678")):
        found = defaultdict(set)
        for path, value in walk(body, ("response", "body")):
            if value is not None and "value" not in path:
                field = tuple(Wildcard.ANY_NAME if step in ("1234", "5678") else step for step in field_of(path))
                found[field].add(TYPE_NAMES[type(value)])
        expected = {}
        for field, names in found.items():
            if len(names) == 1:
                [expected[field]] = names
            elif names == {"number", "string"}:
                expected[field] = "both number and string"
            else:
                expected[field] = "mixed"
        assert {field.path: name for field, name in tree.types_in(body).items()} == expected


def test_only_so_many_fields_are_followed(monkeypatch):
    monkeypatch.setattr(type_changes, "MOST_FIELDS", 3)
    types = type_changes._FieldTree().types_in({"a": 1, "b": 2, "c": 3})
    assert [field.path[-1] for field in types] == ["body", "a", "b"]


@pytest.mark.parametrize("rest", ["a", "a.b", "a[0]", "a.*"])
def test_the_items_of_a_list_are_read_as_each_would_be(api, rest):
    field = f"response.body.items[*].{rest}"
    reader = FieldReader([], [field])
    for body in random_bodies():
        expected = []
        for item in flattened(body["items"]) or [ABSENT]:
            expected += flattened(values_at(item, parse_pattern(rest), missing=ABSENT)) or [ABSENT]
        flow = make_flow(reply=body)
        assert reader.of_items(flow, NoMask(api.store.vault, flow)) == [{field: expected}]


def test_whole_numbers_and_decimals_add_up_exactly():
    chance = random.Random(1)
    for _ in range(100):
        flows = [chance.choices([3, -8, 2**70, 0.1, "0.25", "12"], k=chance.randint(1, 3)) for _ in range(3)]
        total = Numbers()
        for flow_id, values in enumerate(flows):
            total.merge(Numbers.of(values, flow_id))
        exact = [Decimal(str(value)) for values in flows for value in values]
        measure = total.result()
        found = [Decimal(repr(number)) for number in (measure.sum, measure.min, measure.max)]
        assert found == [sum(exact), min(exact), max(exact)]
