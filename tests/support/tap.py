"""A real mitmdump that runs the tap."""

import os
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx2

from tests.support.forked_mitmdump import IS_SAFE_TO_FORK, ForkedMitmdump
from tests.support.processes import FLOWTAP, eventually

SCRIPT = Path(__file__).parents[2] / "addon" / "tap.py"
MITMDUMP = shutil.which("mitmdump", path=Path(sys.executable).parent)
FLOWTAP_TAP = [*FLOWTAP, "tap"]


class RunningTap:
    def __init__(self, process, log_file, confdir):
        self.process, self._log_file = process, log_file
        self.ca_file = Path(confdir) / "mitmproxy-ca-cert.pem"
        started = eventually(lambda: process.poll() is not None or re.search(r"flowtap: .*\n", self.log))
        listening = re.search(r"flowtap: listening on \S+:(\d+)", self.log)
        assert started is not True or listening, self.log
        self.port = listening and int(listening[1])
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self._log_file.read_text(encoding="utf-8", errors="replace")

    def trust(self):
        return ssl.create_default_context(cafile=self.ca_file)

    def client(self, **options):
        """An HTTP client that goes through the tap, and trusts its CA alone."""
        return httpx2.Client(**{"proxy": self.url, "verify": self.trust(), "trust_env": False, "timeout": 60} | options)

    def stop(self):
        self.process.terminate()
        return self.process.wait(90)


@contextmanager
def run_tap(*arguments, confdir, origin=None, db=None, command=(MITMDUMP, "-q", "-s", SCRIPT), env=None):
    """Pass `command=FLOWTAP_TAP` for `flowtap tap`. It verifies `origin`'s certificate; the store is FLOWTAP_DB's."""
    options = ["--listen-host", "127.0.0.1", "--listen-port", "0", "--set", f"confdir={confdir}"]
    if origin:
        options += ["--set", f"ssl_verify_upstream_trusted_ca={origin.ca_file}"]
    environment = {**os.environ, **({"FLOWTAP_DB": str(db)} if db else {}), **(env or {})}
    with tempfile.TemporaryDirectory() as folder:
        log_file = Path(folder) / "log"
        log_file.touch()
        process = _start([str(part) for part in (*command, *options, *arguments)], environment, log_file)
        try:
            yield RunningTap(process, log_file, confdir)
        finally:
            process.terminate()
            try:
                process.wait(90)
            finally:
                process.kill()
                process.wait()


def _start(command, environment, log_file):
    in_a_test = "PYTEST_VERSION" in os.environ  # The benchmarks measure the process, so they start it as a user does.
    if command[0] == MITMDUMP and IS_SAFE_TO_FORK and in_a_test:
        return ForkedMitmdump(command, environment, log_file)
    with log_file.open("ab") as log:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)


def ended(traffic, count=1, filter="-method:CONNECT"):
    """Return this test's flows in a shared tap's store, once exactly that many have ended."""
    own = f"since:test -is:pending {filter}"
    eventually(lambda: traffic.count(own) == count)
    return traffic.flows(own)
