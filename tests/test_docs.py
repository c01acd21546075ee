"""The docs and the examples, run as a reader would run them."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import mcp
import pytest

from tests.support.agent import connect
from tests.support.processes import run_flowtap

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
RECORDING = "tests/recordings/shop.mitm"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def run_python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_reference_pages_are_current():
    for name, page in runpy.run_path(str(ROOT / "docs" / "generate.py"))["PAGES"].items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == page(), "Run `make docs`."


@pytest.mark.parametrize(
    "page", [README, ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))], ids=os.path.basename
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"]\((?!https?:)([^)#\s]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_demo_prints_what_the_readme_shows():
    printed = run_python("examples/demo.py").splitlines()
    [excerpt] = blocks(README, "text")
    assert [line for line in excerpt.splitlines() if line not in [*printed, "…"]] == []


def test_the_readme_s_commands_work():
    [commands] = [block for block in blocks(README, "sh") if block.startswith("flowtap import")]
    outputs = [run_flowtap(*shlex.split(line)[1:], cwd=ROOT).stdout for line in commands.splitlines()]
    expected = ["67 flows", "×2: 500", "/recommendations", "UK", "items[4321].promo.code", "UK in 2 of 2", "curl "]
    assert [text for text, output in zip(expected, outputs, strict=True) if text not in output] == []


def test_the_client_configs_start_the_server(db):
    folder = ROOT / "examples" / "clients"
    entries = [
        json.loads(blocks(README, "json")[0])["mcpServers"]["flowtap"],
        json.loads((folder / "mcp.json").read_bytes())["mcpServers"]["flowtap"],
        json.loads((folder / "vscode-mcp.json").read_bytes())["servers"]["flowtap"],
        tomllib.loads((folder / "codex-config.toml").read_text(encoding="utf-8"))["mcp_servers"]["flowtap"],
    ]
    [(command, *arguments)] = {(entry["command"], *entry["args"]) for entry in entries}
    environment = os.environ | {"PATH": str(Path(sys.executable).parent)}
    with connect(mcp.StdioServerParameters(command=command, args=arguments, env=environment)) as agent:
        assert agent("summarize_flows") == "0 flows."


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["examples/analyse.py", RECORDING], "The likeliest cause: request.body.shipping.address.country"),
        (["examples/mcp_client.py", RECORDING], "/checkout 500"),
        (["-c", blocks(ROOT / "docs" / "python-api.md", "python")[0] + "print('done')"], "done"),
    ],
    ids=["api script", "mcp client", "api page"],
)
def test_the_examples_run(arguments, expected):
    """test_plugin.py runs examples/pytest."""
    assert expected in run_python(*arguments)
