"""Snapshots of a flow in flight, and how they add up to the whole flow.

- A snapshot has the flow's whole head, but only the frames and the body bytes that are new since the one before.
- A piece of a body says where it starts (`Body.offset`), and replaces all that was known from there on. So a piece
  that is saved twice does no harm, and one that starts at 0 replaces the body.
- Where a piece was lost, the body is cut. It never has a hole.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, pairwise

from flowtap_store.model.arrivals import ARRIVAL, PackedArrivals, pack_arrivals
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.flow import Flow


def is_in_flight(flow: Flow) -> bool:
    """Whether more snapshots may follow. An MCP call can have its answer while its stream is still open."""
    if flow.pending or flow.request.body.growing:
        return True
    return flow.response is not None and flow.response.body.growing


def earlier_bytes(flow: Flow) -> int:
    """Return how many bytes of its bodies were in earlier snapshots."""
    if flow.response is None:
        return flow.request.body.offset
    return flow.request.body.offset + flow.response.body.offset


def with_bodies(flow: Flow, body_of: Callable[[str, Body], Body]) -> Flow:
    """Return the flow with other bodies. `body_of` gets the name of each side and its present body."""
    request = replace(flow.request, body=body_of("request", flow.request.body))
    response = flow.response
    if response:
        response = replace(response, body=body_of("response", response.body))
    return replace(flow, request=request, response=response)


def head_only(flow: Flow) -> Flow:
    """Return the snapshot that would follow this one if nothing new had arrived."""
    emptied = with_bodies(flow, lambda _, body: replace(body, data=b"", arrivals=(), offset=body.end))
    return replace(emptied, frames=())


def join_snapshots(snapshots: Sequence[Flow]) -> Flow:
    """Make one snapshot of several, which are given oldest first."""
    if len(snapshots) == 1:
        return snapshots[0]

    def joined_body(side: str, _: Body) -> Body:
        return join_pieces([snapshot.sides[side].body for snapshot in snapshots if side in snapshot.sides])

    frames = tuple(chain.from_iterable(snapshot.frames for snapshot in snapshots))
    return replace(with_bodies(snapshots[-1], joined_body), frames=frames)


def whole_body(pieces: Sequence[Body]) -> Body:
    """Make a body of all of its pieces, which are given oldest first."""
    return replace(join_pieces([Body(), *pieces]), growing=False)


def join_pieces(pieces: Sequence[Body]) -> Body:
    """Make one piece of several, which are given oldest first."""
    last = pieces[-1]
    connected = _connected(pieces)
    if connected[0] is last:
        return last

    data = []
    arrivals = []
    for piece, following in pairwise(connected):
        data.append(piece.data[: following.offset - piece.offset])
        count = bisect_right(piece.arrivals, following.offset, key=lambda arrival: arrival[0])
        arrivals.append(pack_arrivals(piece.arrivals)[: count * ARRIVAL.size])
    data.append(connected[-1].data)
    arrivals.append(pack_arrivals(connected[-1].arrivals))
    joined = replace(last, data=b"".join(data), offset=connected[0].offset, arrivals=PackedArrivals(b"".join(arrivals)))

    if connected[-1] is last:
        return joined
    # A piece was lost, so the body ends where that piece began.
    if joined.end == 0:
        return replace(joined, state=BodyState.UNRECORDED, wire_size=last.size)
    return replace(joined, state=BodyState.CUT, wire_size=last.size)


def _connected(pieces: Sequence[Body]) -> list[Body]:
    """Leave out the pieces that a later one replaces, and those that come after a lost one."""
    connected: list[Body] = []
    for piece in pieces:
        while connected and piece.offset <= connected[-1].offset:
            connected.pop()
        if not connected or piece.offset <= connected[-1].end:
            connected.append(piece)
    return connected
