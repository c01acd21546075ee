"""The `flowtap` command. An MCP client waits on `flowtap run -- CMD`, so that starts before anything slow loads."""

import gc
import os
import sys
from getopt import GetoptError, getopt
from typing import Any


def relay_arguments(words: list[str]) -> dict[str, Any] | None:
    """Read `[--db STORE] run [OPTIONS] -- CMD…`. Return None for anything else, which the full parser then reads."""
    try:
        leading, words = getopt(words, "", ["db="])
        options, command = getopt(words[1:], "q", ["db=", "name=", "quiet", "with-http"])
    except GetoptError:
        return None
    if words[:1] != ["run"] or not command:
        return None
    given = dict(leading + options)
    return {
        "command": command,
        "db": given.get("--db"),
        "name": given.get("--name"),
        "quiet": "-q" in given or "--quiet" in given,
        "with_http": "--with-http" in given,
    }


def main() -> None:
    arguments = relay_arguments(sys.argv[1:])
    if arguments:
        from flowtap_addon.mcp.relay import relay

        os._exit(relay(**arguments))  # A thread is still reading stdin, and there is nothing left to flush.

    gc.disable()  # Until `quick_imports` has loaded the command. Typer imports pydantic on the way there.
    from flowtap.cli import app

    app.main()


if __name__ == "__main__":
    main()
