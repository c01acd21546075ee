"""What a session keeps of its server's command line: a short name, and a text that masking can read."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PureWindowsPath

from flowtap_store.secrets.names import is_secret_name

_LAUNCHER = re.compile(
    r"python[\d.]*|py|node|npx|npm|pnpm|yarn|bunx?|deno|tsx|uvx?|pipx|ruby|java|dotnet|(ba|z)?sh|cmd"
)
_LAUNCHER_WORD = re.compile(r"-[a-bd-zA-Z]|/[cC]|--yes|-jar|run|exec|dlx|tool")
_LAUNCHER_OPTION = re.compile(r"--(directory|project|from|with|python|package)|-p")
"""Its value is the next word."""
_PROGRAM = re.compile(r"(?!-|.*://)[\w@./\\: -]+")
_PLAIN = re.compile(r"[\w@%+=:,./\\~-]+")
_SETTING = re.compile(r"([\w.-]+)=(.*)", re.DOTALL)
_HEADER = re.compile(r"([\w-]+):(?!//) *(.+)")


def server_name(command: Sequence[str]) -> str:
    """The program or, for a launcher such as npx, what it launches. An option's value is never taken."""
    name = _stem(command[0])
    for previous, word in pairwise(command):
        if _LAUNCHER_WORD.fullmatch(word) or _LAUNCHER_OPTION.fullmatch(word) or _LAUNCHER_OPTION.fullmatch(previous):
            continue
        if not (_LAUNCHER.fullmatch(name.lower()) and _PROGRAM.fullmatch(word)):
            break
        name = _stem(word) or name
    return name


def _stem(path: str) -> str:
    return re.sub(r"@.*|\.(exe|cmd|bat|py|[cm]?js|ts|rb|jar|dll|sh)$", "", PureWindowsPath(path).name, flags=re.I)


def as_host(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip("-").lower() or "server"


def maskable(command: Sequence[str]) -> str:
    """Join the words so that masking finds the whole of each credential, whatever characters it has.

    So a credential is quoted apart from its name, and a header has a line to itself.
    """
    text = ""
    for previous, word in pairwise(("", *command)):
        if re.fullmatch(r"-[\w-]+", previous) and is_secret_name(previous) and not word.startswith("--"):
            value = _quoted(word, is_secret=True)
            reads_plainly = previous.startswith("--") and not value.startswith(('"', "-"))
            text += f" {value}" if reads_plainly else f"={value}"
        else:
            text += f" {_word(word)}"
    return re.sub(r" ?\n ?", "\n", text).strip()


def _word(word: str) -> str:
    setting = _SETTING.fullmatch(word)
    name, value = (f"{setting[1]}=", setting[2]) if setting else ("", word)
    if (header := _HEADER.fullmatch(value)) and is_secret_name(header[1]):
        return f"{name}\n{header[1]}: {header[2]}\n"
    if setting and not is_secret_name(setting[1]):
        return name + _word(value)  # As in --env=API_KEY=…
    return name + _quoted(value, is_secret=bool(setting))


def _quoted(word: str, *, is_secret: bool = False) -> str:
    return word if _PLAIN.fullmatch(word) and not (is_secret and "\\" in word) else json.dumps(word, ensure_ascii=False)
