"""The front ends reach recorded traffic only through `Traffic`."""

import ast
from pathlib import Path

import flowtap

PACKAGE = Path(flowtap.__file__).parent
# The tap is a recorder: its command opens a store to write to.
RECORDERS = {PACKAGE / "cli" / "tap.py"}


def reaches_the_store(node):
    if isinstance(node, ast.Attribute):
        return node.attr == "store"
    if isinstance(node, ast.ImportFrom):
        return any(f"{node.module}.{alias.name}".startswith("flowtap_store.db") for alias in node.names)
    if isinstance(node, ast.Import):
        return any(alias.name.startswith("flowtap_store.db") for alias in node.names)
    return False


def test_no_front_end_touches_the_store():
    files = [file for name in ("cli", "tools", "tui") for file in (PACKAGE / name).rglob("*.py")]
    assert files
    found = []
    for file in set(files) - RECORDERS:
        nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        found += [f"{file}:{node.lineno}" for node in nodes if reaches_the_store(node)]
    assert found == []
