"""Learning what only a user's decoder can read: secrets, operations and failures. Saving runs no decoder.

- Flows are read in the order in which they were saved. A memo says how far, so any process can go on with the work.
- A change to the decoders starts it again, also for the flows that the earlier decoders read.
- The secrets of a store that takes no write are learnt all the same, in memory.
"""

import hashlib
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from flowtap_store.db.buckets import DERIVED_VERSION
from flowtap_store.db.decoded_classes import DecodedClass, save_classes
from flowtap_store.db.loading import in_batches, load_flows
from flowtap_store.db.queries import Order, Position, Query
from flowtap_store.db.saving import read_last_change, save_secrets
from flowtap_store.db.upkeep import turn
from flowtap_store.decoders import configured_decoders, with_decoder
from flowtap_store.decoders.failures import failures_set_aside
from flowtap_store.errors import StoreError
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import any_of
from flowtap_store.filter.parser import parse_filter
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.flow import Flow
from flowtap_store.secrets.discovery import Findings
from flowtap_store.secrets.values import looks_generated

if TYPE_CHECKING:
    from flowtap_store.db.store import Store
    from flowtap_store.decoders.decoder import Decoder

_MEMO = "decoded flows"
_LOCK_WAIT_SECONDS = 1
_RETRY_SECONDS = 60
_HIGHEST_ID = 2**63 - 1
_SAME_WHEN_DECODED = (attributes.HOST, attributes.METHOD, attributes.PATH, attributes.URL, attributes.MEDIA_TYPE)


