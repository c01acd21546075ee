"""The providers' own SDKs call a loopback server through the tap. What they read is what `llm` must hold."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.model_streams import ASKED, anthropic_chunks, as_events, chat_chunks, responses_chunks
from tests.support.processes import eventually

STREAMS = {"/chat/completions": chat_chunks, "/responses": responses_chunks, "/v1/messages": anthropic_chunks}


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if asked.get("stream") else "application/json")
        self.end_headers()
        self.wfile.write((as_events(STREAMS[self.path]()) if asked.get("stream") else self.server.whole).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_llm_holds_what_the_sdks_read(api, start_tap, provider):
    import anthropic  # These take seconds to import, which only this test should pay.
    import openai

    def chat_facts(reply):
        message = reply.choices[0].message
        arguments = json.loads(message.tool_calls[0].function.arguments)
        return [message.content, arguments, reply.choices[0].finish_reason, reply.usage.completion_tokens]

    def responses_facts(reply):
        return [reply.output_text, json.loads(reply.output[1].arguments), reply.status, reply.usage.output_tokens]

    def anthropic_facts(reply):
        return [reply.content[0].text, reply.content[1].input, reply.stop_reason, reply.usage.output_tokens]

    expected = []
    with start_tap().client() as http:
        options = {"base_url": f"http://127.0.0.1:{provider.server_port}", "api_key": "test", "http_client": http}
        gpt = openai.OpenAI(**options)
        claude = anthropic.Anthropic(**options)
        for resource, asked, final, facts in [
            (gpt.chat.completions, ASKED, "get_final_completion", chat_facts),
            (gpt.responses, {"model": "asked", "input": "What is warm?"}, "get_final_response", responses_facts),
            (claude.messages, ASKED | {"max_tokens": 99}, "get_final_message", anthropic_facts),
        ]:
            with resource.stream(**asked) as stream:
                reply = getattr(stream, final)()
            provider.whole = reply.model_dump_json(warnings=False)
            expected += [facts(reply), facts(resource.create(**asked))]
    eventually(lambda: api.count("is:llm -is:pending") == 6)
    flows = api.flows("is:llm")
    assert [flow["llm.[text, tool_calls[0].arguments, stop, usage.output]"] for flow in flows] == expected
    assert [flow["llm.first_token_ms"] is not None for flow in flows] == [True, False] * 3
    assert [flow["llm.usage.input"] for flow in flows] == [12] * 6
