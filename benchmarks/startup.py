"""How long the command line takes to start."""

import subprocess
import sys
from functools import partial

from benchmarks.rows import Rows, ratio
from benchmarks.stores import Recipe
from benchmarks.timing import listed_ids, race
from benchmarks.workshop import FLOWTAP, Workshop

_LIBRARIES = "import gc; gc.disable(); import sqlalchemy.dialects.sqlite, sqlmodel, typer; gc.freeze()"
"""The least that a command with these libraries can take. Like flowtap, it imports them without the collector."""


def beside_release(workshop: Workshop) -> Rows:
    recipe = Recipe.of("usual", 1)
    db, old_db = workshop.stores(recipe, recipe.for_release())
    commands = (
        [FLOWTAP, "flows", "--db", db],
        [workshop.release(), "flows", "--db", old_db],
        [sys.executable, "-c", _LIBRARIES],
    )
    runs = [partial(subprocess.check_output, command, stderr=subprocess.STDOUT, text=True) for command in commands]
    ours, old, libraries = race(*runs, rounds=workshop.scaled(10))
    assert listed_ids(ours.answer) == listed_ids(old.answer) == [1], (ours.answer, old.answer)
    yield ratio("`flowtap flows` on a tiny store ÷ 0.1.0", ours.median, old.median, at_most=0.6)
    yield ratio("The same ÷ only importing the libraries that it needs", ours.median, libraries.median)
