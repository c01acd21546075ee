# ruff: noqa
# fmt: off
"""Writes corpus.har and cases.json into the current folder: a second set of credentials where real protocols put them, and values that
must stay readable. The labels are model-labelled. Every credential is seeded random; every host is under .test."""

import base64, json, random, string, struct, zlib, msgpack
from urllib.parse import quote, urlencode
from datetime import datetime, timedelta, timezone

R = random.Random(11)
AN = string.ascii_letters + string.digits


def r(n=32, a=AN):
    return "".join(R.choice(a) for _ in range(n))


def hx(n=32):
    return r(n, "0123456789abcdef")


def dg(n):
    return r(1, "123456789") + r(n - 1, string.digits)


def pw():
    return "Tr" + r(8) + "9x"


def b64(s):
    return base64.b64encode(s if isinstance(s, bytes) else s.encode()).decode()


def b64u(s):
    return b64(s).replace("+", "-").replace("/", "_").rstrip("=")


J = lambda v: json.dumps(v, ensure_ascii=False, separators=(",", ":"))


def jwt():
    return b64u('{"alg":"HS256","typ":"JWT"}') + "." + b64u(J({"sub": r(6), "exp": 1999999999})) + "." + r(43)


def pb(*f):
    return b"".join(bytes([(i + 1) << 3 | 2, len(x)]) + x.encode() for i, x in enumerate(f))


def grpc(m):
    return b"\0" + struct.pack(">I", len(m)) + m


FORM = "application/x-www-form-urlencoded"
entries, cases = [], []


def flow(
    path="/x",
    q=None,
    s=None,
    qh={},
    sh={},
    qt="application/json",
    st="application/json",
    status=200,
    ws=None,
    method=None,
    host=None,
):
    n = len(entries) + 1
    host = host or f"c{n}.corpus.test"

    def side(b):
        return b if isinstance(b, (str, bytes)) else J(b)

    H = lambda d: [{"name": k, "value": v} for k, v in d.items()]
    req = {
        "method": method or ("POST" if q is not None else "GET"),
        "url": f"https://{host}{path}",
        "httpVersion": "HTTP/1.1",
        "headers": H({"Host": host, **qh, **({"Content-Type": qt} if q is not None else {})}),
        "cookies": [],
        "queryString": [],
        "headersSize": -1,
        "bodySize": -1,
    }
    if q is not None:
        b = side(q)
        req["postData"] = {
            "mimeType": qt,
            **({"text": b.decode("latin-1"), "_encoding": "latin-1"} if isinstance(b, bytes) else {"text": b}),
        }
    b = side({"ok": True} if s is None else s)
    res = {
        "status": 101 if ws else status,
        "statusText": "X",
        "httpVersion": "HTTP/1.1",
        "headers": H({"Content-Type": st, **sh}),
        "cookies": [],
        "redirectURL": "",
        "headersSize": -1,
        "bodySize": -1,
        "content": {
            "size": len(b),
            "mimeType": st,
            **({"text": b64(b), "encoding": "base64"} if isinstance(b, bytes) else {"text": b}),
        },
    }
    t = datetime(2026, 12, 1, tzinfo=timezone.utc) + timedelta(seconds=n)
    e = {
        "startedDateTime": t.isoformat(),
        "time": 20,
        "request": req,
        "response": res,
        "cache": {},
        "timings": {"send": 1, "wait": 18, "receive": 1},
    }
    if ws:
        req["headers"] += H({"Upgrade": "websocket", "Connection": "Upgrade"})
        res["content"] = {"size": 0, "mimeType": "x-unknown", "text": ""}
        res["headers"] = H({"Upgrade": "websocket"})
        e["_resourceType"] = "websocket"
        e["_webSocketMessages"] = [
            {
                "type": "send",
                "time": t.timestamp(),
                "opcode": 2 if isinstance(m, bytes) else 1,
                "data": b64(m) if isinstance(m, bytes) else side(m),
            }
            for m in ws
        ]
    entries.append(e)
    return n


