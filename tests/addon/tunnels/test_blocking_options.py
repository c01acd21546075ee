import pytest
from mitmproxy.addons import blocklist, maplocal, mapremote, proxyserver, serverplayback
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.mode_specs import ProxyMode
from mitmproxy.test import taddons, tflow

from flowtap_addon.tunnels.blocking_options import blocking_option, sample_request


@pytest.fixture
def proxy():
    addons = blocklist.BlockList(), mapremote.MapRemote(), maplocal.MapLocal(), serverplayback.ServerPlayback()
    with taddons.context(*addons, proxyserver.Proxyserver()) as context:
        yield context


def option_for_the_bank(proxy, mode="transparent"):
    """The client connects to an address, and names the host only in its ClientHello."""
    context = Context(tflow.tclient_conn(), proxy.options)
    context.server.address, context.client.sni = ("192.0.2.1", 443), "bank.test"
    context.client.proxy_mode = ProxyMode.parse(mode)
    return blocking_option(sample_request(context))


@pytest.mark.parametrize(
    ("flow_filter", "may_apply"),
    [
        ("~d bank.test", True),
        ("~d 192.0.2.1", True),
        ("~d ads.test", False),
        ("!~d bank.test", False),
        ("!~d shop.test", True),
        ("~m POST", True),
        ("!~m GET", True),
        ("~u /admin", True),
        ("~u tracker.js", True),
        ("~h X-Debug", True),
        ("~all", True),
        ("~d bank.test & ~u /admin", True),
        ("~d ads.test & ~u /admin", False),
        ("~d ads.test | ~m DELETE", True),
        ("~d ads.test | ~d spam.test", False),
        ("!(~d bank.test & ~m GET)", True),
        ("~dst :8443", False),
        ("~src 127.0.0.1", True),
        ("~u https://BANK.test/admin", True),
        ("~u ^https?://ads.test/", False),
        ("~u //ads.test/pixel", False),
        ("~u https://.*/admin", True),
        ("~u https://banks?.test", True),
        ("~u 'https://ads.test|/admin'", True),
        ("!~u https://bank.test/", False),
        ("!~u https://bank.test/public", True),
    ],
)
def test_a_block_counts_unless_it_rules_the_host_out(proxy, flow_filter, may_apply):
    proxy.options.block_list = [f"#{flow_filter}#403"]
    assert (option_for_the_bank(proxy) == "block_list") is may_apply


@pytest.mark.parametrize("option", ["map_remote", "map_local"])
@pytest.mark.parametrize(
    ("rule", "may_apply"),
    [(r"https://bank\.test/a", True), ("/api/", True), (r"https://shop\.test/a", False), ("~d shop.test|/a", False)],
)
def test_mappings(proxy, tmp_path, option, rule, may_apply):
    proxy.options.update(**{option: [f"|{rule}|{tmp_path}"]})
    assert (option_for_the_bank(proxy) == option) is may_apply


def test_a_reverse_proxy_s_requests_have_its_target_in_their_urls(proxy):
    proxy.options.block_list = ["#~u https://192.0.2.1/admin#403"]
    assert option_for_the_bank(proxy, "reverse:https://192.0.2.1") == "block_list"


def test_server_replay(proxy):
    assert option_for_the_bank(proxy) is None
    proxy.master.addons.get("serverplayback").load_flows([tflow.tflow(resp=True)])
    assert option_for_the_bank(proxy) == "server_replay"
