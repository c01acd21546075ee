"""Charles's binary session, `.chls`. It is serialised Java, which only Charles itself can read."""

import io
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from flowtap.formats.chlsj import read_chlsj
from flowtap.formats.entries import Outcome, RecordingError

_PATIENCE_SECONDS = 600
_HOW_TO_EXPORT = "Open it in Charles, choose File > Export Session, save it as JSON Session (.chlsj) and import that"


def read_chls(file: io.BufferedReader) -> Iterator[Outcome]:
    if not (charles := find_charles()):
        raise RecordingError(f"it is a binary Charles session (.chls), and Charles is not installed. {_HOW_TO_EXPORT}")
    with TemporaryDirectory(prefix="flowtap-") as folder:
        # Charles chooses both formats by the names' endings.
        session, converted = Path(folder, "session.chls"), Path(folder, "session.chlsj")
        with session.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        try:
            command = [charles, "convert", str(session), str(converted)]
            subprocess.run(command, input=b"", capture_output=True, timeout=_PATIENCE_SECONDS, check=True)
            result = converted.open("rb")
        except (OSError, subprocess.SubprocessError):
            raise RecordingError(f"`charles convert` failed on this binary session. {_HOW_TO_EXPORT}") from None
        with result:
            yield from read_chlsj(result)


def find_charles() -> str | None:
    installed = [Path(base, "Applications/Charles.app/Contents/MacOS/Charles") for base in ("/", Path.home())]
    if programs := os.environ.get("PROGRAMFILES"):
        installed.append(Path(programs, "Charles", "Charles.exe"))
    return next(filter(None, map(shutil.which, ["charles", "Charles", *map(str, installed)])), None)
