import base64
import dataclasses
import gzip
import io
import json
from urllib.parse import quote_plus
from xml.etree import ElementTree

import msgpack
import pytest

import flowtap
from flowtap_store.model.body import Body
from flowtap_store.model.message import Message, MessageKind
from flowtap_store.model.text import LABEL
from flowtap_store.secrets import vault
from flowtap_store.secrets.masking import Mask
from flowtap_store.secrets.opaque import is_opaque
from tests.support.flows import make_flow
from tests.support.origin import grpc_frame

JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"
PEM = "-----BEGIN RSA PRIVATE KEY-----\nMIIBOgIBAAJB\nAKj34GkxFhD9\n-----END RSA PRIVATE KEY-----"


@pytest.fixture
def masked(store):
    return lambda flow: Mask(store.vault, flow).flow()


def starred(text):
    return LABEL.sub("*", text.replace("&lt;secret", "<secret").replace("&gt;", ">"))


TEXTS = {
    '{"password": "a", "user": "ada"}': '{"password": "*", "user": "ada"}',
    '{"newPassword":"a\\"b","pin":1234}': '{"newPassword":"*","pin":"*"}',
    '{"access_tokens":["a","b"]}': '{"access_tokens":["*","*"]}',
    '{"token":{"value":"c","ttl":5}}': '{"token":{"value":"*","ttl":5}}',
    '[{"name":"password","value":"a"}]': '[{"name":"password","value":"*"}]',
    '{"inner":"{\\"token\\":\\"abc\\"}"}': '{"inner":"{\\"token\\":\\"*\\"}"}',
    '{"next":"https:\\/\\/a.test\\/?token=a\\/b\\u0026x=1"}': '{"next":"https:\\/\\/a.test\\/?token=*\\u0026x=1"}',
    '{"otp":"12345678","echo":912345678}': '{"otp":"*","echo":"*"}',
    '{"API Key":"a","password_current":"b","tokenStr":"c"}': '{"API Key":"*","password_current":"*","tokenStr":"*"}',
    '{"api_keys":{"stripe":"a","region":"eu"}}': '{"api_keys":{"stripe":"*","region":"eu"}}',
    '{"tokens":["the","0123456789abcdef"]}': '{"tokens":["the","*"]}',
    '{"to":"https://a.test/cb?code=0123456789abcdef"}': '{"to":"https://a.test/cb?code=*"}',
    '{"password":"password"}': '{"password":"*"}',
    '["run --token a", "Bearer abcdef1234567", "b"]': '["run --token *", "Bearer *", "b"]',
    '{"dsn":"postgres:\\/\\/app:a%2Fb%3C1@db\\/x"}': '{"dsn":"postgres:\\/\\/app:*@db\\/x"}',
    "DEBUG=1\nSECRET_KEY=k3&x#9;q=z\nexport DB_PASSWORD=#a1 # old": "DEBUG=1\nSECRET_KEY=*\nexport DB_PASSWORD=* # old",
    "A form:\nPASSWORD=a1&USER=ada\nPWD=b2;\nTOKEN=c3&quot;": "A form:\nPASSWORD=*&USER=ada\nPWD=*;\nTOKEN=*&quot;",
    "Login{user=ada,password=hunter2}": "Login{user=ada,password=*}",
    "[info] token=abc": "[info] token=*",
    "db:\n  password: a b\nCONNECT\npasscode:c\n": "db:\n  password: *\nCONNECT\npasscode:*\n",
    "; name=password\r\n\r\na\r\nb\r\n--x": "; name=password\r\n\r\n*\r\n--x",
    '; name="pwd"; filename="blob"\r\n\r\na\r\n--x': '; name="pwd"; filename="blob"\r\n\r\n*\r\n--x',
    '{"token":"cut sho': '{"token":"*',
    json.dumps({"a": JWT, "b": PEM, "c": "AKIAIOSFODNN7EXAMPLE"}): '{"a": "*", "b": "*", "c": "*"}',
    'mutation { login(password: "a") }': 'mutation { login(password: "*") }',
    "{'api_key': 'a'}": "{'api_key': '*'}",
    "<wsse:Password Type='x'>a</wsse:Password>": "<wsse:Password Type='x'>*</wsse:Password>",
    '<input name="csrf_token" type="hidden" value="a">': '<input name="csrf_token" type="hidden" value="*">',
    "GET /\nAuthorization: Bearer abc\n": "GET /\nAuthorization: Bearer *\n",
    "rejected Bearer abcdef1234567.": "rejected Bearer *",
    "run --api-key abc --db postgres://u:p@h/d GH_TOKEN=x": "run --api-key * --db postgres://u:*@h/d GH_TOKEN=*",
    "/o?q-signature=9f86d081884c7d659a2feaa0c55ad015": "/o?q-signature=*",
    "/o?expires=1&cdn_signature=9f86d081884c7d659a2feaa0c55ad015": "/o?expires=1&cdn_signature=*",
    '{"action":"auth","params":"q7Xw3KvZ9mB2nR8tY4cL"}': '{"action":"auth","params":"*"}',
    '{"args":["ada","q7Xw3KvZ9mB2nR8tY4cL"],"op":"login"}': '{"args":["ada","*"],"op":"login"}',
    "get(u, auth=('bo', 'a b'))": "get(u, auth=('bo', '*'))",
    json.dumps(['HTTPBasicAuth(user, "a")']): json.dumps(['HTTPBasicAuth(user, "*")']),
}
READABLE = [
    "/o?oauth_signature=9f86d081884c7d659a2feaa0c55ad015 requireAuth('admin', 'editor')",
    '[{"op":"subscribe","args":["q7Xw3KvZ9mB2nR8tY4cL"]},{"op":"auth","id":"q7Xw3KvZ9mB2nR8tY4cL","data":"ok"}]',
    json.dumps(dict.fromkeys(["nextLink_token", "resumptionToken", "startAfterKey", "page_key"], "q7Xw3KvZ9mB2nR8tY4")),
    "var a=1,token=e.token,password=this.password;f(secret=t)",
    '{"max_tokens":4096,"token_type":"Bearer","usage":{"input_tokens":7},"tokens":12,"has_password":true}',
    '{"session_id":"0123456789abcdef0123","nonce":"0123456789abcdef","signature":"0123456789abcdef0123"}',
    '{"label":"Enter your password:","author":"Ada","shipping":"fast","key":"colour","password":null}',
    '{"properties":{"password":{"type":"string"}},"progressToken":3}',
    '{"errors":{"password":"is required"},"new_password":["is too short"],"token":{"code":"EXPIRED"}}',
    '{"usage":"login <token>","n":1,"help":"see docs</p>","password_policy":"strict"}',
    '{"next":"/sk-hynix-DDR5-memory-module-32GB?code=PAYMENT_DECLINED_CARD"}',
]


