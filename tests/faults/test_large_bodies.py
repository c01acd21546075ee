"""Large and long-lived bodies through a real tap."""

import random
from concurrent.futures import ThreadPoolExecutor

from flowtap_store.db.updates import INTERRUPTED
from flowtap_store.units import MB
from tests.support.processes import eventually


def test_parallel_transfers_far_beyond_the_queue_lose_nothing_under_a_lock(api, start_tap, origin):
    bodies = [random.Random(number).randbytes(3 * MB) for number in range(8)]
    origin.routes["/mirror"] = lambda handler: handler.reply(handler.body[::-1])
    tap = start_tap(env={"FLOWTAP_MAX_QUEUE": "4MB"})

    def transfer(number):
        with tap.client() as client:
            return client.post(f"{origin.http}/mirror?n={number}", content=bodies[number]).content

    eventually(api.captures)
    with api.store.database.write(), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(transfer, range(8))) == [body[::-1] for body in bodies]

    eventually(lambda: api.count("-is:pending") == 8)
    for flow in api.iter_flows():
        body = bodies[int(flow["request.query.n"])]
        assert (flow.request.body.data == body, flow.response.body.data == body[::-1]) == (True, True)


def test_a_stream_stores_each_byte_once_and_stays_readable_after_a_kill(api, start_tap, origin):
    question = random.Random(1).randbytes(100_000)
    first = random.Random(2).randbytes(300_000).hex()

    def events(handler):
        handler.begin(200, [("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked")])
        handler.chunk(f"data: x{first}\n\n".encode())
        origin.release.wait(60)
        handler.chunk(b"data: second\n\n")
        handler.rfile.read(1)

    def chunks():
        with api.store.database.read() as connection:
            return set(connection.exec_driver_sql("SELECT side, position, length(data) FROM chunk").all())

    origin.routes["/stream"] = events
    tap = start_tap()
    with tap.client() as client, client.stream("POST", f"{origin.http}/stream", content=question) as stream:
        received = stream.iter_raw()
        size = 0
        while size < len(first) + 9:
            size += len(next(received))
        eventually(lambda: any(flow.response.body.size == size for flow in api.flows("status:200")))
        before = chunks()
        origin.release.set()
        eventually(lambda: api.count("message:second"))
        tap.process.kill()
        tap.process.wait()

    [(side, position, stored_size)] = chunks() - before
    assert (side, position, stored_size < 100) == ("response", size, True)
    [flow] = api.flows()
    assert (flow.error, flow.truncated, flow.request.body.data) == (INTERRUPTED, False, question)
    assert flow["messages[*].data"] == [f"x{first}", "second"]
    assert flow.messages[0].time < flow.messages[1].time
