"""JSON-RPC messages built in one line."""

import json


def request(id, method="ping", **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def tool_call(id, tool, **arguments):
    return request(id, "tools/call", name=tool, arguments=arguments)


def notification(method, **params):
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


def reply(id, **result):
    return {"jsonrpc": "2.0", "id": id, "result": result}


def refusal(id, code=-32601, message="Method not found"):
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}


def line(message):
    return message if isinstance(message, bytes) else json.dumps(message, ensure_ascii=False).encode() + b"\n"


def sse(*messages):
    return b"".join(b"event: message\r\ndata: %s\r\n\r\n" % line(message).strip() for message in messages)
