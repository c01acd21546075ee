"""TLS for a replayed request, and the causes of its failures."""

import ssl
from functools import partial
from typing import Any

from flowtap_addon.certificate_request import CertificateRequest
from flowtap_addon.trust import client_context, unusable_paths

# Numbers from RFC 8446: two types of record, three types of handshake message, and an alert's level.
_ALERT = 21
_HANDSHAKE = 22
_NEW_SESSION_TICKET = 4
_CERTIFICATE = 11
_FINISHED = 20
_FATAL = 2


def watched_context(request: CertificateRequest) -> ssl.SSLContext:
    """Make a context for one connection, which tells `request` how the handshake goes."""
    context = client_context()
    # Python has no public way to learn that an origin asked for a certificate, and truststore wraps the real context.
    real_context: Any = getattr(context, "_ctx", context)
    real_context._msg_callback = partial(_on_tls_message, request)
    return context


def explain_refusal(request: CertificateRequest) -> str | None:
    """Name the cause and the next step, if the origin ended the connection for lack of a client certificate."""
    cause = request.refusal(origin_closed=True)
    if not cause:
        return None
    return f"{cause} Replay cannot present one: send the request through `flowtap tap --set client_certs=FILE`."


def explain_bad_certificate(error: ssl.SSLCertVerificationError) -> str:
    sentences = [f"Bad origin certificate: {getattr(error, 'verify_message', error)}."]
    sentences += [f"No certificate can be read from {path}, which the environment names." for path in unusable_paths()]
    sentences.append("To trust a private CA, name its file in SSL_CERT_FILE.")
    return " ".join(sentences)


def _on_tls_message(
    request: CertificateRequest, _socket: object, direction: str, _version: int, record: int, message: int, data: bytes
) -> None:
    if direction == "write":
        if record == _HANDSHAKE and message == _CERTIFICATE:
            request.answered()
    elif record == _HANDSHAKE and message in (_FINISHED, _NEW_SESSION_TICKET):
        request.origin_went_on()
    elif record == _ALERT and data[0] == _FATAL:
        request.origin_alerted(message)
