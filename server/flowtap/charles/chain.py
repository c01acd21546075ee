"""The tap in front of Charles: app → tap → Charles → origin."""

from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from flowtap.charles.settings import CharlesSettings
from flowtap_addon.trust import write_bundle
from flowtap_store.errors import UsageError
from flowtap_store.settings import data_folder

_NEXT_STEP = "In Charles choose Help > SSL Proxying > Save Charles Root Certificate, then pass it as --charles-ca FILE."
_USUAL_PLACES = (
    "Library/Application Support/Charles/ca/charles-proxy-ssl-proxying-certificate.pem",
    ".charles/ca/charles-proxy-ssl-proxying-certificate.pem",
    "AppData/Roaming/Charles/data/ca/charles-proxy-ssl-proxying-certificate.pem",
    *(f"{folder}/charles-ssl-proxying-certificate.pem" for folder in (".", "Desktop", "Documents", "Downloads")),
)


def via_charles_arguments(ca_file: Path | None) -> list[str]:
    """Return mitmdump's arguments for forwarding to Charles, with verification on.

    Raises:
        UsageError: Charles's CA is not found, or is no certificate.
    """
    settings = CharlesSettings.load()
    ca_file = ca_file or settings.ca_file or _find_saved_ca()
    # mitmproxy takes one file in place of its own authorities. Hosts that Charles only tunnels still need those.
    bundle = write_bundle(data_folder(), pem=_read_certificates(ca_file.expanduser()))
    return ["--mode", f"upstream:http://{settings.address}", "--set", f"ssl_verify_upstream_trusted_ca={bundle}"]


def _find_saved_ca() -> Path:
    for place in _USUAL_PLACES:
        path = Path.home() / place
        if path.is_file():
            return path
    raise UsageError(f"The tap must trust Charles's CA, which was not found. {_NEXT_STEP}")


def _read_certificates(path: Path) -> bytes:
    """Return the certificates of a PEM or DER file as PEM, without any private key."""
    try:
        data = path.read_bytes()
        if b"-----BEGIN" in data:
            certificates = x509.load_pem_x509_certificates(data)
        else:
            certificates = [x509.load_der_x509_certificate(data)]
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. {_NEXT_STEP}") from None
    except ValueError:
        raise UsageError(f"{path} holds no PEM or DER certificate. {_NEXT_STEP}") from None
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)
