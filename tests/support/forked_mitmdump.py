"""Starting a real mitmdump in a tenth of the time, as a fork of a process that has done its imports.

It has no start-up or shutdown of the interpreter. Tests of those run `flowtap tap`, which is never forked.
"""

import multiprocessing
import multiprocessing.connection
import os
import subprocess
import sys
import threading

IS_SAFE_TO_FORK = sys.platform == "linux"

# Each child imports its parent's main module, which is pytest.
_IMPORTED_ONCE = ["pytest", "mitmproxy.tools.main", "mitmproxy.tools.dump", "flowtap_addon.tap"]
_LOCK = threading.Lock()
"""Starting one process polls the others, and only one thread at a time may read an exit code."""


class ForkedMitmdump:
    """Has the methods of `subprocess.Popen` that tests use."""

    def __init__(self, command, environment, log_file):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_IMPORTED_ONCE)
        self._process = context.Process(target=_run, args=(command, environment, log_file))
        with _LOCK:
            self._process.start()
        self.pid = self._process.pid
        self.terminate = self._process.terminate
        self.kill = self._process.kill

    def poll(self):
        with _LOCK:
            return self._process.exitcode

    def wait(self, timeout=None):
        if not multiprocessing.connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired("mitmdump", timeout)
        return self.poll()


def _run(command, environment, log_file):
    from mitmproxy.tools.main import mitmdump

    os.environ.clear()
    os.environ.update(environment)
    with log_file.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.argv = command
    sys.exit(mitmdump())
