"""A real origin on loopback: HTTP/1.1 and WebSocket, plain and over TLS, and HTTP/2 with gRPC.

/echo            answers with the request as JSON
/status/N        answers with that status
/bytes/N         streams N bytes
/gzip            gzipped JSON
/events          one SSE event, and two more once `release` is set
/hold            answers once `release` is set
/broken          dies in the middle of its body
/socket          a WebSocket that echoes

Add others to `routes`: each takes the handler, and may call its `reply`.
"""

import base64
import datetime
import gzip
import ipaddress
import json
import socket
import socketserver
import ssl
import struct
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import h2.config
import h2.connection
import h2.events
import wsproto
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@dataclass
class Received:
    method: str
    target: str
    headers: list
    body: bytes


def write_certificate(folder):
    """Write origin.pem, a self-signed certificate for this machine, and origin.key. Return the first."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=flowtap test origin")
    now = datetime.datetime.now(datetime.UTC)
    names = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "origin.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    (folder / "origin.pem").write_bytes(certificate.public_bytes(pem))
    return folder / "origin.pem"


def grpc_frame(payload):
    return struct.pack(">BI", 0, len(payload)) + payload


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve(self):
        origin = self.server.origin
        self.body = self._read_body()
        origin.received.append(Received(self.command, self.path, self.headers.items(), self.body))
        path = self.path.partition("?")[0]
        name, _, argument = path[1:].partition("/")
        if path in origin.routes:
            origin.routes[path](self)
        else:
            getattr(self, f"route_{name}", self.route_echo)(argument)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = serve  # noqa: N815

    def _read_body(self):
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
            self.server.origin.chunk_arrived.set()
        self.rfile.readline()
        return b"".join(chunks)

    def begin(self, status, headers):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body=b"", status=200, headers=()):
        """A dict or a list is sent as JSON."""
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), [("Content-Type", "application/json"), *headers]
        self.begin(status, [*headers, ("Content-Length", len(body))])
        if self.command != "HEAD":
            self.wfile.write(body)

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def route_echo(self, _):
        body = base64.b64encode(self.body[:65536]).decode()
        self.reply({"method": self.command, "target": self.path, "size": len(self.body), "base64": body})

    def route_status(self, status):
        self.reply({"status": int(status)}, int(status))

    def route_bytes(self, size):
        self.begin(200, [("Content-Type", "application/octet-stream"), ("Content-Length", size)])
        for sent in range(0, int(size), 65536):
            self.wfile.write(b"x" * min(65536, int(size) - sent))

    def route_gzip(self, _):
        body = gzip.compress('{"note":"支付成功"}'.encode())
        self.reply(body, headers=[("Content-Type", "application/json"), ("Content-Encoding", "gzip")])

    def route_events(self, _):
        self.begin(200, [("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked")])
        self.chunk(b'event: price\ndata: {"n":1}\n\n')
        self.server.origin.release.wait(60)
        for data in (b'data: {"n":2}\n\n', b"id: 3\ndata: last\n\n", b""):
            self.chunk(data)

    def route_hold(self, _):
        self.server.origin.release.wait(60)
        self.reply({"held": True})

    def route_broken(self, _):
        self.begin(200, [("Content-Type", "text/plain"), ("Content-Length", 100)])
        self.wfile.write(b"the first part")
        self.close_connection = True

    def route_socket(self, _):
        self.close_connection = True
        peer = wsproto.WSConnection(wsproto.ConnectionType.SERVER)
        peer.initiate_upgrade_connection([(n.encode(), v.encode()) for n, v in self.headers.items()], self.path)
        list(peer.events())
        self.wfile.write(peer.send(wsproto.events.AcceptConnection()))
        while data := self.rfile.read1(65536):
            peer.receive_data(data)
            for event in peer.events():
                self.wfile.write(peer.send(event if isinstance(event, wsproto.events.Message) else event.response()))
                if isinstance(event, wsproto.events.CloseConnection):
                    return


class Http2Handler(socketserver.BaseRequestHandler):
    """Echoes each DATA frame at once under the request's content type, and ends gRPC with trailers."""

    def handle(self):
        peer = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False, header_encoding="utf-8"))
        peer.initiate_connection()
        requests = {}
        self.request.sendall(peer.data_to_send())
        while data := self.request.recv(65536):
            for event in peer.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    headers = dict(event.headers)
                    requests[event.stream_id] = Received(headers[":method"], headers[":path"], event.headers, b"")
                    self.server.origin.received.append(requests[event.stream_id])
                    content_type = headers.get("content-type", "text/plain")
                    peer.send_headers(event.stream_id, [(":status", "200"), ("content-type", content_type)])
                elif isinstance(event, h2.events.DataReceived):
                    requests[event.stream_id].body += event.data
                    peer.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                    peer.send_data(event.stream_id, event.data)
                elif isinstance(event, h2.events.StreamEnded):
                    failed = requests[event.stream_id].target.endswith("Fail")
                    peer.send_headers(event.stream_id, [("grpc-status", "5" if failed else "0")], end_stream=True)
            self.request.sendall(peer.data_to_send())


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, origin, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.origin, self.tls = origin, tls

    def server_bind(self):
        socketserver.TCPServer.server_bind(self)  # HTTPServer's would look up this machine's name.

    def finish_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError, ValueError), self.tls.wrap_socket(request, True) if self.tls else request as stream:
            super().finish_request(stream, client_address)


class Origin:
    """`http`, `https` and `h2` are base URLs, and `ca_file` verifies the last two."""

    def __init__(self, ca_file):
        self.ca_file = ca_file
        self.reset()

    def reset(self):
        self.received, self.routes = [], {}
        self.release, self.chunk_arrived = threading.Event(), threading.Event()

    def tls(self, protocol):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.ca_file, self.ca_file.with_suffix(".key"))
        context.set_alpn_protocols([protocol])
        return context


@contextmanager
def serve_origin(folder):
    origin = Origin(write_certificate(folder))
    servers = {
        "http": Server(origin, Handler),
        "https": Server(origin, Handler, origin.tls("http/1.1")),
        "h2": Server(origin, Http2Handler, origin.tls("h2")),
    }
    for name, server in servers.items():
        setattr(origin, name, f"{'https' if server.tls else 'http'}://127.0.0.1:{server.server_address[1]}")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield origin
    finally:
        origin.release.set()
        for server in servers.values():
            server.shutdown()
            server.server_close()
