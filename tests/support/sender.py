"""An app that numbers its requests, and checks that each passes unharmed in both directions."""

import base64
import itertools
import random


class Sender:
    """Threads may share one."""

    def __init__(self, origin):
        self._origin = origin
        self._numbers = itertools.count()
        self._bodies = {}

    @property
    def sent(self):
        return sorted(self._bodies)

    def send(self, tap, count, size=100):
        """The bodies do not compress. `size` is at most 65,536."""
        with tap.client(timeout=20) as app:
            for number in itertools.islice(self._numbers, count):
                body = self._bodies[number] = random.Random(number).randbytes(size)
                answer = app.post(f"{self._origin.http}/echo?n={number}", content=body).raise_for_status()
                assert base64.b64decode(answer.json()["base64"]) == body

    def stored(self, traffic):
        """The numbers of its requests that the store has. Those that claim to be whole are checked."""
        numbers = []
        for flow in traffic.iter_flows("path:/echo"):
            numbers.append(number := int(flow["request.query.n"]))
            if not (flow.truncated or flow.failed or flow.pending):
                assert flow.request.body.data == self._bodies[number]
        return sorted(numbers)
