import base64
import time

import pytest

from flowtap.charles.errors import CharlesError
from flowtap.charles.session import SESSION_ENDED
from flowtap_store.model.error_kind import ErrorKind
from tests.support.charles import entry, finish

pytestmark = pytest.mark.usefixtures("always_due")

CLEARED = "Transaction began prior to session being cleared, body content transmitted before has not been captured"


def paths(api, filter=""):
    return [flow.request.path for flow in api.flows(filter)]


def test_a_query_syncs_without_set_up_and_never_clears(charles, api):
    charles.add(entry("https://api.shop.test/cart", "POST", 402, body={"sku": 7}, reply={"error": "declined"}))

    [flow] = api.flows("source:charles declined")

    assert (flow.url, flow.status, flow["request.body.sku"]) == ("https://api.shop.test/cart", 402, 7)
    assert charles.calls == ["/recording/", "/session/export-json"]


def test_unchanged_entries_are_neither_duplicated_nor_reported_again(charles, api, other):
    pending = entry("https://api.shop.test/slow", status=None)
    charles.add(entry(), pending)
    cursor = api.page().changes
    pending["durations"] = {"total": 5000}

    assert other.page(cursor=cursor).total == 0
    assert api.count() == 2


def test_an_entry_in_flight_is_completed_under_its_id(charles, api):
    charles.add(pending := entry(status=None))
    [before] = api.flows("is:pending")
    finish(pending, 201, reply="done")

    [after] = api.flows()

    assert (after.id, after.pending, after.status, after["response.body"]) == (before.id, False, 201, "done")


def test_equal_retries_stay_separate(charles, api):
    first = entry()
    charles.add(first, dict(first))
    assert api.count() == 2
    charles.add(dict(first))
    assert api.count() == 3


def test_a_session_cleared_in_charles_loses_nothing_and_the_next_is_a_new_capture(charles, api):
    charles.add(entry("https://a.test/old"), entry("https://a.test/open", status=None))
    first = api.charles.sync().capture
    charles.session = [entry("https://a.test/new")]

    second = api.charles.sync().capture

    assert (paths(api, f"capture:{first}"), paths(api, f"capture:{second}")) == (["/old", "/open"], ["/new"])
    assert [flow.error for flow in api.flows("path:/open")] == [SESSION_ENDED]


def test_entries_that_are_trimmed_inserted_or_brought_back_keep_their_capture(charles, api):
    one, two, three = (entry(f"https://a.test/{n}") for n in "123")
    for session in ([one, two], [two], [three, two], [], [one, two, three]):
        charles.session = session
        api.charles.sync()

    assert paths(api) == ["/1", "/2", "/3"]
    assert len(api.captures()) == 1


def test_an_entry_that_spans_a_clear_keeps_its_earlier_parts(charles, api):
    def frames(*texts):
        data = b"".join(bytes([0x81, len(text)]) + text for text in texts)
        return {"status": 101, "body": {"encoding": "base64", "encoded": base64.b64encode(data).decode()}}

    upload = entry("https://a.test/upload", "POST", None, body="payload")
    socket = entry("https://a.test/socket", status=None, webSocket=True, response=frames(b"one"))
    charles.add(upload, socket)
    api.charles.sync()
    upload.update(notes=CLEARED, request={})
    finish(upload)
    for since_the_clear in ([b"two"], [b"two", b"three"]):
        socket.update(notes=CLEARED, response=frames(*since_the_clear))
        api.charles.sync()

    [stored_upload, stored_socket] = api.flows()
    assert (stored_upload["request.body"], stored_upload.status) == ("payload", 200)
    assert [message.data for message in stored_socket.messages] == ["one", "two", "three"]


def test_pruned_flows_do_not_come_back(charles, api):
    charles.add(entry("https://a.test/old", started=time.time() - 7200))
    api.prune(api.plan_pruning(older_than=3600))
    charles.add(entry("https://a.test/new"))

    assert paths(api) == ["/new"]


def test_an_export_that_breaks_off_keeps_its_start_and_interrupts_nothing(charles, api):
    charles.add(entry(status=None))
    api.charles.sync()
    charles.session[:0] = [entry(f"https://a.test/{n}") for n in range(10)]
    charles.fault = "die"

    with pytest.raises(CharlesError, match="broke off"):
        api.charles.sync()
    assert 1 < api.count() < 11
    assert api.count("is:pending") == 1
    assert "broke off" in api.caveats()[0]

    charles.fault = None
    assert (api.count(), api.caveats()) == (11, [])


def test_flows_in_flight_end_when_charles_does(charles, api):
    charles.add(entry(status=None))
    assert api.count("is:pending") == 1
    charles.close()

    assert [(flow.error, flow.error_kind) for flow in api.flows()] == [(SESSION_ENDED, ErrorKind.INTERRUPTED)]
    assert api.caveats() == []


def test_an_unreadable_entry_is_stated_and_spoils_no_other(charles, api):
    charles.add(entry(), {"times": 5, "request": 7}, entry())

    assert api.count() == 2
    assert "1 request in its export could not be read" in api.caveats()[0]


@pytest.mark.parametrize("status", [100, 102, 103])
@pytest.mark.parametrize("order", [1, -1])
def test_an_interim_response_is_no_flow_of_its_own(charles, api, status, order):
    charles.add(final := entry(status=None))
    [before] = api.flows()
    finish(interim := dict(final), status)
    charles.session = [interim, entry("https://a.test/between"), final][::order]
    assert api.count() == 2
    finish(final, reply="page")

    [after] = api.flows("host:shop")

    assert (after.id, after.status, after.error, api.caveats()) == (before.id, 200, None, [])


def test_an_interim_response_stands_for_its_exchange_until_the_final_one_is_listed(charles, api):
    charles.add(interim := entry(status=103))
    assert [flow.status for flow in api.flows()] == [103]
    finish(final := dict(interim))
    charles.add(final)

    assert [flow.status for flow in api.flows()] == [200]
