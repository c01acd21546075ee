from flowtap_addon.pinning import Pinning


def failing_at(*times):
    pinning = Pinning()
    for time in times:
        pinning.failed("bank.test", time)
    return pinning


def test_three_failures_tunnel_that_host_for_five_minutes():
    pinning = failing_at(1000, 1001, 1002)
    assert pinning.tunnelled(1003) == {"bank.test": 1302}
    assert not pinning.is_tunnelled("bank.test", 1302)
    assert not pinning.is_tunnelled("shop.test", 1003)


def test_few_or_scattered_failures_do_not():
    assert not failing_at(1000, 1001).is_tunnelled("bank.test", 1002)
    assert not failing_at(1000, 1200, 1400).is_tunnelled("bank.test", 1401)


def test_a_host_that_another_app_trusts_stays_decrypted():
    pinning = Pinning()
    pinning.succeeded("bank.test", 999)
    for time in range(1000, 1010):
        pinning.failed("bank.test", time)
    assert pinning.tunnelled(1010) == {}
    assert pinning.rejecting() == ["bank.test"]
