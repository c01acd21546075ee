import pytest

from flowtap_addon.mcp.command_line import as_host, join_for_masking, server_name
from flowtap_store.model.flow import Source
from flowtap_store.model.text import LABEL


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["/usr/bin/python3.12", "-u", "/srv/my tools/weather.py", "secret"], "weather"),
        (["python", "-m", "mcp_server_git"], "mcp_server_git"),
        ([r"C:\node\npx.cmd", "-y", "@acme/server-files@1.2", "/home"], "server-files"),
        (["uv", "run", "python", "app.py"], "app"),
        (["uv", "--directory", "/srv/app", "run", "--with", "mcp", "weather.py"], "weather"),
        (["uvx", "--from", "git+https://x.test/a.git", "mcp-notes", "run"], "mcp-notes"),
        (["cmd", "/c", "npx", "-y", "server-files"], "server-files"),
        (["node", "--token", "abc"], "node"),
        (["sh", "-c", "exec server"], "sh"),
        (["github-mcp-server", "stdio"], "github-mcp-server"),
    ],
)
def test_server_name(command, name):
    assert server_name(command) == name


def test_any_name_makes_a_host():
    assert [as_host("My Server: #1"), as_host("//")] == ["my-server-1", "server"]


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["--token", "hunter2", "--port", "80"], "--token * --port 80"),
        (["--api-key=hunter2", "my file"], '--api-key=* "my file"'),
        (["--password", 'it\'s "a b" & c'], '--password="*"'),
        (["--password", "a\\b"], '--password="*"'),
        (["--password=a b;c"], '--password="*"'),
        (["-token", "hunter2"], "-token=*"),
        (["--secret", "-dash"], "--secret=*"),
        (["-e", "GITHUB_TOKEN=a&b", "image"], '-e GITHUB_TOKEN="*" image'),
        (["--env=API_KEY=a b"], '--env=API_KEY="*"'),
        (["--header", "X-API-Key:hunter2", "-v"], "--header X-API-Key: * -v"),
        (["--header=Authorization: Basic abc"], "--header= Authorization: Basic *"),
        (["postgresql://ann:hunter2@db/shop"], "postgresql://ann:*@db/shop"),
        (["https://x.test/mcp?api_key=hunter2&v=1"], '"https://x.test/mcp?api_key=*&v=1"'),
        (["-c", "exec server --token hunter2"], '-c "exec server --token *"'),
    ],
)
def test_credentials_on_the_command_line_are_masked_whole(api, arguments, shown):
    api.store.captures.open(Source.MCP, "server", details={"command": join_for_masking(["server", *arguments])})
    [capture] = api.masked().captures()
    assert LABEL.sub("*", capture.details["command"]).replace("\n", " ") == f"server {shown}"
