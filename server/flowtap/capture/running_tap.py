"""Pointing programs at a `flowtap tap` that is already running."""

import os
from pathlib import Path

from flowtap_addon.environment import proxy_environment
from flowtap_addon.trust import write_client_bundle
from flowtap_store.db.captures import Capture
from flowtap_store.db.store import Store
from flowtap_store.errors import NotFoundError
from flowtap_store.settings import data_folder


def find_running_tap(store: Store, port: int | None) -> Capture | None:
    """Return the newest `flowtap tap` of this machine. The taps of other commands end with those commands."""
    for capture in store.captures.live_on_this_machine():
        its_port = capture.details.get("proxy_port")
        if capture.details.get("is_standalone") and its_port and port in (None, its_port):
            return capture
    return None


def running_tap_environment(db: str | None = None, port: int | None = None) -> dict[str, str]:
    """Return the variables that lead to a running tap. The files that they name are kept in the data folder.

    Raises:
        FlowtapError: No such tap runs, or the files cannot be written.
    """
    with Store(db, must_exist=db is not None) as store:
        tap = find_running_tap(store, port)
    its_port = tap and tap.details["proxy_port"]
    if not tap or not its_port:
        where = f"port {port}" if port else "127.0.0.1"
        raise NotFoundError(f"No tap of this store listens on {where}. Start `flowtap tap`, or use `flowtap exec`.")
    bundle = write_client_bundle(data_folder(), Path(tap.details["ca_file"]))
    return proxy_environment(its_port, bundle, os.environ)
