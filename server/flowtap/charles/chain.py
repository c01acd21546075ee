"""The tap in front of Charles: app → tap → Charles → origin."""

import hashlib
from pathlib import Path

from flowtap.charles.settings import CharlesSettings
from flowtap_store.errors import UsageError
from flowtap_store.private_files import make_private_folder
from flowtap_store.settings import data_folder

_SAVE_IT = "In Charles choose Help > SSL Proxying > Save Charles Root Certificate, then pass it as --charles-ca FILE."
_USUAL_PLACES = (
    "Library/Application Support/Charles/ca/charles-proxy-ssl-proxying-certificate.pem",
    ".charles/ca/charles-proxy-ssl-proxying-certificate.pem",
    "AppData/Roaming/Charles/data/ca/charles-proxy-ssl-proxying-certificate.pem",
    *(f"{folder}/charles-ssl-proxying-certificate.pem" for folder in (".", "Desktop", "Documents", "Downloads")),
)


def via_charles_arguments(ca_file: Path | None) -> list[str]:
    """mitmdump's arguments for forwarding to Charles, with verification on.

    Raises:
        UsageError: Charles's CA is not found, or is no certificate.
    """
    settings = CharlesSettings.load()
    usual = (path for place in _USUAL_PLACES if (path := Path.home() / place).is_file())
    if not (found := ca_file or settings.ca_file or next(usual, None)):
        raise UsageError(f"The tap must trust Charles's CA, which was not found. {_SAVE_IT}")
    trusted = _with_public_roots(_read_certificates(found.expanduser()))
    return ["--mode", f"upstream:http://{settings.address}", "--set", f"ssl_verify_upstream_trusted_ca={trusted}"]


def _read_certificates(path: Path) -> str:
    """Charles saves its CA as PEM or as DER. Any private key in the file is left behind."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    try:
        data = path.read_bytes()
        is_pem = b"-----BEGIN" in data
        found = x509.load_pem_x509_certificates(data) if is_pem else [x509.load_der_x509_certificate(data)]
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. {_SAVE_IT}") from None
    except ValueError:
        raise UsageError(f"{path} holds no PEM or DER certificate. {_SAVE_IT}") from None
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in found)


def _with_public_roots(certificates: str) -> Path:
    """mitmproxy takes one file in place of its own roots, which hosts that Charles only tunnels still need."""
    import certifi

    bundle = f"{certificates}\n{certifi.contents()}".encode()
    path = data_folder() / f"trusted-{hashlib.sha256(bundle).hexdigest()[:12]}.pem"
    if not path.exists():  # Another tap may be reading it.
        make_private_folder(path.parent)
        path.write_bytes(bundle)
    return path