def add(cls, kind, v, f):
    cases.append({"class": cls, "kind": kind, "value": str(v), "id": f(v)})


S = lambda *a: add("secret", *a)
P = lambda *a: add("plain", *a)
F = flow
form = lambda path, **k: F(path, urlencode(k), qt=FORM)
html = lambda s: F("/page", s="<html>" + s + "</html>", st="text/html")
js = lambda s: F("/app.js", s=s, st="application/javascript")
chat = lambda t: F("/v1/messages", {"messages": [{"role": "user", "content": [{"type": "text", "text": t}]}]})
mcp = lambda a, n="t": F("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": n, "arguments": a}})
xml = lambda b: F("/svc", b, qt="application/xml")
text = lambda b: F("/file", s=b, st="text/plain")
for h in "X-Shopify-Access-Token X-Figma-Token Fastly-Key X-Algolia-API-Key X-Postmark-Server-Token X-Auth-Email-Key Circle-Token X-Parse-Master-Key X-Hasura-Admin-Secret X-Emby-Authorization X-ArcGIS-Pass X-Tenant-Credential".split():
    S("header/" + h, r(), lambda v: F(qh={h: v}))
for k in "connect.sid _gitlab_session ASP.NET_SessionId li_at d remember_web".split():
    S("cookie/" + k, r(), lambda v: F(qh={"Cookie": f"lang=de; {k}={v}"}))
for k in "parola hasło salasana lösenord adgangskode şifre 비밀번호 mot-de-passe motDePasse clave kata_sandi mat_khau jelszo heslo κωδικός סיסמה pswd userPw passwrd pword".split():
    S("names/" + k, pw(), lambda v: F("/account", {"name": "bo", k: v}))
for k in "apikey wsKey access_key hapikey subscription-key auth".split():
    S("query/" + k, r(), lambda v: F(f"/v1/items?limit=3&{k}={v}"))
for k in "handle grant sessionKey t".split():
    S("login/" + k, r(), lambda v: F("/api/v2/sign_in", {"email": "a@b.test"}, {"user": {"id": 4}, k: v}))
