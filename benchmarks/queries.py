"""Everyday questions over MCP, beside charles-mcp on the same flows."""

import json

from benchmarks.traffic import NEEDLE, filled_store, recording
from benchmarks.workshop import Rows, Workshop, race


def beside_charles_mcp(workshop: Workshop) -> Rows:
    folder = workshop.scratch
    session, small_session = (str(recording(folder, count, "chlsj")) for count in (5000, 2000))
    with workshop.flowtap(filled_store(workshop.kept, 5000)) as ours, workshop.charles_mcp(folder) as theirs:

        def group(path: str) -> dict[str, object]:
            arguments = {"source": "history", "group_by": "host_path", "recording_path": path, "scan_limit": 5000}
            return json.loads(theirs.text("group_capture_analysis", **arguments))

        def analyze(**filters: str) -> dict[str, object]:
            return json.loads(
                theirs.text("analyze_recorded_traffic", recording_path=session, scan_limit=5000, **filters)
            )

        questions = {
            "Summary": (lambda: ours("summarize_flows"), lambda: group(session)),
            "Error list": (lambda: ours("list_flows", filter="is:error"), lambda: analyze(preset="errors_only")),
            "Body search": (
                lambda: ours("list_flows", filter=f"response.body:{NEEDLE}"),
                lambda: analyze(response_body_contains=NEEDLE),
            ),
        }
        for name, (flowtap, peer) in questions.items():
            assert flowtap().startswith(f"{peer()['matched_count']} flows"), "both must find the same flows"
            our_time, their_time = race(flowtap, peer, rounds=5)
            measure = f"{name} of 5,000 flows, against charles-mcp"
            yield measure, f"{their_time / our_time:.0f}× faster", f"{our_time:.0f} ms; {their_time:.0f} ms"

        with workshop.flowtap(filled_store(workshop.kept, 100_000)) as big:
            our_time, their_time = race(lambda: big("summarize_flows"), lambda: group(small_session), rounds=5)
        measure = "Summary of 100,000 flows ÷ charles-mcp's of 2,000"
        yield measure, f"{our_time / their_time:.2f}", f"{our_time:.0f} ms; {their_time:.0f} ms"
