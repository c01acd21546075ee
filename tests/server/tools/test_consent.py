from contextlib import ExitStack

import mcp
import pytest
from anyio.from_thread import start_blocking_portal
from mcp_types import ElicitResult
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, KNOWN_PROTOCOL_VERSIONS

from flowtap.tools.compat import charles_mcp, pi_charles
from flowtap.tools.default import toolset
from flowtap.tools.toolset import ToolServer
from tests.support.agent import Agent, connect
from tests.support.flows import make_flow

SECRET = "k7Qw9zRt2LmX4vB8nC5d"
CALLS = [("get_flow", {"id": 1}), ("export_flows", {"format": "curl"})]


@pytest.fixture
def connect_as(api, save, monkeypatch):
    save(make_flow(headers={"Authorization": f"Bearer {SECRET}"}))

    def connect_as(version, callback=None):
        mode = version
        if version in HANDSHAKE_PROTOCOL_VERSIONS:
            mode = "legacy"
            monkeypatch.setattr("mcp.client.session.LATEST_HANDSHAKE_VERSION", version)
        client = mcp.Client(ToolServer(toolset(api.masked())), mode=mode, elicitation_callback=callback)
        connected = stack.enter_context(portal.wrap_async_context_manager(client))
        assert connected.protocol_version == version
        return Agent(portal, connected)

    with start_blocking_portal() as portal, ExitStack() as stack:
        yield connect_as


@pytest.mark.parametrize("version", KNOWN_PROTOCOL_VERSIONS[2:])
def test_reveal_needs_the_users_yes_each_time(connect_as, version):
    answers, questions = [], []

    async def user(_, params):
        questions.append(params.message)
        return answers.pop()

    agent = connect_as(version, user)
    for tool, arguments in CALLS:
        assert SECRET not in agent(tool, **arguments)
        answers.append(ElicitResult(action="accept", content={"reveal": True}))
        assert SECRET in agent(tool, reveal=True, **arguments)
        assert tool in questions[-1]
        for action, content in [("decline", None), ("cancel", None), ("accept", {"reveal": False})]:
            answers.append(ElicitResult(action=action, content=content))
            assert agent.error(tool, reveal=True, **arguments).startswith("The user did not agree")
    assert len(questions) == 8


@pytest.mark.parametrize("version", KNOWN_PROTOCOL_VERSIONS)
def test_a_client_that_cannot_ask_is_told_of_the_setting(connect_as, configure, version):
    agent = connect_as(version)
    for tool, arguments in CALLS:
        assert "FLOWTAP_SECRETS=reveal" in agent.error(tool, reveal=True, **arguments)
    assert "consent" in agent.error("get_flow", id=1, reveal=True, consent={"reveal": True})
    configure(secrets="reveal")
    assert SECRET in agent("get_flow", id=1, reveal=True)
    assert SECRET not in agent("get_flow", id=1)


@pytest.mark.parametrize("version", KNOWN_PROTOCOL_VERSIONS[:2])
def test_a_protocol_version_without_elicitation_cannot_ask(connect_as, version):
    async def user(*_):
        return ElicitResult(action="accept", content={})

    assert "FLOWTAP_SECRETS=reveal" in connect_as(version, user).error("get_flow", id=1, reveal=True)


@pytest.mark.parametrize("module", [charles_mcp, pi_charles])
def test_the_drop_in_sets_offer_no_way_to_reveal(api, module):
    with connect(ToolServer(module.toolset(api.masked()))) as agent:
        arguments = {name for tool in agent.tools() for name in tool.input_schema["properties"]}
    assert not [name for name in arguments if "reveal" in name or "sensitive" in name]
