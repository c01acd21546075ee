"""The run's one tap, as pytest's process sees it.

It runs in a child process. In a thread it would share the clock that a test freezes, the sockets that a test patches
or forbids, and the log records and warnings that a test asserts on.
"""

import itertools
import json
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from flowtap_addon.environment import proxy_environment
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
        """The lines that were added since the last call."""
        return self._reader.readall().decode(errors="replace").splitlines()

    def close(self) -> None:
        self._writer.close()
        self._reader.close()


class Proxy:
    """The store and the CA live in a private scratch folder, which `close` deletes."""

    def __init__(self) -> None:
        self._scratch = TemporaryDirectory(prefix="flowtap-pytest-", ignore_cleanup_errors=True)
        folder = Path(self._scratch.name)
        self.db = folder / "store.db"
        self.offline_flag = folder / "offline"
        self.stopped_log = StoppedLog(folder / "stopped.log")
        self._log = folder / "tap.log"
        self._serials = itertools.count()
        self._calling = threading.Lock()
        # -P keeps the project's own modules from shadowing the ones that the tap imports.
        command = [sys.executable, "-P", "-W", "ignore", "-m", "flowtap.testing.worker", str(self.db)]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)

    @cached_property
    def port(self) -> int:
        return int(self.call("port"))

    @cached_property
    def ca_file(self) -> Path:
        return Path(self.call("ca_file"))

    @cached_property
    def environment(self) -> dict[str, str]:
        return proxy_environment(self.port, self.ca_file)

    def call(self, method: str, **arguments: Any) -> Any:
        """Run a method of `worker.Worker`, and return its result.

        Raises:
            FlowtapError: The method raised one, or the tap is gone.
        """
        requests, replies = self._process.stdin, self._process.stdout
        assert requests, "the process was given pipes"
        assert replies, "the process was given pipes"
        with self._calling, suppress(OSError):
            serial = next(self._serials)
            requests.write(json.dumps([serial, method, arguments]).encode() + b"\n")
            requests.flush()
            for answered, result, error in map(json.loads, replies):
                if answered != serial:  # That call was interrupted, by a timeout or Ctrl-C.
                    continue
                if error:
                    raise FlowtapError(error)
                return result
        log = self._log.read_text(encoding="utf-8", errors="replace").strip()
        raise FlowtapError(f"The tap behind the traffic fixture has stopped. Its last output:\n{log[-2000:]}")

    def tell(self, method: str, **arguments: Any) -> None:
        """Like `call`, where a tap that has stopped must not keep other code from running. A later call reports it."""
        with suppress(FlowtapError):
            self.call(method, **arguments)

    def close(self) -> None:
        self._process.kill()  # It has nothing to save.
        with suppress(OSError):
            self._process.__exit__(None, None, None)
        self.stopped_log.close()
        self._scratch.cleanup()
