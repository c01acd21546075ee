"""Putting a store that release 0.1.0 wrote where flowtap will find it."""

import json
import os
import shutil
import socket
from pathlib import Path

import psycopg

from tests.upgrade.reading import run_sql

STORES = Path(__file__).with_name("0.1.0")
_UNUSED_PID = 2**30


def restore_old_store():
    """Fill the empty store in FLOWTAP_DB without opening it, and return what 0.1.0 read from it."""
    location = os.environ["FLOWTAP_DB"]
    if location.startswith("postgresql://"):
        engine = "postgresql"
        with psycopg.connect(location) as connection:
            connection.execute((STORES / "postgresql.sql").read_text(encoding="utf-8"))
    else:
        engine = "sqlite"
        shutil.copyfile(STORES / "sqlite.db", location)
    # As on the machine that made the store, where the killed tap's process is gone.
    run_sql("UPDATE capture SET hostname = ?", socket.gethostname())
    run_sql("UPDATE capture SET pid = ? WHERE pid IS NOT NULL", _UNUSED_PID)
    return json.loads((STORES / f"{engine}.json").read_bytes())
