"""Calling a decoder in its worker process, which is started on demand, and again after a crash."""

import dataclasses
import pickle
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.flow import Flow
from flowtap_store.settings import settings
from flowtap_store.units import format_duration

_DEADLINES_BEFORE_A_PAUSE = 4
"""A decoder that does nothing but hang or crash for this many deadlines is paused, or a search might take hours."""
_PAUSE_SECONDS = 60

type ValueKind = Literal["bytes", "text", "json", "nothing", "missing", "failure"]


class DecoderReply(NamedTuple):
    """What a decoder returned. For a failure, `data` says what the decoder did."""

    kind: ValueKind
    data: bytes


class DecoderWorker:
    """Runs one call at a time. It never raises because of the decoder."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._process: _Process | None = None
        self._seconds_lost = 0.0
        self._paused_until = 0.0
        self._fatal_calls: dict[int, DecoderReply] = {}
        """By their hashes. One answer may read a flow several times, and must not wait for it each time."""
        self.deaths = 0
        """How many calls ended in a hang or a crash, or were not made because they did before."""

    def call(self, action: str, kind: ValueKind, data: bytes, flow: Flow | None, side: str) -> DecoderReply:
        stop_if_cancelled()
        with self._lock:
            key = hash((action, data, flow and flow.key, side))
            if key in self._fatal_calls:
                self.deaths += 1
                return self._fatal_calls[key]
            started = time.monotonic()
            if started < self._paused_until:
                return DecoderReply("failure", b"was paused for a minute, after it kept hanging or crashing")
            try:
                self._process = self._process or _Process(self._path)
                started = time.monotonic()
                reply = self._process.call(action, kind, data, flow, side)
            except (OSError, EOFError, pickle.UnpicklingError):
                self._process = None
                self.deaths += 1
                self._fatal_calls[key] = self._after_exit(time.monotonic() - started)
                return self._fatal_calls[key]
            except BaseException:  # After an interrupt, the next call would read this one's reply.
                self._process = None
                raise
            self._seconds_lost = 0
            return reply

    def _after_exit(self, seconds: float) -> DecoderReply:
        deadline = settings().decoder_seconds
        self._seconds_lost += seconds
        if self._seconds_lost > _DEADLINES_BEFORE_A_PAUSE * max(deadline, 5):
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
        if seconds < deadline:
            return DecoderReply("failure", b"crashed")
        limit = format_duration(deadline * 1000)
        return DecoderReply("failure", f"gave no result in {limit} (FLOWTAP_DECODER_SECONDS)".encode())


class _Process:
    """One worker process. It is ended when this object is dropped."""

    def __init__(self, path: Path) -> None:
        limits = [str(settings().decoder_seconds), str(settings().max_decompressed)]
        self._popen = subprocess.Popen(
            [sys.executable, "-P", "-m", "flowtap_store.decoders.worker", str(path), *limits],  # -P: not from the cwd.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._last_flow: Flow | None = None
        weakref.finalize(self, _end, self._popen)

    def call(self, action: str, kind: ValueKind, data: bytes, flow: Flow | None, side: str) -> DecoderReply:
        assert self._popen.stdin, "it is a pipe"
        assert self._popen.stdout, "it is a pipe"
        new_flow = None
        if flow is not self._last_flow:  # Sending a flow again for each of its frames would take quadratic time.
            new_flow = self._last_flow = flow
        _FlowPickler(self._popen.stdin).dump((action, kind, data, new_flow, side))
        self._popen.stdin.flush()
        return DecoderReply(*pickle.load(self._popen.stdout))


def _end(popen: "subprocess.Popen[bytes]") -> None:
    popen.kill()
    with suppress(OSError), popen:  # Leaving the block closes the pipes, and waits.
        pass


class _FlowPickler(pickle.Pickler):
    """Writes a flow's own values, without what it has cached."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) or not dataclasses.is_dataclass(value):
            return NotImplemented
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}
        fields.pop("message_types", None)  # Protobuf's descriptors cannot be pickled.
        build: Any = type(value)
        return partial(build, **fields), ()
