import json

import pytest
from typer.testing import CliRunner

from flowtap.cli.app import app as cli
from tests.support.apps import App


@pytest.fixture
def run(save):
    app = App("https://api.test")
    for plan, status in [("gold", 200), ("[b]\x1b[2J", 500)] * 3:
        save(app.post("/plans", {"plan": plan, "password": "hunter2"}, status))

    def output(*arguments):
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return output


def test_compare(run):
    assert run("compare", "is:error", "-is:error").startswith(r'request.body.plan is "[b]\u001b[2J" in 3 of 3')
    first = json.loads(run("compare", "2", "#1", "--json"))["differences"][0]
    assert (first["path"], first["b"]) == ("request.body.plan", {"state": "gold", "count": 1, "total": 1})


def test_trace(run):
    assert run("trace", "gold", "-id:1").startswith("First seen in #3 POST api.test/plans at request.body.plan")
    assert json.loads(run("trace", "gold", "--json"))["uses"][0]["count"] == 3


def test_describe(run):
    assert "hunter2" not in run("describe", "path:/plans") + run("describe", "path:/plans", "--json")
    assert "hunter2" in run("describe", "path:/plans", "--reveal")
