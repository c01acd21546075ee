"""A user's project, whose tests run with the plugin in a pytest process of their own."""

import json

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
    if "REVERSED" in os.environ:
        items.reverse()

def pytest_runtest_logreport(report):
    if report.failed:
        with open("failures.jsonl", "a", encoding="utf-8") as log:
            print(json.dumps([report.head_line, f"{report.when}: {report.longreprtext} {report.sections}"]), file=log)
"""


class Project:
    def __init__(self, pytester, origin):
        self._pytester = pytester
        self._prelude = PRELUDE.format(origin.http, origin.https, TOKEN, PASSWORD)
        self.folder = pytester.mkdir("app")
        pytester.makeconftest(CONFTEST)

    def write(self, source, name="test_app.py"):
        file = self.folder / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(self._prelude + source, encoding="utf-8")

    def run(self, *arguments):
        """Return the report of each test that failed, by its name."""
        log = self._pytester.path / "failures.jsonl"
        log.write_bytes(b"")
        # An inline run would unload the modules that it imported, from under the tests that follow.
        result = self._pytester.runpytest_subprocess("-W", "error", "--strict-markers", *arguments)
        assert result.parseoutcomes()["passed"]
        return dict(map(json.loads, log.read_text(encoding="utf-8").splitlines()))
