"""What a store knows about its secrets: their labels, and those that are masked in every flow."""

import re
import threading
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

from flowtap_store.errors import NotFoundError
from flowtap_store.jobs import is_out_of_time
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.text import LABEL
from flowtap_store.secrets.anchors import anchors_in
from flowtap_store.secrets.discovery import flow_secrets
from flowtap_store.secrets.known_values import KnownValues
from flowtap_store.secrets.labels import digest_prefix, label_of
from flowtap_store.secrets.values import GENERATED_LENGTH, is_location, looks_generated
from flowtap_store.units import counted

WIDESPREAD_LENGTH = GENERATED_LENGTH
"""A shorter secret is masked only in the flows that show it by name or place."""
_QUOTE_OR_LINE_BREAK = re.compile('["\n]|%22|%0[aA]')
_MAX_CACHED_LABELS = 10_000
MANY_SECRETS = 1000
"""More than this are not loaded before a question."""
# Looking up the secrets of a text takes as long as loading this many, and one more for each few characters.
_SECRETS_PER_LOOK_UP = 5
_CHARACTERS_PER_SECRET = 8


class SavedSecret(NamedTuple):
    """A row of the store's secrets."""

    value: str
    change: int
    source: Source | None
    """The source of the capture in which it was found."""


class SecretStorage(Protocol):
    """What the vault needs of the database."""

    def label_key(self) -> bytes:
        """Return the key from which this store's labels are made."""

    def saved_since(self, change: int, through: int | None = None) -> Iterable[SavedSecret]:
        """Return the secrets that were saved after one change, and up to another. The oldest is first."""

    def change_after(self, change: int, count: int) -> int | None:
        """Return the change by which more than `count` further secrets had been saved, or None if there are fewer."""

    def with_anchors(self, anchors: Collection[str]) -> list[SavedSecret]:
        """Return the secrets that have one of these anchors."""

    def without_anchor(self, since_change: int) -> Iterable[SavedSecret]:
        """Return those secrets of `saved_since` that have no anchor."""

    def find(self, digest_prefix: str) -> str | None:
        """Return the saved secret whose digest starts like this."""

    def flows(self) -> Iterable[Flow]:
        """Yield every flow, newest first."""


@dataclass
class _Loading:
    """How far the saved secrets are loaded."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    through: int = 0
    """A change number."""
    is_behind: bool = False
    """Many were left unloaded, so each text must look up its own."""
    without_anchor_through: int = 0
    affordable: int = 0
    """How many secrets could have been loaded in the time that looking up has taken."""


class Vault:
    """Turns secrets into labels and back, and knows the secrets that are masked in every flow."""

    def __init__(self, storage: SecretStorage) -> None:
        self._storage = storage
        self._secrets_by_label: dict[str, str] = {}
        self._loading = _Loading()
        self.widespread = KnownValues()
        """The generated secrets that any flow showed, as of `catch_up` and `look_up_secrets_in`."""
        self.from_mcp = KnownValues()
        """The others that were found in MCP sessions, except plain words such as the user `postgres`."""
        self.with_quotes_or_lines = KnownValues()
        """Those of both that have a double quote or a line break, and so may reach beyond one string of a text."""

    @property
    def is_behind(self) -> bool:
        """Whether many secrets are not loaded, so that each text must look up its own."""
        return self._loading.is_behind

    @cached_property
    def key(self) -> bytes:
        return self._storage.label_key()

    def catch_up(self, *, lazily: bool = False) -> None:
        """Learn the secrets that were saved since the last call.

        With `lazily`, many are not loaded. Masking then reads the store for each text, which an event loop must not do.
        """
        loading = self._loading
        with loading.lock:
            if lazily and (loading.is_behind or self._storage.change_after(loading.through, MANY_SECRETS)):
                loading.is_behind = True
                for secret in self._storage.without_anchor(max(loading.through, loading.without_anchor_through)):
                    self._add(secret)
                    loading.without_anchor_through = secret.change
            else:
                self._load()

    def look_up_secrets_in(self, text: str, *, ascii_only: bool) -> None:
        """Learn those of the secrets that are not loaded which a text may hold.

        As much time goes into loading the rest. So a short answer stays quick, and a long job soon needs no look-ups.
        """
        loading = self._loading
        if not loading.is_behind:
            return
        with loading.lock:
            loading.affordable += _SECRETS_PER_LOOK_UP + len(text) // _CHARACTERS_PER_SECRET
            if loading.affordable > MANY_SECRETS:
                self._load(self._storage.change_after(loading.through, loading.affordable))
                loading.affordable = 0
            if loading.is_behind:
                found = self._storage.with_anchors(anchors_in(text, ascii_only=ascii_only))
                loading.affordable += len(found)
                for secret in found:
                    self._add(secret)

    def _load(self, through: int | None = None) -> None:
        for secret in self._storage.saved_since(self._loading.through, through):
            self._add(secret)
            self._loading.through = secret.change
        if through is None:
            self._loading.is_behind = False

    def _add(self, secret: SavedSecret) -> None:
        if looks_generated(secret.value):
            self._add_to(self.widespread, secret.value)
        elif secret.source == Source.MCP and not secret.value.isalpha() and not _is_path(secret.value):
            self._add_to(self.from_mcp, secret.value)

    def _add_to(self, known: KnownValues, secret: str) -> None:
        known.add(secret)
        if _QUOTE_OR_LINE_BREAK.search(secret):
            self.with_quotes_or_lines.add(secret)

    def learn(self, secret: str) -> None:
        """Mask a generated secret in every flow, whether or not it can be saved."""
        with self._loading.lock:
            self._add_to(self.widespread, secret)

    def label(self, secret: str) -> str:
        """Return the label of a secret, and remember it for `resolve`."""
        label = label_of(self.key, secret)
        if len(self._secrets_by_label) > _MAX_CACHED_LABELS:
            self._secrets_by_label.clear()
        self._secrets_by_label[label] = secret
        return label

    def resolve(self, text: str) -> str:
        """Replace each label in `text` with its secret.

        Raises:
            NotFoundError: A label belongs to no secret in this store, or to none that was found within `time_limit`.
        """
        return LABEL.sub(lambda label: self._look_up(label[0]), text)

    def _look_up(self, label: str) -> str:
        cached = self._secrets_by_label.get(label)
        if cached:
            return cached
        saved = self._storage.find(digest_prefix(label))
        if saved is not None:
            return saved
        # The secrets of most bodies have no row of their own, which keeps saving cheap. So search the flows.
        for searched, flow in enumerate(self._storage.flows()):
            if searched and is_out_of_time():
                raise NotFoundError(
                    f"The time ran out before {label} was found: it is in none of the newest "
                    f"{counted(searched, 'flow')}. Get the flow that shows it, and then ask again."
                )
            secrets = flow_secrets(flow)
            if flow.original:
                secrets |= flow_secrets(flow.original)
            for secret in secrets:
                if label == label_of(self.key, secret):
                    self._secrets_by_label[label] = secret
                    return secret
            if _holds_label(flow, label):
                return label  # It came in with a masked recording, where it is plain text.
        raise NotFoundError(f"No secret in this store has the label {label}. Copy one from a current answer.")


def _is_path(value: str) -> bool:
    return value.startswith("/") and is_location(value)


def _holds_label(flow: Flow, label: str) -> bool:
    inside = label.strip("<>")  # XML has the brackets escaped.
    parts = (*flow.sides.values(), *flow.frames)
    if inside in flow.url or any(inside.encode() in part.body.data for part in parts):
        return True
    return any(inside in value for side in flow.sides.values() for _, value in side.headers)
