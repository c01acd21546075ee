"""A decoder for bodies such as {"payload": "BASE64"}, where the payload is a 12-byte nonce and then AES-GCM.

Use it with `flowtap decoder add examples/aes_gcm_decoder.py`. Keep a copy with a real key out of version control.
"""

import base64
import json
import os

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

FILTER = "path:/v1/secure/"

CIPHER = AESGCM(bytes.fromhex("00112233445566778899aabbccddeeff"))
NONCE_SIZE = 12


def decode(body, flow, side):
    """Return the body with its payload in the clear. None leaves a body as it is, such as a gateway's error page."""
    if b'"payload"' not in body:
        return None
    envelope = json.loads(body)
    sealed = base64.b64decode(envelope["payload"])
    plain = CIPHER.decrypt(sealed[:NONCE_SIZE], sealed[NONCE_SIZE:], None)
    return envelope | {"payload": json.loads(plain)}


def encode(value, flow, side):
    """Turn what `decode` returned, with a replay's or a mock's edits, back into a body."""
    nonce = os.urandom(NONCE_SIZE)
    sealed = nonce + CIPHER.encrypt(nonce, json.dumps(value["payload"]).encode(), None)
    return json.dumps(value | {"payload": base64.b64encode(sealed).decode()}).encode()
