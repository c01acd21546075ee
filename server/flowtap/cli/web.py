"""The live viewer's command."""

import threading
from typing import Annotated
from urllib.parse import urlencode

from typer import Option, Typer

from flowtap.cli.options import Db, FilterWords, Reveal, join_filter, open_traffic
from flowtap.cli.output import say, warn

commands = Typer()


@commands.command()
def web(
    filter: FilterWords = None,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="Listen here, not on any free port.")] = 0,
    no_open: Annotated[bool, Option("--no-open", help="Only print the address.")] = False,
    reveal: Reveal = False,
    db: Db = None,
) -> None:
    """See problems, a waterfall and each flow in a browser, live. Example: flowtap web host:shop"""
    import webbrowser

    from flowtap.web.server import ViewerServer  # uvicorn is slow to import.

    text = join_filter(filter)
    with open_traffic(db, reveal=reveal) as traffic:
        traffic.parse_filter(text)  # A wrong filter or store is reported here, and not in the browser.
        server = ViewerServer(traffic, port, reveal=reveal)
        view = ""
        if text:
            view = "#" + urlencode({"filter": text}, errors="replace")
        say(server.url + view)
        warn("Anyone on this machine who has that address can read the traffic. Press Ctrl-C to stop.")
        if not no_open:  # With some browsers, `open` returns only when they quit.
            threading.Thread(target=webbrowser.open, args=[server.one_time_url + view], daemon=True).start()
        server.run()
