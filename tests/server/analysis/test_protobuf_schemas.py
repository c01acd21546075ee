import io
import json
import subprocess
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import flowtap
from flowtap.cli.app import app
from flowtap_store.codecs.protobuf_wire import write_delimited
from flowtap_store.errors import NotFoundError, UsageError
from flowtap_store.model.body import Body
from flowtap_store.model.message import Message, MessageKind
from tests.support.flows import make_flow
from tests.support.origin import grpc_frame
from tests.support.rides import CASES, Compiled, serve_rides

PROTOBUF = {"Content-Type": "application/x-protobuf"}


@pytest.fixture(scope="module")
def rides(tmp_path_factory):
    with serve_rides(tmp_path_factory.mktemp("rides")) as running:
        yield running


@pytest.fixture
def schema(rides):
    return rides.schema


def grpc_call(port, data=b"", service="ride.v1.Rides", **headers):
    headers = {"content-type": "application/grpc", "te": "trailers", **headers}
    flow = make_flow(f"http://127.0.0.1:{port}/{service}/GetQuote", "POST", headers=headers, body=grpc_frame(data))
    return replace(flow, request=replace(flow.request, version="HTTP/2"))


def test_earlier_flows_gain_names_in_every_answer(api, db, agent, schema):
    api.import_file(CASES / "grpc-rides.mitm")
    assert "adjust_cents" not in agent("list_flows", filter="GetQuote")
    with flowtap.open(db) as other:  # As a command would, while the server runs.
        added = other.schemas.add(schema.path)
    quote = api.masked().flows("json:request.body[0].adjust_cents==`-150`")[0]
    assert quote["request.body[0].seats"] == quote["messages[0].data.seats"] == [1, 2, 3]
    assert quote.id in [flow.id for flow in api.flows(quote["request.body[0].tier"])]
    assert "adjust_cents" in agent("get_flow", id=quote.id)
    api.schemas.remove(added.id)
    assert "adjust_cents" not in agent("get_flow", id=quote.id)


def test_secrets_are_masked_by_their_field_names(api, schema):
    api.import_file(CASES / "grpc-rides.mitm")
    api.schemas.add(schema.path)
    login = api.flows("path:/Login")[0]
    paths = ["request.body[0].password", "response.body[0].access_token", "response.body[0].refresh_token"]
    masked = api.masked().flow(login.id)
    assert all(masked[path].startswith("<secret:") for path in paths)
    exported = io.BytesIO()
    api.masked().export("path:/Login", "mitm", exported)
    assert [path for path in paths if login[path].encode() in exported.getvalue()] == []


def test_a_schema_belongs_to_one_store(api, schema):
    api.import_file(CASES / "grpc-rides.mitm")
    api.schemas.add(schema.path)
    with flowtap.open_recording(CASES / "grpc-rides.mitm") as other:
        assert (api.count("adjust_cents") > 0, other.count("adjust_cents")) == (True, 0)


def test_a_filter_names_the_types_where_the_url_does_not(api, save, schema):
    chat = schema("ride.v1.Chat", text="hi").SerializeToString()
    frames = [Message(sender="server", kind=MessageKind.BINARY, body=Body(data)) for data in (chat, b'{"a":1}')]
    save(
        make_flow("https://a.test/chat", reply=chat, reply_headers=PROTOBUF, body=chat, headers=PROTOBUF),
        make_flow("https://a.test/chat", reply=chat, reply_headers={"Content-Type": "application/octet-stream"}),
        make_flow("https://a.test/chat", status=500, reply={"error": "no"}),
        make_flow("https://a.test/other", reply=chat, reply_headers=PROTOBUF),
        make_flow("wss://a.test/chat", status=101, frames=tuple(frames)),
    )
    assert api.schemas.add(schema.path, filter="path:/chat", response="Chat").response == "ride.v1.Chat"
    flows = api.masked().flows()
    assert [flow["response.body"] for flow in flows[:4]] == [
        {"text": "hi"},
        {"text": "hi"},
        {"error": "no"},
        {"1": "hi"},
    ]
    assert (flows[0]["request.body"], flows[4]["messages[*].data"]) == ({"1": "hi"}, [{"text": "hi"}, {"a": 1}])
    api.schemas.add(schema.path, filter="path:/chat", response="ride.v1.LoginRequest")
    assert api.flow(1)["response.body.email"] == "hi"


