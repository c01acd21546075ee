"""Which origins a tap trusts when it stands in for a program: those that the program itself would have."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import certifi

from flowtap_addon.environment import CA_VARIABLES


@contextmanager
def trusted_authorities() -> Iterator[str]:
    """A file with the public authorities, and any private ones that the environment names."""
    named = {Path(os.environ[name]) for name in CA_VARIABLES if os.environ.get(name)}
    files = [Path(certifi.where()), *(file for file in named if file.is_file())]
    with TemporaryDirectory(prefix="flowtap-") as folder:
        bundle = Path(folder) / "trusted.pem"
        bundle.write_bytes(b"\n".join(file.read_bytes() for file in files))
        yield str(bundle)
