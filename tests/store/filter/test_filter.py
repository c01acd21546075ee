import itertools
import operator
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowtap_store.filter import attributes
from flowtap_store.filter.filter import EVERYTHING, NOTHING, Attribute
from flowtap_store.filter.keys import FLAGS, KEYS, FilterKey
from flowtap_store.filter.parser import parse_filter, quote
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from flowtap_store.model.message import Message, MessageKind
from tests.support.flows import make_flow

HOSTS = ["a.test", "A.test:8443", "shop.a.test", "bücher.test", "[::1]:80"]
SEGMENTS = [
    "orders",
    "Orders",
    "17",
    "3fa9c1d07b52",
    "ab%20c",
    "%C3%9Cber",
    "a_b",
    "100%",
    "{id}",
    "x.png",
    "a%0Ab",
    "a!",
]
START = 1_700_000_000
FRAME = Message(sender="client", kind=MessageKind.TEXT, body=Body(b"subscribe"))


def random_flow(pick, **fixed):
    path = "/".join(pick(SEGMENTS) for _ in range(pick([1, 2, 3])))
    chosen = {
        "reply": pick([b"", {"total": "150.00"}, "plain", Body.capped(bytes(50), 10)]),
        "reply_headers": pick([{}, {"Content-Type": "image/png"}, {"Content-Type": "text/event-stream"}]),
        "started": START + pick(range(5)),
        "duration_ms": pick([None, 0, 0.5, 500, 900]),
        "client": pick([None, "127.0.0.1", "10.0.0.1", "Édith"]),
        "pending": pick([False, True]),
        "mocked": pick([False, True]),
        "frames": pick([(), (), (FRAME,)]),
        "rpc": pick([None, "tools/call"]),
        "tool": pick([None, "Add", "Größe"]),
        "parent_key": pick([None, "first", "k" * 100]),
    }
    url = f"https://{pick(HOSTS)}/{path}{pick(['', '?q=tea'])}"
    return make_flow(url, pick(["GET", "post", "PUT"]), pick([None, 101, 200, 404, 503]), **chosen | fixed)


class Flows(list):
    def _repr_pretty_(self, printer, _):
        printer.text("flows")  # Hypothesis would print every one of them for each example.


@pytest.fixture
def flows(store, save):
    """Flows of two captures, among them exchanges that both Charles and the tap saw."""
    pick = random.Random(1).choice
    ids = save(*(random_flow(pick, key=key) for key in ["first", "k" * 100, *map(str, range(80))]))
    charles = store.captures.open(Source.CHARLES, "charles")
    twins = store.save(charles, [random_flow(pick, source=Source.CHARLES) for _ in range(40)])
    store.pair(zip(ids[:20], twins, strict=False))
    return Flows(store.flows())


NEEDLES = st.lists(st.sampled_from([*SEGMENTS, *"*/?. _%", "a", "b", "c", "über", "test"]), min_size=1, max_size=3)
TEXTS = NEEDLES.map("".join).map(quote) | st.sampled_from(["~^a", "~[0-9]$", "~zzz"])
VALUES = {
    **dict.fromkeys(["host", "path", "url", "type"], TEXTS),
    "id": st.sampled_from(["3", ">40", "<=7", "10..90"]),
    "capture": st.sampled_from(["1", "charles", "latest"]),
    "source": st.sampled_from(list(Source)),
    "client": st.sampled_from(["127.0.0.1", "10.0.0.1", "édith", "~^10"]),
    "method": st.sampled_from(["get", "POST", "P"]),
    "endpoint": st.sampled_from(['"GET /orders"', '"PUT a.test/{id}"', '"post /{id}"']),
    "status": st.sampled_from(["200", "5xx", "<200", ">=404"]),
    "class": st.sampled_from(["api", "image"]),
    "duration": st.sampled_from([">0ms", ">=500ms", "<500ms", "0..1ms"]),
    "size": st.sampled_from(["0", ">9", "<=50"]),
    **dict.fromkeys(["since", "until"], st.sampled_from(["2023-11-14T22:13:22Z", "1h"])),
    "is": st.sampled_from(list(FLAGS)),
    "rpc": st.just("Tools/Call"),
    "tool": st.sampled_from(["add", "größe"]),
    "parent": st.sampled_from(["1", "2", "999"]),
    "body": st.sampled_from(["plain", "150"]),
    "json": st.just('"response.body.total>100"'),
}
TERMS = st.one_of(
    st.lists(values, min_size=1, max_size=2).map(lambda chosen, key=key: f"{key}:{','.join(chosen)}")
    for key, values in VALUES.items()
)


TREES = st.recursive(
    TERMS,
    lambda parts: (
        st.tuples(st.sampled_from([operator.and_, operator.or_]), parts, parts)
        | st.tuples(st.just(operator.invert), parts)
    ),
    max_leaves=4,
)


def build(store, recipe):
    """A recipe is a term's text, or an operator and the recipes that it applies to."""
    if isinstance(recipe, str):
        return store.parse(recipe)
    combine, *parts = recipe
    return combine(*(build(store, part) for part in parts))


@settings(max_examples=200)
@given(recipe=TREES)
def test_sql_and_memory_select_the_same_flows(api, store, flows, recipe):
    tree = build(store, recipe)
    in_memory = [flow.id for flow in flows if tree.matches(flow)]
    assert [flow.id for flow in api.flows(tree)] == in_memory
    assert api.count(tree) == api.summarize(tree).total.count == len(in_memory)


def test_sql_and_memory_agree_on_every_pair_of_pieces_of_a_path(api, flows):
    for first, second in itertools.product(["ab", "c", "a", "b", "17", "über", "%"], repeat=2):
        tree = api.parse_filter(f"path:{quote(f'{first}*{second}')}")
        assert api.count(tree) == sum(map(tree.matches, flows)), (first, second)


@given(recipe=TREES)
def test_a_relaxed_filter_keeps_every_match(store, flows, recipe):
    tree = build(store, recipe)
    relaxed = tree.relaxed_to([attributes.HOST, attributes.METHOD, attributes.STARTED])
    assert all(relaxed.matches(flow) for flow in flows if tree.matches(flow))


def test_filters_combine_without_a_store():
    failed, posted = parse_filter("status:5xx"), parse_filter("method:POST")
    flow = make_flow(status=503)
    results = [tree.matches(flow) for tree in (failed & posted, failed | posted, failed & ~posted, EVERYTHING, NOTHING)]
    assert results == [False, True, True, True, False]
    assert failed & posted == parse_filter("status:5xx method:POST")
    with pytest.raises(AttributeError):
        failed.parts = ()


def test_a_new_key_is_one_entry(api, save, monkeypatch):
    reason = Attribute("reason_length", lambda flow: len(flow.response.reason))
    monkeypatch.setitem(KEYS, "reasonless", FilterKey("reasonless", "", lambda values, names: reason.one_of(0)))
    save(make_flow())
    assert (api.count("reasonless:yes"), api.count("-reasonless:yes")) == (1, 0)
