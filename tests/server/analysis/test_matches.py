"""The fields that a row names as matches tell nothing about a secret."""

import pytest

from flowtap_store.errors import UsageError
from flowtap_store.filter.parser import quote
from tests.support.flows import make_flow
from tests.support.frames import make_socket

SECRETS = ("zq81kLm27aB9xT4vW0pRs5", "-y30nHd64cE7uJ2gF8oXi1")
FILLER = [{"id": number, "title": "green tea"} for number in range(3000)]
PLACES = {
    "header": lambda secret: make_flow(headers={"Authorization": f"Bearer {secret}"}, reply={"user": "ada"}),
    "query": lambda secret: make_flow(f"https://a.test/?api_key={secret}", reply={"user": "ada"}),
    "field": lambda secret: make_flow(reply={"password": secret, "user": "ada"}),
    "field beside a name": lambda secret: make_flow(reply={"password": secret, "ada": 1}),
    "uncounted field": lambda secret: make_flow(reply={"users": ["ada"] * 4, "password": secret}),
    "frame": lambda secret: make_socket('{"user":"ada"}', f'{{"password":"{secret}"}}'),
    "big body": lambda secret: make_flow(reply={"items": FILLER, "password": secret, "user": "ada"}),
}


def shown(traffic, filter):
    return [([match.path for match in row.matches], row.more_matches) for row in traffic.page(filter).rows]


@pytest.mark.parametrize("place", PLACES)
def test_flows_that_differ_only_in_a_secret_have_the_same_matches(api, save, place):
    save(*map(PLACES[place], SECRETS))
    for filter in ("ada,zq81", '~"ada|zq81"', r'~"ada|^(z|[^ -~])"', r'~"ada|Bearer (z|[^ -~])"', r'~"ada|Bearer \B"'):
        first, second = shown(api.masked(), filter)
        assert first == second, filter
    first, second = shown(api, "ada,zq81")
    assert first != second


@pytest.mark.parametrize("place", ["header", "query", "field", "frame", "big body"])
def test_a_whole_secret_and_its_label_name_its_field(api, save, place):
    save(PLACES[place](SECRETS[0]))
    label = api.store.vault.label(SECRETS[0])
    for text in (SECRETS[0], label):
        [match] = api.masked().page(quote(text)).rows[0].matches
        assert [([match.path], 0)] == shown(api, SECRETS[0])
        assert match.snippet.endswith(label)


def test_null_is_not_the_word_none(api, save):
    save(make_flow(reply={"coupon": None, "text": "two\nlines"}))
    assert [api.count(f"body:~{word}") for word in ("none", "null")] == [0, 1]


def test_a_value_matches_the_same_beside_another(api, save):
    save(make_flow(reply="\u212aelvin"), make_flow(reply="KELVINS"))
    assert api.count("kelvin") == api.count("kelvin,köln") == api.count("kelvins,~nowhere") == 1


def test_bytes_that_are_not_text_are_refused(api, save):
    save(make_flow())
    with pytest.raises(UsageError, match="not UTF-8"):
        api.count("body:a\udcff")
    assert api.count("url:a\udcff") == 0
