import gzip
import zlib
from dataclasses import replace

import brotli
import pytest
import zstandard

from flowtap_store.model.body import Body
from flowtap_store.model.compression import decompress
from flowtap_store.model.stream_decoder import StreamDecoder
from flowtap_store.model.streams import keep_message_times
from tests.support.flows import make_flow


def flushing(encoding):
    """A function that compresses a stream's next chunk, as a server does that sends each event at once."""
    if encoding == "br":
        packer = brotli.Compressor()
        return lambda data: packer.process(data) + packer.flush()
    if encoding == "zstd":
        packer = zstandard.ZstdCompressor().compressobj()
        return lambda data: packer.compress(data) + packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    if encoding == "identity":
        return bytes
    packer = zlib.compressobj(wbits={"gzip": 31, "deflate": -15}[encoding])
    return lambda data: packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH)


def timed_stream(encoding, *chunks):
    """Chunk N arrives at time N."""
    compress, data, arrivals = flushing(encoding), b"", []
    for time, chunk in enumerate(chunks):
        data += compress(chunk)
        arrivals.append((len(data), time))
    headers = {"Content-Type": "text/event-stream", "Content-Encoding": encoding}
    return make_flow(reply=Body(data, arrivals=arrivals), reply_headers=headers)


@pytest.mark.parametrize("encoding", ["identity", "gzip", "deflate", "br", "zstd"])
def test_an_event_is_dated_by_the_chunk_that_ends_it(api, save, encoding):
    [id] = save(
        timed_stream(encoding, b"\xef\xbb\xbfdata: a\n\ndata: b", b"\n\n", b": ping\n\n", b"data: c\n\ndata: d\n\n")
    )
    assert [(event.data, event.time) for event in api.flow(id).messages] == [("a", 0), ("b", 1), ("c", 3), ("d", 3)]


def test_events_keep_their_times_when_their_stream_is_rewritten():
    flow = timed_stream("gzip", b"data: a\n\n", b"data: b\n\n")
    rewritten = replace(flow.response, body=Body(b"data: a much longer text\n\ndata: b\n\n", decompressed=True))
    flow = replace(flow, response=keep_message_times(flow.response, rewritten))
    assert [(event.data, event.time) for event in flow.messages] == [("a much longer text", 0), ("b", 1)]


@pytest.mark.parametrize("encoding", ["gzip", "deflate", "br", "zstd"])
def test_a_stream_is_decoded_byte_by_byte_and_only_up_to_the_limit(encoding):
    data, decoder = flushing(encoding)(b"a" * 1_000_000), StreamDecoder(encoding, 1000)
    assert b"".join(decoder.decode(bytes([byte])) for byte in data) == b"a" * 1000


@pytest.mark.parametrize("encoding", ["gzip", "zstd", "unknown"])
def test_a_stream_that_cannot_be_decoded_gives_nothing(encoding):
    decoder = StreamDecoder(encoding, 1000)
    assert (decoder.decode(b"not compressed at all"), decoder.decode(b"more")) == (b"", b"")


@pytest.mark.parametrize("piece_size", [1, 2, 7, 1000])
@pytest.mark.parametrize("padding", [b"", b"\0" * 8, b"\x1f\x8b", b"\r\n" + gzip.compress(b"hidden", mtime=0)])
def test_a_stream_ignores_the_same_padding_as_a_whole_body(piece_size, padding):
    data = gzip.compress(b"one ") + gzip.compress(b"two") + padding
    decoder = StreamDecoder("gzip", 1000)
    pieces = [decoder.decode(data[start : start + piece_size]) for start in range(0, len(data), piece_size)]
    assert b"".join(pieces) == decompress(data, "gzip", 1000).data == b"one two"
