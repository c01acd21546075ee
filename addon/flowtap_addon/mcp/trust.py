"""Which origins a tap trusts when it stands in for a program: those that the program itself would have."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import certifi

from flowtap_addon.environment import CA_VARIABLES


@contextmanager
def trusted_authorities(*others: Path) -> Iterator[Path]:
    """A file with the public authorities, the system's, any that the environment names, and `others`."""
    named = {Path(os.environ[name]) for name in CA_VARIABLES if os.environ.get(name)}
    files = [Path(certifi.where()), *(file for file in named if file.is_file()), *others]
    of_system = ssl.create_default_context().get_ca_certs(binary_form=True)
    pems = [file.read_bytes() for file in files] + [ssl.DER_cert_to_PEM_cert(der).encode() for der in of_system]
    with TemporaryDirectory(prefix="flowtap-") as folder:
        bundle = Path(folder) / "trusted.pem"
        bundle.write_bytes(b"\n".join(pems))
        yield bundle
