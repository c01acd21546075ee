import time

from tests.support.charles import entry, run_charles
from tests.support.flows import make_flow


def test_views_are_paired_while_charles_s_clock_is_off(api, save, tmp_path, monkeypatch):
    starts = {"https://a.test/login": time.time() - 60, "https://a.test/cart": time.time() - 50}
    save(*(make_flow(url, started=started) for url, started in starts.items()))
    with run_charles(tmp_path, monkeypatch) as charles:
        charles.add(*(entry(url, started=started - 3600) for url, started in starts.items()))

        assert [api.count(filter) for filter in ("", "source:tap", "source:charles")] == [2, 2, 2]
