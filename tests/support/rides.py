"""A real grpcio server and client for `cases/ride.proto`, without TLS."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha import reflection
from grpc_tools import protoc

CASES = Path(__file__).parents[1] / "cases"
SERVICE = "ride.v1.Rides"


class Compiled:
    """A `.proto` file as a descriptor set, and as classes: `compiled("ride.v1.Chat", text="hi")`."""

    def __init__(self, source, folder, *, include_imports=True):
        self.path = folder / f"{source.stem}.binpb"
        options = [f"-I{source.parent}", f"-I{files('grpc_tools') / '_proto'}", f"-o{self.path}"]
        assert protoc.main(["protoc", *options, "--include_imports", str(source)]) == 0
        self.pool = DescriptorPool()
        for file in FileDescriptorSet.FromString(self.path.read_bytes()).file:
            self.pool.Add(file)
        if not include_imports:
            assert protoc.main(["protoc", *options, str(source)]) == 0

    def type(self, name):
        return GetMessageClass(self.pool.FindMessageTypeByName(name))

    def __call__(self, name, /, **fields):
        return self.type(name)(**fields)


class Rides:
    def __init__(self, schema):
        self.schema = schema
        self.port = 0
        self.quoted = []
        self.metadata = {}

    def intercept_service(self, continuation, call):
        self.metadata[call.method] = dict(call.invocation_metadata)
        return continuation(call)

    def handlers(self):
        def get_quote(request, context):
            self.quoted.append(request)
            if request.promo == "expired":
                context.abort(grpc.StatusCode.NOT_FOUND, "no such promo: 10%")
            return self.schema("ride.v1.Quote", id="q1", price_cents=1000 * request.tier, surge=1.1)

        def track(_request, _context):
            return (self.schema("ride.v1.Position", eta_s=seconds) for seconds in (60, 30))

        def talk(chats, _context):
            return (self.schema("ride.v1.Chat", text=chat.text.upper()) for chat in chats)

        return {
            "GetQuote": grpc.unary_unary_rpc_method_handler(get_quote, *self._coders("QuoteRequest", "Quote")),
            "Track": grpc.unary_stream_rpc_method_handler(track, *self._coders("Quote", "Position")),
            "Talk": grpc.stream_stream_rpc_method_handler(talk, *self._coders("Chat", "Chat")),
        }

    def _coders(self, read, written):
        return self.schema.type(f"ride.v1.{read}").FromString, self.schema.type(f"ride.v1.{written}").SerializeToString

    @contextmanager
    def client(self, proxy=None, port=None):
        """Yield the three methods by name. `port` is that of a reverse proxy."""
        options = [("grpc.use_local_subchannel_pool", 1)]
        if proxy:
            options.append(("grpc.http_proxy", proxy))
        with grpc.insecure_channel(f"127.0.0.1:{port or self.port}", options) as channel:
            yield {
                "GetQuote": channel.unary_unary(f"/{SERVICE}/GetQuote", *self._coders("Quote", "QuoteRequest")[::-1]),
                "Track": channel.unary_stream(f"/{SERVICE}/Track", *self._coders("Position", "Quote")[::-1]),
                "Talk": channel.stream_stream(f"/{SERVICE}/Talk", *self._coders("Chat", "Chat")[::-1]),
            }


@contextmanager
def serve_rides(folder, *, with_reflection=True):
    rides = Rides(Compiled(CASES / "ride.proto", folder))
    with ThreadPoolExecutor(4) as threads:
        handler = grpc.method_handlers_generic_handler(SERVICE, rides.handlers())
        server = grpc.server(threads, [handler], [rides])
        if with_reflection:
            reflection.enable_server_reflection([SERVICE], server, rides.schema.pool)
        rides.port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield rides
        finally:
            server.stop(None).wait()
