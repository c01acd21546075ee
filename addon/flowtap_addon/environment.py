"""The environment variables that send a program's HTTP and HTTPS through a tap.

`exec`, `env`, the pytest fixture and `run --with-http` all take them from here. The children of a test load this module
too, so it keeps to the standard library of Python 3.9.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

CA_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "DENO_CERT",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "PERL_LWP_SSL_CA_FILE",
    "PIP_CERT",
    "npm_config_cafile",  # npm reads both cases.
    "NPM_CONFIG_CAFILE",
)
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "WS_PROXY", "WSS_PROXY")
_STARTUP_FOLDER = Path(__file__).with_name("startup")
_JAVA_WORD = re.compile(r"""(?:[^\s"']|"[^"]*"|'[^']*')+""")
_JAVA_QUOTED = re.compile(r"""(["'])(.*?)\1""")


def proxy_environment(port: int, bundle: Path, earlier: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to set on top of `earlier`. Doing so twice changes nothing more.

    `bundle` is what `trust.write_client_bundle` has written. The user's own options for Python, Node and Java are kept.
    """
    url = f"http://127.0.0.1:{port}"
    node_script = json.dumps(str(_STARTUP_FOLDER / "node_proxy.cjs"), ensure_ascii=False)
    return {
        **dict.fromkeys((*_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES)), url),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), ""),
        **dict.fromkeys(CA_VARIABLES, str(bundle)),
        # By these two, the scripts in `startup` tell the tap from any other proxy.
        "FLOWTAP_TAP_URL": url,
        "FLOWTAP_TAP_BUNDLE": str(bundle),
        "NODE_USE_ENV_PROXY": "1",  # Node's own fetch and http read the proxy variables only when told to.
        "NODE_OPTIONS": _put_first(f"--require {node_script}", earlier.get("NODE_OPTIONS", ""), " "),
        "PYTHONPATH": _put_first(str(_STARTUP_FOLDER), earlier.get("PYTHONPATH", ""), os.pathsep),
        "JAVA_TOOL_OPTIONS": _java_options(port, bundle, earlier.get("JAVA_TOOL_OPTIONS", "")),
    }


def java_store_of(bundle: Path) -> Path:
    """Return the file that has a bundle's certificates in a form that Java reads."""
    return bundle.with_suffix(".p12")


def java_properties(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the system properties that JAVA_TOOL_OPTIONS sets."""
    properties = {}
    for word in _JAVA_WORD.findall(environment.get("JAVA_TOOL_OPTIONS", "")):
        name, _, value = _JAVA_QUOTED.sub(r"\2", word).partition("=")
        if name.startswith("-D"):
            properties[name.removeprefix("-D")] = value
    return properties


def _put_first(ours: str, earlier: str, separator: str) -> str:
    if not earlier:
        return ours
    if earlier.startswith(ours):
        return earlier
    return ours + separator + earlier


def _java_options(port: int, bundle: Path, earlier: str) -> str:
    """Return JAVA_TOOL_OPTIONS, since Java ignores the other variables. Our properties come last, so they count."""
    store = str(java_store_of(bundle)).replace('"', '"\'"\'"')  # Java knows both quotes, but no escapes.
    ours = (
        f"-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={port} -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={port} "
        "-Dhttp.nonProxyHosts= "  # Its default is localhost.
        f'-Djavax.net.ssl.trustStore="{store}" '
        "-Djavax.net.ssl.trustStoreType=PKCS12 -Djavax.net.ssl.trustStorePassword="
    )
    return f"{earlier.removesuffix(ours).strip()} {ours}".lstrip()