def test_secrets_in_text_are_found_by_place_and_shape(masked):
    assert {text: starred(masked(make_flow(reply=text)).response.content.text) for text in TEXTS} == TEXTS


def test_counters_ids_nonces_and_signatures_stay_readable(masked):
    headers = {
        "X-RateLimit-Tokens-Left": "90",
        "X-RateLimit-Remaining-Token": "90",
        "Idempotency-Key": "0123456789abcdef",
        "X-Signature": "0123456789abcdef",
        "Access-Control-Allow-Credentials": "true",
        "WWW-Authenticate": 'Bearer realm="shop"',
    }
    for text in READABLE:
        flow = make_flow("https://a.test/?key=colour&code=404&max_tokens=5", reply_headers=headers, reply=text)
        assert masked(flow) == flow


def test_secrets_in_the_head_are_masked(masked):
    flow = make_flow(
        "https://ada:pw@a.test/?q=1&access_token=it's#id_token=b",
        headers={"Authorization": "Basic YTpi", "X-RapidAPI-Key": "k", "Cookie": 'sid=1; auth="2"; empty='},
        reply_headers={
            "Set-Cookie": "sid=3; Expires=Fri, 1 Jan 2027, jwt=4",
            "Location": "/cb?code=0123456789abcdef&state=1",
        },
    )
    shown = masked(flow)
    assert starred(shown.url) == "https://ada:*@a.test/?q=1&access_token=*#id_token=*"
    assert [starred(value) for side in shown.sides.values() for _, value in side.headers] == [
        *("Basic *", "*", 'sid=*; auth="*"; empty='),
        *("sid=*; Expires=Fri, 1 Jan 2027, jwt=*", "/cb?code=*&state=1"),
    ]
    assert masked(shown) == shown


