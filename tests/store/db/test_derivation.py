"""What happens to stored flows when a later version understands more of them."""

import pytest

import flowtap
from flowtap_store import protocols
from flowtap_store.db import buckets, derivation
from flowtap_store.db.loading import BATCH_FLOWS
from flowtap_store.model.protocol import Protocol
from tests.support.flows import make_flow

FLOWS = 2 * BATCH_FLOWS + 10


class Verdicts(Protocol):
    def failure(self, flow):
        return "denied" if b"denied" in flow.response.body.data else None


@pytest.fixture
def later(api, save, db, monkeypatch):
    """The store as a later version opens it. To that, every second flow is a failure."""
    save(*(make_flow(key=str(n), reply="denied" if n % 2 else "ok") for n in range(FLOWS)))
    assert api.count("is:error") == 0
    monkeypatch.setattr(protocols, "PROTOCOLS", [Verdicts()])
    monkeypatch.setattr(buckets, "DERIVED_VERSION", buckets.DERIVED_VERSION + 1)
    with flowtap.open(db) as traffic:
        yield traffic


def test_the_first_question_updates_the_store_and_reports_its_progress(later):
    progress = []
    later.on_update_progress = lambda done, total: progress.append((done, total))
    assert (later.count("is:error"), later.count()) == (FLOWS // 2, FLOWS)
    assert progress == [(BATCH_FLOWS, FLOWS), (2 * BATCH_FLOWS, FLOWS), (FLOWS, FLOWS)]
    assert later.caveats() == []


def test_an_update_that_runs_out_of_time_says_so_and_is_continued(later, db):
    assert later.within(1e-9).page("is:error").total == BATCH_FLOWS // 2
    assert f"{FLOWS - BATCH_FLOWS} flows from an earlier flowtap" in later.caveats()[0]
    with flowtap.open(db) as other_process:
        assert other_process.count("is:error") == FLOWS // 2


def test_what_a_tap_saves_meanwhile_is_kept(later, save, monkeypatch):
    find_copies = derivation.find_copies

    def save_between_reading_and_writing(*arguments):
        save(make_flow(key="0", status=404, reply="gone"))
        return find_copies(*arguments)

    monkeypatch.setattr(derivation, "find_copies", save_between_reading_and_writing)
    assert later.summarize().statuses == {200: FLOWS - 1, 404: 1}
    assert later.count("is:error") == len(later.flows("is:error")) == FLOWS // 2 + 1
