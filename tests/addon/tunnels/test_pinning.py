from flowtap_addon.tunnels.pinning import DeviceAndHost, PinningPolicy

BANK = DeviceAndHost("192.168.1.7", "bank.test")


def failing_at(*times):
    pinning = PinningPolicy()
    for time in times:
        pinning.failed(BANK, time)
    return pinning


def test_three_failures_tunnel_that_host_for_that_device_for_twenty_seconds():
    pinning = failing_at(1000, 1001)
    assert pinning.failed(BANK, 1002) == 20
    assert pinning.tunnel_ends(BANK) == 1022
    assert pinning.tunnel_ends(BANK._replace(host="shop.test")) < 0
    assert pinning.tunnel_ends(BANK._replace(device="127.0.0.1")) < 0


def test_few_or_scattered_failures_do_not():
    assert failing_at(1000).failed(BANK, 1001) is None
    assert failing_at(1000, 1200).failed(BANK, 1400) is None


def test_one_failure_after_a_tunnel_starts_a_longer_one():
    pinning = failing_at(1000, 1001, 1002)
    lengths = [pinning.failed(BANK, pinning.tunnel_ends(BANK) + 1) for _ in range(5)]
    assert lengths == [40, 80, 160, 300, 300]


def test_handshakes_that_were_in_flight_do_not_lengthen_a_tunnel():
    assert failing_at(*[1000] * 6).tunnel_ends(BANK) == 1020


def test_an_old_tunnel_is_forgotten():
    pinning = failing_at(1000, 1001, 1002, 1030)
    assert [pinning.failed(BANK, 2000) for _ in range(3)] == [None, None, 20]


def test_a_failure_in_a_tunnel_that_helped_nobody_starts_the_count_again():
    pinning = failing_at(1000, 1001, 1002)
    pinning.failed_in_tunnel(BANK, 1003)
    assert pinning.rejecting() == ["bank.test"]
    assert [pinning.failed(BANK, 1004) for _ in range(3)] == [None, None, 20]


def test_an_app_that_the_tunnel_helped_gets_it_back_after_one_failure():
    pinning = failing_at(1000, 1001, 1002)
    pinning.succeeded_in_tunnel(BANK)
    pinning.failed_in_tunnel(BANK, 1003)
    assert pinning.tunnel_ends(BANK) == 1003
    assert pinning.failed(BANK, 1004) == 40


def test_a_host_that_another_app_trusts_stays_decrypted():
    pinning = PinningPolicy()
    pinning.succeeded(BANK, 999)
    assert not any(pinning.failed(BANK, time) for time in range(1000, 1010))
    assert pinning.rejecting() == ["bank.test"]
    assert pinning.succeeded(BANK, 1010)
    assert pinning.rejecting() == []


def test_another_device_s_trust_does_not_break_a_phone():
    pinning = failing_at(1000, 1001)
    pinning.succeeded(BANK._replace(device="127.0.0.1"), 1002)
    assert pinning.failed(BANK, 1003) == 20
