"""A user's project, whose tests run with the plugin in a pytest process of their own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

from flowtap.formats.exporting import export_flows

TOKEN, PASSWORD = "tok-4f9a1c77e2b04d5f8a31", "correct-horse"
PRELUDE = """
import asyncio, http.client, json, logging, os, socket, subprocess, sys, time, urllib.parse, urllib.request, uuid
import httpx2, pytest
HTTP, HTTPS, TOKEN, PASSWORD = {!r}, {!r}, {!r}, {!r}
BROKEN = "BROKEN" in os.environ
"""
CONFTEST = """
import json, os

def pytest_collection_modifyitems(items):
    places = [place for place, item in enumerate(items) if item.path.parent.name == os.environ.get("REVERSED")]
    for place, item in zip(places, [items[place] for place in reversed(places)]):
        items[place] = item

def pytest_runtest_logreport(report):
    failure = report.failed and f"{report.when}: {report.longreprtext} {report.sections}"
    with open("reports.jsonl", "a", encoding="utf-8") as log:
        print(json.dumps([report.nodeid.partition("/")[0], report.head_line, failure]), file=log)
"""
KEPT_VARIABLES = ("PATH", "SYSTEMROOT", "TEMP", "TMP", "TMPDIR")
HOME_VARIABLES = ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "WIN_PD_OVERRIDE_LOCAL_APPDATA")


@dataclass
class Run:
    failures: dict
    """For each folder whose tests ran, the report of each test that failed, by its name."""
    received: list
    """What reached the origin."""

    @property
    def targets(self):
        return [request.target for request in self.received]


class Project:
    def __init__(self, folder, home, origin, charles_port):
        self.folder = folder
        self.home = home
        self.origin = origin
        self._environment = {name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ}
        self._environment |= dict.fromkeys(HOME_VARIABLES, str(home))
        self._environment |= {"SSL_CERT_FILE": str(origin.ca_file), "CHARLES_PROXY_PORT": str(charles_port)}
        (folder / "conftest.py").write_text(CONFTEST, encoding="utf-8")
        (folder / "pytest.ini").touch()

    def write(self, name, source):
        prelude = PRELUDE.format(self.origin.http, self.origin.https, TOKEN, PASSWORD)
        self._new_file(name).write_text(prelude + source, encoding="utf-8")

    def write_har(self, name, flows):
        with self._new_file(name).open("wb") as file:
            export_flows(flows, "har", file)

    def run(self, *arguments, **variables):
        log = self.folder / "reports.jsonl"
        log.write_bytes(b"")
        self.origin.received.clear()
        command = [sys.executable, "-m", "pytest", "-W", "error", "--strict-markers", "-p", "no:hypothesispytest"]
        result = subprocess.run(
            [*command, *arguments], cwd=self.folder, env=self._environment | variables, capture_output=True
        )
        assert result.returncode in (0, 1), result.stdout + result.stderr
        failures = {}
        for folder, name, failure in map(json.loads, log.read_text(encoding="utf-8").splitlines()):
            failures.setdefault(folder, {})
            if failure:
                failures[folder][name] = failure
        return Run(failures, list(self.origin.received))

    def _new_file(self, name):
        file = self.folder / name
        file.parent.mkdir(exist_ok=True)
        return file
