"""Users' own decoders: Python files that make an encrypted or private encoding readable.

- Only the files that the `decoders` setting names are run, and only in a worker process.
- A flow gets a decoder only on reading. The store attaches it then, and the tap's writer never does.
- A decoder runs when a body is first looked at, and sees the flow unmasked. Masking follows.
"""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from flowtap_store.decoders.failures import take_failure_lines
from flowtap_store.errors import UsageError
from flowtap_store.model.content import SideName
from flowtap_store.model.flow import Flow
from flowtap_store.settings import Settings, config_file, settings

if TYPE_CHECKING:
    from flowtap_store.decoders.decoder import Decoder

type _Version = tuple[Path, int, int]
"""A file's path, the time of its last change, and its size."""


class _Configured:
    """The decoders that the settings name. A running server notices changes to the config file and to their files."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read_with: tuple[Settings, _Version] | None = None
        self._paths: list[Path] = []
        self._decoders: dict[_Version, Decoder] = {}

    def current(self) -> list["Decoder"]:
        with self._lock:
            self._read_paths()
            if not self._paths:
                self._decoders = {}
                return []
            from flowtap_store.decoders.decoder import Decoder

            versions = map(_version_of, self._paths)
            self._decoders = {version: self._decoders.get(version) or Decoder(version[0]) for version in versions}
            return list(self._decoders.values())

    def _read_paths(self) -> None:
        file = config_file()
        state = settings(), _version_of(file)
        if state == self._read_with:
            return
        self._read_with = state
        try:
            named = Settings.load().decoders
        except UsageError:  # The file was broken after this process started.
            return
        self._paths = [file.parent / Path(path).expanduser() for path in named]  # Never from the working folder.


def _version_of(path: Path) -> _Version:
    try:
        status = path.stat()
    except OSError:
        return path, 0, 0
    return path, status.st_mtime_ns, status.st_size


configured_decoders = _Configured().current


def with_decoders(flows: Iterable[Flow]) -> Iterator[Flow]:
    """Yield the flows, each with the first decoder whose filter matches it."""
    decoders = configured_decoders()
    for flow in flows:
        decoder = next((decoder for decoder in decoders if decoder.matches(flow)), None)
        if decoder is None:
            yield flow
        else:
            yield with_decoder(flow, decoder)


def with_decoder(flow: Flow, decoder: "Decoder") -> Flow:
    """Return the flow with this decoder for its bodies and frames."""
    request = replace(flow.request, body=decoder.attached_to(flow.request.body, flow, "request"))
    response = flow.response
    if response:
        response = replace(response, body=decoder.attached_to(response.body, flow, "response"))
    frames = []
    for frame in flow.frames:
        side: SideName = "request" if frame.sender == "client" else "response"
        frames.append(replace(frame, body=decoder.attached_to(frame.body, flow, side)))
    return replace(flow, request=request, response=response, frames=tuple(frames))


def decoder_caveats() -> list[str]:
    """Name the decoders that cannot be used, and count the flows on which one failed during this question."""
    broken = [decoder for decoder in configured_decoders() if decoder.problem]
    lines = [f"The decoder {decoder.name} is not used. {decoder.problem}" for decoder in broken]
    return lines + take_failure_lines()
