"""curl commands for a POSIX shell. They hold nothing but printable text, in quotes that no shell looks into."""

import re
from collections.abc import Iterable
from shlex import quote
from typing import BinaryIO

from flowtap.formats.repeating import Repeat, repeat_of
from flowtap_store.errors import RefusedError
from flowtap_store.model.flow import Flow
from flowtap_store.model.text import to_bytes, to_text

_LONGEST_ARGUMENT = 30_000  # Systems limit arguments, but not those of the shell's own printf.
_NOT_PLAIN = re.compile(rb"[^ -~]|[%\\']|\A-")


def write_curl(flows: Iterable[Flow], out: BinaryIO) -> None:
    separator = ""
    for flow in flows:
        out.write(f"{separator}{curl_command(flow)}\n".encode())
        separator = "\n"


def curl_command(flow: Flow) -> str:
    """A command that repeats the request or, if none can, a comment that says why."""
    try:
        request = repeat_of(flow)
    except RefusedError as refusal:
        return f"# {refusal}"
    lines, pipe = [" ".join(["curl", *_flags(request), quote(request.url)])], ""
    lines += (f"-H {_word(header)}" for header in _headers(request))
    if request.body is not None:
        text = to_text(request.body)
        if len(request.body) <= _LONGEST_ARGUMENT and text.replace("\n", "").isprintable():
            lines.append(f"--data-raw {quote(text)}")
        else:
            pipe = f"{_printf(request.body)} | "
            lines.append("--data-binary @-")
    return "".join(f"# {warning}\n" for warning in request.warnings) + pipe + " \\\n  ".join(lines)


def _flags(request: Repeat) -> list[str]:
    flags = []
    if request.method == "HEAD" and request.body is None:
        flags.append("--head")
    elif request.method != ("GET" if request.body is None else "POST"):
        flags.append(f"-X {quote(request.method)}")
    if re.search(r"[][{}]", request.url):
        flags.append("--globoff")
    if "/." in request.url:
        flags.append("--path-as-is")
    if request.headers.get("accept-encoding"):
        flags.append("--compressed")
    return flags


def _headers(request: Repeat) -> list[str]:
    """To curl, `Name;` is an empty header and `Name:` takes back one that it would add."""
    added = ["Accept", "User-Agent"]
    if request.body is not None:
        added.append("Content-Type")
        if len(request.body) > _LONGEST_ARGUMENT:
            added.append("Expect")
    sent = [f"{name}: {value}" if value else f"{name};" for name, value in request.headers]
    return sent + [f"{name}:" for name in added if request.headers.get(name) is None]


def _word(text: str) -> str:
    return quote(text) if text.isprintable() else f'"$({_printf(to_bytes(text))})"'


def _printf(data: bytes) -> str:
    escaped = _NOT_PLAIN.sub(lambda match: b"\\%03o" % match[0][0], data)
    return f"printf '{escaped.decode('ascii')}'"
