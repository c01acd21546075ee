"""Base64 that is wrapped into lines hides no secret."""

import base64
import json
import textwrap

import pytest

from flowtap_store.db.text_index.building import build_index
from flowtap_store.model.text import LABEL
from flowtap_store.secrets import vault
from flowtap_store.secrets.masking import Mask
from tests.support.flows import make_flow

TOKEN = "f3Kq9xT2mZ7pL0vB8nR4sW1yH6dJ5c"
LAYOUTS = [(76, "\n"), (76, "\r\n"), (64, "\n    "), (60, "\n")]


def wrapped(plain, width=76, line_break="\n"):
    return line_break.join(textwrap.wrap(base64.b64encode(plain.encode()).decode(), width))


def shown(store, **parts):
    return Mask(store.vault, make_flow(**parts)).flow().response.content


@pytest.mark.parametrize(("width", "line_break"), LAYOUTS)
def test_a_known_secret_is_masked_wherever_the_line_breaks(store, width, line_break):
    store.vault.learn(TOKEN)
    for before in range(20, 60):
        text = wrapped(f"{'.' * before}{TOKEN}{'.' * 40} correct-horse-battery.", width, line_break)
        parts = {"body": {"password": "correct-horse-battery"}}
        labels = [store.vault.label(TOKEN), store.vault.label("correct-horse-battery")]
        assert LABEL.findall(shown(store, reply=text, **parts).text) == LABEL.findall(" ".join(labels))
        assert len(LABEL.findall(shown(store, reply={"raw": text}, **parts).value["raw"])) == 2


def test_a_secret_that_is_not_loaded_yet_is_masked(store, save, monkeypatch):
    monkeypatch.setattr(vault, "MANY_SECRETS", 0)
    save(make_flow(headers={"X-Auth-Token": TOKEN}))
    store.vault.catch_up(lazily=True)
    monkeypatch.setattr(vault, "MANY_SECRETS", 10**9)
    assert store.vault.label(TOKEN) in Mask(store.vault).text(wrapped("." * 31 + TOKEN))


@pytest.mark.parametrize(("width", "line_break"), LAYOUTS)
@pytest.mark.parametrize("padding", range(3))
def test_all_lines_of_encoded_json_or_of_an_encoded_key_are_masked(store, width, line_break, padding):
    key = "-----BEGIN PRIVATE KEY-----\n" + "MIIBOgIBAAJB" * 20
    for plain in (json.dumps({"about": "tea " * 30, "password": "hunter2"}), key):
        text = f"<{wrapped(plain + ' ' * padding, width, line_break)}\nThe end>"
        assert LABEL.sub("*", shown(store, reply=text).text) == "<*\nThe end>"
        assert LABEL.sub("*", shown(store, reply={"raw": text}).value["raw"]) == "<*\nThe end>"


def test_harmless_lines_and_their_breaks_stay(store):
    harmless = wrapped(json.dumps({"about": "tea " * 50}))
    assert shown(store, reply=harmless).text == harmless
    store.vault.learn(TOKEN * 2)
    assert LABEL.sub("*", shown(store, reply=f"{TOKEN * 2}\nnext\n").text) == "*\nnext\n"


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "&#13;\n"])
def test_a_search_of_the_index_cannot_spell_out_a_wrapped_secret(api, save, store, configure, line_break):
    configure(index=True)
    text = wrapped("." * 42 + TOKEN + " and so on", line_break=line_break)
    save(make_flow(reply=text))
    build_index(store.database)
    pieces = [text[:12], text[60:72], text.partition("\n")[2][:12]]
    assert [api.masked().count(f"body:{piece}") for piece in pieces] == [1, 1, 1]
    save(make_flow(headers={"X-Auth-Token": TOKEN}))
    assert [api.masked().count(f"body:{piece}") for piece in pieces] == [1, 0, 0]
