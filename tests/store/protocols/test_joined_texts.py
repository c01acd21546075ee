"""Search, trace and masking see a streamed reply whole."""

import pytest

from tests.support.model_streams import PROVIDERS, streamed


@pytest.mark.parametrize("chunks", PROVIDERS)
def test_search_and_trace(api, agent, save, chunks):
    save(streamed(chunks()))
    assert agent("list_flows", filter='"winter coat"').splitlines()[2] == "  llm.text: Winter coat"
    assert [api.count(f"{key}:K7Q2-99XZ") for key in ("response.body", "message", "request.body")] == [1, 1, 0]
    assert "llm.text" in agent("trace_value", value="Winter coat")


@pytest.mark.parametrize("chunks", PROVIDERS)
def test_a_token_that_is_split_over_pieces_is_masked(agent, save, chunks):
    pieces = ["Use gh", "p_Zq8xK2mV7nB4", "Hw3pL9cT5rD1", "Yb6fJ0sN8gM2 now"]
    [id] = save(streamed(chunks(pieces)))
    answer = agent("get_flow", id=id) + agent("get_flow", id=id, select="[llm, messages]")
    assert "Use <secret:" in answer
    assert "Hw3pL9cT5rD1" not in answer
