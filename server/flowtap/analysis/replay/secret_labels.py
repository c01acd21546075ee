"""Labels in a replay. A secret goes only to an origin that already carried it, and only where it stays masked."""

from dataclasses import replace
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

from flowtap.analysis.read_context import ReadContext
from flowtap_store.db.queries import Order
from flowtap_store.errors import NotFoundError, RefusedError
from flowtap_store.filter import attributes
from flowtap_store.model.edit import Edit
from flowtap_store.model.field_path import value_at
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text, leaves, map_scalars
from flowtap_store.model.text import LABEL
from flowtap_store.secrets.discovery import flow_secrets
from flowtap_store.secrets.known_values import MIN_LENGTH


def resolve_labels(context: ReadContext, flow: Flow, edits: list[Edit]) -> dict[str, str]:
    """Return the secret behind each label in the edits.

    Raises:
        NotFoundError: A label belongs to no secret.
        RefusedError: The flow's origin never carried one of them.
    """
    secrets = {}
    for edit in edits:
        for label in LABEL.findall(edit.text):
            secrets[label] = context.store.vault.resolve(label)
    for label, secret in secrets.items():
        if secret == label:
            raise RefusedError(f"{label} came in with a masked recording, so its value is unknown. Give the value.")
        if not _origin_carried(context, flow, label, secret):
            raise RefusedError(
                f"{label} is not sent to {flow.request.origin}: no flow of that origin carried it. "
                "Use a secret from that origin's own flows."
            )
    return secrets


def with_secrets(edit: Edit, secrets: dict[str, str]) -> Edit:
    """Replace the labels in an edit's value with their secrets."""

    def resolve(value: Any) -> Any:
        if isinstance(value, str) and LABEL.search(value):
            return LABEL.sub(lambda label: secrets[label[0]], value)
        return value

    return replace(edit, value=map_scalars(edit.value, resolve))


def check_still_masked(masked: Flow, edits: list[Edit], secrets: dict[str, str]) -> None:
    """Check that each secret is still masked in the field where an edit put it.

    Otherwise a password that is copied into an ordinary field could be read there, in the preview and in the store.

    Raises:
        UsageError: The masked request shows a secret where an edit put its label.
    """
    for edit in edits:
        for label in LABEL.findall(edit.text):
            # Follow the path only up to the first list, since a removal may have moved its items.
            place = tuple(takewhile(lambda step: isinstance(step, str), edit.path))
            try:
                shown = value_at(masked.view, place)
            except NotFoundError:  # The body has no fields under its new headers.
                shown = value_at(masked.view, place[:2])
            texts = [LABEL.sub("", as_text(value)) for _, value in leaves(shown)]
            if any(secrets[label] in text or secrets[label] in unquote(text) for text in texts):
                raise edit.rejected(f"{label} would no longer be masked there. Put it in a credential's field.")


def _origin_carried(context: ReadContext, flow: Flow, label: str, secret: str) -> bool:
    """Whether any flow of this flow's origin held the secret.

    Mocked flows do not count, because a mock can serve any recorded response under any origin.
    """
    if not flow.mocked and secret in flow_secrets(flow):
        return True
    origin = flow.request.origin
    is_same_host = attributes.HOST.one_of(attributes.HOST.read(flow))
    candidates = is_same_host & ~attributes.MOCKED.is_true() & context.store.parse(label)
    for other in context.store.flows(candidates, Order.NEWEST):
        # Any text may hold a short secret by chance.
        if other.request.origin == origin and (len(secret) >= MIN_LENGTH or secret in flow_secrets(other)):
            return True
    return False
