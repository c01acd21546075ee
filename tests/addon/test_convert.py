import pytest

from flowtap_addon.convert import explain_error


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
