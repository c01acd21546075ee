"""Running a flowtap command in the test's own process, which saves the second that a new one takes to start."""

import os
import sys
from subprocess import CompletedProcess
from unittest.mock import patch

from typer.testing import CliRunner

from flowtap.cli.app import main
from flowtap_store.settings import settings


def call_flowtap(*arguments, check=True, input=""):
    """Like `run_flowtap`. Use that where the process is the subject: its start, its streams or its signals."""
    words = ["flowtap", *map(str, arguments)]
    code = 0
    settings.cache_clear()
    with CliRunner().isolation(input) as (out, err, _), patch.object(sys, "argv", words), patch.dict(os.environ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
        if isinstance(code, str):  # Python would print it, and exit with 1.
            print(code, file=sys.stderr)
            code = 1
        sys.stdout.flush()
        sys.stderr.flush()
        done = CompletedProcess(words, code, _text(out), _text(err))
    settings.cache_clear()
    assert not check or done.returncode == 0, done.stderr
    return done


def _text(stream):
    return stream.getvalue().decode().replace(os.linesep, "\n")
