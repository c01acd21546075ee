from mitmproxy.test import taddons, tutils

from flowtap_addon.other_addons import OtherAddons
from flowtap_addon.streaming import BodyCopy
from flowtap_store.model.snapshots import whole_body


def test_every_chunk_of_a_long_stream_keeps_its_arrival_and_is_taken_once():
    with taddons.context():
        copy = BodyCopy(tutils.tresp(headers=[(b"Content-Type", b"text/event-stream")]), lambda: None, OtherAddons())
        pieces = []
        for _ in range(6):
            for _ in range(10_000):
                copy(b"data: 1234\n\n")
            pieces.append(copy.take(growing=True))
    assert [len(piece.data) for piece in pieces] == [120_000] * 6
    body = whole_body(pieces)
    assert body.data == b"data: 1234\n\n" * 60_000
    assert [size for size, _ in body.arrivals] == list(range(12, 720_001, 12))
