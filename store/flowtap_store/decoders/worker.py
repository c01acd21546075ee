"""The process that runs one decoder. It reads pickled calls from its input, and writes a reply for each.

A reply never has an exception's message. That may quote a key, which masking would not know as a secret.
"""

import faulthandler
import json
import os
import pickle
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn


def main(path: str, seconds: float, max_bytes: int) -> NoReturn:
    calls = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)  # What the decoder prints must not mix with the replies.
    sys.path.append(str(Path(path).parent))  # The decoder may import the modules beside it.
    names: dict[str, Any] = {}
    flow = None
    while calls.peek(1):
        action, kind, data, new_flow, side = pickle.load(calls)
        flow = new_flow or flow
        # This watchdog ends the process even if the decoder hangs in C code, or flowtap itself was killed.
        faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
        try:
            names = names or runpy.run_path(path)
            reply = _call(names, action, kind, data, flow, side)
        except BaseException as error:
            reply = "failure", _describe(error, path).encode()
        faulthandler.cancel_dump_traceback_later()
        if reply[0] != "failure" and len(reply[1]) > max_bytes:
            reply = "failure", b"returned more than FLOWTAP_MAX_DECOMPRESSED"
        pickle.dump(reply, replies)
        replies.flush()
    os._exit(0)  # Without waiting for threads that the decoder started.


def _call(names: dict[str, Any], action: str, kind: str, data: bytes, flow: Any, side: str) -> tuple[str, bytes]:
    """Return the kind of the result, and its bytes."""
    if action == "load":
        return "json", json.dumps([name for name in ("decode", "encode") if callable(names.get(name))]).encode()
    if action not in names:
        return "missing", b""
    value: Any = data
    if kind == "text":
        value = data.decode("utf-8", "surrogateescape")
    elif kind == "json":
        value = json.loads(data)
    result = names[action](value, flow, side)
    if result is None:
        return "nothing", b""
    if isinstance(result, bytes | bytearray | memoryview):
        return "bytes", bytes(result)
    if isinstance(result, str):
        return "text", result.encode("utf-8", "surrogateescape")
    try:
        return "json", json.dumps(result).encode()
    except (TypeError, ValueError, RecursionError):
        return "failure", b"returned neither bytes, nor text, nor a JSON value"


def _describe(error: BaseException, path: str) -> str:
    text = f"raised {type(error).__name__}"
    if isinstance(error, ImportError) and error.name:
        text += f" for {error.name}"
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    if lines:
        text += f" at line {lines[-1]}"
    return text


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
