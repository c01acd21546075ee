from dataclasses import replace

import pytest

from flowtap.tui import row_window
from flowtap.tui.row_window import RowWindow
from flowtap_store.filter.filter import EVERYTHING
from flowtap_store.filter.parser import parse_filter
from tests.support.flows import make_flow


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    for name, value in {"PAGE": 6, "_MARGIN": 3, "_MAX_DISTANCE": 9}.items():
        monkeypatch.setattr(row_window, name, value)


def numbered(numbers, **flow):
    """Three flows share each start time, so that only their ids order them."""
    return [make_flow(started=1000 + n // 3, reply="odd" if n % 2 else "even", **flow) for n in numbers]


def ids(window):
    return [row.id for row in window.rows]


def settled(window, place):
    window = window.advanced(place).trimmed(place)
    return settled(window, place) if window.needs_rows(place) else window


def walk(window, step):
    """Hold an arrow key down to the end. Return the ids passed, and the last window."""
    seen, index = [], 0 if step > 0 else len(window.rows) - 1
    while 0 <= index < len(window.rows):
        seen.append(window.rows[index].id)
        place = window.positions[index]
        window = settled(window, place)
        assert len(window.rows) <= 18
        index = window.index(place) + step
    return seen, window


@pytest.mark.parametrize(("filter", "stride"), [("", 1), ("body:even", 2)])
def test_every_match_is_reached_in_both_directions(api, save, filter, stride):
    expected = save(*numbered(range(50)))[::stride]
    upwards, window = walk(RowWindow.at_newest(api, parse_filter(filter)), -1)
    assert (upwards[::-1], window.passed, window.total) == (expected, 0, len(expected))
    downwards, window = walk(window, 1)
    assert (downwards, window.passed + len(window.rows), window.newer) == (expected, len(expected), None)


def test_a_search_that_runs_out_of_time_says_so_and_goes_on(api, save):
    needle, *_ = save(make_flow(started=1, reply="needle"), *numbered(range(8)))
    window = RowWindow.at_newest(api.within(1e-9), parse_filter("needle"))
    assert (ids(window), window.is_counted) == ([], False)
    window = settled(window, None)
    assert (ids(window), window.is_counted, window.total) == ([needle], True, 1)


def test_rows_arrive_change_and_leave(api, save):
    early, late = numbered([0, 9], status=None, pending=True)
    [late_id] = save(late)
    everything, pending = RowWindow.at_newest(api, EVERYTHING), RowWindow.at_newest(api, parse_filter("is:pending"))
    early_id, _ = save(early, replace(late, pending=False, error="reset"))
    assert [(row.id, row.error) for row in everything.advanced(None).rows] == [(early_id, None), (late_id, "reset")]
    assert ids(pending.advanced(None)) == [early_id]


def test_changes_beyond_the_edges_are_counted_once(api, save):
    save(*(flows := numbered(range(30))))
    window = RowWindow.at_oldest(api, EVERYTHING)
    save(replace(flows[-1], duration_ms=5), *numbered([40]))
    advanced = window.advanced(window.positions[0])
    assert (ids(advanced), advanced.total) == (ids(window), 31)


def test_a_flood_keeps_the_selection_or_follows(api, save):
    first = save(*numbered(range(4)))
    window = RowWindow.at_newest(api, EVERYTHING)
    flood = save(*numbered(range(4, 40)))
    place = window.positions[1]
    kept, followed = window.advanced(place), window.advanced(None)
    assert (kept.rows[kept.index(place)].id, kept.total) == (first[1], 40)
    assert (ids(followed)[-1], followed.total) == (flood[-1], 40)


def test_pruned_flows_leave(api, save):
    save(*numbered(range(4)))
    recent = save(make_flow())
    window = RowWindow.at_newest(api, EVERYTHING)
    api.prune(api.plan_pruning(older_than=3600))
    assert ids(window.advanced(window.positions[0])) == recent
