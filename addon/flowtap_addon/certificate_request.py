"""Whether an origin ended a connection over a client certificate, for the tap and for replay.

Many origins ask for a certificate and do without, so the request alone proves nothing. A refusal is an end that
comes after our answer, and before any sign that the origin goes on. In TLS 1.3 that is after the handshake.
"""

from dataclasses import dataclass

# The alerts with which origins refuse a missing or unfit certificate (RFC 8446, section 6).
_REFUSING_ALERTS = {
    40: "handshake_failure",
    42: "bad_certificate",
    43: "unsupported_certificate",
    44: "certificate_revoked",
    45: "certificate_expired",
    46: "certificate_unknown",
    48: "unknown_ca",
    49: "access_denied",
    116: "certificate_required",
}


@dataclass
class CertificateRequest:
    """Follows one TLS connection to an origin."""

    has_certificate: bool = False
    _is_undecided: bool = False
    _alert: int | None = None

    def answered(self) -> None:
        """Note that we sent a Certificate message, which is empty if we have none."""
        self._is_undecided = True

    def origin_went_on(self) -> None:
        """Note that the origin sent its Finished, a session ticket or data."""
        self._is_undecided = False

    def origin_alerted(self, alert: int) -> None:
        """Note a fatal alert."""
        self._alert = alert

    def refusal(self, *, origin_closed: bool) -> str | None:
        """Describe the origin's refusal, or return None if there was none."""
        if not self._is_undecided:
            return None
        if self._alert in _REFUSING_ALERTS:
            doubt = ""
            ending = f"sent the TLS alert {_REFUSING_ALERTS[self._alert]}"
        elif self._alert is None and origin_closed:  # Some servers send no alert, and a reset can discard one.
            doubt = " (probably)"
            ending = "closed the connection"
        else:
            return None
        if self.has_certificate:
            return f"Client certificate rejected{doubt}: the origin got the tap's, and {ending}."
        return f"Client certificate required{doubt}: the origin asked for one, got none, and {ending}."
