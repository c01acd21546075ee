"""Queries whose filters cannot spell out a secret, and that stay in SQL where the buckets prove that they do not."""

import time
from dataclasses import replace
from itertools import islice
from typing import override

from flowtap_store.db.database import Database
from flowtap_store.db.loading import load_flows
from flowtap_store.db.queries import FlowEntry, Query
from flowtap_store.db.url_parameters import readable_parameter
from flowtap_store.decoders import with_decoders
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import Contains, Filter
from flowtap_store.filter.masked_flow import MaskedFlow
from flowtap_store.filter.secret_guard import Confirmed, SecretGuard, contains
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.flow import Flow
from flowtap_store.model.text import LABEL
from flowtap_store.protocols.endpoints import ID_PLACEHOLDER
from flowtap_store.secrets.masking import Mask
from flowtap_store.secrets.values import GENERATED_LENGTH, is_words
from flowtap_store.secrets.vault import Vault
from flowtap_store.units import MB

FEW_FLOWS = 50
"""So few are each masked. That also finds a secret in a path that only the rest of its own flow gives away."""
_MOST_DOUBTFUL_FLOWS = 500
_MOST_EXAMPLES = 20
_PARAMETER_EXAMPLES = 3
_MOST_WEIGHT = 4 * MB
_CATCH_UP_SECONDS = 0.02
_IN_BUCKETS = {
    attributes.HOST: attributes.HOST,
    attributes.MEDIA_TYPE: attributes.MEDIA_TYPE,
    attributes.PATH: attributes.ENDPOINT,
    attributes.ENDPOINT: attributes.ENDPOINT,
    attributes.URL: attributes.HOST_AND_ENDPOINT,
    attributes.HOST_AND_ENDPOINT: attributes.HOST_AND_ENDPOINT,
}
"""What a bucket knows of each attribute. It has no ids and no query."""
_WHOLE_IN_BUCKETS = (attributes.HOST, attributes.MEDIA_TYPE)


def guarded_query(query: Query, vault: Vault) -> Query:
    """Return the same query, in which a secret matches only by its whole value or its label."""
    guarded = _StoreGuard(query.database, vault).guard(query.filter)
    return Query(query.database, query.filter, query.order, guarded)


class _StoreGuard(SecretGuard):
    def __init__(self, database: Database, vault: Vault) -> None:
        super().__init__(vault)
        self._database = database
        self._next_catch_up = 0.0

    @override
    def _mask(self, flow: Flow) -> MaskedFlow:
        stop_if_cancelled()
        if time.monotonic() > self._next_catch_up:  # A scan also meets the flows that are saved while it runs.
            self._vault.catch_up(lazily=True)
            self._next_catch_up = time.monotonic() + _CATCH_UP_SECONDS
        return super()._mask(flow)

    @override
    def _contains(self, condition: Contains) -> Filter:
        confirmed = super()._contains(condition)
        if condition.attribute not in _IN_BUCKETS or Query(self._database, condition).needs_scan:
            return confirmed
        if condition.attribute not in _WHOLE_IN_BUCKETS:
            ids = self._confirm_now(condition, confirmed, FEW_FLOWS)
            if ids is not None:
                return attributes.ID.one_of(*ids)
        is_readable = self._readable_in_bucket(condition)
        parameter = readable_parameter(self._database, condition)
        if parameter and self._confirms_examples(condition & parameter, confirmed):
            is_readable |= parameter
        ids = self._confirm_now(condition & ~is_readable, confirmed, _MOST_DOUBTFUL_FLOWS)
        if ids is None:
            return Confirmed(condition, (is_readable | confirmed).matches)
        if ids:
            is_readable |= attributes.ID.one_of(*ids)
        return condition & is_readable

    def _confirm_now(self, candidates: Filter, confirmed: Filter, most: int) -> list[int] | None:
        """Return the ids of the candidates that are confirmed, or None if they are too many or too big to mask now."""
        query = Query(self._database, candidates).with_copies()
        expected = None
        if most > FEW_FLOWS:
            expected = 0  # Doubtful flows are rare, so reading all flows in order would not find them sooner.
        entries = list(islice(query.entries(first_page=most + 1, total=expected), most + 1))
        if len(entries) > most:
            return None
        return self._confirm(entries, confirmed)

    def _confirms_examples(self, candidates: Filter, confirmed: Filter) -> bool:
        """Whether the newest candidates are all confirmed. A secret may be a whole URL, or have a `&` in it."""
        query = Query(self._database, candidates)
        entries = list(islice(query.entries(first_page=_PARAMETER_EXAMPLES), _PARAMETER_EXAMPLES))
        ids = self._confirm(entries, confirmed)
        return bool(ids) and ids == [entry.id for entry in entries]

    def _confirm(self, entries: list[FlowEntry], confirmed: Filter) -> list[int] | None:
        """Return the ids of the flows that are confirmed, or None if they are too big to mask now."""
        if not entries:
            return []
        if sum(entry.weight for entry in entries) > _MOST_WEIGHT:
            return None
        with self._database.read() as connection:
            flows = load_flows(connection, [entry.id for entry in entries])
        return [flow.id for flow in with_decoders(flows) if confirmed.matches(flow)]

    def _example(self, host_and_endpoint: str) -> Flow | None:
        """Return a flow of the endpoint, if it is quick to mask. The rest of it may show a secret in its path."""
        query = Query(self._database, attributes.HOST_AND_ENDPOINT.one_of(host_and_endpoint))
        entry = next(query.entries(first_page=1), None)
        if entry is None or entry.weight > _MOST_WEIGHT / _MOST_EXAMPLES:
            return None
        with self._database.read() as connection:
            return next(iter(load_flows(connection, [entry.id])), None)

    def _readable_in_bucket(self, condition: Contains) -> Filter:
        """Match the flows whose host or endpoint has the text where masking leaves it readable."""
        attribute = _IN_BUCKETS[condition.attribute]
        pieces = condition.pieces
        if condition.attribute == attributes.URL:
            pieces = (pieces[0].removeprefix("http://").removeprefix("https://"), *pieces[1:])
        in_bucket = replace(condition, attribute=attribute, pieces=pieces)
        buckets = Query(self._database, in_bucket).buckets().values()
        self._vault.catch_up(lazily=True)
        mask = Mask(self._vault)
        if attribute in _WHOLE_IN_BUCKETS:
            texts = {getattr(bucket, attribute.name) for bucket in buckets}
            hidden = [text for text in texts if not contains(LABEL.sub("\n", mask.text(text)), pieces)]
            if attribute == attributes.MEDIA_TYPE:  # A secret in lower case is not known. Its flow must tell.
                hidden += [text for text in texts if len(text) >= GENERATED_LENGTH and not is_words(text)]
            return in_bucket & ~attribute.one_of(*hidden)
        hidden = []
        endpoints = {(bucket.host, bucket.endpoint) for bucket in buckets}
        for host, endpoint in endpoints:
            if len(endpoints) <= _MOST_EXAMPLES:
                mask = Mask(self._vault, self._example(host + endpoint))
            path = endpoint
            if attribute != condition.attribute:  # The flow's own URL has neither the operation nor `{id}`.
                path = endpoint.partition(" (")[0].replace(ID_PLACEHOLDER, "\ufffc")
            shown = LABEL.sub("\ufffc", mask.url(f"https://{host}{path}")).removeprefix("https://")
            if attribute == attributes.ENDPOINT:
                shown = "/" + shown.partition("/")[2]
            if not contains(shown, pieces):
                hidden.append(host + endpoint)
        return in_bucket & ~attributes.HOST_AND_ENDPOINT.one_of(*hidden)
