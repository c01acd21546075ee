"""A recording that a tap is to answer from."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from flowtap.analysis.read_context import ReadContext
from flowtap.formats.reading import read_flows
from flowtap_addon.rules.matching.matcher import Matcher
from flowtap_store.db.store import Store
from flowtap_store.model.flow import Flow
from flowtap_store.secrets.discovery import carried_secrets, issued_secrets
from flowtap_store.secrets.values import looks_generated
from flowtap_store.settings import settings


@contextmanager
def open_playback(
    file: Path, db: str | None, *, ignore: Sequence[str], match_body: bool
) -> Iterator[tuple[Matcher, ReadContext]]:
    """Read a recording. The context is for masking the requests that it cannot answer."""
    matcher = Matcher(read_flows(file), ignore=ignore, match_body=match_body)
    with Store(db) as store:
        context = ReadContext(store, masked=settings().secrets != "raw")
        learn_secrets(matcher.flows, context)
        yield matcher, context


def learn_secrets(recording: Iterable[Flow], context: ReadContext) -> None:
    """Have the store mask the secrets of a recording in every flow. It has not seen them otherwise."""
    secrets: set[str] = set()
    for flow in recording:
        secrets.update(carried_secrets(flow), issued_secrets(flow))
    for secret in secrets:
        if looks_generated(secret):
            context.store.vault.widespread.add(secret)
