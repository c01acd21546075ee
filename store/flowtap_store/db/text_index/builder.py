"""The process that builds the index. In a thread, the work would slow down every question, and end with a command."""

import hashlib
import json
import subprocess
import sys
import threading
import time
from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from flowtap_store.db.backends.sqlite_files import side_file
from flowtap_store.private_files import make_private_folder, private_lock
from flowtap_store.settings import data_folder

_SECONDS_BETWEEN_STARTS = 10

if sys.platform == "win32":
    _DETACHED: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
else:
    _DETACHED: dict[str, Any] = {"start_new_session": True}


class IndexBuilder:
    """Starts and stops the builder of one store. `location` is the store's file, or its URL with the password."""

    def __init__(self, location: Path | str) -> None:
        self.outlives_store = False
        """Whether it goes on after the store is closed. Otherwise the caller may then move or delete the file."""
        self._location = location
        self._process: subprocess.Popen[bytes] | None = None
        self._next_start = 0.0
        self._starting = threading.Lock()

    def start(self, damaged: Collection[int] = ()) -> None:
        """Start it, unless one is at work or was started just now. If it cannot start, searches go on scanning."""
        with self._starting, suppress(OSError):
            is_running = self._process is not None and self._process.poll() is None
            if is_running or time.monotonic() < self._next_start:
                return
            self._next_start = time.monotonic() + _SECONDS_BETWEEN_STARTS
            with self.lock(wait=0):  # Its `Timeout` is an OSError.
                pass
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __package__],  # -P: not from the cwd.
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                **_DETACHED,
            )
            # Waiting for it keeps it from lingering as a zombie.
            threading.Thread(target=self._process.wait, name="flowtap-index", daemon=True).start()
            assert self._process.stdin, "it is a pipe"
            with self._process.stdin as pipe:  # Other users could read a password in a command line.
                pipe.write(json.dumps([str(self._location), list(damaged)]).encode())

    def stop(self) -> None:
        """End the process, unless it is to outlive the store. The segments that it has finished stay."""
        if self._process and not self.outlives_store:
            self._process.kill()
            self._process.wait()

    def lock(self, wait: float) -> AbstractContextManager[object]:
        """Return the lock that this machine's one builder holds."""
        if isinstance(self._location, Path):
            path = side_file(self._location, ".index.lock")
        else:
            path = data_folder() / f"index-{hashlib.sha256(self._location.encode()).hexdigest()[:8]}.lock"
            make_private_folder(path.parent)
        return private_lock(path, wait)
