"""Charles's binary session, `.chls`. It is serialised Java, which only Charles itself can read."""

import io
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from flowtap.formats.charles.chlsj import read_chlsj
from flowtap.formats.entries import EntryResult, RecordingError

_TIMEOUT_SECONDS = 600
_MACOS_PROGRAM = "Applications/Charles.app/Contents/MacOS/Charles"
_HOW_TO_EXPORT = "Open it in Charles, choose File > Export Session, save it as JSON Session (.chlsj) and import that"


def read_chls(file: io.BufferedReader) -> Iterator[EntryResult]:
    """Have Charles convert the session to JSON, and read that."""
    charles = find_charles()
    if not charles:
        raise RecordingError(f"it is a binary Charles session (.chls), and Charles is not installed. {_HOW_TO_EXPORT}")
    with TemporaryDirectory(prefix="flowtap-") as folder:
        # Charles chooses both formats by the endings of the names.
        session = Path(folder, "session.chls")
        converted = Path(folder, "session.chlsj")
        with session.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        try:
            command = [charles, "convert", str(session), str(converted)]
            subprocess.run(command, input=b"", capture_output=True, timeout=_TIMEOUT_SECONDS, check=True)
            result = converted.open("rb")
        except (OSError, subprocess.SubprocessError):
            raise RecordingError(f"`charles convert` failed on this binary session. {_HOW_TO_EXPORT}") from None
        with result:
            yield from read_chlsj(result)


def find_charles() -> str | None:
    """Return the path of the Charles program, if it is installed."""
    candidates = ["charles", "Charles", f"/{_MACOS_PROGRAM}", str(Path.home() / _MACOS_PROGRAM)]
    program_files = os.environ.get("PROGRAMFILES")
    if program_files:
        candidates.append(str(Path(program_files, "Charles", "Charles.exe")))
    for candidate in candidates:
        program = shutil.which(candidate)
        if program:
            return program
    return None
