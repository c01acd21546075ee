"""A recording that is kept with the tests, and whose flows are whose.

Tests may share a file. Each flow's notes name its owner, so that a test plays back its own flows, and recording it
again replaces only those. These notes are a file format, so we parse them and never change their wording:

    Recorded by test_shop.py::test_pay
    Recorded by fixture test_shop.py::account, run 1f2e3d4c
    In its teardown, after 3 tests
    Used by test_shop.py::test_pay

A fixture has several runs when its tests were recorded apart, with `-k` or xdist. The first flow of a run lists the
tests that were recorded with it. A flow without an owner is foreign, and a file that has one is never written to.
"""

import hashlib
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path

from filelock import FileLock

from flowtap.formats.entries import Ignored, RecordingError, Skipped
from flowtap.formats.exporting import EXPORT_FORMATS, export_flows
from flowtap.formats.reading import open_file, read_recording
from flowtap_store.atomic_files import Access, atomic_file
from flowtap_store.errors import NotFoundError, RefusedError, UsageError
from flowtap_store.model.flow import Flow
from flowtap_store.units import counted

_TEST_NOTE = re.compile(r"Recorded by (?P<test>.+::.+)")
_FIXTURE_NOTE = re.compile(r"Recorded by fixture (?P<name>.+::.+), run (?P<id>[0-9a-f]+)")
_TEARDOWN_NOTE = re.compile(r"In its teardown, after (?P<count>[0-9]{1,12}) tests?")
_USER_NOTE = re.compile(r"Used by (?P<test>.+::.+)")
_FORMATS_BY_SUFFIX = {EXPORT_FORMATS[name].suffix: name for name in ("har", "chlsj", "mitm")}


@dataclass
class FixtureRun:
    """The traffic of one setup and teardown of a fixture."""

    name: str
    id: str
    setup: list[Flow] = field(default_factory=list)
    teardown: list[Flow] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    """Those in this file that were recorded with it."""
    test_count: int = 0
    """How many tests had used the fixture by its teardown, whatever their file."""

    @property
    def flows(self) -> list[Flow]:
        return self.setup + self.teardown

    @cached_property
    def digest(self) -> str:
        """A hash that is the same for two runs with the same requests and responses."""
        digest = hashlib.sha256()
        for flow in self.flows:
            bodies = [side.content.data for side in flow.sides.values()]
            location = flow.response and flow.response.headers.get("location")
            digest.update(ascii((flow.method, flow.url, flow.status, location, bodies)).encode())
        return digest.hexdigest()


@dataclass
class RecordingFile:
    tests: dict[str, list[Flow]] = field(default_factory=dict)
    runs: list[FixtureRun] = field(default_factory=list)
    foreign: list[Flow] = field(default_factory=list)
    other_entries: int = 0
    """Entries that are not HTTP flows, such as the TCP records of a mitmproxy dump."""

    def flows_of_test(self, test: str) -> list[Flow] | None:
        """Return the flows that were recorded for this test, or None if it was not recorded into this file."""
        if test in self.tests:
            return self.tests[test]
        if any(test in run.tests for run in self.runs):
            return []
        return None

    def run_for(self, fixture: str, test: str) -> FixtureRun | None:
        """Return the run of a fixture with which the test was recorded."""
        return next((run for run in self.runs if run.name == fixture and test in run.tests), None)

    def flows_for_new_test(self) -> list[Flow]:
        """Return the flows to play back to a test that has none of its own."""
        return list(chain(self.foreign, *self.tests.values()))

    def flows_for_new_fixture(self, fixture: str) -> list[Flow]:
        """Return the flows to play back to a fixture that was not recorded with the test."""
        runs = [run.flows for run in self.runs if run.name == fixture]
        return list(chain(*runs)) or self.flows_for_new_test()


def recorded_by(flow: Flow) -> str | None:
    """Return the test that a flow was recorded for. None for a fixture's flow and for a foreign one."""
    if _find_note(_FIXTURE_NOTE, flow):
        return None
    note = _find_note(_TEST_NOTE, flow)
    if note is None:
        return None
    return note["test"]


def read_recording_file(path: Path) -> RecordingFile:
    """Read a file for playing back. The result is shared, and must not be changed.

    Raises:
        FlowtapError: The file is missing, or no recording.
    """
    try:
        stat = path.stat()
    except OSError:
        raise NotFoundError(f"There is no recording at {path}. Make it with `pytest --flowtap-record`.") from None
    return _read_cached(path, stat.st_mtime_ns, stat.st_size)


