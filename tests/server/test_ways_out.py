"""No question spells a secret out, and no export or log shows one."""

import io
import json
import random

import pytest

from flowtap.formats.reading import read_flows
from flowtap.testing.owners import Owner
from flowtap.testing.recording_writer import RecordingWriter
from flowtap_addon.mcp.command_line import given_secrets
from flowtap_store.db.guarded_query import FEW_FLOWS
from flowtap_store.db.learning_store import LearningStore
from flowtap_store.model.flow import Source
from flowtap_store.model.text import LABEL
from tests.support.flows import make_flow
from tests.support.processes import eventually
from tests.support.tap import MITMDUMP, SCRIPT

SECRET = "k7Qw9zRt2LmX4vB8nC5d"
OTHER = "p3Hs6yUe1JfG0aN7oT2i"
OPAQUE = b"\xff\x00\xfe\x01" * 8 + b"unknown-credential" + SECRET.encode() + random.Random(1).randbytes(60)
AUTH = "request.headers.authorization"


def carrying(secret):
    return make_flow(
        f"https://shop.test/files/{secret}/x?api_key={secret}&page=2",
        "POST",
        headers={"Authorization": f"Bearer {secret}", "Cookie": f"sid={secret}; copy={secret}"},
        body={"user": "ada", "password": secret, "total": 5, "items": [{"token": secret}]},
    )


@pytest.fixture
def masked(api, save):
    save(carrying(SECRET), carrying(OTHER))
    return api.masked()


def ids(traffic, filter):
    found = [flow.id for flow in traffic.flows(filter)]
    assert traffic.count(filter) == traffic.summarize(filter).total.count == len(found), filter
    return found


def label_of(masked):
    return LABEL.search(masked.flow(1).url)[0]


def test_a_part_of_a_secret_tells_two_flows_apart_only_for_their_owner(api, masked):
    for probe in [
        *["k7Qw", "header:k7Q", "body:C5d", "url:api_key=k7", "path:/files/k", "path:files/*Qw", SECRET[:-1]],
        *['header:"Bearer k","<secret"', 'header:~"Bearer [a-m]"', r'header:~"Bearer (k|[^\x20-~])"', "url:~key=k"],
        *["glob:*api_key=k*", "glob:*/files/k*", f'header:"d; copy={label_of(masked)}"', "-k7Qw", "-path:/files/k"],
        f"json:starts_with({AUTH},'Bearer k')",
        f"json:{AUTH}<'Bearer m'",
        f"json:!contains({AUTH},'Qw')",
        "json:request.body.items[?starts_with(token,'k')]",
        "json:starts_with(reverse(request.body.password),'d')",
        "json:sort([request.body.password,'m'])[0]=='m'",
    ]:
        assert len(ids(api, probe)) == 1, probe
        assert len(ids(masked, probe)) != 1, probe
    assert ids(masked, f"json:id&&starts_with('{label_of(masked)}','k')") == []


def test_the_whole_value_and_the_label_match(masked):
    for value in (SECRET, label_of(masked)):
        for filter in [
            *[value, f'header:"Bearer {value}"', f"body:{value}", f"url:api_key={value}&page", f"path:/files/{value}"],
            f"json:{AUTH}=='Bearer {value}'",
            f"json:contains({AUTH},'{value}')",
            f"json:contains(request.body.items[].token,'{value}')",
            f'header:~"Bearer {value}$"',
        ]:
            assert ids(masked, filter) == [1], filter
            assert ids(masked, f"-{filter}") == [2], filter
        assert masked.trace(value).flows == 1
    assert ids(masked, f"glob:*api_key={SECRET}*") == [1]


def test_the_text_around_a_secret_is_searched_but_not_its_label(masked):
    for filter in ["ada", "header:Bearer", 'header:~"Bearer .+"', "url:~api_key=[^&]+&page", "glob:*/files/*/x"]:
        assert ids(masked, filter) == [1, 2], filter
    for filter in ["json:request.body.total>4", f"json:starts_with({AUTH},'Bearer ')", "path:/files/*/x"]:
        assert ids(masked, filter) == [1, 2], filter
    assert ids(masked, "secret") == ids(masked, "~secret:") == []


def test_a_trace_finds_no_part_of_a_secret(api, masked, agent):
    assert (api.trace(SECRET[:9]).flows, masked.trace(SECRET[:9]).flows, masked.trace("ada").flows) == (1, 0, 2)
    assert "Secrets were not searched" in agent("trace_value", value=SECRET[:9])


def test_counts_by_path_and_host_stay_in_sql(api, save):
    many = FEW_FLOWS + 1
    save(*(make_flow(f"https://shop.test/orders/{n}") for n in range(many)))
    save(*(make_flow(f"https://shop.test/v/wordy-pass-phrase/{n}?api_key=wordy-pass-phrase") for n in range(many)))
    masked = api.masked()
    for filter in ("path:/orders", "host:shop path:ord", "url:https://shop.test/orders", "-path:/v/"):
        assert (masked.count(filter), masked._context.query(filter).needs_scan) == (many, False), filter
    assert (api.count("path:/v/wor"), masked.count("path:/v/wor"), masked.count("path:or")) == (many, 0, many)


