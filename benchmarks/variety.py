"""Traffic in which little repeats: a slug in each URL, or new tokens in each request."""

from functools import partial

from benchmarks.resources import run_flowtap
from benchmarks.rows import Rows, ratio, release_ratio
from benchmarks.stores import Recipe
from benchmarks.timing import check_total, race
from benchmarks.workshop import Workshop


def slugs(workshop: Workshop) -> Rows:
    count = workshop.scaled(100_000)
    half = count // 2
    recipes = [Recipe.of("slugs", count), Recipe.of("usual", count)]
    with workshop.serving(*recipes, *map(Recipe.for_release, recipes)) as agents:
        summaries = race(*(partial(agent, "summarize_flows") for agent in agents), rounds=3)
        halves = {"a": f"id:1..{half}", "b": f"id:{half + 1}..{2 * half}"}
        comparisons = race(*(partial(agent, "compare_flows", **halves) for agent in agents), rounds=1)
    check_total(count, *summaries)
    for comparison in comparisons:
        assert str(half) in comparison.answer, comparison.answer
    with_slugs, with_ids, *old = (timing.first for timing in summaries)
    measure = f"The first summary of {count:,} new flows, slugs ÷ numeric ids"
    yield ratio(measure, with_slugs, with_ids, at_most=2, note=release_ratio(*old))
    for name, timings in (("Summary", summaries), ("Comparing halves", comparisons)):
        with_slugs, with_ids, *old = (timing.median for timing in timings)
        note = release_ratio(*old)
        yield ratio(f"{name} of {count:,} flows, slugs ÷ numeric ids", with_slugs, with_ids, at_most=2, note=note)


def fresh_tokens(workshop: Workshop) -> Rows:
    many, few = workshop.scaled(100_000), workshop.scaled(10_000)
    recipes = [Recipe.of("tokens", many), Recipe.of("tokens", many).for_release()]
    recipes += [Recipe.of("tokens", few), Recipe.of("tokens", few).for_release()]
    commands = [
        partial(run_flowtap, workshop.command_for(recipe), "flows", "--limit", 1, "--db", db)
        for recipe, db in zip(recipes, workshop.stores(*recipes), strict=True)
    ]
    timings = race(*commands, rounds=workshop.scaled(5, least=1))
    peaks = []
    for recipe, timing in zip(recipes, timings, strict=True):
        cost, output = timing.answer
        assert f"{recipe.sizes[0]} flows" in output, output
        peaks.append(cost.megabytes)
    for name, figures, unit in (("time", [timing.median for timing in timings], "ms"), ("peak memory", peaks, "MB")):
        large, old_large, small, old_small = figures
        measure = f"`flows --limit 1` with fresh tokens, {many:,} ÷ {few:,} flows: {name}"
        yield ratio(measure, large, small, unit=unit, at_most=1.3, note=release_ratio(old_large, old_small, unit))
