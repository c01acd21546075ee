"""Leaving out the members without a hit changes no hit."""

import json
import random

from flowtap_store.filter import json_hits
from flowtap_store.filter.parser import parse_filter, quote
from flowtap_store.filter.text_hits import HitFinder
from flowtap_store.filter.text_search import text_searches
from tests.support.flows import make_flow

WORDS = ["tea", "Köln", 'say "hi"', "a/b", "two\nlines", "\\u0074ea", "12.50", "null"]


def random_value(chance, depth):
    if depth == 0 or chance.random() < 0.2:
        return chance.choice([*WORDS, 12.5, None, [], {}])
    if chance.random() < 0.5:
        return [random_value(chance, depth - 1) for _ in range(3)]
    return {name: random_value(chance, depth - 1) for name in chance.sample(WORDS, 3)}


def test_the_hits_are_those_of_the_whole_value(monkeypatch):
    chance = random.Random(0)
    flows = [make_flow(reply=json.dumps([random_value(chance, 3)])) for _ in range(15)]
    filters = [*map(quote, WORDS), "12.5", r"~o\sl", "~^tea$"]
    searches = [text_searches(parse_filter(f"body:{filter}"))[0] for filter in filters]
    hits = [list(HitFinder(search).hits(flow)) for search in searches for flow in flows]
    monkeypatch.setattr(json_hits, "_LEVELS_TESTED", 0)
    assert hits == [list(HitFinder(search).hits(flow)) for search in searches for flow in flows]
    assert sum(map(bool, hits)) > 50
