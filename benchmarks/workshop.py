"""What the benchmarks share: a scratch home, the peers, and a way to time rivals fairly."""

import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Self

import mcp

from tests.support.agent import Agent, connect

type Rows = Iterator[tuple[str, str, str]]

PEERS = {
    "charles-mcp": ["charles-mcp==3.0.3", "mcp<2"],
    "hartrace": ["hartrace==0.1.0"],
    "mcpscope": ["mcpscope-cli==0.1.0"],
}
FLOWTAP = str(Path(sys.executable).with_name("flowtap"))


class Workshop:
    def __init__(self, scratch: Path, kept: Path | None) -> None:
        self.scratch = scratch
        self.kept = kept or scratch
        self.kept.mkdir(parents=True, exist_ok=True)
        self._users_environment = dict(os.environ)
        self._no_charles = socket.socket()

    def __enter__(self) -> Self:
        """From here on, nothing can reach the user's store, config or Charles."""
        self._no_charles.bind(("127.0.0.1", 0))
        for name in list(os.environ):
            if name.startswith(("FLOWTAP_", "CHARLES_", "XDG_")) or name == "PYTHONDONTWRITEBYTECODE":
                del os.environ[name]
        os.environ |= dict.fromkeys(("HOME", "USERPROFILE"), str(self.scratch))
        os.environ["CHARLES_PROXY_PORT"] = str(self._no_charles.getsockname()[1])
        return self

    def __exit__(self, *_: object) -> None:
        self._no_charles.close()

    def peer(self, name: str) -> str:
        """Install a peer into an environment of its own, and return its command."""
        folder = self.kept / name
        programs = folder / Path(sys.executable).parent.name
        if not folder.exists():
            uv, options = os.environ.get("UV", "uv"), {"check": True, "env": self._users_environment}
            subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder], **options)
            subprocess.run(
                [uv, "pip", "install", "-q", "--compile-bytecode", "--python", folder, *PEERS[name]], **options
            )
        return str(programs / name)

    @contextmanager
    def agent(self, command: str, *arguments: object, **environment: str) -> Iterator[Agent]:
        """A real MCP client on a server over stdio."""
        server = mcp.StdioServerParameters(
            command=command, args=list(map(str, arguments)), env=os.environ | environment, cwd=self.scratch
        )
        with (self.scratch / "servers.log").open("a") as log, connect(mcp.stdio_client(server, log)) as agent:
            yield agent

    def flowtap(self, db: Path) -> AbstractContextManager[Agent]:
        return self.agent(FLOWTAP, "serve", "--db", db)

    def charles_mcp(self, recordings: Path) -> AbstractContextManager[Agent]:
        return self.agent(self.peer("charles-mcp"), CHARLES_PACKAGE_DIR=str(recordings))


def race(*rivals: Callable[[], object], rounds: int) -> list[float]:
    """Each rival's median in milliseconds. They take turns, after one unmeasured round, so noise hits all alike."""
    times: list[list[float]] = [[] for _ in rivals]
    for _ in range(rounds + 1):
        for rival, taken in zip(rivals, times, strict=True):
            start = time.perf_counter()
            rival()
            taken.append((time.perf_counter() - start) * 1000)
    return [statistics.median(taken[1:]) for taken in times]
