"""A test or a wider fixture, as the tap's process knows it."""

import uuid
from dataclasses import dataclass, field
from pathlib import Path

from flowtap.testing.recording_file import FixtureRun
from flowtap_addon.rules.matching.matcher import Miss
from flowtap_addon.rules.matching.strict import StrictMatcher


@dataclass(eq=False)
class Owner:
    name: str
    id_ranges: list[range] = field(default_factory=list)
    """The ids of its flows: one range for each time that it owned the traffic. The last is empty while that lasts."""
    setup_range_count: int | None = None
    """For a fixture that is set up: how many of the ranges that took."""

    # While playing back.
    matcher: StrictMatcher = field(default_factory=StrictMatcher)
    misses: list[Miss] = field(default_factory=list)
    played_run: FixtureRun | None = None

    # While recording.
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex[:8])
    labels: dict[str, str] = field(default_factory=dict)
    """A fixture's label for each secret. Its tests use the same ones."""
    fixtures: list["Owner"] = field(default_factory=list)
    recorded_tests: list["Owner"] = field(default_factory=list)
    """For a fixture: the tests that were recorded with it."""
    test_count: int = 0

    path: Path | None = None
    """The file that it plays back, or that a test was recorded into."""

    @property
    def has_flows(self) -> bool:
        return any(self.id_ranges)

    @property
    def setup_ranges(self) -> list[range]:
        return self.id_ranges[: self.setup_range_count]

    @property
    def teardown_ranges(self) -> list[range]:
        return self.id_ranges[len(self.setup_ranges) :]

    def flow_id_ranges(self) -> list[tuple[int, int | None]]:
        """Return the first and the last id of each range, while it owns the traffic. The last range has no end."""
        *closed, current = self.id_ranges
        return [*((ids[0], ids[-1]) for ids in closed if ids), (current.start, None)]
