"""What the benchmarks share: a scratch home, the peers, the baseline and the stores."""

import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import mcp
import psutil

from benchmarks.resources import Cost, measured
from benchmarks.stores import Recipe, receipt_of
from flowtap.formats.exporting import export_flows
from tests.support.agent import Agent, connect

PEERS = {
    "charles-mcp": ["charles-mcp==3.0.3", "mcp<2"],
    "hartrace": ["hartrace==0.1.0"],
    "mcpscope": ["mcpscope-cli==0.1.0"],
}
FLOWTAP = str(Path(sys.executable).with_name("flowtap"))
_RELEASE_COMMIT = "5690088"
_REPOSITORY = Path(__file__).parents[1]
_PROGRAMS = Path(sys.executable).parent.name


class Workshop:
    def __init__(self, scratch: Path, kept: Path | None, scale: float) -> None:
        self.scratch = scratch
        self.kept = (kept or scratch).resolve()
        self.kept.mkdir(parents=True, exist_ok=True)
        self.scale = scale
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
        os.environ["FLOWTAP_SEARCH_SECONDS"] = "600"  # Only whole answers can be compared.
        return self

    def __exit__(self, *_: object) -> None:
        self._no_charles.close()

    def scaled(self, size: int, least: int = 2) -> int:
        """Return a size, or a number of rounds, at the scale of this run."""
        return max(least, round(size * self.scale))

    def peer(self, name: str) -> str:
        """Install a peer into an environment of its own, and return its command."""
        command = self.kept / name / _PROGRAMS / name
        if not shutil.which(command):
            self._install(self.kept / name, *PEERS[name])
        return str(command)

    def release(self, program: str = "flowtap") -> str:
        """Install 0.1.0 from this repository's history, and return a program of its environment."""
        folder = self.kept / "release"
        if not shutil.which(folder / _PROGRAMS / "flowtap"):
            archive = self.scratch / "release.zip"
            subprocess.run(["git", "archive", "-o", archive, _RELEASE_COMMIT], check=True, cwd=_REPOSITORY)
            shutil.unpack_archive(archive, self.release_source)
            # Both taps are held against one bare mitmdump, whose own cost differs much between versions.
            self._install(folder, f"{self.release_source}[postgres]", f"mitmproxy=={version('mitmproxy')}")
        return str(folder / _PROGRAMS / program)

    @property
    def release_source(self) -> Path:
        return self.kept / "release-source"

    def _install(self, folder: Path, *requirements: str) -> None:
        uv, options = os.environ.get("UV", "uv"), {"check": True, "env": self._users_environment}
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, folder], **options)
        subprocess.run([uv, "pip", "install", "-q", "--compile-bytecode", "--python", folder, *requirements], **options)

    def run_module(self, module: str, *arguments: object, in_release: bool) -> bytes:
        """Run a module of the benchmarks on this version or on 0.1.0, and return its output."""
        python = [sys.executable, "-m"]
        if in_release:
            python = [self.release("python"), "-m", "benchmarks.in_release"]
        return subprocess.check_output([*python, module, *map(str, arguments)], cwd=_REPOSITORY)

    def stores(self, *recipes: Recipe) -> list[Path]:
        """Return the stores' files. Those that are missing are written, several at once."""
        if any(recipe.is_for_release for recipe in recipes):
            self.release()  # Here, so that two threads do not both install it.
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            paths = {recipe: pool.submit(self._store, recipe) for recipe in dict.fromkeys(recipes)}
        return [paths[recipe].result() for recipe in recipes]

    def _store(self, recipe: Recipe) -> Path:
        db = self.kept / "stores" / recipe.name / "flows.db"
        if not receipt_of(db).exists():
            shutil.rmtree(db.parent, ignore_errors=True)
            db.parent.mkdir(parents=True)
            self.run_module("benchmarks.stores", db, json.dumps(recipe), in_release=recipe.is_for_release)
        return db

    def recording(self, recipe: Recipe, format: str) -> Path:
        """Return a file with the same flows as the recipe's store."""
        path = self.scratch / f"{recipe.name}.{format}"
        if not path.exists():
            with path.open("wb") as file:
                export_flows(recipe.flows(), format, file)
        return path

    @contextmanager
    def agent(self, command: str, *arguments: object, **environment: str) -> Iterator[Agent]:
        """A real MCP client on a server over stdio."""
        server = mcp.StdioServerParameters(
            command=command, args=list(map(str, arguments)), env=os.environ | environment, cwd=self.scratch
        )
        with (self.scratch / "servers.log").open("a") as log, connect(mcp.stdio_client(server, log)) as agent:
            yield agent

    def flowtap(self, db: Path, **environment: str) -> AbstractContextManager[Agent]:
        return self.agent(FLOWTAP, "serve", "--db", db, **environment)

    def first_call(self, db: Path, ask: Callable[[Agent], str], **environment: str) -> tuple[Cost, str]:
        """Return what one question costs a new server that has opened its store, and the answer."""
        others = set(psutil.Process().children())
        answers: list[str] = []
        with self.flowtap(db, **environment) as agent:
            [server] = set(psutil.Process().children()) - others
            agent("list_flows", limit=1)
            cost = measured(server.pid, lambda: answers.append(ask(agent)))
        return cost, answers[0]

    def command_for(self, recipe: Recipe) -> str:
        return self.release() if recipe.is_for_release else FLOWTAP

    @contextmanager
    def serving(self, *recipes: Recipe) -> Iterator[list[Agent]]:
        """Give a client for each store, on a server of the version that wrote it."""
        with ExitStack() as stack:
            yield [
                stack.enter_context(self.agent(self.command_for(recipe), "serve", "--db", db))
                for recipe, db in zip(recipes, self.stores(*recipes), strict=True)
            ]

    @contextmanager
    def charles_mcp(self, recordings: Path | None = None) -> Iterator["CharlesMcp"]:
        """Some of its tools read only the last of the `recordings`."""
        with self.agent(self.peer("charles-mcp"), CHARLES_PACKAGE_DIR=str(recordings or self.scratch)) as agent:
            yield CharlesMcp(agent)


class CharlesMcp:
    """charles-mcp's questions about a recording, with a `scan_limit` that covers all of it."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    def group(self, session: Path) -> dict[str, Any]:
        return self._ask("group_capture_analysis", session, source="history", group_by="host_path")

    def analyze(self, session: Path, **filters: str) -> dict[str, Any]:
        return self._ask("analyze_recorded_traffic", session, **filters)

    def _ask(self, tool: str, session: Path, **arguments: str) -> dict[str, Any]:
        return json.loads(self.agent.text(tool, recording_path=str(session), scan_limit=5000, **arguments))