S("oauth/code fragment", r(), lambda v: F("/auth", sh={"Location": f"myapp://done#state=1&code={v}"}, status=303))
S("oauth/authCode", r(), lambda v: F("/link", {"authCode": v}))
S("oauth/codeVerifier", r(50), lambda v: F("/exchange", {"codeVerifier": v}))
S("oauth/deviceCode", r(40), lambda v: F("/poll", {"deviceCode": v}))
S("oauth/oauth_verifier", r(20), lambda v: F("/cb?oauth_verifier=" + v))
S("oauth/JWK qi", r(80), lambda v: F("/jwks", s={"keys": [{"n": r(80), "e": "AQAB", "qi": v, "kty": "RSA"}]}))
S("oauth/JWK k", r(43), lambda v: F("/import", {"k": v, "kty": "oct"}))
S("saml/SAMLart", r(56), lambda v: F("/acs?SAMLart=" + v))
S("saml/assertion", r(200), lambda v: form("/oauth2", assertion=v))
S("saml/wresult", r(200), lambda v: form("/wsfed", wa="wsignin1.0", wresult=v))
S("cloud/OSS", r(27), lambda v: F(f"/a.png?OSSAccessKeyId=x&Expires=1999999999&Signature={v}"))
S("cloud/Akamai", hx(64), lambda v: F(f"/a.m3u8?hdnts=exp=1999999999~acl=/*~hmac={v}"))
S("cloud/signed URL in body", hx(64), lambda v: F(s={"url": f"https://s.test/o?X-Amz-Expires=60&X-Amz-Signature={v}"}))
S("cloud/SharedAccessKey", r(43), lambda v: F(s={"c": f"Endpoint=sb://a.test/;SharedAccessKeyName=r;SharedAccessKey={v}="}))
S("cloud/secondaryMasterKey", r(86), lambda v: F(s={"secondaryMasterKey": v}))
S("cloud/SecretBinary", b64(r(30)), lambda v: F(s={"Name": "x", "SecretBinary": v}))
S("cloud/KMS", b64(r(33)), lambda v: F(s={"KeyId": "k", "Plaintext": v}))
S("cloud/Vault KV", pw(), lambda v: F("/v1/secret/data/app", s={"data": {"data": {"stripe": v}, "metadata": {"version": 2}}}))
S("cloud/Doppler", pw(), lambda v: F("/v3/configs/config/secrets", s={"secrets": {"DB": {"raw": v}}}))
S("cloud/Terraform", pw(), lambda v: F(q={"attributes": {"key": "db", "value": v, "sensitive": True}}))
S("k8s/stringData", pw(), lambda v: F("/apply", {"stringData": {"conn": v}, "kind": "Secret"}))
S("k8s/YAML Secret", b64(r(18)), lambda v: text(f"apiVersion: v1\ndata:\n  conn: {v}\nkind: Secret\n"))
S("k8s/YAML env", pw(), lambda v: text(f"env:\n- name: SMTP_PASSWORD\n  value: {v}\n"))
S("path/Teams", hx(), lambda v: F(f"/webhookb2/{hx(8)}/IncomingWebhook/{v}/x", {"text": "a"}))
S("path/Mattermost", r(26).lower(), lambda v: F("/hooks/" + v, {"text": "a"}))
S("path/IFTTT", r(22), lambda v: F("/trigger/door/with/key/" + v))
S("path/Alchemy", r(32), lambda v: F("/v2/" + v, {"method": "eth_chainId"}))
S("path/invite", r(30), lambda v: F("/invitations/accept/" + v))
S("path/verify", hx(40), lambda v: F("/email/verify/12/" + v))
S("path/calendar", hx(), lambda v: F(f"/calendar/ical/ann/private-{v}/basic.ics"))
S("path/in HTML", r(), lambda v: html(f'<a href="https://a.test/password-reset/{v}">x</a>'))
for k in "totp oneTimeCode twoFactorCode email_code passcode code".split():
    S("otp/" + k, dg(6), lambda v: F("/2fa/check", {k: v}))
S("otp/backupCodes", dg(8), lambda v: F(s={"backupCodes": [{"code": v, "used": False}]}))
S("otp/seed", "maple orbit timber canvas ember lunar velvet fable quartz socket nectar ripple", lambda v: F(q={"seedPhrase": v}))
S("card/amex", "378282246310005", lambda v: F(q={"pan": v}))
S("card/spaced", "5555 5555 5555 4444", lambda v: chat(f"charge {v} please"))
S("card/iban", "GB82WEST12345698765432", lambda v: F(q={"to": v}))
S("card/csc", "7712", lambda v: F(q={"card": {"csc": v}}))
for sch in ("amqps://u:{}@mq.test", "Driver=x;Uid=a;Pwd={};", "jdbc:oracle:thin:scott/{}@db.test:1521/x", "ALTER ROLE a WITH PASSWORD '{}'"):
    S("db/" + sch[:12], pw(), lambda v: F(s={"v": sch.format(v)}))