class DecodedFlows:
    """Decodes the flows that are new to the decoders, tells the vault their secrets, and corrects their buckets."""

    def __init__(self, store: "Store") -> None:
        self._database = store.database
        self._memos = store.memos
        self._vault = store.vault
        self._derivation = store.derivation
        self._learning = threading.Lock()
        self.is_behind = False
        """Whether the time ran out before every flow was read."""
        self._version = ""
        self._decoders: list[Decoder] = []
        self._filters: set[str] = set()
        """Those of the present decoders, and of earlier ones whose flows are not all read again yet."""
        self._read_through = 0
        """A change number."""
        self._failed: set[int] = set()
        """The flows to try again. A decoder may have lacked its key, or been paused."""
        self._retry_at = 0.0
        self._unsaved: set[tuple[int, str]] = set()
        """Each is a capture's id and a secret."""
        self._unsaved_classes: dict[int, DecodedClass] = {}
        self._has_news = False

    @property
    def has_unsaved_classes(self) -> bool:
        """Whether some flow's bucket may lack its decoded operation or failure."""
        return bool(self._unsaved_classes)

    def learn(self, seconds: float | None = None) -> None:
        """Read the flows that were not read yet, for up to `seconds`."""
        decoders = [decoder for decoder in configured_decoders() if not decoder.problem]
        if not decoders and not self._memos.read(_MEMO).get("filters"):
            self.is_behind = False
            return
        with turn(self._learning, seconds) as deadline:
            if deadline is None:
                self.is_behind = True
                return
            self._use(decoders)
            self.is_behind = not self._read_new_flows(deadline)
            self._retry_failed(deadline)
            if not self.is_behind:
                self._forget_earlier_decoders()
            self._save()

    def start_again(self) -> None:
        """Forget how far the flows were read. Pruning cannot decode, so it may delete secrets that they still hold."""
        with self._learning:
            if self._memos.read(_MEMO):
                with self._memos.edit(_MEMO) as memo:
                    memo["version"] = ""
            self._version = ""

    def _use(self, decoders: list["Decoder"]) -> None:
        """If the decoders have changed, go on from where the memo says that these have come."""
        is_deriving = self._derivation.count_outdated() > 0  # That work resets buckets, so this must follow it.
        versions = [DERIVED_VERSION, is_deriving, *(decoder.version for decoder in decoders)]
        version = hashlib.sha256(ascii(versions).encode()).hexdigest()
        memo = self._memos.read(_MEMO)
        is_saved = memo.get("version") == version
        if version == self._version and (is_saved or self._has_news):
            return
        self._filters = {*memo.get("filters", ()), *(decoder.filter_text for decoder in decoders)}
        if not is_saved:
            memo = {"read_through": 0, "failed": []}
            self._unsaved_classes.clear()
            self._has_news = True
        # With workers of their own, hanging here does not pause a decoder for the question.
        self._decoders = [decoder.with_own_worker() for decoder in decoders]
        self._read_through = memo["read_through"]
        self._failed = set(memo["failed"])
        self._retry_at = 0
        if not self._failed:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        self._version = version

    def _forget_earlier_decoders(self) -> None:
        filters = {decoder.filter_text for decoder in self._decoders}
        if filters != self._filters:
            self._filters = filters
            self._has_news = True

    def _read_new_flows(self, deadline: float) -> bool:
        """Return whether all of them were read. At least one is, however short the time."""
        with self._database.read() as connection:
            last_change = read_last_change(connection)
        if last_change <= self._read_through:
            return True
        candidates = any_of(map(parse_filter, self._filters)).relaxed_to(_SAME_WHEN_DECODED)
        query = Query(self._database, candidates, Order.CHANGED)
        entries = query.with_copies().entries(Position(self._read_through, _HIGHEST_ID))
        is_out_of_time = False
        for batch in in_batches(entries, lambda entry: entry.weight):
            changes = {entry.id: entry.rank for entry in batch}
            for flow in self._load(list(changes)):
                if is_out_of_time:
                    return False
                self._read(flow)
                self._read_through = changes[flow.id]
                is_out_of_time = time.monotonic() >= deadline
            self._save()
        self._read_through = max(self._read_through, last_change)
        return True

    def _retry_failed(self, deadline: float) -> None:
        if time.monotonic() < self._retry_at:
            return
        for flow_id in sorted(self._failed):
            if time.monotonic() >= deadline:
                break
            flow = next(self._load([flow_id]), None)
            if flow:
                self._read(flow)
            else:  # It was pruned.
                self._failed.discard(flow_id)
        self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _load(self, ids: list[int]) -> Iterator[Flow]:
        with self._database.read() as connection:
            return load_flows(connection, ids)

    def _read(self, flow: Flow) -> None:
        stop_if_cancelled()
        self._has_news = True
        decoder = next((decoder for decoder in self._decoders if decoder.matches(flow)), None)
        if decoder is None:
            self._unsaved_classes[flow.id] = DecodedClass.of(flow)
            return
        deaths = decoder.worker.deaths
        with failures_set_aside() as failures:  # An answer counts only the flows that its own question met.
            decoded = with_decoder(flow, decoder)
            secrets = _decoded_secrets(decoded)
            self._unsaved_classes[flow.id] = DecodedClass.of(decoded)
        for secret in secrets:
            self._vault.learn(secret)
            self._unsaved.add((flow.capture, secret))
        self._failed.discard(flow.id)
        # A flow on which the decoder hangs is not tried again, or every command would wait for it.
        if failures and decoder.worker.deaths == deaths:
            self._failed.add(flow.id)

    def _save(self) -> None:
        """Save what was learnt, and only then how far the flows were read."""
        if not self._has_news or self._database.backend.is_open_read_only:
            return
        with suppress(StoreError):
            self._save_secrets()
            save_classes(self._database, self._unsaved_classes, _LOCK_WAIT_SECONDS)
            self._unsaved_classes.clear()
            with self._memos.edit(_MEMO, _LOCK_WAIT_SECONDS) as memo:
                memo.update(version=self._version, filters=sorted(self._filters))
                memo.update(read_through=self._read_through, failed=sorted(self._failed))
            self._has_news = False

    def _save_secrets(self) -> None:
        if not self._unsaved:
            return
        label_key = self._vault.key
        with self._database.write(_LOCK_WAIT_SECONDS) as connection:
            save_secrets(self._database, connection, label_key, self._unsaved)
        self._unsaved.clear()


def _decoded_secrets(flow: Flow) -> set[str]:
    """Return the generated secrets in the bodies and frames that the flow's decoder read."""
    findings = Findings(flow)
    found: set[str] = set()
    for content in flow.contents.values():
        if content.codec is content.body.codec:
            found |= findings.of_content(content)
    return set(filter(looks_generated, found))