def test_a_secret_has_one_label_in_every_spelling(masked):
    secret = "pä ss/w=rd&1"
    echoes = [secret, quote_plus(secret), base64.b64encode(secret.encode()).decode()]
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    shown = masked(make_flow(headers=form, body=f"password={quote_plus(secret)}", reply=echoes))
    assert LABEL.fullmatch(shown["request.body.password"])
    assert shown["response.body"] == [shown["request.body.password"]] * 3


def test_a_basic_password_is_masked_where_it_is_echoed(masked):
    credentials = base64.b64encode(b"ada:correct horse").decode()
    shown = masked(make_flow(headers={"Authorization": f"Basic {credentials}"}, reply="bad: correct horse"))
    assert starred(shown["response.body"]) == "bad: *"


@pytest.mark.parametrize(
    ("data", "content_type"),
    [
        (gzip.compress(b'{"a":"hunter2hunter2"}'), "application/json"),
        ('{"a":"hunter2hunter2"}'.encode("utf-16"), "application/json; charset=utf-16"),
        (msgpack.packb({"a": "hunter2hunter2", "pin": "hunter2"}), "application/msgpack"),
        (grpc_frame(b"\x0a\x0ehunter2hunter2"), "application/grpc"),
        (
            b'--x\r\nContent-Disposition: form-data; name="pwd"\r\n\r\nhunter2\r\n--x--',
            "multipart/form-data; boundary=x",
        ),
    ],
)
def test_other_formats_stay_valid_without_their_secrets(masked, data, content_type):
    shown = masked(
        make_flow(headers={"X-Api-Key": "hunter2hunter2"}, reply=data, reply_headers={"Content-Type": content_type})
    )
    content = shown.response.content
    assert "hunter2" not in json.dumps(shown.view) + content.text
    assert LABEL.search(json.dumps(content.value))
    assert content.problem is None


def test_a_body_that_cannot_be_searched_is_withheld(masked):
    shown = masked(make_flow(reply=b"\x00\x01\x02", reply_headers={"Content-Encoding": "dcb"}))
    assert shown.response.body == Body(state="unrecorded", wire_size=3, fields=shown["response.body"])
    assert "unknown encoding dcb" in shown["response.body"]


@pytest.mark.parametrize("others", [0, 100])
def test_a_long_carried_secret_is_masked_in_every_flow(api, save, others):
    save(*(make_flow(headers={"Cookie": f"s=an0ther5ess1on{n:04}"}) for n in range(others)))
    [early] = save(make_flow(reply={"long": "0123456789abcdef", "short": "0123456789"}))
    assert api.masked().flow(early)["response.body.long"] == "0123456789abcdef"
    [late] = save(make_flow(headers={"Cookie": "a=0123456789abcdef; b=0123456789"}))
    label = api.masked().flow(late)["request.cookies.a"]
    assert api.masked().flow(early)["response.body"] == {"long": label, "short": "0123456789"}


def test_a_label_stands_for_its_value_in_another_process_but_not_another_store(api, save, db, tmp_path):
    flow = make_flow(headers={"X-Api-Key": "in a header"}, body={"password": "in a body"})
    [flow_id, _] = save(flow, make_flow())
    shown = api.masked().flow(flow_id)
    for path in ("request.headers.x-api-key", "request.body.password"):
        with flowtap.open(db) as later:
            assert [found.id for found in later.flows(shown[path])] == [flow_id]
            assert later.count(f"json:{path}=='{shown[path]}'") == 1
    with flowtap.open(tmp_path / "other.db") as other:
        assert Mask(other.store.vault, flow).flow()["request.body.password"] != shown["request.body.password"]


@pytest.mark.parametrize("authorization", ["SSWS hunter2hunter2", 'Token token="hunter2hunter2", realm="a"'])
def test_the_credential_of_any_scheme_is_masked_where_it_is_echoed(masked, authorization):
    shown = masked(make_flow(headers={"Authorization": authorization}, reply="bad: hunter2hunter2"))
    assert starred(shown["response.body"]) == "bad: *"


def test_json_stays_valid_when_a_secret_is_a_piece_of_it(masked):
    headers = {"Cookie": 'session={"a":1,"b":"x"}; auth=1001,1002'}
    shown = masked(make_flow(headers=headers, reply='{"prefs":{"a":1,"b":"x"},"ids":[1001,1002],"n":7}'))
    assert json.loads(starred(shown.response.content.text)) == {
        "prefs": {"a": "*", "b": "*"},
        "ids": ["*", "*"],
        "n": 7,
    }