S("graphql/variable", pw(), lambda v: F("/gql", {"variables": {"b": v}, "query": "mutation($b:String){set(input:{newPassword: $b}){id}}"}))
S("pairs/field,val", pw(), lambda v: F(q=[{"val": v, "field": "user_password"}]))
S("pairs/OptionName", r(), lambda v: F(q=[{"Namespace": "env", "OptionName": "API_SECRET", "Value": v}]))
S("pairs/plist", pw(), lambda v: xml(f"<plist><dict><key>User</key><string>a</string><key>Password</key><string>{v}</string></dict></plist>"))
S("pairs/appSettings", r(), lambda v: xml(f'<appSettings><add value="{v}" key="ApiKey"/></appSettings>'))
S("pairs/property", pw(), lambda v: xml(f'<c><property name="db.password">{v}</property></c>'))
S("pairs/flat headers", r(), lambda v: F(q={"rawHeaders": ["Accept", "*/*", "X-Auth-Token", v]}))
S("binary/gRPC SignIn", pw(), lambda v: F("/id.v1.Accounts/SignInWithEmail", grpc(pb("a@b.test", v)), grpc(pb("ok")), qt="application/grpc", st="application/grpc"))
S("binary/protobuf session", r(), lambda v: F("/v1/sessions", pb("bo"), pb(v), qt="application/protobuf", st="application/protobuf"))
S("ws/protocol bearer", r(), lambda v: F(qh={"Sec-WebSocket-Protocol": "graphql-ws, bearer." + v}, ws=["hi"]))
S("ws/auth op", r(), lambda v: F(ws=[{"op": "auth", "args": [v]}]))
S("ws/IRC", r(30), lambda v: F(ws=["PASS oauth:" + v]))
S("ws/MQTT 5", pw(), lambda v: F(ws=[b"\x10\x22\0\4MQTT\5\xc2\0\x3c\0\0\2c1\0\2bo\0\x0c" + v.encode()]))
S("page/window", r(), lambda v: js(f"window.ACCESS_TOKEN = '{v}';"))
S("page/setRequestHeader", r(), lambda v: js(f"x.setRequestHeader('X-Api-Key', '{v}')"))
S("page/data attribute", r(), lambda v: html(f'<div data-auth-token="{v}"></div>'))
S("base64/state", b64u(J({"next": "/", "refresh_token": r()})), lambda v: F("/cb?blob=" + v))
S("base64/form", b64("user=ann&password=" + pw()), lambda v: F(q={"blob": v}))
for v in ("lin_api_" + r(40), "glsa_" + r(32) + "_" + hx(8), "pplx-" + r(48), "r8_" + r(37), "dapi" + hx(), "PMAK-" + hx(24) + "-" + hx(34), "ntn_" + r(46), "sbp_" + hx(40), "tvly-" + r(32), "nvapi-" + r(64)):
    S("llm/" + v[:4], v, lambda v: chat(f"is {v} still valid"))
for t in ("mysql -u root -p{} shop", "docker login -u a -p {} r.test", "my password is {} btw", "client = Client(api_key='{}')", "$env:DB_PASS = \"{}\"", "machine a.test login bo password {}", "wget --password={} x"):
    S("llm/" + t[:14], pw(), lambda v: chat(t.format(v)))
S("mcp/fill", pw(), lambda v: mcp({"selector": "#password", "value": v}, "fill"))
S("mcp/args", r(), lambda v: mcp({"argv": ["run", "--access-token", v]}))
S("mcp/env", r(), lambda v: mcp({"env": {"MAPS_KEY": v}}))
S("echo/frame", r(), lambda v: F(ws=["ping"] * 1100 + [{"token": v}]) and F("/live/" + v))
S("echo/later bearer", r(), lambda v: F(qh={"Authorization": "Bearer " + v}) and F(s={"thing": v}))
for k in "NextToken nextSyncToken $skiptoken prev_page_token scroll_id resumeToken idempotencyToken after deltaToken".split():
    P("paging/" + k, r(28), lambda v: F("/list", s={k: v}))
P("paging/query", r(28), lambda v: F("/list?continuation-token=" + v))
for k in "trace_id commit checksum publicKey cacheKey partitionKey code_challenge fingerprint key_id signature".split():
    P("id/" + k, hx(32), lambda v: F(s={k: v}))
for h in "X-Correlation-ID X-Idempotency-Token If-None-Match X-Shard-Key X-Client-Build X-Amz-Content-Sha256".split():
    P("id/" + h, hx(), lambda v: F(qh={h: v}))
