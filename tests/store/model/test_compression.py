import gzip
import zlib

import brotli
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from flowtap_store.model.compression import decompress

ENCODERS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstandard.compress}
LIMIT = 2**20


@given(st.binary(min_size=1), st.lists(st.sampled_from(list(ENCODERS)), max_size=3))
def test_stacked_encodings_are_undone(data, layers):
    encoded = data
    for name in layers:
        encoded = ENCODERS[name](encoded)
    assert decompress(encoded, ", ".join(layers).upper(), LIMIT) == (data, None, True)


@given(st.binary(min_size=1), st.sampled_from(list(ENCODERS)))
def test_noise_never_raises_or_passes_the_limit(noise, name):
    result = decompress(noise, name, 100)
    assert len(result.data) <= 100 if result.readable else (result.data, bool(result.problem)) == (noise, True)


def test_deflate_may_lack_its_wrapper():
    assert decompress(zlib.compress(b"raw", wbits=-15), "deflate", LIMIT).data == b"raw"


@pytest.mark.parametrize("name", ["gzip", "zstd"])
def test_concatenated_members_are_all_read(name):
    assert decompress(ENCODERS[name](b"one ") + ENCODERS[name](b"two"), name, LIMIT) == (b"one two", None, True)


@pytest.mark.parametrize("name", ENCODERS)
def test_a_stream_cut_short_yields_its_start(name):
    text = " ".join(str(number**2) for number in range(40_000)).encode()
    encoded = brotli.compress(text, quality=1) if name == "br" else ENCODERS[name](text)
    data, problem, _ = decompress(encoded[:-2000], name, LIMIT)
    assert text.startswith(data)
    assert len(data) > 1000
    assert problem == f"{name} data ends early"


@pytest.mark.parametrize("name", ENCODERS)
def test_a_bomb_stops_at_the_limit(name):
    zeros = bytes(20 * LIMIT)
    bomb = brotli.compress(zeros, quality=1) if name == "br" else ENCODERS[name](zeros)
    data, problem, _ = decompress(bomb, name, LIMIT)
    assert (len(data), problem) == (LIMIT, "decompressed only up to the limit of 1.0 MB")
