import pytest
from mitmproxy.test import tflow

from flowtap_addon.convert import convert_flow, explain_error
from flowtap_addon.rules.marks import break_off
from flowtap_store.model.flow import Source


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("[Errno -2] Name or service not known", "DNS lookup failed"),
        ("[Errno 8] nodename nor servname provided, or not known", "DNS lookup failed"),
        ("[Errno 11001] getaddrinfo failed", "DNS lookup failed"),
        ("[WinError 1225] The remote computer refused the network connection", "Connection refused"),
    ],
)
def test_each_system_s_wording_gets_the_same_cause(message, cause):
    assert explain_error(message) == f"{cause}: {message}"


def test_a_flow_that_a_rule_broke_off_has_its_reason_before_the_error_hook():
    flow = tflow.tflow()
    break_off(flow, "Broken by throttle 1.")
    assert convert_flow(flow, Source.TAP).error == "Broken by throttle 1."
