"""What the first schema stored still reads whole."""

import hashlib

import msgpack
import zstandard
from sqlalchemy import insert, select, update

from flowtap_store.db.tables import BODY, DETAIL
from tests.support.flows import make_flow


def test_a_pending_stream_that_was_stored_whole_keeps_its_events_and_their_times(api, store, save):
    data, address = b"data: a\n\ndata: b\n\n", b"growing" + hashlib.sha256(b"1 response k").digest()
    stream = {"key": "k", "reply_headers": {"Content-Type": "text/event-stream"}}
    save(make_flow(pending=True, **stream))
    with store.database.write() as connection:
        head = msgpack.unpackb(connection.execute(select(DETAIL.c.head)).scalar_one())
        head["response"]["body"] = {"arrivals": [[9, 1.0], [18, 2.0]]}
        connection.execute(update(DETAIL).values(head=msgpack.packb(head), response_body=address))
        connection.execute(insert(BODY).values(address=address, data=zstandard.compress(data)))
    assert [(event.data, event.time) for event in api.flow(1).messages] == [("a", 1.0), ("b", 2.0)]

    save(make_flow(reply=data + b"data: c\n\n", pending=True, **stream))
    assert api.flow(1)["messages[*].data"] == ["a", "b", "c"]
