"""Small disks, and permissions that hold even for root."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest


@contextmanager
def small_disk(folder, size):
    """Mount a file system of `size` bytes on a new folder. The test is skipped where that is not allowed."""
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
    if sys.platform != "linux" or subprocess.run(command, capture_output=True, check=False).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill_to(folder, share):
    """Resize a small disk, so that this share of it is in use."""
    size = round(shutil.disk_usage(folder).used / share)
    subprocess.run(["mount", "-o", f"remount,size={size}", folder], check=True)


def bound_by_permissions(command):
    """The command, run so that file permissions apply to it."""
    if sys.platform == "win32":
        pytest.skip("Windows has no file modes")
    if os.geteuid() != 0:
        return list(command)
    return ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override", *command]


def turn_auto_vacuum_off(path):
    """Give a store the kind of file that flowtap 0.1.0 made."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
        assert connection.execute("PRAGMA auto_vacuum").fetchall() == [(0,)]


def check_integrity(path):
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
