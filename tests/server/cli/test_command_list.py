import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from typer import Typer
from typer.main import get_group
from typer.testing import CliRunner

import flowtap.cli
from flowtap.cli.app import app
from flowtap.cli.command_list import COMMANDS_BY_JOB


def test_every_command_is_listed_once_with_its_module():
    defined = []
    for module in pkgutil.iter_modules(flowtap.cli.__path__):
        commands = getattr(import_module(f"flowtap.cli.{module.name}"), "commands", None)
        if isinstance(commands, Typer):
            defined += [(name, module.name) for name in get_group(commands).commands]
    assert sorted(entry for job in COMMANDS_BY_JOB.values() for entry in job.items()) == sorted(defined)


def test_the_help_groups_the_commands_by_job():
    sections = CliRunner().invoke(app, ["--help"]).output.split("\n\n")
    listed = {section.partition(":")[0]: [line.split()[0] for line in section.splitlines()[1:]] for section in sections}
    for job, names in COMMANDS_BY_JOB.items():
        assert listed[job] == list(names)


def test_the_help_cuts_no_command_s_summary():
    commands = CliRunner().invoke(app, ["--help"], terminal_width=78).output.partition("Options:")[2]
    assert [line for line in commands.splitlines() if line.endswith("...")] == []


def test_a_mistyped_command_gets_a_suggestion():
    assert "Did you mean 'timeline'?" in CliRunner().invoke(app, ["timelin"]).output


def test_listing_flows_loads_nothing_that_only_other_jobs_need(api):
    api.import_file(Path(__file__).parents[2] / "cases" / "exact-json.har")
    report = "lambda: print(*sys.modules, f'collects:{gc.isenabled()}')"
    code = f"import atexit, gc, sys, flowtap.__main__ as m; atexit.register({report}); m.main()"
    loaded = subprocess.run([sys.executable, "-c", code, "flows"], check=True, capture_output=True, text=True).stdout
    unwanted = {
        *("alembic", "cryptography", "filelock", "google.protobuf", "mcp", "mitmproxy", "numpy", "psutil"),
        *("pydantic_settings", "rich", "sqlalchemy.dialects.postgresql", "textual", "tomlkit", "urllib.request"),
        *("flowtap.analysis.summary", "flowtap.charles.pairing", "flowtap.cli.investigation"),
        *("flowtap.formats.exporting", "flowtap_addon", "flowtap_store.model.actions"),
    }
    assert {"#1", "flowtap.cli.queries", "collects:True"} <= set(loaded.split())
    assert not unwanted.intersection(loaded.split())
