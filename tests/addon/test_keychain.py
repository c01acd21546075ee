import base64
import hashlib
import ssl
import sys

import pytest

from flowtap_addon.keychain import keychain_authorities, select_trusted

SSL = {"kSecTrustSettingsPolicy": base64.b64decode("KoZIhvdjZAED"), "kSecTrustSettingsPolicyName": "sslServer"}
MAIL = {"kSecTrustSettingsPolicy": base64.b64decode("KoZIhvdjZAEI"), "kSecTrustSettingsPolicyName": "SMIME"}
TRUST, DENY, UNSPECIFIED = ({"kSecTrustSettingsResult": result} for result in (1, 3, 4))


@pytest.mark.parametrize(
    ("user", "admin", "is_trusted"),
    [
        (None, None, False),
        (None, [], True),
        ([SSL | TRUST], None, True),
        ([SSL], None, True),
        ([MAIL | DENY, TRUST], None, True),
        ([MAIL | TRUST], None, False),
        ([SSL | TRUST | {"kSecTrustSettingsPolicyName": "sslClient"}], None, False),
        ([SSL | TRUST | {"kSecTrustSettingsPolicyString": "printer.test"}], None, False),
        ([SSL | DENY], [], False),
        ([SSL | UNSPECIFIED], [], True),
        (None, [SSL | UNSPECIFIED], False),
    ],
)
def test_only_what_the_settings_trust_for_every_server_counts(origin, user, admin, is_trusted):
    pem = origin.ca_file.read_text()
    der = ssl.PEM_cert_to_DER_cert(pem)

    def trust_list(settings):
        if settings is None:
            return {}
        return {hashlib.sha1(der).hexdigest().upper(): {"trustSettings": settings}}

    assert select_trusted(pem, user=trust_list(user), admin=trust_list(admin)) == [der] * is_trusted


@pytest.mark.skipif(sys.platform == "darwin", reason="Apple's tool is there")
def test_without_apple_s_tool_nothing_is_added():
    assert keychain_authorities() == []
