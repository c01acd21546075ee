"""Recording files that are kept with the tests.

Tests may share a file. Each flow carries a note that names its test, so that a test plays back its own flows, and
recording it again replaces only those.
"""

import hashlib
import io
import tempfile
import uuid
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from filelock import FileLock

from flowtap.formats.exporting import FORMATS, export_flows
from flowtap.formats.reading import read_flows
from flowtap_addon.mocks import was_only_delayed
from flowtap_addon.playback import client_hung_up
from flowtap_store.errors import NotFoundError, RefusedError, UsageError
from flowtap_store.flow import Flow
from flowtap_store.parts import DEFAULT_PORTS, Response
from flowtap_store.secrets.discovery import flow_secrets
from flowtap_store.secrets.masking import Mask
from flowtap_store.secrets.vault import WIDESPREAD_LENGTH, Vault
from flowtap_store.store import Store

_OWNER = "Recorded by "
_FORMATS = {FORMATS[name].suffix: name for name in ("har", "chlsj", "mitm")}


class _NumberingVault(Vault):
    """Numbers its labels. Keyed ones would all change with each recording, and a fixed key invites brute force."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.database, store.flows)
        self._numbers: dict[str, int] = {}

    def label(self, secret: str) -> str:
        return f"<secret:{self._numbers.setdefault(secret, len(self._numbers) + 1):012d}>"


def flows_for(path: Path, test: str) -> list[Flow]:
    """The flows that `test` recorded or, if there are none, all.

    Raises:
        FlowtapError: The file is missing, or no recording.
    """
    try:
        stat = path.stat()
    except OSError:
        raise NotFoundError(f"There is no recording at {path}. Make it with `pytest --flowtap-record`.") from None
    flows = _read_once(path, stat.st_mtime_ns, stat.st_size)
    return [flow for flow in flows if _owner(flow) == test] or flows


def save_flows(path: Path, test: str, store: Store, filter: str) -> int:
    """Make the matching flows, masked, the part of the file that belongs to `test`. Return how many there were.

    Raises:
        FlowtapError: The file cannot be written. It is then as it was.
    """
    if not (format := _FORMATS.get(path.suffix.lower())):
        raise UsageError(f"Cannot record into {path.name}. End the name with one of {', '.join(_FORMATS)}.")
    flows = _masked([flow for flow in store.flows(filter) if _is_from_origin(flow)], store)
    own = [replace(_as_the_client_saw_it(flow), notes=(_OWNER + test,)) for flow in flows]
    name = hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]
    try:
        with FileLock(Path(tempfile.gettempdir()) / f"flowtap-{name}.lock"):  # For xdist's other workers.
            earlier = read_flows(path) if path.exists() and path.stat().st_size else ()
            others = [flow for flow in earlier if _owner(flow) not in ("", test)]
            export_flows(sorted(others + own, key=_owner), format, written := io.BytesIO())
            _replace(path, written.getvalue())
    except OSError as error:
        raise RefusedError(f"Cannot write the recording {path}: {error.strerror}. Choose another place.") from error
    return len(own)


@lru_cache(maxsize=8)
def _read_once(path: Path, *_version: int) -> list[Flow]:
    return list(read_flows(path))


def _owner(flow: Flow) -> str:
    return next((note.removeprefix(_OWNER) for note in flow.notes if note.startswith(_OWNER)), "")


def _is_from_origin(flow: Flow) -> bool:
    """The test's mocks will answer again by themselves."""
    is_http = flow.request.scheme in DEFAULT_PORTS and flow.method != "CONNECT"
    return is_http and (was_only_delayed(flow) or not flow.mocked)


def _as_the_client_saw_it(flow: Flow) -> Flow:
    """When the origin fails to answer, mitmproxy does so with a 502, which the flow does not hold."""
    if flow.response or not flow.error or client_hung_up(flow):
        return flow
    return replace(flow, response=Response(status=502, reason="Bad Gateway"), error=None)


def _masked(flows: list[Flow], store: Store) -> list[Flow]:
    """Stricter than an answer's masking: a long secret from any body is masked in the other flows too."""
    vault = _NumberingVault(store)
    vault.catch_up()
    for secret in {secret for flow in flows for secret in flow_secrets(flow) if len(secret) >= WIDESPREAD_LENGTH}:
        vault.widespread.add(secret)
    return [Mask(vault, flow).flow() for flow in flows]


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
