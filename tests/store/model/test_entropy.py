import base64
import gzip
import json
import random
import uuid
import zlib

import brotli
import pytest
import zstandard

from flowtap_store.filter.attributes import is_encrypted
from tests.support.flows import make_flow

SPELLINGS = {
    "raw": lambda data: data,
    "base64": base64.b64encode,
    "wrapped base64": base64.encodebytes,
    "hex": lambda data: data.hex(),
    "field": lambda data: {"payload": [base64.urlsafe_b64encode(data).decode().rstrip("=")]},
}
chance = random.Random(1)
ORDERS = json.dumps([{"id": str(uuid.UUID(int=chance.getrandbits(128))), "n": n} for n in range(200)]).encode()


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("length", [64, 100, 1000, 40_000])
def test_ciphertext_is_flagged(spell, length):
    noise = random.Random(length)
    assert all(is_encrypted(make_flow(body=spell(noise.randbytes(length)))) for _ in range(20))


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize(
    "data",
    [
        ORDERS,
        "".join(map(chr, range(0x4E00, 0x4F00))).encode(),
        chance.randbytes(63),
        b"\x89PNG\r\n\x1a\n" + chance.randbytes(2000),
        b"\xff\xd8\xff\xe0" + chance.randbytes(2000),
        gzip.compress(ORDERS),
        zlib.compress(ORDERS),
        zlib.compress(ORDERS, wbits=-15),
        brotli.compress(ORDERS),
        zstandard.compress(ORDERS),
    ],
    ids=["json", "chinese", "short", "png", "jpeg", "gzip", "zlib", "deflate", "brotli", "zstd"],
)
def test_ordinary_data_is_not(data, spell):
    assert not is_encrypted(make_flow(body=spell(data)))