def check_recordable(path: Path) -> None:
    """Check that the plugin may write to this file.

    Raises:
        FlowtapError: The name has no known format, or the file holds anything that the plugin did not record.
    """
    _read_own_file(path)


def save_flows(path: Path, tests: dict[str, list[Flow]], runs: list[FixtureRun]) -> None:
    """Replace what the file has for these tests, and add the fixture runs that they were recorded with.

    Raises:
        FlowtapError: The file cannot be written. It is then as it was.
    """
    lock_name = hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]
    try:
        with FileLock(Path(tempfile.gettempdir()) / f"flowtap-{lock_name}.lock"):  # For xdist's other workers.
            file = _read_own_file(path)
            for test, flows in tests.items():
                file.tests[test] = [replace(flow, notes=(f"Recorded by {test}",)) for flow in flows]
            new_ids = {run.id for run in runs}
            file.runs = [run for run in file.runs if run.id not in new_ids]
            for run in file.runs:
                run.tests = [test for test in run.tests if test not in tests]
            file.runs += runs
            with atomic_file(path, access=Access.KEPT_OR_DEFAULT) as out:
                export_flows(_flows_to_write(file), _FORMATS_BY_SUFFIX[path.suffix.lower()], out)
    except OSError as error:
        raise RefusedError(f"Cannot write the recording {path}: {error.strerror}. Choose another place.") from error


def _read_own_file(path: Path) -> RecordingFile:
    if path.suffix.lower() not in _FORMATS_BY_SUFFIX:
        raise UsageError(f"Cannot record into {path.name}. End the name with one of {', '.join(_FORMATS_BY_SUFFIX)}.")
    if not path.exists() or not path.stat().st_size:
        return RecordingFile()
    file = _read(path)
    foreign_count = len(file.foreign) + file.other_entries
    if foreign_count:
        raise RefusedError(
            f"Cannot record into {path}: it holds {counted(foreign_count, 'flow')} that --flowtap-record did not "
            "record. Name a new file in the marker, or move this one away."
        )
    return file


@lru_cache(maxsize=8)
def _read_cached(path: Path, *_version: int) -> RecordingFile:
    return _read(path)


def _read(path: Path) -> RecordingFile:
    file = RecordingFile()
    with open_file(path) as opened:
        for result in read_recording(opened).results:
            if isinstance(result, Skipped):
                raise RecordingError(str(result))
            if isinstance(result, Ignored):
                file.other_entries += 1
            else:
                _add(result, file)
    return file


def _add(flow: Flow, file: RecordingFile) -> None:
    fixture = _find_note(_FIXTURE_NOTE, flow)
    test = recorded_by(flow)
    if fixture:
        _add_to_run(flow, _run_with_id(fixture["name"], fixture["id"], file))
    elif test:
        file.tests.setdefault(test, []).append(flow)
    else:
        file.foreign.append(flow)


def _run_with_id(name: str, run_id: str, file: RecordingFile) -> FixtureRun:
    for run in reversed(file.runs):
        if run.id == run_id:
            return run
    file.runs.append(FixtureRun(name, run_id))
    return file.runs[-1]


def _add_to_run(flow: Flow, run: FixtureRun) -> None:
    run.tests += [note["test"] for note in map(_USER_NOTE.fullmatch, flow.notes) if note]
    teardown = _find_note(_TEARDOWN_NOTE, flow)
    if teardown:
        run.teardown.append(flow)
        run.test_count = int(teardown["count"])
    else:
        run.setup.append(flow)


def _find_note(pattern: re.Pattern[str], flow: Flow) -> re.Match[str] | None:
    for note in flow.notes:
        found = pattern.fullmatch(note)
        if found:
            return found
    return None


def _flows_to_write(file: RecordingFile) -> Iterator[Flow]:
    """Yield the flows in an order that does not depend on the tests' order. Leave out runs that no test needs."""
    runs = [run for run in file.runs if run.tests]
    for run in sorted(runs, key=lambda run: (run.name, min(run.tests))):
        yield from _with_notes(run)
    for test in sorted(file.tests):
        yield from file.tests[test]


def _with_notes(run: FixtureRun) -> Iterable[Flow]:
    owner = f"Recorded by fixture {run.name}, run {run.id}"
    teardown = f"In its teardown, after {counted(run.test_count, 'test')}"
    flows = [replace(flow, notes=(owner,)) for flow in run.setup]
    flows += [replace(flow, notes=(owner, teardown)) for flow in run.teardown]
    if flows:
        users = [f"Used by {test}" for test in sorted(run.tests)]
        flows[0] = replace(flows[0], notes=(*flows[0].notes, *users))
    return flows
