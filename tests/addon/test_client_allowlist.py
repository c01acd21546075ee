import pytest
from mitmproxy import exceptions
from mitmproxy.test import taddons, tflow

from flowtap_addon.client_allowlist import ClientAllowlist


@pytest.mark.parametrize(
    ("address", "allowed", "accepted"),
    [
        ("127.0.0.1", [], True),
        ("::1", [], True),
        ("::ffff:127.0.0.1", [], True),
        ("192.168.1.7", [], False),
        ("fe80::1%en0", [], False),
        ("192.168.1.7", ["192.168.1.0/24"], True),
        ("::ffff:192.168.1.7", ["10.0.0.0/8, 192.168.1.7"], True),
        ("192.168.2.7", ["192.168.1.0/24"], False),
    ],
)
def test_only_loopback_and_allowed_networks_get_in(address, allowed, accepted, caplog):
    details = {}
    allowlist, client = ClientAllowlist(details.update), tflow.tclient_conn()
    client.peername = (address, 5000)
    with taddons.context(allowlist) as context:
        context.configure(allowlist, flowtap_allow=allowed)
        allowlist.client_connected(client)
    assert (client.error is None) == accepted
    assert ("--allow" in caplog.text) == ("refused_clients" in details) == (not accepted)


def test_a_mistyped_network_is_rejected():
    allowlist = ClientAllowlist(print)
    with taddons.context(allowlist) as context, pytest.raises(exceptions.OptionsError, match="Write it like"):
        context.configure(allowlist, flowtap_allow=["192.168.1"])
