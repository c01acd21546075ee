# ruff: noqa
# fmt: off
"""Writes corpus.har and cases.json into the current folder: credentials where real protocols put them, and values that
must stay readable. The labels are model-labelled. Every credential is seeded random; every host is under .test."""

import base64, json, random, string, struct, zlib, msgpack
from urllib.parse import quote, urlencode
from datetime import datetime, timedelta, timezone

R = random.Random(1515)
AN = string.ascii_letters + string.digits


def r(n=32, a=AN):
    return "".join(R.choice(a) for _ in range(n))


def hx(n=32):
    return r(n, "0123456789abcdef")


def dg(n):
    return r(1, "123456789") + r(n - 1, string.digits)


def pw():
    return "Kq" + r(8) + "4z"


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

chat=lambda t:F("/v1/messages",{"messages":[{"role":"user","content":t}]})
mcp=lambda a,n="t":F("/mcp",{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":n,"arguments":a}},{"jsonrpc":"2.0","id":1,"result":{"content":[]}})
for h in "X-Shopify-Access-Token X-Postmark-Server-Token X-Algolia-API-Key Fastly-Key X-Functions-Key X-Hasura-Admin-Secret X-Parse-Master-Key X-Auth-Key Circle-Token X-Appwrite-Session".split(): S("header/"+h,r(),lambda v:F(qh={h:v}))
S("header/SSWS",r(),lambda v:F(qh={"Authorization":"SSWS "+v}))
for k in "_shop_sess remember_web_59ba .AspNetCore.Identity".split(): S("cookie/"+k,r(40),lambda v:F(qh={"Cookie":f"lang=de; {k}={v}"}))
for k in "oldPasswd userPwd consumerSecret signingKey lozinka hasło şifre salasana jelszo lösenord 비밀번호 parola".split(): S("names/"+k,pw(),lambda v:F("/account",{"user":"bo",k:v}))
for k in "hapikey subscription-key wstoken access_key".split(): S("query/"+k,hx(),lambda v:F(f"/r?{k}={v}"))
for k in "ticket sessionHandle grant".split(): S("login answer/"+k,r(),lambda v:F("/api/signin",{"u":"a","password":pw()},{k:v}))
S("oauth/code cb",r(),lambda v:F(f"/signin-oidc?state=ab&code={v}"))
S("oauth/codeVerifier",r(43),lambda v:F("/exchange",{"codeVerifier":v}))
S("oauth/deviceCode",r(43),lambda v:F("/poll",{"deviceCode":v}))
S("oauth/oauth_verifier",r(),lambda v:F("/cb?oauth_verifier="+v))
S("jwk/k",r(43),lambda v:F(s={"keys":[{"kty":"oct","k":v}]}))
S("jwk/qi",r(80),lambda v:F(s={"kty":"RSA","n":r(80),"e":"AQAB","qi":v}))
S("saml/SAMLart",r(60),lambda v:F("/acs?SAMLart="+v))
S("saml/wresult",r(120),lambda v:form("/wsfed",wa="wsignin1.0",wresult=v))
S("signed/OSS",r(28),lambda v:F("/o?OSSAccessKeyId=a&Expires=1999999999&Signature="+v))
S("signed/COS",hx(40),lambda v:F("/o?q-sign-algorithm=sha1&q-signature="+v))
S("signed/Akamai",hx(64),lambda v:F("/v.m3u8?hdnts=exp=1999999999~acl=/*~hmac="+v))
S("cloud/secondaryMasterKey",r(60),lambda v:F("/listKeys",{},{"secondaryMasterKey":v}))
S("cloud/SharedAccessKey",r(43),lambda v:F(s={"c":f"Endpoint=sb://a.test/;SharedAccessKeyName=R;SharedAccessKey={v}="}))
S("cloud/Vault kv",pw(),lambda v:F("/v1/secret/data/app",s={"data":{"data":{"smtp":v},"metadata":{"version":1}}}))
S("cloud/KMS Plaintext",b64(r(30)),lambda v:F("/",{"KeyId":"a"},{"KeyId":"a","Plaintext":v},qh={"X-Amz-Target":"TrentService.GenerateDataKey"}))
S("cloud/SecretBinary",b64(r(30)),lambda v:F("/",{},{"SecretBinary":v}))
S("k8s/stringData",pw(),lambda v:F(q={"kind":"Secret","stringData":{"smtp":v}}))
S("k8s/SecretList",b64(r(18)),lambda v:F("/api/v1/secrets",s={"kind":"SecretList","items":[{"data":{"mq":v}}]}))
S("k8s/YAML Secret",b64(r(18)),lambda v:F(s=f"apiVersion: v1\nkind: Secret\ndata:\n  mq: {v}\n",st="application/yaml"))
for p in "/hooks/catch/12/{}/ /trigger/door/with/key/{} /invite/accept/{} /password-reset/{} /verify-email/{}".split(): S("path/"+p,r(),lambda v:F(p.format(v),{"a":1}))
for k in "totp twoFactorCode oneTimeCode emailCode".split(): S("otp/"+k,dg(6),lambda v:F("/check",{k:v}))
S("otp/backupCodes",dg(8),lambda v:F(s={"backupCodes":[v]}))
S("otp/seedPhrase","mango tiger violin cactus pepper window anchor blanket dolphin eagle forest guitar",lambda v:F(q={"seedPhrase":v}))
S("card/pan","4012888888881881",lambda v:F(q={"pan":v}))
S("card/spaced","3714 496353 98431",lambda v:F(q={"ccNum":v}))
S("card/csc","5927",lambda v:F(q={"card":{"csc":v}}))
S("card/IBAN","NL91ABNA0417164300",lambda v:F(q={"payee":v}))
for c in ("amqps://u:{}@mq.test/v","Data Source=x;Uid=a;Pwd={};","jdbc:oracle:thin:scott/{}@db.test:1521/x","ALTER ROLE a WITH PASSWORD '{}'"): S("db/"+c[:14],pw(),lambda v:F(s={"c":c.format(v)}))
S("graphql/var",pw(),lambda v:F("/gql",{"query":"mutation($b:String!){change(newPassword:$b){ok}}","variables":{"b":v}}))
S("pairs/field,val",pw(),lambda v:F(q=[{"val":v,"field":"passwd"}]))
S("pairs/OptionName",pw(),lambda v:F(q=[{"Namespace":"env","OptionName":"SMTP_PASSWORD","Value":v}]))
S("pairs/plist",pw(),lambda v:F(q=f"<plist><dict><key>AuthPassword</key><string>{v}</string></dict></plist>",qt="application/xml"))
S("pairs/add key",pw(),lambda v:F(s=f'<appSettings><add value="{v}" key="MailPassword"/></appSettings>',st="text/xml"))
S("pairs/tuple",r(),lambda v:F(q=[["client_secret",v]]))
S("text/TOML",r(),lambda v:F(s=f'[reg]\nauth_key = "{v}"\n',st="text/plain"))
S("text/npmrc",r(),lambda v:F(s=f'//r.test/:_authToken={v}\n',st="text/plain"))
S("text/netrc",pw(),lambda v:chat(f'machine a.test login bo password {v}'))
S("bin/grpc",pw(),lambda v:F("/id.Accounts/SignIn",grpc(pb("bo",v)),grpc(pb("ok")),qt="application/grpc",st="application/grpc"))
S("bin/msgpack",r(),lambda v:F(q=msgpack.packb({"cfg":{"apiSecret":v}}),qt="application/msgpack"))
S("ws/proto",r(),lambda v:F(qh={"Sec-WebSocket-Protocol":"token, "+v},ws=["hi"]))
S("ws/IRC PASS",r(),lambda v:F(ws=["PASS oauth:"+v]))
S("ws/auth op",r(),lambda v:F(ws=[{"action":"auth","params":v}]))
S("ws/MQTT",pw(),lambda v:F(qh={"Sec-WebSocket-Protocol":"mqtt"},ws=[b"\x10\x23\0\4MQTT\4\xc2\0\x3c\0\2d9\0\2bo\0\x0c"+v.encode()]))
S("page/setRequestHeader",r(),lambda v:js(f'x.setRequestHeader("X-Api-Token","{v}")'))
S("page/verif",r(),lambda v:html(f'<input value="{v}" name="__RequestVerificationToken">'))
S("page/data-attr",r(),lambda v:html(f'<div data-api-key="{v}"></div>'))
S("b64/state",b64u(J({"refresh_token":r()})),lambda v:F("/go?ctx="+v))
for v in ["glpat-"+r(20),"hf_"+r(34,string.ascii_letters),"npm_"+r(36),"shpat_"+hx(),"pplx-"+r(48),"lin_api_"+r(40),"dapi"+hx(),"r8_"+r(37)]: S("vendor/"+v[:6],v,lambda v:chat(f"is {v} still valid"))
for c in ("mysql -u root -p{} shop","docker login -u bo -p {} r.test","PGPASSWORD={} psql",'client = Client(api_key="{}")',"requests.get(u, auth=('bo', '{}'))","my password is {}"): S("prompt/"+c[:16],pw(),lambda v:chat(c.format(v)))
S("mcp/env",r(),lambda v:mcp({"env":{"MAPS_KEY":v}}))
S("mcp/args",r(),lambda v:mcp({"args":["--access-token="+v]}))
S("mcp/fill",pw(),lambda v:mcp({"selector":"#password","value":v},"puppeteer_fill"))
def later(v):
    n=F("/bootstrap",s={"blob":v}); F(qh={"Authorization":"Bearer "+v}); return n
S("echo/later sent",r(),later)
for k in "NextMarker nextLink_token $skiptoken resumptionToken scroll_id deltaToken startAfterKey page_key".split(): P("paging/"+k,r(24),lambda v:F("/list",s={k:v}))
for k in "idempotencyToken clientRequestToken dedupKey trace_id commit fingerprint cacheKey partitionKey publicKeyId checksum".split(): P("id/"+k,hx(24),lambda v:F(q={k:v}))
for h in "X-Idempotency-Token X-Correlation-Id X-Cache-Key Surrogate-Key".split(): P("header/"+h,hx(),lambda v:F(qh={h:v}))
for k,v in [("lang","pt-BR"),("color_mode","midnight"),("region","ap-southeast-2"),("sidebar","collapsed"),("sort","price_desc")]: P("cookie/"+k,v,lambda v:F(qh={"Cookie":f"{k}={v}"}))
def c3(v):
    F(qh={"Cookie":"next_url="+v}); return F(v)
P("collide/path","/projects/apollo/boards",c3)
def c1(v):
    F(qh={"Cookie":"tenant="+v}); return F("/o",host=v)
P("collide/host","acme-02.eu.crm.test",c1)
for k,v in [("baseToken","ARBX"),("tokenIn","0x"+hx(40)),("quote_token","stETH"),("key","PROJ-1432"),("code","ERR_QUOTA_4291"),("pad_token","<|finetune_pad|>"),("stop_token","<|im_end|>"),("auth_method","private_key_jwt"),("secret_ref","payments-db-v3"),("password_policy","strict-2024"),("tokenizer","cl100k_base"),("session_name","Morning keynote"),("passwordHint","Your first pet"),("signature","def run(x: int)"),("country_code","BRA-76"),("credential_type","service_account"),("token_uri","https://o.test/v4/mint")]: P("meta/"+k,v,lambda v:F(s={k:v}))
P("llm/reasoning_tokens",dg(6),lambda v:F(s={"reasoning_tokens":int(v)}))
P("llm/top_logprobs","Zebras",lambda v:F(s={"top_logprobs":[{"token":v,"logprob":-2.0}]}))
for k,v in [("new_password","Too similar to the username"),("api_key","is not recognised"),("senha","Campo obrigatório aqui")]: P("error/"+k,v,lambda v:F(s={"errors":{k:[v]}},status=422))
for v in ["[object Object]","{{accessToken}}","$GITHUB_TOKEN","<your-api-key>","YOUR_API_KEY_HERE","%AUTH_TOKEN%"]: P("placeholder/"+v,v,lambda v:F(qh={"Authorization":"Bearer "+v},status=401))
P("code/env","process.env.MAPS_KEY",lambda v:js(f"const apiKey = {v};"))
P("path/commit",hx(40),lambda v:F("/repos/a/b/commits/"+v))
P("login/user id",hx(24),lambda v:F("/login",{"password":pw()},{"token":r(),"user":{"id":v}}))
P("card/order number","1234567890123456",lambda v:F(s={"order_number":v}))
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
