"""Big documents, bundles and long sockets. Repeated calls may hit caches, so rows give the first too."""

import re
from functools import partial

from benchmarks.rows import Rows, amount, ratio, release_ratio, speedup
from benchmarks.shapes import DEEP_NEEDLE
from benchmarks.stores import Recipe
from benchmarks.timing import Timing, check_same_flows, check_total, race
from benchmarks.workshop import Workshop
from flowtap_store.units import KB, MB

_SEARCH = f"response.body:{DEEP_NEEDLE}"


def beside_release(workshop: Workshop) -> Rows:
    size = workshop.scaled(MB, least=16 * KB)
    yield from _documents_among_flows(workshop, 1, size, target=30)
    yield from _documents_among_flows(workshop, 20, size, target=None)
    yield from _huge_documents(workshop, 10 * size)
    yield from _scripts(workshop, size)
    yield from _socket(workshop)


def _documents_among_flows(workshop: Workshop, documents: int, size: int, target: int | None) -> Rows:
    count = workshop.scaled(5000, least=100)
    recipe = Recipe.of("mixed", count - documents, documents, size)
    session = workshop.recording(recipe, "chlsj")
    with workshop.serving(recipe, recipe.for_release()) as agents, workshop.charles_mcp() as peer:
        calls = [partial(agent, "list_flows", filter=_SEARCH) for agent in agents]
        ours, old, theirs = race(*calls, partial(peer.analyze, session, response_body_contains=DEEP_NEEDLE), rounds=3)
    check_total(documents, ours, old, theirs)
    _check_same_fields(ours, old)
    measure = f"Naming a match's field in {documents} × {size / MB:.2g} MB of JSON among {count:,} flows"
    note = f"first call {amount(ours.first)}; 0.1.0: {amount(old.median)}"
    yield speedup(f"{measure}, against charles-mcp", ours.median, theirs.median, at_least=target, note=note)


def _huge_documents(workshop: Workshop, size: int) -> Rows:
    recipe = Recipe.of("documents", 20, size)
    with workshop.serving(recipe, recipe.for_release()) as agents:
        ours, old = race(*(partial(agent, "list_flows", filter=_SEARCH) for agent in agents), rounds=3)
    check_total(20, ours, old)
    _check_same_fields(ours, old)
    measure = f"Naming a match's field in 20 × {size / MB:.2g} MB of JSON, against 0.1.0"
    yield speedup(measure, ours.median, old.median, at_least=20, note=f"first call {amount(ours.first)}")


def _check_same_fields(ours: Timing, old: Timing) -> None:
    check_same_flows(ours, old)
    our_fields, old_fields = (re.findall(r"response\.body\.pages\[\d+]\.note", run.answer) for run in (ours, old))
    assert our_fields, ours.answer
    assert our_fields == old_fields, (ours.answer, old.answer)


def _scripts(workshop: Workshop, size: int) -> Rows:
    recipes = [Recipe.of("scripts", 20, size), Recipe.of("usual", 20)]
    with workshop.serving(*recipes, *map(Recipe.for_release, recipes)) as agents:
        big, small, old_big, old_small = race(*(partial(agent, "list_flows") for agent in agents), rounds=9)
    check_same_flows(big, small, old_big, old_small)
    measure = f"Listing 20 scripts of {size / MB:.2g} MB ÷ 20 small flows"
    yield ratio(measure, big.median, small.median, at_most=2, note=release_ratio(old_big.median, old_small.median))
    note = release_ratio(old_big.first, old_small.first)
    yield ratio("The same on a new server's first call", big.first, small.first, at_most=2, note=note)


def _socket(workshop: Workshop) -> Rows:
    many, few = workshop.scaled(200_000, least=10), workshop.scaled(2000, least=10)
    recipes = [Recipe.of("socket", many), Recipe.of("socket", few)]
    with workshop.serving(*recipes, *map(Recipe.for_release, recipes)) as agents:
        calls = [partial(agent, "get_flow", id=1, select="messages[5].data") for agent in agents]
        long, short, old_long, old_short = race(*calls, rounds=9)
    assert (long.answer, short.answer) == (old_long.answer, old_short.answer), (long.answer, old_long.answer)
    note = (
        f"first calls {amount(long.first)}; {amount(short.first)}; {release_ratio(old_long.median, old_short.median)}"
    )
    yield ratio(f"`messages[5].data` of {many:,} ÷ {few:,} frames", long.median, short.median, at_most=2, note=note)
