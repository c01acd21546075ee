"""Credentials that others can read: on the network, or in the logs and histories that keep URLs."""

from typing import override

from flowtap.analysis.problems.call import CheckedCall, Credential
from flowtap.analysis.problems.check import Check, Evidence, Secret
from flowtap.analysis.problems.credentials import credentials_of, is_credential_field
from flowtap.analysis.problems.result import Severity
from flowtap_store.filter.parser import quote
from flowtap_store.model.json_values import leaves
from flowtap_store.units import KB

_LARGEST_BODY = 64 * KB


class CredentialsOverHttp(Check):
    kind = "credential_over_http"
    title = "Credential over plain HTTP"
    subject = "credentials"
    severity = Severity.HIGH
    folds_from = 2

    @override
    def add(self, call: CheckedCall) -> None:
        request = call.flow.request
        if request.scheme not in ("http", "ws") or call.is_loopback or call.flow.originals:
            return
        found = credentials_of(call) or _in_body(call)
        if found:
            secret, place, name = found[0]
            self.report([call.seen], Evidence(f"{{}} in {place} {{}}", Secret(secret), name, hint="url:http://"))


class CredentialsInUrls(Check):
    kind = "credential_in_url"
    title = "Credential in a URL"
    subject = "credentials"
    severity = Severity.MEDIUM
    folds_from = 3

    @override
    def add(self, call: CheckedCall) -> None:
        if call.flow.originals:
            return
        for secret, place, name in credentials_of(call):
            if place == "parameter":
                self.report([call.seen], Evidence("{} in {}", Secret(secret), name, hint=f"url:{quote(name)}"))
                return


def _in_body(call: CheckedCall) -> list[Credential]:
    content = call.flow.request.content
    if not 0 < content.body.size <= _LARGEST_BODY or not content.has_fields:
        return []
    for path, value in leaves(content.value):
        name = str(path[-1]) if path else ""
        if isinstance(value, str) and is_credential_field(name, value):
            return [Credential(value, "field", name)]
    return []
