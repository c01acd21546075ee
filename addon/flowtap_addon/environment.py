"""The environment variables that send a program's HTTP and HTTPS through a tap."""

from flowtap_addon.launch import TapAddress

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")


def proxy_environment(tap: TapAddress) -> dict[str, str]:
    return {
        **dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{tap.port}"),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), ""),
        **dict.fromkeys(CA_VARIABLES, str(tap.ca_file)),
        "NODE_USE_ENV_PROXY": "1",  # Node's own fetch and http read the proxy variables only when told to.
    }
