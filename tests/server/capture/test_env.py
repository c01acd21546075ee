"""`flowtap env`, and the variables that it shares with `exec`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from flowtap.capture.own_tap import own_tap
from flowtap.capture.shells import set_commands
from flowtap.cli.app import app
from flowtap_addon.environment import java_properties, proxy_environment
from flowtap_store.errors import NotFoundError, UsageError
from tests.support.processes import eventually
from tests.support.tap import FLOWTAP_TAP, run_tap

AWKWARD = "a 'b' \"c & d\" $(e) `f` \\' %PATH% ^ ‘g’ ; 支付 \\"


def env(*arguments):
    return CliRunner().invoke(app, ["env", *arguments], catch_exceptions=False).stdout


def test_it_leads_to_the_running_tap_which_trusts_the_user_s_ca(api, origin, confdir):
    with run_tap(confdir=confdir, command=FLOWTAP_TAP, env={"NODE_EXTRA_CA_CERTS": str(origin.ca_file)}) as tap:
        eventually(lambda: api.captures() and api.captures()[0].details.get("proxy_port"))
        get = f"import urllib.request; urllib.request.urlopen('{origin.https}/a').read()"
        script = env("--shell", "sh") + f'"{sys.executable}" -c "{get}"'
        subprocess.run(["sh", "-c", script], check=True)
        with pytest.raises(NotFoundError, match=f"port {tap.port + 1}"):
            env("--port", str(tap.port + 1))
    assert [(flow.url, flow.status) for flow in api.flows()] == [(f"{origin.https}/a", 200)]
    with pytest.raises(NotFoundError, match="flowtap tap"):
        env()


def test_it_never_leads_to_the_tap_of_a_program_that_is_named_tap(api):
    with own_tap(None, "tap"):
        eventually(lambda: api.captures() and api.captures()[0].details.get("proxy_port"))
        with pytest.raises(NotFoundError, match="flowtap tap"):
            env()


@pytest.mark.parametrize("shell", [shell for shell in ("sh", "bash", "zsh", "fish", "pwsh") if shutil.which(shell)])
def test_a_real_shell_reads_each_value_back(shell):
    variables = {"FIRST": AWKWARD, "SECOND": "two\nlines"}
    show = f"{sys.executable} -c 'import json, os; print(json.dumps(dict(os.environ)))'"
    done = subprocess.run([shell, "-c", set_commands(variables, shell) + show], capture_output=True, check=True)
    assert json.loads(done.stdout).items() >= variables.items()


@pytest.mark.parametrize(
    ("shell", "line"),
    [
        ("fish", r"""set -gx A 'it\'s \\ "%b & ‘c" &';"""),
        ("powershell", r"""$env:A = 'it''s \ "%b & ‘‘c" &';"""),
        ("cmd", r'''@set "A=it's \ "%%b ^& ‘c" &"'''),
    ],
)
def test_the_syntax_of_other_shells(shell, line):
    assert set_commands({"A": 'it\'s \\ "%b & ‘c" &'}, shell) == f"{line}\n"


@pytest.mark.parametrize(("shell", "value"), [("csh", "a"), ("cmd", "two\nlines")])
def test_what_cannot_be_written_is_refused(shell, value):
    with pytest.raises(UsageError):
        set_commands({"A": value}, shell)


def test_the_user_s_options_are_kept_and_ours_are_added_once():
    bundle = Path('/a "b" c/trusted.pem')
    earlier = {"PYTHONPATH": "src", "NODE_OPTIONS": "--trace-exit", "JAVA_TOOL_OPTIONS": "-Da=1 -Dhttp.proxyPort=2"}
    once = proxy_environment(81, bundle, earlier)
    assert proxy_environment(81, bundle, once) == once
    assert once["PYTHONPATH"].endswith(f"{os.pathsep}src")
    assert once["NODE_OPTIONS"].endswith(" --trace-exit")
    expected = {"a": "1", "http.proxyPort": "81", "javax.net.ssl.trustStore": str(bundle.with_suffix(".p12"))}
    assert java_properties(once).items() >= expected.items()
