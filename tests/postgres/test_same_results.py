"""The same awkward flows go into both engines, and every answer must be the same."""

import random
from dataclasses import replace

import pytest

import flowtap
from flowtap.analysis.summary import GROUPINGS
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from flowtap_store.model.message import Message, MessageKind
from tests.support.flows import make_flow

TURKISH = "LOCALE_PROVIDER icu ICU_LOCALE 'tr-TR'"
NOISE = random.Random(1).randbytes(100_000).hex()  # It does not compress, so no index could hold it.
FRAME = Message(sender="server", kind=MessageKind.TEXT, body=Body(b"tick\0tock"))
FLOWS = [
    replace(flow, started=4_102_444_800.5 + number // 3)  # In the year 2100, and with ties.
    for number, flow in enumerate(
        [
            make_flow("https://API.Shop.test/Items/1", "OPTIONS", client="IPHONE", duration_ms=3e9),
            make_flow("https://api.shop.test/items/2", "get", 500, client="iphone", duration_ms=None),
            make_flow("https://ıspanak.test/İzmir/ÄÖÜ?q=STRAßE", client="İPHONE", reply={"note": "支付成功"}),
            make_flow("https://zebra.test/%C3%84pfel/100%25_a\\b", reply_headers={"Content-Type": "Text/HTML"}),
            make_flow("https://_a.test/nul\0byte?\udcff", "P\0ST", None, error="nul\0 \udcff", key="k\0\udcff"),
            make_flow(f"https://{NOISE}.test/{NOISE}?{NOISE}", NOISE, key=NOISE, parent_key=NOISE, client=NOISE),
            make_flow("https://a-b.test/", headers={"Cookie": f"session={NOISE}"}, body=b"\0\xff", frames=(FRAME,)),
            make_flow("https://ab.test/", reply=Body.unrecorded(2**40), client="\u212aelvin"),
            make_flow("mcp://Server/tools", "CALL", None, source=Source.MCP, rpc="tools/LIST", tool="Find_Item"),
            make_flow("https://ab.test/", status=None, pending=True),
        ]
    )
]
FILTERS = {
    "method:options": [1],
    "method:GET host:shop": [2],
    "client:iphone": [1, 2],
    "client:İPHONE": [3],
    "host:API.shop": [1, 2],
    "host:ıspanak": [3],
    "host:_": [5],
    "path:/ITEMS": [1, 2],
    "path:äöü": [3],
    "path:äpfel": [4],
    "path:%": [4],
    "url:_a\\b": [4],
    "url:nul\0byte": [5],
    f"url:{NOISE[-900:]}": [6],
    "type:TEXT/html": [4],
    "rpc:tools/list tool:find_item": [9],
    "支付": [3],
    "message:tock": [7],
    "size:>100GB": [8],
    "duration:>800h": [1],
    "status:>=99999999999": [],
    "id:9..999999999999999999": [9, 10],
    "is:error": [2, 5],
    "is:pending since:2099-01-01": [10],
    "parent:6": [6],
}


def filled(location):
    traffic = flowtap.open(location)
    traffic.store.save(traffic.store.captures.open(Source.FILE, "nul\0 İ", details={"path": "\0\udcff"}), FLOWS)
    return traffic


@pytest.fixture(scope="module", params=[TURKISH, "ENCODING SQL_ASCII"])
def engines(request, postgres, tmp_path_factory):
    """SQL_ASCII is what Debian's PostgreSQL has when it is installed without a locale."""
    with (
        filled(tmp_path_factory.mktemp("lite") / "store.db") as lite,
        filled(postgres.url(postgres.create_database(request.param))) as shared,
    ):
        yield lite, shared


def test_flows_come_back_exactly(engines):
    for traffic in engines:
        assert [replace(flow, id=0, capture=0) for flow in traffic.flows()] == FLOWS
        assert [(one.name, one.details) for one in traffic.captures()] == [("nul\ufffd İ", {"path": "\ufffd?"})]


def test_filters_match_the_same_flows(engines):
    for traffic in engines:
        assert {filter: [row.id for row in traffic.rows(filter, sort="oldest")] for filter in FILTERS} == FILTERS
    lite, shared = engines
    for filter in ("client:kelvin", "url:izmir", "host:ISPANAK", "-path:ä", "url:strasse", "host:~^[a-z]+\\.test"):
        assert shared.page(filter) == lite.page(filter)


@pytest.mark.parametrize("sort", ["newest", "oldest", "duration", "size"])
def test_pages_come_in_the_same_order(engines, sort):
    lite, shared = engines
    cursor = None
    for _ in range(5):
        page = shared.page(sort=sort, limit=2, cursor=cursor)
        assert page == lite.page(sort=sort, limit=2, cursor=cursor)
        cursor = page.more
    assert cursor is None


def test_summaries_are_the_same(engines):
    lite, shared = engines
    for by in GROUPINGS:
        assert shared.summarize(by=by) == lite.summarize(by=by)


def test_the_view_sorts_the_same(engines):
    def hosts(traffic):
        with traffic.store.database.read() as connection:
            return connection.exec_driver_sql("SELECT host, id FROM traffic ORDER BY host, id").all()

    lite, shared = engines
    assert hosts(shared) == hosts(lite)
