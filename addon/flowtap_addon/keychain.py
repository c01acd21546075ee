"""The authorities that a Mac's user or administrator has added to the Keychain, and trusts for TLS.

A keychain also holds certificates that nobody trusts, so each is checked against the trust settings. Their format is
described in Apple's TrustSettingsSchema.h and SecTrustSettings.h.
"""

import hashlib
import plistlib
import re
import ssl
import subprocess
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

_COMMAND_TIMEOUT_SECONDS = 10
_PEM_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_SSL_POLICY = bytes.fromhex("2a864886f763640103")  # The OID 1.2.840.113635.100.1.3.
_TRUST_ROOT = 1
_TRUST_AS_ROOT = 2
_DENY = 3
_RESTRICTIONS = ("kSecTrustSettingsPolicyString", "kSecTrustSettingsApplication")  # To one host or program.

type TrustList = dict[str, dict[str, Any]]
"""The trust settings of certificates, by their SHA-1 in upper-case hex."""


def keychain_authorities() -> list[bytes]:
    """Return the trusted authorities as DER. Call it only on macOS."""
    certificates = _run_security("find-certificate", "-a", "-p").decode("ascii", "replace")
    return select_trusted(certificates, user=_trust_list(), admin=_trust_list("-d"))


def select_trusted(certificates: str, *, user: TrustList, admin: TrustList) -> list[bytes]:
    """Pick, from PEM text, the certificates that are trusted for every TLS server. The user's settings come first."""
    trusted = []
    for pem in _PEM_CERTIFICATE.findall(certificates):
        der = ssl.PEM_cert_to_DER_cert(pem)
        fingerprint = hashlib.sha1(der, usedforsecurity=False).hexdigest().upper()
        is_trusted = _is_trusted(user.get(fingerprint))
        if is_trusted is None:
            is_trusted = _is_trusted(admin.get(fingerprint))
        if is_trusted:
            trusted.append(der)
    return trusted


def _is_trusted(entry: dict[str, Any] | None) -> bool | None:
    """Return True for trusted, False for denied, and None if the settings say neither."""
    if entry is None:
        return None
    settings = entry.get("trustSettings")
    if not settings:  # An entry without settings means "always trust".
        return True
    for setting in filter(_is_for_tls_servers, settings):
        result = setting.get("kSecTrustSettingsResult", _TRUST_ROOT)
        if result == _DENY:
            return False
        if result in (_TRUST_ROOT, _TRUST_AS_ROOT) and not any(key in setting for key in _RESTRICTIONS):
            return True
    return None


def _is_for_tls_servers(setting: dict[str, Any]) -> bool:
    is_for_tls = setting.get("kSecTrustSettingsPolicy", _SSL_POLICY) == _SSL_POLICY
    return bool(is_for_tls and setting.get("kSecTrustSettingsPolicyName") != "sslClient")


def _trust_list(*options: str) -> TrustList:
    with TemporaryDirectory(prefix="flowtap-") as folder:
        file = Path(folder) / "settings.plist"
        _run_security("trust-settings-export", *options, str(file))
        if not file.exists():  # There are no settings.
            return {}
        return dict(plistlib.loads(file.read_bytes()).get("trustList", {}))


def _run_security(*arguments: str) -> bytes:
    """Run Apple's tool, and return its output. If it fails, the other authorities are still used."""
    with suppress(OSError, subprocess.TimeoutExpired):
        command = ["/usr/bin/security", *arguments]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_COMMAND_TIMEOUT_SECONDS, check=False
        )
        return done.stdout
    return b""
