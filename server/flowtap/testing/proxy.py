"""The run's one tap, as pytest's process sees it.

It runs in a child process. In a thread it would share the clock that a test freezes, the sockets that a test patches
or forbids, and the log records and warnings that a test asserts on.
"""

import itertools
import json
import os
import threading
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from flowtap_addon.environment import proxy_environment
from flowtap_addon.launch import TapAddress, TapProcess
from flowtap_store.errors import FlowtapError


class StoppedLog:
    """The requests that a network guard has stopped. It is a file, so that child processes can add to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Both stay open, because a test may replace `open`.
        self._writer = path.open("ab", buffering=0)
        self._reader = path.open("rb", buffering=0)

    def add(self, problem: str) -> None:
        self._writer.write(f"{problem}\n".encode(errors="replace"))

    def take(self) -> list[str]:
        """Return the lines that were added since the last call."""
        return self._reader.readall().decode(errors="replace").splitlines()

    def close(self) -> None:
        self._writer.close()
        self._reader.close()


class Proxy:
    """Starts the tap's process, and calls it. The store and the CA are in a private folder, which `close` deletes."""

    def __init__(self) -> None:
        self._scratch = TemporaryDirectory(prefix="flowtap-pytest-", ignore_cleanup_errors=True)
        folder = Path(self._scratch.name)
        self.db = folder / "store.db"
        self.offline_flag = folder / "offline"
        self.stopped_log = StoppedLog(folder / "stopped.log")
        self._log = folder / "tap.log"
        self._call_ids = itertools.count()
        self._lock = threading.Lock()
        with self._log.open("wb") as log:
            # A recording needs every host. The comma is an empty list, which overrules the config file too.
            variables = {"PYTHONWARNINGS": "ignore", "FLOWTAP_IGNORE_HOSTS": ","}
            self._process = TapProcess("flowtap.testing.worker", [str(self.db)], variables=variables, stderr=log)

    @property
    def port(self) -> int:
        return self._address.port

    @property
    def ca_file(self) -> Path:
        return self._address.ca_file

    @property
    def environment(self) -> dict[str, str]:
        """The variables to set on top of this process's present ones."""
        return proxy_environment(self.port, self.ca_file, os.environ)

    def call(self, method: str, **arguments: Any) -> Any:
        """Run a method of `worker.TapWorker`, and return its result.

        Raises:
            FlowtapError: The method raised one, or the tap is gone.
        """
        with self._lock, suppress(OSError):
            if self._process.address:  # The replies come after it.
                call_id = next(self._call_ids)
                self._process.stdin.write(json.dumps([call_id, method, arguments]).encode() + b"\n")
                self._process.stdin.flush()
                return self._read_reply(call_id)
        raise self._stopped_error()

    def tell(self, method: str, **arguments: Any) -> None:
        """Run a method as `call` does, but raise nothing. If the tap has stopped, a later call reports that."""
        with suppress(FlowtapError):
            self.call(method, **arguments)

    def close(self) -> None:
        self._process.kill()  # It has nothing to save.
        self.stopped_log.close()
        self._scratch.cleanup()

    @cached_property
    def _address(self) -> TapAddress:
        with self._lock:
            address = self._process.address
        if not address:
            raise self._stopped_error()
        return address

    def _read_reply(self, call_id: int) -> Any:
        for line in self._process.stdout:
            answered_id, result, error = json.loads(line)
            if answered_id != call_id:  # That call was interrupted, by a timeout or Ctrl-C.
                continue
            if error:
                raise FlowtapError(error)
            return result
        raise self._stopped_error()

    def _stopped_error(self) -> FlowtapError:
        log = self._log.read_text(encoding="utf-8", errors="replace").strip()
        return FlowtapError(f"The tap behind the traffic fixture has stopped. Its last output:\n{log[-2000:]}")
