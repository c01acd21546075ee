"""Pieces for inventing an app's traffic: a clock, seeded ids, signatures and JWTs."""

import base64
import hmac
import json
import random
import uuid

from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from flowtap_store.model.message import Message, MessageKind
from tests.support.flows import make_flow

DAWN = 1_790_000_000


class App:
    """Makes flows a second apart, with the trace id and the date that every real app has."""

    def __init__(self, origin):
        self.origin, self.now, self.random = origin, DAWN, random.Random(7)

    def call(self, path, method="GET", status=200, *, headers=None, **flow):
        self.now += 1
        sent = {"User-Agent": "App/4.2", "X-Trace": self.uuid(), **(headers or {})}
        return make_flow(self.origin + path, method, status, headers=sent, **{"started": self.now} | flow)

    def post(self, path, body, status=200, **flow):
        return self.call(path, "POST", status, body=body, **flow)

    def tool(self, name, arguments, error=None):
        self.now += 1
        frame = {"jsonrpc": "2.0", "id": self.now - DAWN}
        call = {"method": "tools/call", "params": {"name": name, "arguments": arguments}}
        result = {"result": {"content": [{"type": "text", "text": error or "done"}], "isError": bool(error)}}
        known = {"source": Source.MCP, "rpc": "tools/call", "tool": name, "error": error, "started": self.now}
        return make_flow(self.origin, "POST", body=frame | call, reply=frame | result, **known)

    def hex(self, size):
        return self.random.randbytes(size).hex()

    def uuid(self):
        return str(uuid.UUID(bytes=self.random.randbytes(16), version=4))

    def jwt(self, **claims):
        parts = [b'{"alg":"HS256"}', json.dumps(claims).encode(), self.random.randbytes(32)]
        return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def frame(sender, data, time=None):
    return Message(sender=sender, kind=MessageKind.TEXT, body=Body(json.dumps(data).encode()), time=time)


def sign(*parts, digest="sha256"):
    return hmac.digest(b"key", json.dumps(parts).encode(), digest)
