from flowtap.render.calls import outcome
from flowtap_store.model.error_kind import ErrorKind
from tests.support.flows import make_flow


def test_a_cancellation_is_known_by_its_kind_and_not_by_its_words(api, save):
    save(
        make_flow(status=None, error="Withdrawn", error_kind=ErrorKind.CANCELLED),
        make_flow(status=None, error="Cancelled by the bank"),
    )
    assert [outcome(flow) for flow in api.flows()] == ["cancelled", "error"]
    assert [outcome(row) for row in api.page(sort="oldest").rows] == ["cancelled", "error"]