def test_a_content_type_may_name_the_type(api, save, schema):
    save(
        make_flow(
            reply=b"\x0a\x02hi", reply_headers={"Content-Type": 'application/protobuf; messageType="ride.v1.Chat"'}
        )
    )
    api.schemas.add(schema.path)
    assert api.flow(1)["response.body"] == {"text": "hi"}


def test_a_replay_reaches_a_real_server_with_its_unknown_fields(api, save, rides, schema):
    unknown = write_delimited(99, b"kept")
    save(grpc_call(rides.port, schema("ride.v1.QuoteRequest", promo="p").SerializeToString() + unknown))
    with pytest.raises(UsageError, match="flowtap schema add"):
        api.replay(1, set={"request.body[0].tier": "PREMIUM"})
    api.schemas.add(schema.path)
    replay = api.masked().replay(1, set={"request.body[0].tier": "PREMIUM"}, confirm=True)
    assert replay.flow["response.body[0].price_cents"] == 2000
    assert (rides.quoted[-1].promo, unknown in rides.quoted[-1].SerializeToString()) == ("p", True)


def test_an_empty_message_and_a_whole_body_are_set_as_protobuf(api, save, schema):
    save(make_flow("https://a.test/ride.v1.Rides/Talk", "POST", headers={"Content-Type": "application/proto"}))
    save(grpc_call(1))
    api.schemas.add(schema.path)
    assert api.replay(1, set={"request.body.text": "hi"}).request.body.data == b"\x0a\x02hi"
    assert api.replay(1, set={"request.body": {"text": "hi"}}).request.body.data == b"\x0a\x02hi"
    assert api.replay(2, set={"request.body": [{"tier": "ECONOMY"}]}).request.body.data == grpc_frame(b"\x18\x01")


def test_reflection_sends_the_flows_credentials_but_not_the_proxys(api, save, rides):
    save(grpc_call(rides.port, b"\x18\x02", authorization="Bearer abc", **{"proxy-authorization": "Basic cDpw"}))
    assert "ride.v1.Rides/Talk" in api.schemas.reflect(1).methods
    assert (api.flow(1)["request.body[0].tier"], api.count()) == ("PREMIUM", 1)
    sent = rides.metadata["/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"]
    assert (sent["authorization"], "proxy-authorization" in sent) == ("Bearer abc", False)


def test_reflection_says_why_it_failed(api, save, rides, tmp_path):
    with serve_rides(tmp_path, with_reflection=False) as silent:
        save(
            grpc_call(silent.port),
            grpc_call(rides.port, service="no.Such"),
            make_flow(f"http://127.0.0.1:{rides.port}/"),
        )
        with pytest.raises(NotFoundError, match="does not offer server reflection"):
            api.schemas.reflect(1)
    with pytest.raises(NotFoundError, match="not found"):
        api.schemas.reflect(2)
    with pytest.raises(UsageError, match="is no gRPC"):
        api.schemas.reflect(3)
    assert api.schemas.all() == []


def test_a_proto_file_finds_its_imports(api, tmp_path):
    folder = tmp_path / "my protos" / "shop" / "v1"
    folder.mkdir(parents=True)
    (folder / "types.proto").write_text('syntax = "proto3"; package shop; message Cart { string id = 1; }')
    (folder / "api.proto").write_text(
        'syntax = "proto3"; package shop; import "shop/v1/types.proto"; import "google/api/annotations.proto";'
        'import "google/protobuf/empty.proto";'
        'service Carts { rpc Get(google.protobuf.Empty) returns (Cart) { option (google.api.http).get = "/c"; } }'
    )
    assert api.schemas.add(folder / "api.proto").methods == ["shop.Carts/Get"]
    (folder / "types.proto").write_text("message {")
    with pytest.raises(UsageError, match=r"does not compile: .*types.proto:1:9"):
        api.schemas.add(folder / "api.proto")