def test_a_masked_body_still_says_that_it_is_incomplete(masked, configure):
    configure(max_decompressed="1KB")
    shown = masked(make_flow(reply=gzip.compress(b"text " * 1000), reply_headers={"Content-Encoding": "gzip"}))
    assert shown.response.content.problem == "decompressed only up to the limit of 1.0 KB"


def test_a_masked_body_has_the_size_of_the_real_one(masked):
    data = json.dumps({"token": "a1" * 1750}).encode()
    shown = masked(make_flow(reply=gzip.compress(data), reply_headers={"Content-Encoding": "gzip"}))
    assert (shown.response.content.size, shown.response.body.size) == (len(data), len(gzip.compress(data)))


def test_no_error_repeats_the_secret_behind_a_label(api, save):
    save(make_flow(headers={"X-Api-Key": "hunter2"}))
    label = api.masked().flow(1)["request.headers.x-api-key"]
    for text in (f"json:{label}(@)", f'json:"{label}".a', f"since:{label}", f"class:{label}", f"body:{label},~("):
        with pytest.raises(flowtap.FlowtapError) as raised:
            api.count(text)
        assert "hunter2" not in str(raised.value)


def test_an_issued_token_is_masked_under_whatever_name_it_is_sent(api, save):
    grant = gzip.compress(b'{"access_token": "0123456789abcdef"}')
    login, use = save(
        make_flow(reply=grant, reply_headers={"Content-Encoding": "gzip"}),
        make_flow("https://a.test/?t=0123456789abcdef", headers={"X-Me": "0123456789abcdef"}),
    )
    label, shown = api.masked().flow(login)["response.body.access_token"], api.masked().flow(use)
    assert (shown["request.query.t"], shown["request.headers.x-me"]) == (label, label)


@pytest.mark.parametrize("bracket", ["<", "\\u003c"])
def test_xml_in_a_json_string_stays_valid(masked, bracket):
    xml = '<r token="t0k">\n<password>a</password><secret><![CDATA[b]]></secret></r>'
    text = json.dumps({"xml": xml, "password": "<b>c</b>"}).replace("<", bracket)
    shown = masked(make_flow(reply=text)).response.content.value
    root = ElementTree.fromstring(shown["xml"])
    assert all(map(LABEL.fullmatch, [root.get("token"), root[0].text, root[1].text, shown["password"]]))


def multipart(content_type, data, boundary=b"b"):
    head = b'Content-Disposition: form-data; name="f"; filename="f"\r\nContent-Type: ' + content_type
    return b"--%s\r\n%s\r\n\r\n%s\r\n--%s--\r\n" % (boundary, head, data, boundary)


@pytest.mark.parametrize(
    ("content_type", "data", "expected"),
    [
        (b"application/x-pkcs12", b"\x30\x82\xff\xfe\x80OPAQUEKEYBYTES\x00\x81", True),
        (b"application/json", gzip.compress(b'{"password":"a"}', mtime=0), True),
        (b"multipart/mixed; boundary=c", multipart(b"application/zip", b"PK\3\4\xff\0\0", b"c"), True),
        (b"multipart/mixed; boundary=c", multipart(b"text/plain", b"hello", b"c"), False),
        (b"application/octet-stream", b"\x89PNG\r\n\x1a\n\0\0", False),
        (b"application/octet-stream", b"hello", False),
        (b"application/octet-stream", b"", False),
    ],
)
def test_a_multipart_body_is_opaque_if_a_part_is_binary_and_no_media(api, save, content_type, data, expected):
    flow = make_flow(headers={"Content-Type": "multipart/form-data; boundary=b"}, body=multipart(content_type, data))
    assert is_opaque(flow.request.content) == expected
    withheld = []
    ids = save(flow)
    api.export("", "har", io.BytesIO(), on_withheld=withheld.append)
    assert withheld == list(ids) * expected


