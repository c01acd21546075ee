"""How answers slow down as the store grows."""

import subprocess
from functools import partial

from benchmarks.resources import run_measured
from benchmarks.traffic import NEEDLE, filled_store
from benchmarks.workshop import FLOWTAP, Rows, Workshop, race

CALLS = [
    ("list_flows", {"filter": "is:error"}),
    ("list_flows", {"filter": "host:pay method:POST status:5xx"}),
    ("list_flows", {"filter": "host:api"}),
    ("list_flows", {"filter": "path:invoices"}),
    ("list_flows", {"filter": "duration:>1s"}),
    ("list_flows", {"filter": "since:1h"}),
    ("list_flows", {"filter": "url:page=7"}),
    ("get_flow", {"id": 5000}),
    ("status", {}),
]


def with_store_size(workshop: Workshop) -> Rows:
    small, medium, large = (filled_store(workshop.kept, count) for count in (10_000, 100_000, 1_000_000))
    with workshop.flowtap(small) as few, workshop.flowtap(large) as many:
        for tool, arguments in CALLS:
            at_few, at_many = race(partial(few, tool, **arguments), partial(many, tool, **arguments), rounds=15)
            call = " ".join([tool, *map(str, arguments.values())])
            yield f"`{call}`, 1,000,000 ÷ 10,000 flows", f"{at_many / at_few:.1f}", f"{at_many:.0f} ms; {at_few:.0f} ms"

    def search(db: object, text: str):
        return run_measured([FLOWTAP, "flows", "--db", db, text], stdout=subprocess.DEVNULL)

    start_up = search(small, "id:1").seconds
    at_few, at_more = search(small, f"body:{NEEDLE}"), search(medium, f"body:{NEEDLE}")
    seconds = at_more.seconds - start_up, at_few.seconds - start_up
    yield (
        "Body search, 100,000 ÷ 10,000 flows: time",
        f"{seconds[0] / seconds[1]:.1f}",
        "{:.2f} s; {:.2f} s".format(*seconds),
    )
    peaks = at_more.megabytes, at_few.megabytes
    yield "The same: peak memory", f"{peaks[0] / peaks[1]:.2f}", "{:.0f} MB; {:.0f} MB".format(*peaks)
