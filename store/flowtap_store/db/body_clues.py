"""Reading what the responses of routes show, for finding the names among them."""

from collections.abc import Sequence

from sqlalchemy import select

from flowtap_store.db.database import Database
from flowtap_store.db.loading import load_flows
from flowtap_store.db.routes import Member
from flowtap_store.db.tables import FLOW
from flowtap_store.protocols.path_names import LARGEST_BODY, BodyClues, Route, clues_in
from flowtap_store.protocols.resource_class import ResourceClass
from flowtap_store.units import KB, MB

_MOST_CACHED_BYTES = 4 * MB
"""Counted by the bodies, since a shape grows with its body."""


class StoredClues:
    """Reads one response of each route, and remembers it for the next judging."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_flow: dict[int, BodyClues] = {}
        self._cached_bytes = 0

    def read(self, members: dict[Route, list[Member]], routes: Sequence[Route]) -> dict[Route, BodyClues]:
        """Return the clues of each route. A body that can have no fields, or is still arriving, gives none."""
        if self._cached_bytes > _MOST_CACHED_BYTES:
            self.forget()
        examples = {}
        for route in routes:
            member = members[route][0]
            if route.succeeded and member.bucket.resource_class == ResourceClass.API and not member.bucket.pending:
                examples[route] = member.example
        unread = set(examples.values()) - self._by_flow.keys()
        if unread:
            self._load(unread)
        return {route: self._by_flow.get(examples.get(route, 0), BodyClues()) for route in routes}

    def forget(self) -> None:
        self._by_flow.clear()
        self._cached_bytes = 0

    def _load(self, flow_ids: set[int]) -> None:
        light = select(FLOW.c.id).where(FLOW.c.id.in_(flow_ids), FLOW.c.weight <= LARGEST_BODY)
        with self._database.read() as connection:
            flows = load_flows(connection, connection.execute(light).scalars().all(), max_frames=0)
        for flow in flows:
            clues = clues_in(flow)
            self._by_flow[flow.id] = clues
            self._cached_bytes += KB
            if flow.response and clues.shape:
                self._cached_bytes += len(flow.response.content.data)
