"""A planted secret leaves by no output."""

import base64
import gzip
import io
import json
from dataclasses import replace
from urllib.parse import quote, quote_plus

import msgpack
import pytest

from flowtap.formats.exporting import EXPORT_FORMATS
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from flowtap_store.model.headers import Headers
from flowtap_store.model.message import Message, MessageKind
from tests.support.commands import call_flowtap
from tests.support.flows import make_flow
from tests.support.viewer import unpacked_text

CORE = "Zq7Xw3Kv"
"""In every secret, and in no other text. No encoding but base64 changes it."""


def frame(payload):
    return (Message(sender="client", kind=MessageKind.TEXT, body=Body(json.dumps(payload).encode())),)


def typed(media_type, **more):
    return {"Content-Type": media_type, **more}


PLACES = {
    "bearer": lambda secret: {"headers": {"Authorization": f"Bearer {secret}"}},
    "api key": lambda secret: {"headers": {"x-api-key": secret}},
    "cookie": lambda secret: {"headers": {"Cookie": f"a=1; s={quote(secret)}"}},
    "set-cookie": lambda secret: {"reply_headers": {"Set-Cookie": f"s={quote(secret)}; Path=/"}},
    "location": lambda secret: {"reply_headers": {"Location": f"/#access_token={quote_plus(secret)}"}},
    "query": lambda secret: {"url": f"https://a.test/?api_key={quote_plus(secret)}"},
    "user info": lambda secret: {"url": f"https://ada:{quote(secret, safe='')}@a.test/"},
    "form": lambda secret: {"body": f"pwd={quote_plus(secret)}", "headers": typed("application/x-www-form-urlencoded")},
    "json": lambda secret: {"body": {"user": [{"newPassword": secret}]}},
    "json in json": lambda secret: {"body": {"text": json.dumps({"token": secret})}},
    "msgpack": lambda secret: {"body": msgpack.packb({"secret": secret}), "headers": typed("application/msgpack")},
    "frame": lambda secret: {"frames": frame({"auth": {"token": secret}})},
}


def echoing(flow, secret):
    """The same secret again, where nothing but its value gives it away."""
    fields = json.dumps({"needle": secret, secret: 1, "coded": base64.b64encode(secret.encode()).decode()})
    headers = Headers([*flow.response.headers, ("Content-Encoding", "gzip"), ("X-Echo", f"needle {secret}")])
    url = flow.url.replace("a.test/", f"a.test/{quote(secret, safe='')}/")
    response = replace(flow.response, headers=headers, body=Body(gzip.compress(fields.encode())))
    return replace(flow, request=replace(flow.request, url=url), response=response, error=f"needle {secret}")


def plant(store, place, secret):
    """Save it beside flows without it, and return its id and its capture."""
    capture = store.captures.open(Source.TAP, "tap")
    planted = echoing(make_flow(**{"url": "https://a.test/", "method": "POST"} | PLACES[place](secret)), secret)
    [flow_id, *_] = store.save(capture, [planted, *(make_flow("https://a.test/", "POST") for _ in range(2))])
    return flow_id, f"capture:{capture}"


def assert_absent(secret, output):
    assert CORE.lower() not in output.lower()
    assert base64.b64encode(secret.encode()).decode() not in output


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("ending", ["0", "aB9-_./+=&é\"\\<'0"], ids=["plain", "needs escaping"])
def test_no_tool_or_export_shows_it(agent, api, place, ending):
    secret = CORE + ending
    flow_id, only = plant(api.store, place, secret)
    answers = [
        *(agent("list_flows", filter=f"{only} {words}") for words in ("", "needle", CORE[:5])),
        *(agent("summarize_flows", filter=only, by=by) for by in ("endpoint", "path")),
        *(agent("get_flow", id=flow_id, select=path) for path in (None, "@", "to_string(response)")),
        agent.error("get_flow", id=flow_id, select="response.body.missing"),
        agent("compare_flows", a=f"id:{flow_id}", b=f"id:{flow_id + 1}"),
        agent("trace_value", value="needle", filter=only),
        agent("describe_endpoint", filter=f"id:{flow_id}"),
    ]
    for format in EXPORT_FORMATS:
        api.masked().export(only, format, exported := io.BytesIO())
        answers.append(exported.getvalue().decode("latin-1"))
        if format == "html":
            answers.append(unpacked_text(exported.getvalue()))
    for answer in answers:
        assert_absent(secret, answer)


def test_no_command_shows_it(store):
    for place in PLACES:
        plant(store, place, f"{CORE}/+é0")
    for arguments in (["flows", "needle", "--all", "--json"], ["summary", "--json"], ["show", "1", "--json"]):
        assert_absent(f"{CORE}/+é0", call_flowtap(*arguments).stdout)
    assert CORE in call_flowtap("show", "1", "--reveal").stdout


def test_a_known_secret_as_a_method_an_address_or_a_type_is_in_no_answer(api, save):
    secret = "f3Kq9xT2mZ7pL0vB8nR4sW1y"
    odd = {"method": secret, "client": secret, "server_address": secret, "reply_headers": {"Content-Type": secret}}
    save(make_flow(headers={"X-Auth-Token": secret}), make_flow(status=500, **odd))
    masked = api.masked()
    answers = [masked.page(select="[client, server_address, method]"), masked.timeline(), masked.problems()]
    answers += [masked.summarize(by=by) for by in ("endpoint", "method", "client", "type")]
    for answer in answers:
        assert secret.lower() not in repr(answer).lower()
    for key in ("method:~", "client:~", "type:~", "type:"):
        assert masked.count(key + secret[:12]) == 0, key
    assert masked.count(f"client:{secret}") == 1
