"""Which authorities flowtap trusts when it connects to an origin in place of a program.

They are those that the program may have trusted: the public ones, the system's, and any that the environment names.
truststore has the system judge a certificate, but only for Python's own sockets, and it cannot list authorities.
mitmproxy and other programs need a list in a file, which `trusted_bundle` makes.
"""

import os
import re
import ssl
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import certifi
import truststore

from flowtap_addon.environment import CA_VARIABLES
from flowtap_addon.keychain import keychain_authorities

_PEM_CERTIFICATE = re.compile(rb"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----([A-Za-z0-9+/=\s]+)-----END \1-----")
_HASHED_NAME = "[0-9a-f]" * 8 + ".[0-9]*"  # OpenSSL reads only such files in a folder.


def trusted_pem(*others: Path) -> bytes:
    """Return the authorities, and those in the PEM files `others`. Each comes once, and no private key comes along."""
    found = dict.fromkeys(_certificates_in(Path(certifi.where()).read_bytes()))
    found |= dict.fromkeys(_certificates_in(_system_authorities()))
    system_folder = Path(ssl.get_default_verify_paths().openssl_capath)
    for file in _files_in([*system_folder.glob(_HASHED_NAME), *_named_paths(), *others]):
        with suppress(OSError):
            new = [pem for pem in _certificates_in(file.read_bytes()) if pem not in found]
            if new and _is_loadable(file):  # One damaged certificate would make OpenSSL refuse the whole bundle.
                found |= dict.fromkeys(new)
    return b"".join(found)


@contextmanager
def trusted_bundle(*others: Path) -> Iterator[Path]:
    """Keep `trusted_pem` in a temporary file."""
    with TemporaryDirectory(prefix="flowtap-") as folder:
        bundle = Path(folder) / "trusted.pem"
        bundle.write_bytes(trusted_pem(*others))
        yield bundle


def client_context() -> ssl.SSLContext:
    """Make a context that verifies origins, for Python's own sockets."""
    if not _named_paths():
        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # On macOS and Windows, truststore ignores a named certificate that is no CA, such as a test server's own.
    with trusted_bundle() as bundle:
        return ssl.create_default_context(cafile=bundle)


def unusable_paths() -> list[Path]:
    """List the files and folders that the environment names, and from which no certificate can be read."""
    return [path for path in _named_paths() if not any(map(_is_loadable, _files_in([path])))]


def _named_paths() -> list[Path]:
    names = [os.environ.get(variable, "") for variable in CA_VARIABLES]
    names += os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)
    return [Path(name) for name in dict.fromkeys(names) if name]


def _files_in(paths: Iterable[Path]) -> Iterator[Path]:
    """Replace each folder with its files, whatever their names: Go programs read them all."""
    for path in paths:
        for candidate in [path, *_entries_of(path)]:
            if os.path.isfile(candidate):  # noqa: PTH113 - Path.is_file raises where permission is denied.
                yield candidate


def _entries_of(path: Path) -> list[Path]:
    try:
        return sorted(path.iterdir())
    except OSError:
        return []


def _is_loadable(file: Path) -> bool:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(file)
    except OSError:
        return False
    return True


def _system_authorities() -> bytes:
    """Python reads OpenSSL's default file and the stores of Windows, but not the Keychain."""
    authorities = ssl.create_default_context().get_ca_certs(binary_form=True)
    if sys.platform == "darwin":
        authorities += keychain_authorities()
    return "".join(map(ssl.DER_cert_to_PEM_cert, authorities)).encode()


def _certificates_in(data: bytes) -> Iterator[bytes]:
    """Cut out each PEM certificate, with the same line endings, so that equal ones compare equal."""
    for label, content in _PEM_CERTIFICATE.findall(data):
        yield b"\n".join([b"-----BEGIN %s-----" % label, *content.split(), b"-----END %s-----\n" % label])
