import random
from urllib.parse import quote

import pytest

from flowtap_store.filter.secret_guard import SecretGuard
from tests.support.flows import make_flow

SECRET = "Zq8xK2vB9mLp&pin=4711&tR5wN7cY3d"
PASSWORD = "hunter22&pin=4711"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
HIDDEN = {
    "in a header": lambda: [make_flow(f"https://shop.test/a?k={SECRET}", headers={"X-Api-Key": SECRET})],
    "in another flow": lambda: [
        make_flow(f"https://shop.test/a?k={SECRET}"),
        make_flow(headers={"Cookie": f"session={quote(SECRET, safe='')}"}),
    ],
    "in a request": lambda: [make_flow(f"https://shop.test/a?k={PASSWORD}", "PUT", body={"password": PASSWORD})],
    "in a form": lambda: [
        make_flow(f"https://shop.test/a?k={PASSWORD}", "PUT", headers=FORM, body=f"password={quote(PASSWORD, safe='')}")
    ],
    "in a response": lambda: [
        make_flow(f"https://shop.test/a?k={PASSWORD}", reply='{"password":"hunter22\\u0026pin=4711"}')
    ],
    "in the user info": lambda: [make_flow("https://ada:hunter22&pin=4711&x@shop.test/a")],
    "after a question mark": lambda: [make_flow("https://shop.test/a?token=Zq8xK2vB9mLp?pin=4711")],
    "with a login's name": lambda: [make_flow("https://shop.test/login?code=Zq8xK2vB9mLp?pin=4711")],
    "as a name": lambda: [make_flow("https://shop.test/a?Zq8xK2vB9mLp0w==", reply={"password": "Zq8xK2vB9mLp0w=="})],
}
GUESSES = ("pin=4711", "pin", "pin=", "&pin=4711", "k=hunter22", "k=Zq8xK2vB9mLp", "Zq8xK2vB9mLp0w")


@pytest.mark.parametrize("hidden", HIDDEN.values(), ids=HIDDEN)
def test_a_parameter_inside_a_secret_is_not_counted(api, save, hidden):
    save(*hidden())
    url = "https://shop.test/a?x=1&pin=4711&k=hunter22&k=Zq8xK2vB9mLp&Zq8xK2vB9mLp0w=1"
    save(*(make_flow(url, started=2e9 + number) for number in range(55)))
    masked = api.masked()
    assert {guess: masked.count(f'url:"{guess}"') for guess in GUESSES} == dict.fromkeys(GUESSES, 55)


def test_the_shortcut_counts_what_masking_each_flow_does(api, store, save):
    chance = random.Random(1)
    parameters = ["page=7", "page=8", "q=tea%20pot", "sort=up", "id=12345678"]
    flows = []
    for number in range(200):
        chosen = chance.choices(parameters, k=4)
        more = {}
        if number < 40:
            secret = "&".join(chosen[1:]).partition("=")[2]
            more = chance.choice([{"reply": {"password": secret}}, {"headers": {"X-Password": secret}}])
        flows.append(make_flow(f"https://shop.test/a?{'&'.join(chosen)}", started=1e9 + number, **more))
    save(*flows)
    store.vault.catch_up()
    stored = list(store.flows())
    for text in [*parameters, "page", "sort=", "?page=7"]:
        slow = SecretGuard(store.vault).guard(store.parse(f'url:"{text}"'))
        assert api.masked().count(f'url:"{text}"') == sum(map(slow.matches, stored)), text