P("id/user of a login", hx(24), lambda v: F("/login", {"u": 1}, {"user": {"id": v}}))
P("id/path", hx(24), lambda v: F("/v1/orders/" + v))
P("id/webhook resource", "we_" + r(24), lambda v: F("/v1/webhook_endpoints/" + v))
P("id/timestamp", "1764547200123456", lambda v: F(s={"at": v}))
P("id/?key", "invoices/2026/march.csv", lambda v: F("/dl?key=" + v))
P("id/?code", "SPRING-PROMO-15-OFF", lambda v: F("/promo?code=" + v))
for k, v in [("lang", "pt-BR"), ("color_mode", "midnight"), ("sidebar", "collapsed"), ("country", "Norway"), ("viewport", "1920x1080"), ("exp", "pricing-v2")]:
    P("cookie/" + k, v, lambda v: F(qh={"Cookie": f"{k}={v}"}))
P("collide/next", "/projects/alpha/settings", lambda v: F(qh={"Cookie": "next=" + v}) and F(v))
P("collide/origin", "eu2.api.orders.test", lambda v: F(qh={"Cookie": "backend=" + v}) and F(host=v))
P("collide/workspace", hx(24), lambda v: F(qh={"Cookie": "workspace_id=" + v}) and F(s={"id": v}))
P("collide/db user", "reporting", lambda v: F(s={"u": f"mysql://{v}:{pw()}@d.test/a", "role": v}))
for k, v in [("token", "stETH"), ("tokenIn", "USDT"), ("rewardToken", "AAVE"), ("token0", "0x" + hx(40)), ("pad_token", "padpad"), ("token", "spacing.large"), ("colorToken", "surface-muted")]:
    P("token/" + k, v, lambda v: F(q={k: v}))
P("llm/top_logprobs", "Guten", lambda v: F(s={"top_logprobs": [{"logprob": -1, "token": v}]}))
P("llm/analyzer", "quickest", lambda v: F(s={"tokens": [{"token": v, "start_offset": 4, "position": 1}]}))
P("llm/reasoning_tokens", dg(6), lambda v: F(s={"reasoning_tokens": int(v)}))
for v in ("Le mot de passe est trop court", "debe tener al menos 8 caracteres", "パスワードが短すぎます", "too_short"):
    P("error/" + v[:9], v, lambda v: F(s={"password": [v]}, status=422))
P("error/api_key", "No such key was found", lambda v: F(s={"api_key": v}, status=401))
for v in ("{{accessToken}}", "[object Object]", "$GITHUB_TOKEN", "YOUR_API_KEY", "None"):
    P("placeholder/" + v, v, lambda v: F(qh={"Authorization": "Bearer " + v}, status=401))
P("i18n/confirm", "Confirm new password", lambda v: F(s={"confirmPassword": v}))
P("i18n/de", "Kennwort", lambda v: F(s={"password": v}))
for k, v in [("authType", "oauth2-pkce"), ("auth", "anonymous"), ("credentials", "include"), ("password_changed_at", "2026-03-04"), ("secretRef", "tls-main"), ("otp", "disabled"), ("boarding_pass", "gate-closed"), ("PWD", "/home/bo/app")]:
    P("meta/" + k, v, lambda v: F(s={k: v}))
P("meta/required", "nickname", lambda v: F(s={"required": ["password", v]}))
P("meta/code", "getpass.getpass", lambda v: chat(f"password = {v}()\n"))
json.dump(
    {"log": {"version": "1.2", "creator": {"name": "corpus", "version": "1"}, "entries": entries}},
    open("corpus.har", "w"),
    ensure_ascii=False,
    indent=0,
)
json.dump(cases, open("cases.json", "w"), ensure_ascii=False, indent=0)
print(
    len(entries),
    "flows",
    sum(c["class"] == "secret" for c in cases),
    "secrets",
    sum(c["class"] == "plain" for c in cases),
    "plain",
)
