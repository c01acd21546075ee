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

_SECONDS_FOR_A_COMMAND = 10
_PEM_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_SSL_POLICY = bytes.fromhex("2a864886f763640103")  # The OID 1.2.840.113635.100.1.3.
_TRUST_ROOT, _TRUST_AS_ROOT, _DENY = 1, 2, 3
_LIMITS = ("kSecTrustSettingsPolicyString", "kSecTrustSettingsApplication")  # To one host, or to one program.

type TrustList = dict[str, dict[str, Any]]
"""The trust settings of certificates, by their SHA-1 in upper-case hex."""


def keychain_authorities() -> list[bytes]:
    """Return them as DER. Call it only on macOS."""
    certificates = _security("find-certificate", "-a", "-p").decode("ascii", "replace")
    return select_trusted(certificates, user=_trust_list(), admin=_trust_list("-d"))


def select_trusted(certificates: str, *, user: TrustList, admin: TrustList) -> list[bytes]:
    """Pick, from PEM text, the certificates that are trusted for every TLS server. The user's settings come first."""
    trusted = []
    for pem in _PEM_CERTIFICATE.findall(certificates):
        der = ssl.PEM_cert_to_DER_cert(pem)
        fingerprint = hashlib.sha1(der, usedforsecurity=False).hexdigest().upper()
        verdict = _verdict(user.get(fingerprint))
        if verdict is None:
            verdict = _verdict(admin.get(fingerprint))
        if verdict:
            trusted.append(der)
    return trusted


def _verdict(entry: dict[str, Any] | None) -> bool | None:
    """True for trusted, False for denied, and None if the settings say neither."""
    if entry is None:
        return None
    settings = entry.get("trustSettings")
    if not settings:  # An entry without settings means "always trust".
        return True
    for setting in filter(_is_for_tls_servers, settings):
        result = setting.get("kSecTrustSettingsResult", _TRUST_ROOT)
        if result == _DENY:
            return False
        if result in (_TRUST_ROOT, _TRUST_AS_ROOT) and not any(limit in setting for limit in _LIMITS):
            return True
    return None


def _is_for_tls_servers(setting: dict[str, Any]) -> bool:
    is_for_tls = setting.get("kSecTrustSettingsPolicy", _SSL_POLICY) == _SSL_POLICY
    return bool(is_for_tls and setting.get("kSecTrustSettingsPolicyName") != "sslClient")


def _trust_list(*options: str) -> TrustList:
    with TemporaryDirectory(prefix="flowtap-") as folder:
        file = Path(folder) / "settings.plist"
        _security("trust-settings-export", *options, str(file))
        if not file.exists():  # There are no settings.
            return {}
        return dict(plistlib.loads(file.read_bytes()).get("trustList", {}))


def _security(*arguments: str) -> bytes:
    """Run Apple's tool, and return its output. If it fails, the other authorities still serve."""
    with suppress(OSError, subprocess.TimeoutExpired):
        command = ["/usr/bin/security", *arguments]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS_FOR_A_COMMAND, check=False
        )
        return done.stdout
    return b""
