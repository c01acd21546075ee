"""Files that real tools wrote, and small ones on their layout."""

import csv
import io

import pytest
from mitmproxy.io import FlowReader

from flowtap.formats.entries import RecordingError
from flowtap.formats.reading import read_flows
from tests.support.recordings import INVENTED, SAMPLES

MANIFEST = SAMPLES / "MANIFEST.tsv"
ROWS = list(csv.DictReader(MANIFEST.read_text("utf-8").splitlines(), delimiter="\t")) if MANIFEST.exists() else []
READABLE = [row for row in ROWS if row["flows"] != "refused"]
needs_samples = pytest.mark.skipif(not ROWS, reason="the real recordings are not part of the project")


@pytest.mark.parametrize("name", ["shop.chlsj", "shop.chlz", "shop.chlsx"])
def test_every_charles_format_gives_the_same_flows(api, name):
    assert api.import_file(INVENTED / name).is_whole
    flows = {flow.request.path: flow for flow in api.flows()}
    pay, logo, tunnel, poll = (flows.pop(path) for path in ("/pay", "/logo.png", "", "/poll"))
    assert not flows
    assert (pay.method, pay.url, pay.started) == ("POST", "https://api.shop.test/pay?v=2", 1772359200)
    assert (pay["request.body.city"], pay["response.body.note"]) == ("Köln", "支付成功")
    assert pay.response.headers.get_all("set-cookie") == ["a=1", "b=2"]
    assert (pay.client, pay.client_port, pay.server_address, pay.duration_ms) == (
        "192.0.2.77",
        50112,
        "192.0.2.10",
        120,
    )
    assert (logo.response.version, logo.response.body.data[:4], logo.response.body.size) == ("HTTP/2", b"\x89PNG", 48)
    assert (tunnel.url, tunnel.status, tunnel.failed) == ("https://api.shop.test", 200, True)
    assert (poll.pending, poll.response, poll.duration_ms) == (True, None, None)


def test_the_quirks_of_har(api):
    api.import_file(INVENTED / "quirks.har")
    form, untimed, unanswered, data, stacked, unrecorded, failed, socket = flows = api.flows()
    assert {flow.request.version for flow in flows} == {"HTTP/3"}
    assert form["request.body.city"] == "Köln"
    assert untimed.duration_ms is None
    assert (unanswered.response, unanswered.error) == (None, None)
    assert data.url.startswith("data:image/gif")
    assert stacked["response.body.ok"] is True
    assert (unrecorded.response.body.is_recorded, unrecorded.response.body.size) == (False, 5120)
    assert (failed.error, failed.response) == ("net::ERR_CONNECTION_RESET", None)
    assert socket.url == "wss://shop.test/live"
    assert [(one.sender, one.kind, one.body.data, one.time) for one in socket.messages] == [
        ("client", "text", b"subscribe prices", 1772355600.5),
        ("server", "binary", b"\x08\x96\x01", 1772355600.7),
    ]


@needs_samples
def test_real_files_import_with_their_counts(api):
    reports = {row["file"]: api.import_file(SAMPLES / row["file"]) for row in READABLE}
    assert {name: (one.added, one.is_whole) for name, one in reports.items()} == {
        row["file"]: (int(row["flows"]), True) for row in READABLE
    }
    with pytest.raises(RecordingError, match="too old"):
        api.import_file(SAMPLES / "mitm/dumpfile-010.mitm")


@pytest.mark.parametrize("format", ["har", "chlsj", "mitm"])
def test_exported_files_keep_what_was_imported(format, export, read):
    def essence(flow):
        sides = [(side.content.value, side.content.complete) for side in flow.sides.values()]
        return flow.url, flow.status, flow.error, flow.pending, sides, [one.body.data for one in flow.messages]

    paths = [*sorted(INVENTED.iterdir()), *(SAMPLES / row["file"] for row in READABLE)]
    flows = [flow for path in paths for flow in read_flows(path)]
    exported = export(format, *flows)
    assert list(map(essence, read(exported))) == list(map(essence, flows))
    if format != "chlsj":
        assert len(list(FlowReader(io.BytesIO(exported)).stream())) == len(flows)
