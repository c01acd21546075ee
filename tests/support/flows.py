"""Flows built in one line."""

import itertools
import json
import time

from flowtap_store.model.body import Body
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.headers import Headers
from flowtap_store.model.sides import Request, Response

_serial = itertools.count(1)


def _side(headers, body):
    pairs = list(headers.items() if isinstance(headers, dict) else headers)
    if isinstance(body, dict | list):
        body = json.dumps(body)
        if "content-type" not in {name.lower() for name, _ in pairs}:
            pairs.append(("Content-Type", "application/json"))
    if isinstance(body, str):
        body = body.encode()
    return {"version": "HTTP/1.1", "headers": Headers(pairs), "body": Body(body) if isinstance(body, bytes) else body}


def make_flow(
    url="https://api.shop.test/", method="GET", status=200, *, headers=(), body=b"", reply_headers=(), reply=b"", **flow
):
    """`body` and `reply` take bytes, text, a `Body`, or a dict or list for JSON. No `status`, no response."""
    response = None if status is None else Response(status=status, **_side(reply_headers, reply))
    defaults = {"key": f"flow-{next(_serial)}", "source": Source.TAP, "started": time.time(), "duration_ms": 10}
    return Flow(request=Request(method=method, url=url, **_side(headers, body)), response=response, **defaults | flow)
