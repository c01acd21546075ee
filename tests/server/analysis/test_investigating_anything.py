"""Whatever the traffic holds, each question gets a small answer whose paths can be followed."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from flowtap.render.compare import render_comparison
from flowtap.render.describe import render_description
from flowtap.render.trace import render_trace
from flowtap_store.model.expression import Expression
from tests.support.flows import make_flow

ODD = ["", "5", "-0.5", "9" * 400, "2026-13-45T99:00:00Z", "0001-01-01T00:00:00+23:00", "eyJhbGciOi.e30.x", "\ud800\n"]
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from([*ODD, '{"a":[1]}', '[{"a":2}]', "<a b='1'>5</a>"])
)
VALUES = st.recursive(
    SCALARS | st.just(10**400),
    lambda values: (
        st.lists(values, max_size=3) | st.dictionaries(st.sampled_from(["a", "b-c", "", "7", "1234"]), values)
    ),
    max_leaves=6,
)
_serial = itertools.count()


@settings(max_examples=10)
@given(st.lists(VALUES, min_size=2, max_size=8))
def test_any_bodies(api, save, bodies):
    host = f"h{next(_serial)}.test"
    for number, body in enumerate(bodies):
        save(make_flow(f"https://{host}/a", "POST", [200, 500][number % 2], body={"v": body}, reply=[body]))
    traffic, chosen = api.masked(), f"host:{host}"
    comparison, trace = traffic.compare(f"{chosen} is:error", chosen), traffic.trace("5", chosen)
    description = traffic.describe(chosen)
    for answer in (render_comparison(comparison), render_trace(trace), render_description(description)):
        assert len(answer.encode().decode()) < 2000
    for field in description.fields:
        Expression(field.path)
    for use in trace.uses:
        assert traffic.flow(use.first)[use.path] is not None