def test_a_search_finds_a_whole_secret_in_a_binary_body_and_no_part_of_one(api, save):
    token, other = "q7Xw3KvZ9mB2nR8tY4cL", "h5Jd1PsA6fG0eU3iO7zM"
    noise = bytes(range(128, 256)) + b"\0"
    save(
        make_flow(reply={"access_token": token, "refresh_token": other}),
        make_flow(reply=noise + token.encode() + b"\0firmware"),
        make_flow(reply=b"\x89PNG\r\n\x1a\n\xff\0" + token.encode(), reply_headers={"Content-Type": "image/png"}),
        make_flow(reply=noise + other.encode() + b"\0firmware"),
    )
    label = api.masked().flow(1)["response.body.access_token"]
    expected = {token: [1, 2, 3], label: [1, 2, 3], f"-{label}": [4], "firmware": [2, 4], token[:-1]: [], "secret": []}
    assert {text: sorted(flow.id for flow in api.masked().flows(text)) for text in expected} == expected


KNOWN = "f3Kq9xT2mZ7pL0vB8nR4sW1y~H6dJ5c?"


@pytest.mark.parametrize(("others", "encode"), [(0, base64.b64encode), (40, base64.urlsafe_b64encode)])
@pytest.mark.parametrize("plain", ["%s", "a:%s", "ab:%s", "ada:%s", "ada:%s:more"])
@pytest.mark.parametrize("place", ["%s", '{"note":"x%s"}', "a=%s&b=1"])
def test_a_secret_of_another_flow_is_masked_in_base64(store, masked, others, encode, plain, place):
    for secret in [KNOWN, *(f"{number:04}q8Zr2LxW9vB7nT3k" for number in range(others))]:
        store.vault.learn(secret)
    encoded = encode((plain % KNOWN).encode()).decode()
    body = place % (quote_plus(encoded) if "&" in place else encoded)
    shown = masked(make_flow(reply=body)).response.content.text
    assert store.vault.label(KNOWN) in shown
    assert encoded[8:20] not in shown
    harmless = place % encode((plain % KNOWN[:-3]).encode()).decode()
    assert masked(make_flow(reply=harmless)).response.content.text == harmless


def test_a_secret_that_is_not_loaded_yet_is_masked_in_base64(store, save, masked, monkeypatch):
    monkeypatch.setattr(vault, "MANY_SECRETS", 0)
    save(make_flow(headers={"X-Auth-Token": KNOWN}))
    store.vault.catch_up(lazily=True)
    monkeypatch.setattr(vault, "MANY_SECRETS", 10**9)
    assert not store.vault.widespread
    assert store.vault.label(KNOWN) in Mask(store.vault).text(base64.b64encode(f"ada:{KNOWN}".encode()).decode())


def with_text_everywhere(value, text):
    """Put the text into each field of a dataclass that can hold text, so that a new field is tested too."""
    holds_text = ("str", "str | None", "tuple[str, ...]")
    changes = {}
    for field in dataclasses.fields(value):
        written = "str" if field.type is str else str(field.type)
        if written in holds_text and field.name not in ("key", "parent_key", "problem"):  # Those are flowtap's own.
            changes[field.name] = (text,) if written.startswith("tuple") else text
    return dataclasses.replace(value, **changes)


def test_a_known_secret_is_masked_in_every_text_of_a_flow(store):
    secret = "3f9a61c07be24d58a9c1e0b7"
    store.vault.learn(secret)
    flow = make_flow(reply_headers={"Content-Encoding": secret}, reply=b"\0\1\2")
    body = with_text_everywhere(Body(b"tea"), secret)
    flow = dataclasses.replace(
        with_text_everywhere(flow, secret),
        request=with_text_everywhere(flow.request.with_body(body), secret),
        response=with_text_everywhere(flow.response, secret),
        frames=(with_text_everywhere(Message(sender="client", kind=MessageKind.TEXT, body=body), secret),),
    )
    assert (flow.method, flow.client, flow.frames[0].event) == (secret,) * 3
    mask = Mask(store.vault, flow)
    assert secret not in repr(dataclasses.asdict(mask.flow())) + repr(mask.flow().view)
    for path in [["client"], ["server_address"], ["request", "method"], ["response", "version"]]:
        assert not mask.leaves_unchanged(path)
        assert Mask(store.vault, make_flow()).leaves_unchanged(path)


def test_a_secret_as_a_method_or_a_media_type_is_masked_in_the_case_that_groups_give_it(store):
    store.vault.learn(KNOWN)
    label = store.vault.label(KNOWN)
    mask = Mask(store.vault, make_flow(method=KNOWN, reply_headers={"Content-Type": f"text/{KNOWN}"}))
    assert mask.text(f"{KNOWN.upper()} a.test/ text/{KNOWN.lower()}") == f"{label} a.test/ text/{label}"
