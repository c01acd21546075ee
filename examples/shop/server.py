"""The shop's API. It has one bug: checkout crashes on a country code that it has no rate for."""

import base64
import gzip
import hashlib
import hmac
import json
import secrets
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from typing import Any

SIGNING_KEY = b"shipped inside the app"
SHIPPING_RATES = {"GB": 399, "DE": 599, "US": 899}
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def sign(fields: dict[str, Any]) -> str:
    return hmac.new(SIGNING_KEY, json.dumps(fields, sort_keys=True).encode(), hashlib.sha256).hexdigest()


def product(number: int) -> dict[str, Any]:
    promo = {"code": "WINTER-40", "percent": 40} if number == 4321 else None
    return {"id": number, "name": f"Teapot no. {number}", "price": 900 + number % 70 * 50, "promo": promo}


def new_token() -> str:
    claims = [{"alg": "HS256", "typ": "JWT"}, {"sub": "u_1001", "exp": int(time.time()) + 3600}]
    parts = [*(json.dumps(part).encode() for part in claims), secrets.token_bytes(32)]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class Shop(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        match self.path.partition("?")[0].split("/")[1:]:
            case ["catalog"]:
                self.reply(200, {"items": [product(number) for number in range(6000)]})
            case ["products", number] if number.isdecimal():
                self.reply(200, product(int(number)))
            case ["images", _]:
                self.send(200, "image/png", PIXEL)
            case ["recommendations"]:
                time.sleep(0.4)
                self.reply(200, {"items": [product(7), product(12)]})
            case ["orders", _, "events"]:
                events = (f'event: status\ndata: {{"state":"{state}"}}\n\n' for state in ("paid", "packed", "shipped"))
                self.send(200, "text/event-stream", "".join(events).encode())
            case _:
                self.reply(404, {"error": "not found"})

    def do_POST(self) -> None:
        fields = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/login":
            cookie = f"session={secrets.token_urlsafe(24)}; HttpOnly"
            self.reply(
                200, {"access_token": new_token(), "cart": f"cart_{secrets.token_hex(6)}"}, {"Set-Cookie": cookie}
            )
        elif not self.headers.get("Authorization", "").startswith("Bearer "):
            self.reply(401, {"error": "log in first"})
        elif self.path == "/cart/items":
            signed = hmac.compare_digest(fields.pop("k3", ""), sign(fields))
            self.reply(201 if signed else 403, {"added": signed})
        elif (rate := SHIPPING_RATES.get(fields["shipping"]["address"]["country"])) is None:
            self.reply(500, {"error": "internal error"})
        else:
            self.reply(200, {"order": f"ord_{secrets.token_hex(6)}", "shipping": rate})

    def reply(self, status: int, fields: dict[str, Any], headers: dict[str, str] | None = None) -> None:
        body, headers = json.dumps(fields).encode(), dict(headers or {})
        if len(body) > 1000 and "gzip" in self.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = gzip.compress(body, mtime=0), "gzip"
        self.send(status, "application/json", body, headers)

    def send(self, status: int, content_type: str, body: bytes, headers: dict[str, str] | None = None) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Type": content_type, "Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True


@contextmanager
def running_shop() -> Iterator[str]:
    """Serve on a free loopback port, and give the base URL."""
    with Server(("127.0.0.1", 0), Shop) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://localhost:{server.server_address[1]}"
        finally:
            server.shutdown()