def test_a_descriptor_set_may_lack_only_the_standard_files(api, tmp_path):
    for name, imported in [("a", "google/protobuf/timestamp.proto"), ("b", "a.proto")]:
        (tmp_path / f"{name}.proto").write_text(f'syntax = "proto3"; import "{imported}";')
    api.schemas.add(Compiled(tmp_path / "a.proto", tmp_path, include_imports=False).path)
    with pytest.raises(UsageError, match=r"lacks a\.proto"):
        api.schemas.add(Compiled(tmp_path / "b.proto", tmp_path, include_imports=False).path)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"path": CASES / "none.proto"}, "Cannot read"),
        ({"path": CASES / "grpc-web-connect.har"}, "is no descriptor set"),
        ({"request": "Chat"}, "Say which flows"),
        ({"filter": "path:/a", "request": "Chatt"}, r"Did you mean ride\.v1\.Chat"),
        ({"filter": "since:5m", "request": "Chat"}, "cannot use"),
    ],
)
def test_a_mistake_adds_nothing(api, schema, options, error):
    with pytest.raises(UsageError, match=error):
        api.schemas.add(**{"path": schema.path} | options)
    assert api.schemas.all() == []


def test_the_commands(db, schema):
    def run(*arguments):
        return CliRunner().invoke(app, ["schema", *map(str, arguments)], catch_exceptions=False).output

    assert run("add", schema.path) == "Added schema 1 (ride.binpb): 4 methods of ride.v1.Rides\n"
    run("add", schema.path, "--filter", "path:/chat", "--request", "Chat")
    assert run("remove", 1) == "Removed schema 1 (ride.binpb).\n"
    assert run("list") == "schema 2 (ride.binpb): requests are ride.v1.Chat, in flows that match path:/chat\n"
    assert json.loads(run("list", "--json"))[0]["request"] == "ride.v1.Chat"


def test_googles_library_is_not_loaded_without_need(api, db, save, schema):
    save(make_flow(reply={"a": 1}))
    api.schemas.add(schema.path)
    program = (
        "import sys, flowtap, flowtap.cli.app; flowtap.open().flow(1).view; print('google.protobuf' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


@pytest.mark.parametrize("media_type", ["application/proto", "application/grpc-web"])
@pytest.mark.parametrize("fields", [{"pin": 48213977}, {"api_key": b"\xfe\x81" * 8, "password": "hunter2hunter2"}])
def test_a_secret_number_or_bytes_is_not_left_in_the_masked_bytes(api, save, tmp_path, media_type, fields):
    (tmp_path / "v.proto").write_text(
        'syntax = "proto3"; message V { int32 pin = 1; bytes api_key = 2; string password = 3; }'
    )
    compiled = Compiled(tmp_path / "v.proto", tmp_path)
    api.schemas.add(compiled.path, filter="host:a.test", response="V")
    data = compiled("V", **fields).SerializeToString()
    if "grpc" in media_type:
        data = grpc_frame(data) + b"\x80" + grpc_frame(b"grpc-status: 5\r\n")[1:]
    save(
        make_flow(
            "https://a.test/v.V/Get",
            "POST",
            headers={"Content-Type": media_type},
            reply=data,
            reply_headers={"Content-Type": media_type},
        )
    )
    masked = api.masked().flow(1)
    assert masked.failure == api.flow(1).failure
    for name, value in fields.items():
        assert compiled("V", **{name: value}).SerializeToString()[2:] not in masked.response.body.data
