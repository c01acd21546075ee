import os
from contextlib import ExitStack

import mcp
import pytest

from tests.support.agent import connect
from tests.support.processes import FLOWTAP
from tests.support.recordings import har, har_entry
from tests.support.sender import Sender


@pytest.fixture
def sender(origin):
    return Sender(origin)


@pytest.fixture
def start_server(db):
    """Start a real `flowtap serve` on this test's store, and return its client. It stops with the test."""
    with ExitStack() as stack:

        def start():
            server = mcp.StdioServerParameters(command=FLOWTAP[0], args=[*FLOWTAP[1:], "serve"], env=dict(os.environ))
            return stack.enter_context(connect(server))

        yield start


@pytest.fixture
def big_har(tmp_path):
    """3,000 entries, which an import commits in six batches."""
    entries = (har_entry(f"https://file.test/{n}", response={"content": {"text": f"body {n}"}}) for n in range(3000))
    (tmp_path / "big.har").write_bytes(har(*entries))
    return tmp_path / "big.har"