def test_only_an_empty_search_says_that_secrets_were_not_searched(masked, agent):
    note = "Secrets were not searched"
    assert note in agent("list_flows", filter="k7Qw")
    assert note in agent("summarize_flows", filter="body:k7Qw")
    assert note not in agent("list_flows", filter="ada") + agent("list_flows", filter="status:500")


def test_a_select_that_compares_a_masked_field_says_so(masked, agent):
    for select in (f"starts_with({AUTH},'Bearer k')", "request.body.password=='x'", "length(request.body.password)"):
        assert "masked field" in agent("get_flow", id=1, select=select)
    for select in ("request.body.total>4", "request.body.password", "length(request.body)"):
        assert "masked field" not in agent("get_flow", id=1, select=select)


def test_a_mock_counts_no_hit_for_a_part_of_a_secret(api, origin, start_tap):
    tap = start_tap()
    masked = api.masked()
    masked.mocks.add(f"*/whole?api_key={SECRET}", status=201)
    masked.mocks.add("*/part?api_key=k7*", status=202)
    api.mocks.add("*/owner?api_key=k7*", status=203)
    with tap.client() as app:
        answers = [app.get(f"{origin.http}/{path}?api_key={SECRET}").status_code for path in ("whole", "part", "owner")]
    assert (answers[0], answers[2]) == (201, 203)
    assert answers[1] != 202


@pytest.mark.parametrize("format", ["har", "chlsj", "mitm", "curl", "python"])
def test_an_export_masks_and_withholds_what_it_cannot_decode(api, save, format):
    save(
        make_flow(method="POST", headers={"X-Api-Key": SECRET}, body=OPAQUE), make_flow(reply=b"\x89PNG\r\n\x1a\n\0\0")
    )
    masked, raw, withheld = io.BytesIO(), io.BytesIO(), []
    assert api.export("", format, masked, on_withheld=withheld.append) == 2
    api.export("", format, raw, reveal=True, on_withheld=withheld.append)
    assert withheld == [1]
    assert SECRET.encode() in raw.getvalue()
    assert b"withheld" in masked.getvalue().lower()
    assert SECRET.encode() not in masked.getvalue()
    assert b"unknown-credential" not in masked.getvalue()
    if format == "har":
        assert not json.loads(masked.getvalue())["log"]["entries"][0]["request"].get("postData", {}).get("text")


@pytest.mark.parametrize("detail", [1, 3])
def test_mitmdump_prints_no_secret(db, origin, start_tap, detail):
    tap = start_tap("--set", f"flow_detail={detail}", command=(MITMDUMP, "-s", SCRIPT), env={"COLUMNS": "90"})
    with tap.client() as app:
        app.post(f"{origin.http}/a?page=2&api_key={SECRET}", headers={"Cookie": f"sid={OTHER}"}, json={"token": OTHER})
    eventually(lambda: "<<" in tap.log)
    assert "/a?page=2&api_key=<secret>" in tap.log
    assert SECRET[:6] not in tap.log
    assert OTHER not in tap.log


def test_mitmdump_hides_a_token_that_is_used_straight_after_its_login(db, origin, start_tap):
    origin.routes["/login"] = lambda handler: handler.reply({"handle": SECRET})
    tap = start_tap(command=(MITMDUMP, "-s", SCRIPT), env={"COLUMNS": "200"})
    with tap.client() as app:
        token = app.post(f"{origin.http}/login").json()["handle"]
        app.get(f"{origin.http}/now/{token}")
    eventually(lambda: "/now/" in tap.log)
    assert "/now/<secret>" in tap.log
    assert SECRET not in tap.log


def test_a_servers_secrets_are_learnt_and_only_those_that_show_are_stored(api, db, tmp_path):
    environment = {"SHOP_TOKEN": SECRET, "MAPS_KEY": "unused-0123456789", "PWD": str(tmp_path), "LANG": "en_US.UTF-8"}
    secrets = given_secrets(["server", "--key", OTHER, "--tls-key", "./a.pem", "--port", "12345678"], environment)
    assert secrets == {SECRET, OTHER, "unused-0123456789"}
    with LearningStore(db, secrets, f"server --key {OTHER}") as store:
        store.save(store.captures.open(Source.MCP, "s"), [make_flow(reply={"text": f"Refused {SECRET}"})])
        assert {saved.value for saved in store.vault._storage.saved_since(0)} == {SECRET, OTHER}
    assert LABEL.search(api.masked().flow(1)["response.body.text"])


def test_a_recording_keeps_an_opaque_body_with_stars_and_names_it(store, save, tmp_path):
    save(make_flow("https://shop.test/blob", headers={"X-Api-Key": SECRET}, reply=OPAQUE))
    test = Owner("test_a", id_ranges=[range(1, 2)])
    writer = RecordingWriter(store)
    writer.save_test(test, tmp_path / "a.har")
    [flow] = read_flows(tmp_path / "a.har")
    assert flow.response.content.data == OPAQUE.replace(SECRET.encode(), b"*" * len(SECRET))
    assert writer.take_notices()[0].endswith("response.body of GET /blob")
    assert writer.take_notices() == []
